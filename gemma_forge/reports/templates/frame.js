"use strict";
// What the pages share: the theme, and how a link moves the reader.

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
  const switchTheme = () => setTheme(document.documentElement.dataset.theme !== "dark");
  button.addEventListener("click", switchTheme);
  setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
  try {
    if (sessionStorage.theme) setTheme(sessionStorage.theme === "dark");
    button.addEventListener("click", () => (sessionStorage.theme = document.documentElement.dataset.theme));
  } catch {
    // The browser forbids storage, so the choice does not follow the reader to the next page.
  }
}
