"use strict";
if (matchMedia("(prefers-color-scheme: dark)").matches) document.documentElement.dataset.theme = "dark";

// A link to a fix opens the change that holds it, and takes the keyboard there.
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target?.matches("details")) return;
  for (let fold = target; fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.scrollIntoView();
  target.querySelector("summary").focus();
}
addEventListener("hashchange", reveal);
reveal();

// Paper gets the lists that a board signs for. It gets a change's diffs if the reader has opened it.
addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll(".in-print:not([open])")];
  for (const fold of closed) fold.open = true;
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
});
