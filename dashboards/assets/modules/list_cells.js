// The list's columns and cells. Text from logs only ever becomes a text node.

import { onChange, prefix, toggle } from "./address.js";
import { abbreviated, groupTitle, isFolded, isOpen, list, searched, shownName, tick, ticked } from "./list_rows.js";

const h = (...parts) => React.createElement(...parts);
const natural = new Intl.Collator("en", { numeric: true }).compare;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "13px system-ui, sans-serif";
const widthOf = (text) => Math.ceil(ruler.measureText(text).width);

// Cells that show more than their own row draw themselves again when the list has changed.
const watchers = new Set();
export const redrawCells = () => watchers.forEach((watcher) => watcher());
onChange(redrawCells);
function useList() {
  const [, redraw] = React.useReducer((count) => count + 1, 0);
  React.useEffect(() => {
    watchers.add(redraw);
    return () => watchers.delete(redraw);
  }, []);
}

let lastTicked = null;

function Tick({ names, label }) {
  useList();
  const ticks = new Set(ticked());
  const count = names().filter((name) => ticks.has(name)).length;
  const isAll = count > 0 && count === names().length;
  const onChange = ({ nativeEvent }) => {
    const ends = [lastTicked, names()[0]].map((name) => list.matching.indexOf(name)).sort((a, b) => a - b);
    const isRange = nativeEvent.shiftKey && names().length === 1 && ends[0] >= 0;
    lastTicked = names()[0];
    tick(isRange ? list.matching.slice(ends[0], ends[1] + 1) : names(), !isAll);
  };
  const ref = (box) => box && (box.indeterminate = count > 0 && !isAll);
  return h("label", { className: "tick" }, h("input", { type: "checkbox", checked: isAll, onChange, ref, "aria-label": label }));
}

function Name({ data }) {
  useList();
  const open = { className: "fold", onClick: () => toggle("open", data.name), "aria-expanded": isOpen(data.name) };
  return h(
    "span",
    { className: data.chain ? "run-name job" : "run-name" },
    h("a", { href: `${prefix}/run?${new URLSearchParams({ run: data.name })}`, title: data.name }, shownName(data)),
    data.jobs ? h("button", open, `${isOpen(data.name) ? "▾" : "▸"} ${data.jobs} jobs`) : null,
    data.tags.map((tag) => h("span", { className: "tag", key: tag }, tag)),
    data.hidden ? h("span", { className: "pill" }, "hidden") : null,
  );
}

export function Heading({ data }) {
  useList();
  const title = groupTitle(data.group);
  const fold = { onClick: () => toggle("fold", title), "aria-expanded": !isFolded(data.group) };
  const compared = new URLSearchParams(abbreviated(data.runs).map((name) => ["run", name]));
  return h(
    "div",
    { className: "group" },
    h(Tick, { names: () => data.runs, label: `Tick ${title}` }),
    h("button", fold, `${isFolded(data.group) ? "▸" : "▾"} ${title}`),
    h("span", null, data.runs.length),
    data.runs.length > 1 ? h("a", { href: `${prefix}/compare?${compared}` }, "Compare") : null,
  );
}

const Status = ({ data }) => h("span", { className: `pill ${data.status}${data.calm ? " calm" : ""}` }, data.status);

const Progress = ({ data }) =>
  h(
    "div",
    { className: "progress" },
    data.texts.progress,
    data.done === null ? null : h("div", null, h("div", { style: { width: `${100 * data.done}%` } })),
  );

function Sparkline({ data: { trend, texts } }) {
  const low = Math.min(...trend);
  const span = Math.max(...trend) - low || 1;
  const points = trend.map((y, index) => `${(44 * index) / Math.max(trend.length - 1, 1)},${17 - (16 * (y - low)) / span}`);
  return h("div", { className: "spark" }, h("svg", { width: 44, height: 18 }, h("polyline", { points: points.join(" ") })), texts.loss);
}

function shortTime(seconds) {
  if (!seconds) return "";
  const [time, now] = [new Date(seconds * 1000), new Date()];
  if (time.toDateString() === now.toDateString()) return time.toLocaleTimeString([], { hour12: false });
  return time.toLocaleDateString([], { year: time.getFullYear() === now.getFullYear() ? undefined : "numeric", month: "short", day: "numeric" });
}

/** Rows with no value come last, whichever way the column is sorted. */
function compare(a, b, _nodeA, _nodeB, isDescending) {
  const [lacksA, lacksB] = [a, b].map((value) => value === null || value === undefined || value === "");
  if (lacksA || lacksB) return (lacksA - lacksB) * (isDescending ? -1 : 1);
  return typeof a === "number" && typeof b === "number" ? a - b : natural(`${a}`, `${b}`);
}

/** By the server's key, in which text and numbers alternate. */
function compareNames(_a, _b, { data: { order: a = [] } }, { data: { order: b = [] } }) {
  const at = a.findIndex((part, index) => part !== b[index]);
  if (at < 0 || at >= b.length) return a.length - b.length;
  return a[at] < b[at] ? -1 : 1;
}

export const DEFAULT_COLUMN = { comparator: compare, filter: true, cellDataType: false, suppressMovable: true };
const chipsOf = (run) => [...run.tags, ...(run.hidden ? ["hidden"] : [])];
const nameWidth = (run) =>
  chipsOf(run).reduce((sum, chip) => sum + widthOf(chip) + 24, widthOf(shownName(run)) + (run.jobs ? 78 : 0) + (run.chain ? 18 : 0));

const CELLS = {
  tick: {
    cellRenderer: ({ data }) => h(Tick, { names: () => [data.name], label: `Tick ${data.name}` }),
    headerComponent: () => h(Tick, { names: () => list.matching, label: "Tick all" }),
  },
  progress: { cellRenderer: Progress, type: null },
  loss: { cellRenderer: Sparkline },
};
const TICK_WIDTH = 34;
const SORT_ARROW = 10;
const ROOM = { loss: 50 }; // beside the text

/** Each column is as wide as its texts, and one that has none is left out. */
export function columns(added, width) {
  const runs = searched();
  // Rounded up and with all digits alike, so that a live run does not make its column twitch.
  const fitted = (title, texts, room = 0) => {
    const widths = [...new Set(texts.map((text) => text.replace(/\d/g, "0")))].map((text) => widthOf(text) + room);
    return Math.ceil(Math.max(widthOf(title) + SORT_ARROW, ...widths) / 6) * 6 + 18;
  };
  const figure = (colId, headerName, isAlways = false) => {
    const texts = runs.map((run) => run.texts[colId]).filter(Boolean);
    const isText = runs.some((run) => typeof run.values[colId] === "string");
    return {
      colId,
      headerName,
      hide: !texts.length && !isAlways,
      width: Math.min(fitted(headerName, texts, ROOM[colId]), 320),
      type: isText ? null : "rightAligned",
      filter: isText ? "agTextColumnFilter" : "agNumberColumnFilter",
      valueGetter: ({ data }) => data.values?.[colId],
      valueFormatter: ({ data }) => data.texts?.[colId] ?? "",
      tooltipValueGetter: isText ? ({ value }) => value : undefined,
      ...CELLS[colId],
    };
  };
  const isNarrow = width < 700;
  const names = Math.max(120, ...runs.map(nameWidth)) + 24;
  const pinned = isNarrow ? null : "left";
  const [notes, causes] = [runs.map((run) => run.note), runs.map((run) => run.cause)];
  const formats = fitted("Format", runs.map((run) => run.format ?? ""));
  const others = [
    { field: "status", width: runs.some((run) => run.status.startsWith("sender")) ? 128 : 96, cellRenderer: Status },
    figure("progress", "Progress"),
    figure("eta", "ETA"),
    figure("loss", "Loss"),
    figure("eval_loss", "Best eval loss"),
    figure("reward", "Reward"),
    ...added.map(({ id, title }) => figure(id, title, true)),
    figure("tokens", "Tokens/s"),
    figure("mfu", "MFU"),
    {
      field: "updated",
      width: fitted("Updated", runs.map((run) => shortTime(run.updated))),
      type: "rightAligned",
      filter: false,
      valueFormatter: ({ value }) => shortTime(value),
    },
    {
      field: "cause",
      hide: !causes.some(Boolean),
      flex: 1,
      minWidth: 130,
      tooltipField: "cause",
      cellClass: "cause-cell",
      cellClassRules: { calm: ({ data }) => data.calm },
    },
    { field: "note", hide: !notes.some(Boolean), width: Math.min(fitted("Note", notes), 260), tooltipField: "note" },
    { field: "format", minWidth: formats, width: formats, flex: causes.some(Boolean) ? null : 1 },
  ];
  // Names get the room that is left, and then wrap: what tells a sweep's runs apart is at their ends.
  const taken = others.slice(0, -2).reduce((sum, column) => sum + (column.hide ? 0 : (column.width ?? column.minWidth)), TICK_WIDTH);
  const widest = Math.round(Math.max(width - taken - 18, width * (isNarrow ? 0.55 : 0.28)));
  return [
    { colId: "tick", width: TICK_WIDTH, pinned, sortable: false, filter: false, resizable: false, cellClass: "flush", headerClass: "flush", ...CELLS.tick },
    { field: "name", headerName: "Run", pinned, width: Math.min(names, widest), autoHeight: names > widest, comparator: compareNames, cellRenderer: Name },
    ...others,
  ];
}
