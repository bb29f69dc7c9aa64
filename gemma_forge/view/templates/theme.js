"use strict";
// The button that switches between the light and the dark theme. A tab remembers the choice.
{
  const button = document.getElementById("theme");
  const setTheme = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = theme === "dark" ? "Light theme" : "Dark theme";
  };
  button.addEventListener("click", () => {
    setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    sessionStorage.theme = document.documentElement.dataset.theme;
  });
  setTheme(sessionStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
}
