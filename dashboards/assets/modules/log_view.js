// The log view: what opens it, and what its controls do.

import { onClick } from "./dom.js";
import { buildDrawer, isPressed, listFiles, spellBytes } from "./log_drawer.js";
import { linkTo, placeInAddress, putInAddress } from "./log_place.js";
import { filesOf, nearest, pageOf } from "./log_requests.js";
import { Rows } from "./log_rows.js";
import { Refusal } from "./server.js";

const POLL_MS = 1000;
const FILES_POLL_MS = 5000;
const NO_ANSWER = "The server did not answer.";
const rows = new Rows();
const ui = buildDrawer(rows.scroller);
let file = {}; // `run` and `source`
let opener = null; // gets the focus back
let listed = null; // the latest list of the run's files
let listing = new AbortController();
// One task changes the rows at a time. What the user asks for ends the one before; fetching more waits its turn.
let task = null;

/** `place` is [source, line, offset] or a row's number. With none, the run's main log opens at its end. */
export function openLog({ run, place }) {
  const [source, line, offset] = Array.isArray(place) ? place : [];
  return open(run, typeof place === "number" ? { row: place } : { source, line, offset });
}

async function open(run, where) {
  if (!ui.root.contains(document.activeElement)) opener = document.activeElement;
  file = { run };
  ui.root.hidden = false;
  ui.run.textContent = ui.run.title = run;
  listed = null;
  ui.file.replaceChildren();
  display({ rows: [] });
  rows.scroller.focus({ preventScroll: true });
  const [, isShown] = await Promise.all([refreshFiles(), jump(where)]);
  if (listed?.live && isShown && (where.row ?? where.line ?? where.offset ?? null) === null) setFollowing(rows.isAtEnd);
}

function close() {
  if (ui.root.hidden) return;
  task?.abort();
  listing.abort();
  setFollowing(false);
  ui.root.hidden = true;
  display({ rows: [] });
  putInAddress(null);
  opener?.focus({ preventScroll: true });
}

/** A failure goes unsaid, since the page's request meets the same. */
async function refreshFiles() {
  listing.abort();
  listing = new AbortController();
  const reply = await filesOf(file.run, listing.signal).catch(() => null);
  if (!reply) return;
  const known = listed?.files;
  listed = reply;
  if (JSON.stringify(known) === JSON.stringify(reply.files)) return;
  listFiles(ui.file, reply.files);
  ui.file.value = file.source;
  // After a rotation or a restart, the file that is followed falls silent.
  const added = known && reply.files.find(({ source }) => !known.some((old) => old.source === source));
  if (added) say(`The run has a new file, ${added.name}.`);
}

function say(words, canStop = false) {
  ui.status.textContent = words;
  if (!canStop && document.activeElement === ui.stop) rows.scroller.focus();
  ui.stop.hidden = !canStop;
}

/** Whether the work came to its end. */
async function perform(work) {
  task?.abort();
  const mine = (task = new AbortController());
  try {
    await work(mine.signal);
  } catch (error) {
    if (!mine.signal.aborted) say(error instanceof Refusal ? error.message : NO_ANSWER);
    return false;
  } finally {
    if (task === mine) task = null;
  }
  onScroll();
  return true;
}

async function fetchPage(where, signal) {
  let isSlow = false;
  const page = await pageOf({ ...file, ...where }, signal, (line) => {
    isSlow = true;
    say(`Counting lines… at ${line.toLocaleString("en")}`, true);
  });
  if (isSlow || ui.status.textContent === NO_ANSWER) say("");
  return page;
}

function display(page) {
  rows.show(page);
  ui.note.textContent = page.note ?? "";
  ui.note.hidden = !page.note;
  ui.needText.forEach((control) => (control.disabled = page.size === undefined));
  if (page.size === undefined) setFollowing(false);
  showExtent();
}

async function showPage(where, signal) {
  const page = await fetchPage(where, signal);
  ui.file.value = file.source = page.source;
  ui.file.title = page.path;
  display(page);
  if (rows.cited) rows.reveal(rows.cited, true);
  else if (where.after === 0) rows.scroller.scrollTop = 0;
  else rows.toEnd();
}

/** `where` holds the keys of /_log/page. */
function jump(where, { marks = true } = {}) {
  setFollowing(false);
  say("Reading…");
  return perform(async (signal) => {
    await showPage(where, signal);
    mark(marks ? rows.cited : null);
    say("");
  });
}

const placeOf = (node) => ({ ...file, line: rows.rowOf(node).number, offset: rows.rowOf(node).offset });

function mark(node) {
  rows.cite(node);
  putInAddress(node && placeOf(node));
}

/** For `text`, or without it for an error. It starts from the marked row if that is in view. */
function seek(text, backwards) {
  const shown = rows.inView;
  const isFromMark = shown.includes(rows.cited);
  const from = rows.rowOf(isFromMark ? rows.cited : shown.at(backwards ? -1 : 0))?.offset ?? rows.start;
  const origin = from + (isFromMark === backwards ? 0 : 1);
  setFollowing(false);
  say("Searching…");
  return perform(async (signal) => {
    const onProgress = (share) => say(`Searching… ${Math.floor(100 * share)}%`, true);
    const hit = await nearest({ ...file, text, origin, size: rows.size, backwards }, signal, onProgress);
    if (!hit) return say(text ? "No match in this file." : "No errors in this file.");
    const node = rows.nodeAt(hit.offset);
    if (node) rows.reveal(node);
    else await showPage({ offset: hit.offset }, signal);
    mark(node ?? rows.cited);
    const end = backwards ? "start; went on from the end" : "end; went on from the start";
    say(hit.wentRound ? `Reached the ${end}.` : `${text ? "Match" : "Error"} on line ${rows.rowOf(rows.cited)?.number.toLocaleString("en")}.`);
  });
}

const search = (backwards) => (ui.search.value ? seek(ui.search.value, backwards) : ui.search.focus());

function extend(side, offset) {
  return perform(async (signal) => {
    const page = await fetchPage({ [side]: offset }, signal);
    // The file has gone, or has lost its end, since the last page.
    if (!(page.size >= rows.stop)) return showPage({}, signal);
    if (side === "before" || page.stop !== rows.stop || page.size !== rows.size) rows.add(side, page);
    if (!isPressed(ui.follow)) return;
    if (page.rows.length > 1 && page.stop < page.size) await showPage({}, signal); // it grows faster than a page a poll
    rows.toEnd();
  });
}

// The last row of a live log may have been unfinished, so it is read again.
const extendDown = () => extend("after", rows.isOpenEnded ? (rows.last?.offset ?? rows.start) : rows.stop);

function showExtent() {
  const shown = rows.inView.map(rows.rowOf);
  const lines = shown.length && `Lines ${shown[0].number.toLocaleString("en")}–${shown.at(-1).number.toLocaleString("en")}`;
  ui.extent.textContent = [lines, rows.size !== undefined && (rows.size ? spellBytes(rows.size) : "This file is empty")].filter(Boolean).join(" · ");
  if (!ui.position.matches(":active")) ui.position.value = rows.isAtEnd ? 1000 : (1000 * (shown[0]?.offset ?? 0)) / (rows.size || 1);
}

function onScroll() {
  if (ui.root.hidden) return;
  showExtent();
  const side = task ? null : rows.lacking;
  if (side === "before") extend("before", rows.start);
  else if (side) extendDown();
}

const setFollowing = (isOn) => (ui.follow.ariaPressed = `${isOn}`);

function setWrapping(isOn) {
  ui.wrap.ariaPressed = `${isOn}`;
  relayOut(() => ui.root.classList.toggle("lv-wrapped", isOn));
}

function relayOut(change) {
  const wasAtEnd = rows.isAtEnd && !rows.inView.includes(rows.cited);
  rows.keepingPlace(change);
  if (wasAtEnd || isPressed(ui.follow)) rows.toEnd();
  onScroll();
}

const actions = {
  close,
  next: () => search(false),
  previous: () => search(true),
  nextError: () => seek(null, false),
  previousError: () => seek(null, true),
  start: () => jump({ after: 0 }),
  end: () => (isPressed(ui.follow) ? rows.toEnd() : jump({})),
  follow: async () => setFollowing(!isPressed(ui.follow) && (await jump({})) && rows.size !== undefined),
  wrap() {
    setWrapping(!isPressed(ui.wrap));
    localStorage.setItem("log-wrap", ui.wrap.ariaPressed);
  },
  full: () => relayOut(() => (ui.full.ariaPressed = `${ui.root.classList.toggle("lv-tall")}`)),
  stop() {
    task?.abort();
    say("Stopped.");
  },
};
for (const [name, action] of Object.entries(actions)) ui[name].addEventListener("click", action);

const KEYS = { "/": "search", g: "line", n: "next", N: "previous", e: "nextError", E: "previousError", Home: "start", End: "end", w: "wrap", f: "follow" };
ui.root.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.isComposing) return; // Enter then picks a Chinese word
  if (key === "Enter" && target === ui.search) return search(event.shiftKey);
  if (key === "Enter" && target === ui.line) {
    const line = ui.line.value.replace(/[,\s]/g, "");
    return /^0*[1-9]\d{0,14}$/.test(line) ? jump({ line }) : say("Type a line's number, such as 1200.");
  }
  const isModified = event.ctrlKey || event.metaKey;
  const name = isModified ? key === "f" && "search" : !event.altKey && !target.matches("input, select") && KEYS[key];
  if (!name || ui[name].disabled) return;
  event.preventDefault();
  if (name in actions) return actions[name]();
  ui[name].focus();
  ui[name].select();
});
document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && close());

ui.search.addEventListener("input", () => rows.highlight(ui.search.value));
ui.file.addEventListener("change", () => jump({ source: ui.file.value }));
ui.position.addEventListener("change", () => {
  const offset = Math.floor((rows.size * ui.position.value) / 1000);
  jump(offset < rows.size ? { offset } : {}, { marks: false });
});

let scrolledTo = 0;
rows.scroller.addEventListener("scroll", () => {
  if (rows.scroller.scrollTop < scrolledTo && !rows.isAtEnd) setFollowing(false);
  scrolledTo = rows.scroller.scrollTop;
  onScroll();
});
// The rest of the address changes while the log is open, so a number's link is made when it is pointed at.
rows.list.addEventListener("pointerover", ({ target }) => target.matches(".lv-number") && (target.href = linkTo(placeOf(target))));
rows.list.addEventListener("click", (event) => {
  if (!event.target.matches(".lv-number") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  setFollowing(false);
  mark(event.target.parentElement);
  say(`The page's address now leads to line ${placeOf(event.target).line.toLocaleString("en")}.`);
});

setInterval(() => {
  if (ui.root.hidden || document.hidden || task) return;
  if (isPressed(ui.follow)) extendDown();
  else if (rows.lacking) onScroll(); // after a request has failed
}, POLL_MS);
setInterval(() => {
  if (!ui.root.hidden && !document.hidden && listed && (listed.live || isPressed(ui.follow))) refreshFiles();
}, FILES_POLL_MS);

onClick("[data-run][data-place]", ({ dataset }, event) => {
  event.preventDefault();
  // A place may lack its line, which the offset then gives.
  const numbers = dataset.place.split(",").map((part) => (/^\d+$/.test(part) ? part : null));
  openLog({ run: dataset.run, place: dataset.place ? numbers : null });
});

document.body.append(ui.root);
setWrapping((localStorage.getItem("log-wrap") ?? `${matchMedia("(max-width: 640px)").matches}`) === "true");
const linked = placeInAddress();
if (linked) open(linked.run, { source: linked.source, line: linked.line, offset: linked.offset });
