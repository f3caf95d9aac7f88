// The marked line in the address bar: line=NUMBER.OFFSET.FILE.RUN. Any tail may be left off, as in line=120.

import { pageKind, query, update } from "./address.js";

const pagesRun = () => (pageKind === "run" ? query().get("run") : null);

const spelled = ({ run, source, line, offset }) => [line, offset ?? "", source, ...(run === pagesRun() ? [] : [run])].join(".");

/** Null if the address names no line of a run. */
export function placeInAddress() {
  const [, line, offset, source, run = pagesRun()] = /^(\d+)(?:\.(\d*)(?:\.(\w*)(?:\.(.+))?)?)?$/s.exec(query().get("line") ?? "") ?? [];
  return line && run ? { run, source, line, offset } : null;
}

export const putInAddress = (place) => update({ line: place && spelled(place) });

export function linkTo(place) {
  const keys = query();
  keys.set("line", spelled(place));
  return `?${keys}`;
}
