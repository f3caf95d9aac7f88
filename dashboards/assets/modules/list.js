// The list of runs. The grid sorts and filters; its state goes to the address, and the charts follow what it shows.

import { onChange, prefix, query, toggle, update } from "./address.js";
import { appeared, element, onClick } from "./dom.js";
import { sharedQuery } from "./header.js";
import { DEFAULT_COLUMN, Heading, columns, redrawCells } from "./list_cells.js";
import { abbreviated, arrange, list, setRuns, ticked } from "./list_rows.js";
import { onPart, refreshSoon, tell } from "./refresh.js";

const ROW_HEIGHT = 32;
const OFFERED_FOR_CHARTS = 24;
const sent = {}; // the server's `live` and `settled` rows, their `order`, and the added `columns`
let api = null;
let isNews = false;
let shownColumns = "";

onPart("data", (name, value) => {
  sent[name] = name === "live" || name === "settled" ? value.map((run) => ({ ...run, id: `run:${run.name}` })) : value;
  isNews = true;
});
tell("listed", () => (query().has("run") ? [] : list.charted.slice(0, OFFERED_FOR_CHARTS)));

function showRows() {
  if (!api || !isNews) return;
  isNews = false;
  const byName = new Map([...sent.live, ...sent.settled].map((run) => [run.name, run]));
  setRuns(sent.order.map((name) => byName.get(name)));
  showColumns();
  api.setGridOption("rowData", [...list.headings.values(), ...list.runs]);
  api.refreshCells({ force: true, columns: ["name", "progress", "loss", "status"], suppressFlash: true });
}

function filterInAddress() {
  try {
    return JSON.parse(query().get("filter"));
  } catch {
    return null; // a link that was cut short
  }
}

function showColumns() {
  const wanted = columns(sent.columns, document.getElementById("grid-box").clientWidth || innerWidth);
  if (JSON.stringify(wanted) === shownColumns) return;
  shownColumns = JSON.stringify(wanted);
  api.setGridOption("columnDefs", wanted);
  const state = query().getAll("sort").map((key, sortIndex) => ({ colId: key.replace(/^-/, ""), sort: key.startsWith("-") ? "desc" : "asc", sortIndex }));
  api.applyColumnState({ state, defaultState: { sort: null } });
  api.setFilterModel(filterInAddress());
}

function keepSort({ source }) {
  if (source !== "uiColumnSorted") return;
  const sorted = api.getColumnState().filter((column) => column.sort).sort((a, b) => a.sortIndex - b.sortIndex);
  update({ sort: sorted.map((column) => (column.sort === "desc" ? "-" : "") + column.colId) });
}

function keepFilter({ source }) {
  const model = api.getFilterModel();
  if (source === "columnFilter") update({ filter: Object.keys(model).length ? JSON.stringify(model) : null });
}

/** Where scroll bars are hidden, a list that ends on a whole row looks complete. */
function rowsBelow() {
  const { bottom } = api.getVerticalPixelRange();
  let count = 0;
  for (let index = api.getDisplayedRowCount() - 1; api.getDisplayedRowAtIndex(index)?.rowTop + ROW_HEIGHT / 2 > bottom; index--) {
    count += !("group" in api.getDisplayedRowAtIndex(index).data);
  }
  return count ? `${count} more below` : "";
}

/** What goes around the grid: its height, the Compare button, and a line that counts what is not shown. */
function showSurroundings() {
  const last = api.getDisplayedRowAtIndex(api.getDisplayedRowCount() - 1);
  document.getElementById("grid-box").style.setProperty("--rows", `${last ? last.rowTop + last.rowHeight : 2 * ROW_HEIGHT}px`);

  const [asked, ticks, compare] = [query(), ticked(), document.getElementById("to-compare")];
  const link = sharedQuery();
  if (!ticks.length) abbreviated(list.matching).forEach((name) => link.append("run", name));
  compare.href = `${prefix}/compare?${link}`;
  compare.textContent = ticks.length ? `Compare ${ticks.length} ticked` : `Compare all ${list.matching.length}`;

  const tops = list.runs.filter((run) => !run.chain);
  const hidden = tops.filter((run) => run.hidden).length;
  const isFiltered = asked.has("q") || asked.has("filter");
  const button = (id, text) => element("button", { id, className: "log-link" }, text);
  const parts = [
    isFiltered && element("span", {}, `${list.matching.length} of ${tops.length - (asked.has("hidden") ? 0 : hidden)} runs match`),
    asked.has("filter") && button("clear-filters", "Clear column filters"),
    asked.has("sort") && button("clear-sort", "Group by folder"),
    ticks.length > 0 && button("clear-ticks", "Untick all"),
    hidden > 0 && button("show-hidden", `${asked.has("hidden") ? "Hide" : "Show"} ${hidden} hidden`),
    element("span", { id: "rows-below" }, rowsBelow()),
    button("to-charts", "Charts ↓"),
  ].filter(Boolean);
  const foot = document.getElementById("list-foot");
  if (foot.textContent !== parts.map((part) => part.textContent).join("")) foot.replaceChildren(...parts);
  redrawCells();
  refreshSoon();
}

onClick("#clear-filters", () => {
  update({ filter: null });
  api.setFilterModel(null);
});
onClick("#clear-sort", () => {
  update({ sort: null });
  api.applyColumnState({ defaultState: { sort: null } });
});
onClick("#clear-ticks", () => update({ run: null }));
onClick("#show-hidden", () => toggle("hidden", "1"));
onClick("#to-charts", () => document.getElementById("chart-area").scrollIntoView({ behavior: "smooth" }));
document.addEventListener("patched", showRows);

appeared("#runs-grid .ag-root").then(async () => {
  api = await dash_ag_grid.getApiAsync("runs-grid");
  api.updateGridOptions({
    defaultColDef: DEFAULT_COLUMN,
    rowHeight: ROW_HEIGHT,
    headerHeight: 34,
    animateRows: false,
    enableCellTextSelection: true,
    suppressCellFocus: true,
    suppressScrollOnNewData: true,
    tooltipShowDelay: 400,
    isFullWidthRow: ({ rowNode }) => "group" in rowNode.data,
    fullWidthCellRenderer: Heading,
    alwaysPassFilter: ({ data }) => "group" in data,
    postSortRows: ({ nodes }) => arrange(nodes),
  });
  api.addEventListener("sortChanged", keepSort);
  api.addEventListener("filterChanged", keepFilter);
  api.addEventListener("modelUpdated", showSurroundings);
  for (const event of ["bodyScroll", "gridSizeChanged"]) {
    api.addEventListener(event, () => document.getElementById("rows-below")?.replaceChildren(rowsBelow()));
  }
  api.addEventListener("gridSizeChanged", () => sent.order && showColumns());
  onChange((keys) => {
    if (!sent.order) return;
    if (keys.includes("sort") || keys.includes("q")) showColumns();
    api.onFilterChanged();
  });
  showRows();
});
