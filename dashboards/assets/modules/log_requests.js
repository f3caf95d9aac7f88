// Asks for a log's pages and searches it. The server works in short steps; these functions ask until it is done.

import { ask } from "./server.js";

const given = (params) => Object.entries(params).filter(([, value]) => value !== undefined && value !== null && value !== "");
const get = (route, params, signal) => ask(`/_log/${route}`, { params: given(params), signal });

export const filesOf = (run, signal) => get("files", { run }, signal);

/** `onCount` hears how far the server has counted, while the lines' numbers are not known yet. */
export async function pageOf(params, signal, onCount) {
  for (;;) {
    const page = await get("page", params, signal);
    if (page.rows) return page;
    onCount(page.counted);
  }
}

/**
 * The offset of the nearest row with `text`, or with an error if there is no text, and whether the search had to go
 * round the file's end for it. Null if there is none. `onProgress` gets the share of the file that is behind it.
 */
export async function nearest({ run, source, text, origin, size, backwards }, signal, onProgress) {
  const end = Number.MAX_SAFE_INTEGER; // a live log is longer than `size` by now
  const legs = backwards ? [[origin, 0], [end, origin]] : [[origin, end], [0, origin]];
  let searched = 0;
  for (const [leg, [first, to]] of legs.entries()) {
    for (let from = first, done = false; !done; ) {
      const step = await get("find", { run, source, text, from, to }, signal);
      if (step.found !== null) return { offset: step.found, wentRound: leg > 0 };
      searched += Math.abs(step.reached - (from === end ? size : from));
      onProgress(Math.min(searched / (size || 1), 1));
      ({ reached: from, done } = step);
    }
  }
  return null;
}
