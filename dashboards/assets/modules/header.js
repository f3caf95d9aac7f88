// The page's title, the header's links and the theme.

import { onChange, pageKind, query } from "./address.js";
import { appeared, onClick } from "./dom.js";

const SHARED_KEYS = ["run", "x", "log", "smooth", "metric"]; // mean the same on the list and in a comparison
const root = document.documentElement;

const title = { run: query().get("run"), compare: "Compare", fleet: "Fleet" }[pageKind];
if (title) document.title = `${title} · trainhub`;

if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
onClick("#theme", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
});

export const sharedQuery = () => new URLSearchParams([...query()].filter(([key]) => SHARED_KEYS.includes(key)));

appeared("#go-compare").then((compare) => {
  document.getElementById(`go-${pageKind}`)?.setAttribute("aria-current", "page");
  const carry = () => {
    if (pageKind !== "fleet") compare.search = sharedQuery();
    if (pageKind === "compare") document.getElementById("go-runs").search = sharedQuery();
  };
  onChange(carry);
  carry();
});

onClick("#copy-exclude", () => {
  // The clipboard API is missing on plain HTTP, and a selection shows what was copied.
  getSelection().selectAllChildren(document.getElementById("exclude"));
  document.execCommand("copy");
});
