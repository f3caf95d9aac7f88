// Charts are fetched and drawn while they are in sight, so a run with 500 metrics costs what one with five does.

import { pageKind, query, update } from "./address.js";
import { element, onClick } from "./dom.js";
import { openLog } from "./log_view.js";
import { draw, erase } from "./plot.js";
import { onPart, refreshSoon, tell } from "./refresh.js";

const figures = new Map(); // the latest of each chart
const drawn = new WeakMap(); // the figure in each card
const cards = new Set();
const inSight = new Set();
const plotly = pageKind === "fleet" ? null : loadPlotly();

async function loadPlotly() {
  const src = document.querySelector("meta[name=plotly]").content;
  while (!window.Plotly) {
    await new Promise((done) => document.head.append(element("script", { src, onload: done, onerror: () => setTimeout(done, 2000) })));
  }
}

let drawing = Promise.resolve();

/** One at a time, with a pause between, so that scrolling and typing go on. */
function drawInSight() {
  drawing = drawing.then(async () => {
    await plotly;
    for (const card of [...cards].filter((one) => inSight.has(one))) {
      const figure = figures.get(card.dataset.chart);
      if (!figure || drawn.get(card) === figure || !inSight.has(card)) continue;
      drawn.set(card, figure);
      await draw(card, figure);
      listen(card.querySelector(".plot"));
      await new Promise((done) => setTimeout(done));
    }
  }).catch(reportError);
}

const asNumber = (end) =>
  typeof end === "string" ? Date.parse(`${end.replace(" ", "T")}${end.includes(" ") ? "" : "T00:00"}Z`) : +end.toPrecision(10);

function listen(plot) {
  if (!plot.on) return; // it has nothing to draw
  plot.removeAllListeners("plotly_relayout");
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_relayout", (change) => {
    const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (!ends.includes(undefined)) update({ from: asNumber(ends[0]), to: asNumber(ends[1]) });
    else if (change["xaxis.autorange"]) update({ from: null, to: null });
  });
  plot.on("plotly_click", ({ points: [{ data, customdata }] }) => {
    if (data.meta.run) openLog({ run: data.meta.run, place: customdata });
  });
}

const sightings = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) isIntersecting ? inSight.add(target) : inSight.delete(target);
    drawInSight();
    refreshSoon();
  },
  { rootMargin: "300px" },
);

document.addEventListener("patched", () => {
  for (const card of [...cards].filter((one) => !one.isConnected)) {
    sightings.unobserve(card);
    inSight.delete(card);
    erase(card);
  }
  cards.clear();
  for (const card of document.querySelectorAll(".chart")) {
    cards.add(card);
    sightings.observe(card);
  }
});

onPart("figure", (chart, figure) => {
  figures.set(chart, figure);
  drawInSight();
});
tell("charts", () => (cards.size ? [...new Set([...inSight].map((card) => card.dataset.chart))].sort() : null));

// A pin is in the link, and this browser also remembers it for other runs.
const remembered = () => JSON.parse(localStorage.getItem("pinned") ?? "[]");
tell("remembered", remembered);

export function pin(metric, isPinned) {
  const changed = (metrics) => [...metrics.filter((other) => other !== metric), ...(isPinned ? [metric] : [])];
  localStorage.setItem("pinned", JSON.stringify(changed(remembered())));
  update({ metric: changed(query().getAll("metric")) });
  refreshSoon();
}

onClick(".chart .pin", (button) =>
  pin(button.closest(".chart").dataset.chart.replace("metric:", ""), button.getAttribute("aria-pressed") !== "true"),
);
onClick("#reset-zoom", () => update({ from: null, to: null }));
