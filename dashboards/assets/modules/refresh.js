// Keeps the page up to date. There is one request at a time, so no answer is ever thrown away for a newer question.

import { onChange, pageKind } from "./address.js";
import { element } from "./dom.js";
import { Refusal, ask } from "./server.js";

const PAUSE_MS = 1000;
const appliers = new Map();
const facts = new Map();
const known = {};
let version = null;
let wake = () => {};

/** What to do with a part of an answer, such as `figure:loss`. The applier gets its name and its value. */
export const onPart = (kind, apply) => appliers.set(kind, apply);

/** Something to tell the server with each question. */
export const tell = (name, get) => facts.set(name, get);

/** Asks at once if the question has changed; with `always`, even if it has not. */
export const refreshSoon = (always = false) => wake(always);
onChange(() => refreshSoon());

function question() {
  return { query: location.search, ...Object.fromEntries([...facts].map(([name, get]) => [name, get()])) };
}

async function refresh(asked) {
  const answer = await ask(`/_page/${pageKind}`, { body: { ...asked, version, known } });
  if (!answer) return;
  const parts = answer.parts.map(([key, digest, value]) => [key, digest, value, ...key.split(/:(.*)/s)]);
  // A figure of the last view would undo a zoom that was made meanwhile.
  const isOutdated = asked.query !== location.search;
  for (const [key, digest, value, kind, name] of parts.filter((part) => !(isOutdated && part[3] === "figure"))) {
    await appliers.get(kind)(name, value);
    known[key] = digest;
  }
  version = isOutdated ? null : answer.version;
  document.dispatchEvent(new Event("patched"));
}

function showFault(error) {
  document.getElementById("fault")?.remove();
  if (error) document.body.prepend(element("p", { id: "fault", className: "banner" }, `This page is out of date. ${error.message}`));
}

export async function keepUpToDate() {
  for (;;) {
    const asked = question();
    const isStale = () => JSON.stringify(question()) !== JSON.stringify(asked);
    let isDue = false;
    wake = (always) => (isDue ||= always);
    try {
      await refresh(asked);
      showFault(null);
      isDue ||= isStale();
    } catch (error) {
      if (error instanceof Refusal) showFault(error);
      else if (!document.documentElement.classList.contains("offline")) reportError(error);
    }
    await new Promise((done) => {
      // A moment's wait gathers the changes of one gesture into one question.
      wake = (always) => (always || isStale()) && setTimeout(done, 20);
      setTimeout(done, isDue ? 20 : PAUSE_MS);
    });
  }
}
