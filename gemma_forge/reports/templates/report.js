"use strict";
// The address holds the whole view, as in #rule-accounts_tmout?show=open&q=bash. The page is drawn
// from it, so a link, a reload and Back all give what the filters say.
const byId = (id) => document.getElementById(id);
const controls = Object.entries({ q: "search", show: "outcome", severity: "severity", ending: "ending" })
  .map(([name, id]) => [name, byId(id)])
  .filter(([, control]) => control);
const [search, outcome, severity, ending, openAll] = ["search", "outcome", "severity", "ending", "open-all"].map(byId);
const rules = [...document.querySelectorAll(".rules > tbody")];
const changes = [...document.querySelectorAll(".changes > li")];
const toggleOf = (rule) => rule.querySelector("button");
const isOpen = (rule) => toggleOf(rule).getAttribute("aria-expanded") === "true";
const shown = () => rules.filter((rule) => !rule.hidden);
const words = new Map(rules.map((rule) => [rule, searchable(rule)]));
const others = [...document.querySelectorAll("#others > li")].map((item) => ({
  item,
  words: `${item.lastElementChild.textContent} ${item.dataset.words}`.toLowerCase(),
  rows: [...item.querySelectorAll("a")].map((link) => byId(link.getAttribute("href").slice(1))),
}));
let anchor = "";

function searchable(rule) {
  const lines = rule.querySelector("template").content.querySelectorAll(".add, .del, .file code");
  const texts = [rule.rows[0], ...lines].map((element) => element.textContent);
  return [...texts, rule.dataset.files].join("\n").toLowerCase();
}

// A rule's details, and each folded part of them, enter the page only when they are opened.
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

const chosen = (select) => select?.value && select.selectedOptions[0].text;

// Say how many rows are shown, and how the requirements stand that match but have no such row.
function countSentence(rows) {
  const said = others.filter(({ item }) => !item.hidden).map(({ item }) => item.dataset.says);
  const inTable = rows ? [`${rows} of ${rules.length} rules.`] : [];
  const besides = said.length > 3 ? [`${said.length} matches that are not in the table follow below.`] : said;
  return [...inTable, ...besides].join(" ") || "No rule matches.";
}

function filter() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (text) => terms.every((term) => text.includes(term));
  const found = new Set(rules.filter((rule) => matches(words.get(rule))));
  for (const other of others) {
    other.item.hidden = !terms.length || !matches(other.words) || other.rows.some((row) => found.has(row));
  }
  for (const rule of rules) {
    rule.hidden = !(
      found.has(rule) &&
      ["", ...rule.dataset.tags.split(" ")].includes(outcome.value) &&
      ["", rule.dataset.severity].includes(severity.value)
    );
  }
  for (const change of changes) change.hidden = !["", change.dataset.ending].includes(ending.value);
  const listed = shown();
  const filters = [
    chosen(outcome),
    chosen(severity) && `${chosen(severity)} severity`,
    search.value.trim() && `Search for “${search.value.trim()}”`,
  ].filter(Boolean);
  const count = countSentence(listed.length);
  const filteredOut = terms.length ? found.size - listed.length : 0;
  byId("unfilter").hidden = !filteredOut;
  byId("unfilter").textContent = `Show ${filteredOut} more that the filters hide`;
  document.querySelector(".rules").hidden = !listed.length;
  byId("count").textContent = filters.length ? `${count} Filter: ${filters.join("; ")}.` : count;
  openAll.textContent = listed.length && listed.every(isOpen) ? "Close all" : "Open all";
  if (ending) {
    const left = changes.filter((change) => !change.hidden).length;
    const named = ending.value ? ` Filter: ${chosen(ending)}.` : "";
    byId("change-count").textContent = `${left} of ${changes.length} changes.${named}`;
  }
}

// Find rules by a rule's id, a STIG ID or a V-number. Several rules may share one STIG ID.
function rulesNamed(name) {
  const wanted = name.toLowerCase().replace(/^(rule|stig)-/, "");
  return rules.filter((rule) => rule.dataset.names.trim().split(" ").includes(wanted));
}

function writeAddress() {
  const named = rulesNamed(anchor);
  if (named.length && !named.some((rule) => isOpen(rule) && !rule.hidden)) anchor = "rules";
  const set = controls.map(([name, control]) => [name, control.value]).filter(([, value]) => value);
  const query = String(new URLSearchParams(set));
  history.replaceState(null, "", `#${anchor || "rules"}${query && `?${query}`}`);
}

function readAddress() {
  const [name, query] = location.hash.slice(1).split("?");
  const values = new URLSearchParams(query);
  anchor = name;
  for (const [key, control] of controls) {
    control.value = values.get(key) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  const named = rulesNamed(anchor);
  if (!named.length && /^(rule-|stig-|\w{4}-\d\d-\d{6}$|v-\d+$)/i.test(anchor)) {
    search.value = anchor.replace(/^(rule|stig)-/i, "");
    anchor = "rules";
  }
  for (const rule of named) setOpen(rule, true);
  filter();
  const target = named.find((rule) => !rule.hidden) ?? byId(anchor);
  // The conversation moves the focus to its own iterations and turns.
  if (!target || target.parentElement.closest("#conversation")) return;
  const fold = target.matches("details") ? target : target.closest(".fold + div")?.previousElementSibling;
  const folded = target.matches(".changes > li") ? target.querySelector("details") : fold;
  if (folded) folded.open = true;
  moveReaderTo(named.includes(target) ? toggleOf(target) : target);
}

function changed() {
  filter();
  writeAddress();
}

for (const [, control] of controls) {
  control.addEventListener("input", () => {
    if (!rulesNamed(anchor).length) anchor = control === ending ? "changes" : "rules";
    changed();
  });
}

for (const rule of rules) {
  rule.rows[0].addEventListener("click", (event) => {
    if (event.target.closest("a") || (event.target !== toggleOf(rule) && String(getSelection()))) return;
    setOpen(rule, !isOpen(rule));
    if (isOpen(rule)) anchor = rule.id;
    changed();
  });
}

openAll.addEventListener("click", () => {
  const open = !shown().every(isOpen);
  for (const rule of shown()) setOpen(rule, open);
  changed();
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash) setTimeout(readAddress); // no hashchange follows
});

document.addEventListener("toggle", ({ target }) => target.dataset.part && fillPart(target), true);

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

byId("unfilter").addEventListener("click", () => {
  outcome.value = severity.value = "";
  changed();
  search.focus();
});

addEventListener("hashchange", readAddress);
addEventListener("pageshow", readAddress);
filter();
