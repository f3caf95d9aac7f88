// Lists to choose from. Dash's own indexes every substring of every option, which for a thousand runs takes many seconds.

import { onChange, query, toggle, update } from "./address.js";
import { pin } from "./charts.js";
import { element, onClick } from "./dom.js";
import { onPart } from "./refresh.js";

const MOST_SHOWN = 200;
const offers = new Map(); // by the key in the address: `options` as pairs of value and title, and the `unchosen` text

onPart("picker", (key, offer) => offers.set(key, offer));

function showChoices() {
  for (const button of document.querySelectorAll("[data-picker]")) {
    const offer = offers.get(button.dataset.picker);
    const titles = new Map(offer?.options);
    const chosen = query().getAll(button.dataset.picker).map((value) => titles.get(value) ?? value);
    const text = chosen.length > 3 ? `${chosen.length} chosen: ${chosen.join(", ")}` : chosen.join(", ");
    button.textContent = text || offer?.unchosen || button.dataset.unchosen;
    button.classList.toggle("unchosen", !text);
  }
}
onChange(showChoices);
document.addEventListener("patched", showChoices);

onClick("[data-picker]", (button) => {
  if (button.parentElement.querySelector(".menu")) return close();
  const { picker: key, several } = button.dataset;
  const search = element("input", { className: "field", type: "search", placeholder: "Search…", oninput: () => fill(0) });
  const list = element("div", { role: "listbox", "aria-multiselectable": Boolean(several) });
  const foot = element("div", { className: "muted" });
  const menu = element("div", { className: "menu", onkeydown }, search, list, foot);
  // Those chosen come first, in the order that they had when the menu opened.
  const titles = new Map(offers.get(key)?.options);
  const options = [...new Map([...query().getAll(key).map((value) => [value, titles.get(value) ?? value]), ...titles])];
  let active = 0;

  function choose(value) {
    if (several) toggle(key, value);
    else if (key === "add") pin(value, true);
    else update({ [key]: value });
    if (several) return fill(active);
    close();
    if (key === "add") document.getElementById("charts").scrollIntoView({ block: "nearest" });
  }

  function fill(place) {
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = options.filter(([, title]) => words.every((word) => title.toLowerCase().includes(word)));
    const chosen = query().getAll(key);
    active = Math.max(Math.min(place, matching.length - 1, MOST_SHOWN - 1), 0);
    const rows = matching.slice(0, MOST_SHOWN).map(([value, title], index) => {
      const onclick = () => {
        active = index;
        choose(value);
      };
      return element("div", { role: "option", className: index === active ? "active" : "", "aria-selected": chosen.includes(value), onclick }, title);
    });
    list.replaceChildren(...rows);
    const action = (text, values) => element("button", { className: "log-link", onclick: () => (update({ [key]: values }), close()) }, text);
    foot.replaceChildren(
      matching.length > MOST_SHOWN ? `${matching.length - MOST_SHOWN} more; type to narrow.` : matching.length ? "" : "Nothing to choose.",
      several && search.value && matching.length > 1 ? action(`Choose all ${matching.length}`, [...new Set([...chosen, ...matching.map(([value]) => value)])]) : "",
      chosen.length ? action("Clear", null) : "",
    );
    const right = button.getBoundingClientRect().left + menu.offsetWidth;
    menu.style.translate = `${Math.min(0, document.documentElement.clientWidth - 10 - right)}px`;
    search.focus({ preventScroll: true });
  }

  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) {
      fill(active + move);
      list.children[active]?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" && event.target === search && !event.isComposing) list.children[active]?.click();
    else if (event.key === "Escape") {
      close();
      button.focus();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  }

  close();
  button.after(menu);
  fill(0);
});

const close = () => document.querySelector(".picker .menu")?.remove();
document.addEventListener("pointerdown", ({ target }) => target.closest(".picker")?.querySelector(".menu") || close());
