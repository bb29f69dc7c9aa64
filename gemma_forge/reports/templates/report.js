"use strict";
const byId = (id) => document.getElementById(id);
const [search, outcome, severity, openAll] = ["search", "outcome", "severity", "open-all"].map(byId);
const rules = [...document.querySelectorAll(".rules > tbody")];
const words = new Map(
  rules.map((rule) => [rule, `${rule.rows[0].textContent} ${rule.dataset.files}`.toLowerCase()]),
);
const toggleOf = (rule) => rule.querySelector("button");
const isOpen = (rule) => toggleOf(rule).getAttribute("aria-expanded") === "true";
const shown = () => rules.filter((rule) => !rule.hidden);

// A story, and each folded part of it, enters the page only when it is opened.
function fill(place, template) {
  const copy = template.content.cloneNode(true);
  copy.querySelectorAll("div[data-part]").forEach(fillPart);
  place.append(copy);
}

function fillPart(place) {
  const template = byId(place.dataset.part);
  delete place.dataset.part;
  if (template) fill(place, template);
}

function setOpen(rule, open) {
  const template = rule.querySelector("template");
  if (open && template) {
    fill(template.parentNode, template);
    template.remove();
  }
  toggleOf(rule).setAttribute("aria-expanded", open);
  rule.rows[1].hidden = !open;
}

function refresh() {
  const listed = shown();
  byId("count").textContent = listed.length
    ? `${listed.length} of ${rules.length} rules`
    : "No rule matches.";
  openAll.textContent = listed.length && listed.every(isOpen) ? "Close all" : "Open all";
}

function filter() {
  const terms = search.value.toLowerCase().split(/\s+/);
  for (const rule of rules) {
    rule.hidden = !(
      terms.every((term) => words.get(rule).includes(term)) &&
      ["", ...rule.dataset.tags.split(" ")].includes(outcome.value) &&
      ["", rule.dataset.severity].includes(severity.value)
    );
  }
  refresh();
}

function showOnly(tag) {
  search.value = severity.value = "";
  outcome.value = tag;
  filter();
}

function reveal(hash) {
  const rule = rules.find((one) => `#${one.id}` === hash);
  if (!rule) return;
  if (rule.hidden) showOnly("");
  setOpen(rule, true);
  rule.scrollIntoView();
  toggleOf(rule).focus({ preventScroll: true });
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light theme" : "Dark theme";
}

for (const control of [search, outcome, severity]) control.addEventListener("input", filter);

for (const rule of rules) {
  rule.rows[0].addEventListener("click", (event) => {
    if (event.target !== toggleOf(rule) && String(getSelection())) return;
    setOpen(rule, !isOpen(rule));
    refresh();
  });
}

openAll.addEventListener("click", () => {
  const open = !shown().every(isOpen);
  for (const rule of shown()) setOpen(rule, open);
  refresh();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.dataset.show) showOnly(link.dataset.show);
  else if (link?.hash.startsWith("#rule-")) {
    event.preventDefault();
    history.pushState(null, "", link.hash);
    reveal(link.hash);
  }
});

document.addEventListener("toggle", ({ target }) => target.dataset.part && fillPart(target), true);

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

byId("theme").addEventListener("click", () =>
  setTheme(document.documentElement.dataset.theme !== "dark"),
);
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("load", () => reveal(location.hash));
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
filter();
