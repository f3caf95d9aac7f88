// The log view's frame and controls. It knows nothing of what they do.

import { element } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
  start: "M3 3h10M8 14V6M4.5 9.5L8 6l3.5 3.5",
  end: "M3 13h10M8 2v8M4.5 6.5L8 10l3.5-3.5",
  full: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  close: "M3.5 3.5l9 9M12.5 3.5l-9 9",
};

function iconButton(icon, label, key) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", "0 0 16 16");
  picture.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[icon]);
  return element("button", { className: `lv-icon lv-${icon}`, title: key ? `${label} (${key})` : label, "aria-label": label }, picture);
}

const toggle = (text, title) => element("button", { title, "aria-pressed": "false" }, text);
const group = (name, ...children) => element("div", { className: `lv-group lv-${name}` }, children);

export const isPressed = (button) => button.ariaPressed === "true";

export function buildDrawer(scroller) {
  const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: false };
  const ui = {
    run: element("strong", { className: "lv-run" }),
    file: element("select", { "aria-label": "File" }),
    search: element("input", { ...typed, placeholder: "Search this file", enterKeyHint: "search", maxLength: 1000, title: "Search (/)", "aria-label": "Search the log" }),
    previous: iconButton("up", "Previous match", "Shift+N"),
    next: iconButton("down", "Next match", "N"),
    previousError: iconButton("up", "Previous error", "Shift+E"),
    nextError: iconButton("down", "Next error", "E"),
    start: iconButton("start", "Go to the start", "Home"),
    line: element("input", { ...typed, placeholder: "Line", enterKeyHint: "go", title: "Go to a line (G)", "aria-label": "Go to line" }),
    end: iconButton("end", "Go to the end", "End"),
    wrap: toggle("Wrap", "Wrap long lines (W)"),
    follow: toggle("Follow", "Follow the end as the log grows (F)"),
    full: iconButton("full", "Full height"),
    close: iconButton("close", "Close the log", "Escape"),
    note: element("p", { className: "lv-note", hidden: true }),
    status: element("span", { className: "lv-status", role: "status" }),
    stop: element("button", { hidden: true }, "Stop"),
    extent: element("span", { className: "lv-extent" }),
    position: element("input", { type: "range", min: 0, max: 1000, value: 0, "aria-label": "Position in the file" }),
  };
  ui.full.ariaPressed = "false";
  const tools = element(
    "div",
    { className: "lv-tools" },
    group("search", ui.search, ui.previous, ui.next),
    group("errors", element("span", {}, "Errors"), ui.previousError, ui.nextError),
    group("go", ui.start, ui.line, ui.end),
    group("modes", ui.wrap, ui.follow),
  );
  ui.root = element(
    "section",
    { id: "log-view", hidden: true, role: "dialog", "aria-label": "Log" },
    element("div", { className: "lv-head" }, element("div", { className: "lv-title" }, ui.run, ui.file), tools, element("div", { className: "lv-window" }, ui.full, ui.close)),
    ui.note,
    scroller,
    element("div", { className: "lv-foot" }, element("div", { className: "lv-said" }, ui.status, ui.stop), ui.extent, ui.position),
  );
  ui.needText = [ui.search, ui.previous, ui.next, ui.previousError, ui.nextError, ui.start, ui.line, ui.end, ui.follow, ui.position];
  return ui;
}

/** A chain's files go under their jobs. */
export function listFiles(select, files) {
  const option = ({ source, name, failed, binary, replaced }) => {
    const marks = [failed && "has a failure", binary && "binary", replaced && "overwritten"].filter(Boolean);
    return element("option", { value: source }, marks.length ? `${name} (${marks.join(", ")})` : name);
  };
  const inOrder = (some) => some.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })).map(option);
  const jobs = [...Map.groupBy(files, (file) => file.job)];
  select.replaceChildren(...jobs.flatMap(([job, own]) => (job ? element("optgroup", { label: job }, inOrder(own)) : inOrder(own))));
}

export function spellBytes(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}
