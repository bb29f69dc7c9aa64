"use strict";
// What the report and the status page share: the theme, and how a link moves the reader.

// Scroll to an element and give it the keyboard's focus, so that Tab goes on from there.
function moveReaderTo(element) {
  const control = element.matches("details") ? element.querySelector("summary") : element;
  if (control.tabIndex < 0) control.tabIndex = -1;
  element.scrollIntoView();
  control.focus({ preventScroll: true });
}

{
  const button = document.getElementById("theme");
  const setTheme = (dark) => {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    button.textContent = dark ? "Light theme" : "Dark theme";
  };
  button.addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
  setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
}
