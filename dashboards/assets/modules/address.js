// The address bar holds the view, so that a reload, Back and a pasted link all show the same.

// This file is served as PREFIX/assets/modules/address.js.
export const prefix = new URL("../..", import.meta.url).pathname.replace(/\/$/, "");
const path = location.pathname.slice(prefix.length).replaceAll("/", "");
export const pageKind = ["run", "compare", "fleet"].includes(path) ? path : "runs";

const listeners = [];

export const query = () => new URLSearchParams(location.search);

/** The listener gets the keys that have changed. */
export const onChange = (listener) => listeners.push(listener);

/** Sets keys of the query. A list repeats its key; null and "" remove it. */
export function update(changes) {
  const next = query();
  const changed = [];
  for (const [key, value] of Object.entries(changes)) {
    const values = [value].flat().filter((one) => one !== null && one !== undefined && one !== "").map(String);
    if (JSON.stringify(values) === JSON.stringify(next.getAll(key))) continue;
    next.delete(key);
    values.forEach((one) => next.append(key, one));
    changed.push(key);
  }
  if (!changed.length) return;
  history.replaceState(null, "", `${next}` ? `?${next}` : location.pathname);
  listeners.forEach((listener) => listener(changed));
}

/** Adds a value to a repeated key, or takes it out. */
export function toggle(key, value) {
  const values = query().getAll(key);
  update({ [key]: values.includes(value) ? values.filter((other) => other !== value) : [...values, value] });
}
