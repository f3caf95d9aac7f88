// Puts the server's panels on the page. Only what differs is touched, so scroll positions, selections and clicks last.

import { element, onClick } from "./dom.js";
import { onPart } from "./refresh.js";

const USERS_OWN = ["open", "hidden", "data-unfolded"]; // attributes that the reader changes
const sources = new WeakMap(); // each chart's card as it came, before it was drawn in

function isAlike(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.section !== fresh.dataset?.section) return false;
  return sources.get(old) === sources.get(fresh);
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!sources.has(old) && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (USERS_OWN.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      fresh.hasAttribute(name) ? old.setAttribute(name, fresh.getAttribute(name)) : old.removeAttribute(name);
    }
    patchChildren(old, fresh);
  }
}

function patchChildren(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => {
    if (!before[index]) old.append(child);
    else if (isAlike(before[index], child)) patch(before[index], child);
    else before[index].replaceWith(child);
  });
  before.slice(after.length).forEach((child) => child.remove());
}

onPart("panel", (id, markup) => {
  const fresh = element("template", { innerHTML: markup }).content; // the server has escaped all text
  fresh.querySelectorAll(".chart").forEach((card) => sources.set(card, card.outerHTML));
  patchChildren(document.getElementById(id), fresh);
});

onClick(".unfold", (button) => button.parentElement.toggleAttribute("data-unfolded", true));

function searchConfig() {
  const words = document.getElementById("config-search")?.value.toLowerCase().split(/\s+/) ?? [];
  document.getElementById("config")?.classList.toggle("searched", words.some(Boolean));
  for (const row of document.querySelectorAll("#config tbody tr")) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}
document.addEventListener("input", ({ target }) => target.id === "config-search" && searchConfig());
document.addEventListener("patched", searchConfig);
