// Draws a figure in a chart's card, and saves it as a picture. The report embeds this file, so it imports nothing.

// The toolbar is off as a whole, and its button for Plotly's cloud by name too.
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: "autosize" };
const PICTURE = { format: "png", width: 1000, height: 560, scale: 2 };
const PICTURE_INK = "#1b2330";
const isTouch = matchMedia("(pointer: coarse)").matches;
const sizeOf = (plot) => ({ width: plot.clientWidth, height: plot.clientHeight });
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const busy = new WeakMap();

/** Plotly goes on with a change after its call returns, and fails if the plot is purged meanwhile. */
function inTurn(plot, change) {
  const changed = (busy.get(plot) ?? Promise.resolve()).then(change, change);
  busy.set(plot, changed);
  return changed;
}

function fit(plot) {
  const { width, height } = sizeOf(plot);
  const isOff = width && plot.layout && (width !== plot.layout.width || height !== plot.layout.height);
  return isOff && Plotly.relayout(plot, { width, height });
}

const resizes = new ResizeObserver((entries) => {
  for (const { target: plot } of entries) inTurn(plot, () => fit(plot));
});

export async function draw(card, figure) {
  const plot = card.querySelector(".plot");
  card.querySelector("h3 i").textContent = figure.caption;
  card.querySelector("p").textContent = figure.notes.join(" ");
  card.classList.toggle("blank", !figure.data.length);
  if (!figure.data.length) return erase(card);
  // Under a finger, a drag scrolls the page. Plotly writes into the layout, and two cards may share a figure.
  const layout = { ...structuredClone(figure.layout), ...sizeOf(plot), dragmode: isTouch ? false : "zoom" };
  resizes.observe(plot);
  await inTurn(plot, () => Plotly.react(plot, figure.data, layout, CONFIG));
  singleOut();
}

export function erase(card) {
  const plot = card.querySelector(".plot");
  resizes.unobserve(plot);
  return inTurn(plot, () => plot.data && Plotly.purge(plot));
}

/** A picture stands alone, so it gets the title, legend and notes that the page has around the chart. */
function save(card) {
  const { data, layout } = card.querySelector(".plot");
  if (!data) return;
  const [title, ...about] = [...card.querySelector("h3").childNodes].map((part) => part.textContent.trim());
  const lines = new Set(data.map((trace) => trace.meta.line).filter(Boolean));
  const named = new Set();
  const traces = data.map((trace) => {
    const isKey = lines.size > 1 && trace.meta.line && !(trace.opacity < 0.5) && !named.has(trace.meta.line);
    if (isKey) named.add(trace.meta.line);
    return isKey ? { ...trace, showlegend: true, name: asText(trace.meta.line) } : trace;
  });
  const subtitle = [lines.size === 1 ? [...lines][0] : "", ...about, card.querySelector("p").textContent].filter(Boolean).join(" · ");
  const rows = (subtitle.match(/\S.{0,109}(?= |$)|\S{110}/g) ?? []).map(asText);
  const whole = {
    ...structuredClone(layout),
    title: { text: asText(title), subtitle: { text: rows.join("<br>") }, x: 0.02, y: 1, yanchor: "top", pad: { t: 20 } },
    font: { ...layout.font, size: 14, color: PICTURE_INK },
    paper_bgcolor: "#fff",
    margin: { l: 70, r: 24, t: 62 + 18 * Math.max(rows.length, 1), b: 56 },
    showlegend: traces.some((trace) => trace.showlegend !== false),
    legend: { font: { size: named.size > 20 ? 9 : 12 } },
  };
  whole.xaxis.title ??= { text: layout.meta?.across };
  const filename = `${title} ${card.querySelector("h3 small")?.textContent ?? ""}`.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").toLowerCase() || "chart";
  const height = Math.max(PICTURE.height, 160 + 19 * named.size);
  Plotly.downloadImage({ data: traces, layout: whole, config: CONFIG }, { ...PICTURE, height, filename });
}

// Pointing at a name in a legend or table fades the other lines; a click keeps them so.
let pointed = null;
let kept = null;

function singleOut() {
  const name = pointed ?? kept;
  for (const key of document.querySelectorAll(".key[data-line]")) key.classList.toggle("chosen", key.dataset.line === kept);
  for (const trace of document.querySelectorAll(".plot .scatterlayer .trace")) {
    const line = trace.__data__[0].trace.meta?.line;
    trace.classList.toggle("faded", Boolean(name && line && line !== name));
  }
}

const lineAt = (event) => event.target.closest?.("[data-line]")?.dataset.line ?? null;
document.addEventListener("pointerover", (event) => {
  const line = event.pointerType === "mouse" ? lineAt(event) : null;
  if (line === pointed) return;
  pointed = line;
  singleOut();
});
document.addEventListener("click", (event) => {
  if (event.target.matches(".chart .save")) save(event.target.closest(".chart"));
  if (lineAt(event) === null) return;
  kept = kept === lineAt(event) ? null : lineAt(event);
  singleOut();
});
