// Requests to the server. A page that has lost its server, or waits long for it, must not go on looking live.

import { prefix } from "./address.js";

const LATE_MS = 4000;
const GIVE_UP_MS = 90000; // a connection may die without a word
const banners = document.documentElement.classList;
const late = new Set();

/** The server's own refusal, with its message for the user. */
export class Refusal extends Error {}

/**
 * The JSON reply, or null for one with no content. With a body, the request is a POST.
 * Throws a Refusal for the server's errors, and what `fetch` throws when the server is out of reach.
 */
export async function ask(path, { params, body, signal } = {}) {
  const timer = setTimeout(() => banners.toggle("late", late.add(timer).size > 0), LATE_MS);
  const post = { method: "POST", headers: { "Content-Type": "application/json", "X-Trainhub": "1" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(`${prefix}${path}${params ? `?${new URLSearchParams(params)}` : ""}`, {
      ...(body && post),
      signal: AbortSignal.any([AbortSignal.timeout(GIVE_UP_MS), signal].filter(Boolean)),
    });
    if (response.status >= 502) throw new Error(`The proxy answered ${response.status}.`);
    banners.remove("offline");
    if (response.status === 401 && !path.startsWith("/api/")) {
      location.reload(); // to the login form
      return new Promise(() => {});
    }
    const isJson = response.headers.get("Content-Type")?.includes("json") && response.status !== 204;
    const reply = isJson ? await response.json() : null;
    if (!response.ok) throw new Refusal(reply?.error ?? `The server answered ${response.status}.`);
    return reply;
  } catch (error) {
    if (!(error instanceof Refusal || signal?.aborted)) banners.add("offline");
    throw error;
  } finally {
    clearTimeout(timer);
    late.delete(timer);
    banners.toggle("late", late.size > 0);
  }
}
