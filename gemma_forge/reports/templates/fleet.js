"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.getElementById("search");
const hosts = all("#hosts tbody tr").map((row, place) => (
  { row, bit: 1n << BigInt(place), words: row.textContent.toLowerCase() }
));
const findings = all("#findings [data-hosts]").map((row) => (
  { row, name: row.dataset.name, mask: BigInt(`0x${row.dataset.hosts}`) }
));
let tag = null;
let finding = null;

function show() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean).map((word) => {
    const named = findings.filter(({ name }) => /\d{6}$/.test(word) && name.toLowerCase().endsWith(word));
    return { word, mask: named.reduce((sum, { mask }) => sum | mask, 0n) };
  });
  let shown = 0;
  for (const { row, bit, words } of hosts) {
    const fits = (!tag || row.dataset.tags.includes(tag))
      && (!finding || finding.mask & bit)
      && terms.every(({ word, mask }) => words.includes(word) || mask & bit);
    row.hidden = !fits;
    shown += Boolean(fits);
  }
  for (const tile of all(".tiles button")) tile.ariaPressed = tile.dataset.tag === tag;
  for (const one of findings) one.row.querySelector("button").ariaPressed = one === finding;
  const which = finding ? `, with ${finding.name} open` : "";
  document.getElementById("count").textContent = `${shown} of ${hosts.length} hosts${which}`;
  document.getElementById("clear").hidden = !(tag || finding || terms.length);
}

function sortBy(heading, column) {
  const sign = heading.ariaSort === "descending" || (!column && !heading.ariaSort) ? 1 : -1;
  for (const other of all("#hosts th")) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const keyed = hosts.map(({ row }) => ({ row, key: row.cells[column].dataset.key }));
  keyed.sort((a, b) => sign * (column ? a.key - b.key : byName(a.key, b.key)));
  document.querySelector("#hosts tbody").replaceChildren(...keyed.map(({ row }) => row));
}

function choose(change) {
  change();
  show();
  moveReaderTo(document.getElementById("hosts-title"));
}

function showAllHosts() {
  [tag, finding, search.value] = [null, null, ""];
  show();
}

// Follow a link within the page, even to a host whose row a filter hides.
function follow(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.matches("#hosts [hidden]")) showAllHosts();
  if (target) moveReaderTo(target);
}

search.addEventListener("input", show);
all("#hosts th").forEach((heading, column) => {
  heading.addEventListener("click", () => sortBy(heading, column));
});
for (const tile of all(".tiles button")) {
  tile.addEventListener("click", () => choose(() => { tag = tag === tile.dataset.tag ? null : tile.dataset.tag; }));
}
for (const one of findings) {
  one.row.addEventListener("click", () => choose(() => { finding = finding === one ? null : one; }));
}
document.getElementById("clear").addEventListener("click", () => {
  showAllHosts();
  search.focus();
});
document.getElementById("all-findings")?.addEventListener("click", (event) => {
  const firstNew = findings.find(({ row }) => row.hidden);
  for (const { row } of findings) row.hidden = false;
  firstNew.row.querySelector("button").focus();
  event.target.hidden = true;
});
for (const link of all("a")) link.addEventListener("click", () => follow(link.hash));
addEventListener("hashchange", () => follow(location.hash));
