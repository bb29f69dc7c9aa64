"use strict";
// What the view's pages share: fetching a part of the page from the server, and putting it in place.
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Fetch one of the view's addresses. A failure is shown at the top of the page, and thrown.
async function fetchText(path, query = {}) {
  const parameters = new URLSearchParams(query);
  parameters.set("token", new URLSearchParams(location.search).get("token"));
  const reply = await fetch(`${path}?${parameters}`).catch(() => null);
  const text = reply
    ? await reply.text()
    : "The view has stopped, so this page is out of date. Start gemma-forge view again, and open its new address.";
  const trouble = byId("trouble");
  trouble.hidden = Boolean(reply?.ok);
  if (reply?.ok) return text;
  trouble.textContent = parse(text).getElementById("failure")?.textContent ?? text;
  throw new Error(trouble.textContent);
}

const fetchPart = async (path, query) => parse(await fetchText(path, query)).body.firstElementChild;

// Make a node like a newer version of it, in place. That keeps the focus, the scrolling, and what
// the reader has opened, ticked or selected, and it lets a cell of the grid fade to its new colour.
function patch(node, newer) {
  if (node.nodeName !== newer.nodeName || node.id !== newer.id) return node.replaceWith(newer);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== newer.nodeValue) node.nodeValue = newer.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...newer.getAttributeNames()])) {
    const value = newer.getAttribute(name);
    if (name === "open" || node.getAttribute(name) === value) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (!node.hasAttribute("data-filled-by-script")) patchChildren(node, [...newer.childNodes]);
}

// A child with an id follows that id, and any other its position.
function patchChildren(parent, newer) {
  const withId = new Map([...parent.children].filter((child) => child.id).map((child) => [child.id, child]));
  let place = parent.firstChild;
  for (const child of newer) {
    const same = child.id ? withId.get(child.id) : place?.nodeName === child.nodeName && !place.id && place;
    if (same === place && same) place = place.nextSibling;
    else parent.insertBefore(same || child, place);
    if (same) patch(same, child);
  }
  while (place) {
    const gone = place;
    place = place.nextSibling;
    gone.remove();
  }
}

// Call `update` again and again while the page is in sight. A slow record is asked less often, so
// that watching takes little from the run.
async function keepUpToDate(milliseconds, update) {
  for (let spent = 0; ; ) {
    await new Promise((resume) => setTimeout(resume, Math.max(milliseconds, 5 * spent)));
    const began = performance.now();
    if (!document.hidden) await update().catch(() => {}); // `fetchText` has shown the failure
    spent = performance.now() - began;
  }
}
