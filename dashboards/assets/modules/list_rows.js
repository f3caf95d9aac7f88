// Which rows the list shows, in which order, and which are ticked. All of that is in the address.

import { query, update } from "./address.js";

const URGENT = "\u0000urgent"; // no folder has this name
const LONGEST_QUERY = 4000; // proxies refuse addresses of twice this

export const list = {
  runs: [], // in the server's order
  headings: new Map(), // by group
  matching: [], // the runs and chains that pass the filters, as they are shown
  charted: [], // the names of those that are not folded away and have steps
};

export const groupOf = (run) => (run.urgent ? URGENT : run.folder);
export const groupTitle = (group) => (group === URGENT ? "Live and newly broken" : group ? `${group}/` : "Top level");
export const isFolded = (group) => query().getAll("fold").includes(groupTitle(group));
export const isOpen = (chain) => query().getAll("open").includes(chain);

/** Ranking by a figure is across folders. */
export const isGrouped = () => list.headings.size > 1 && !query().has("sort");

export function setRuns(runs) {
  list.runs = runs;
  const groups = [...new Set(runs.filter((run) => !run.chain).map(groupOf))];
  // A lone folder has a heading too, which keeps its name out of every row.
  if (groups.length === 1 && groups[0] && groups[0] !== URGENT) groups.push("");
  list.headings = new Map(groups.map((group) => [group, list.headings.get(group) ?? { id: `group:${group}`, group, runs: [] }]));
}

export function shownName(run) {
  const chain = run.chain && list.runs.find((other) => other.name === run.chain);
  const { urgent, folder } = chain ?? run;
  return isGrouped() && !urgent && folder && run.name.startsWith(`${folder}/`) ? run.name.slice(folder.length + 1) : run.name;
}

const SEARCHED = {
  name: (run) => [run.name],
  status: (run) => [run.status, run.calm ? "interrupted" : ""],
  tag: (run) => run.tags,
  note: (run) => [run.note],
  format: (run) => [run.format ?? ""],
  cause: (run) => [run.cause.split(":")[0]], // its kind: a message is full of numbers
};

/** Every word must be in the name, status, a tag, the note, the format or the cause. `tag:x` says where; `-x` excludes. */
function matches(run, words) {
  return words.every((word) => {
    const [, not, field, text] = word.match(/^(-(?=.))?(?:(name|status|tag|note|format|cause):)?(.*)$/s);
    const texts = (field ? [SEARCHED[field]] : Object.values(SEARCHED)).flatMap((get) => get(run)).map((one) => one.toLowerCase());
    return texts.some((one) => (field === "tag" ? one === text : one.includes(text))) !== Boolean(not);
  });
}

const searchedWords = () => (query().get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);

/** The runs that the columns are fitted to: those that the words find, with the jobs of their chains. */
export function searched() {
  const words = searchedWords();
  const found = new Set(list.runs.filter((run) => matches(run, words)).map((run) => run.name));
  return found.size ? list.runs.filter((run) => found.has(run.name) || found.has(run.chain)) : list.runs;
}

/** The grid has sorted its rows and applied its column filters. This searches and groups them, and folds chains. */
export function arrange(nodes) {
  const asked = query();
  const words = searchedWords();
  const ticks = new Set(ticked());
  const rows = nodes.filter(({ data }) => !("group" in data) && (!data.hidden || asked.has("hidden") || ticks.has(data.name)));
  const passing = new Set(rows.filter(({ data }) => !data.chain && matches(data, words)).map(({ data }) => data.name));
  const isSought = (job) => words.length > 0 && words.every((word) => job.name.toLowerCase().includes(word));
  // A job that is searched for stands alone if its chain does not match.
  const tops = rows.filter(({ data }) => passing.has(data.name) || (data.chain && !passing.has(data.chain) && isSought(data)));
  const withJobs = (top) => {
    const jobs = top.data.jobs ? rows.filter(({ data }) => data.chain === top.data.name) : [];
    return [top, ...jobs.filter(({ data }) => isOpen(data.chain) || ticks.has(data.name))];
  };
  const placeOf = ({ data }) => groupOf(data.chain ? list.runs.find((run) => run.name === data.chain) : data);

  let [shown, unfolded] = [tops.flatMap(withJobs), tops];
  if (isGrouped()) {
    const headings = new Map(nodes.filter(({ data }) => "group" in data).map((node) => [node.data.group, node]));
    [shown, unfolded] = [[], []];
    for (const [group, heading] of list.headings) {
      const members = tops.filter((top) => placeOf(top) === group);
      heading.runs = members.map(({ data }) => data.name);
      if (!members.length || !headings.has(group)) continue;
      const open = isFolded(group) ? [] : members;
      shown.push(headings.get(group), ...open.flatMap(withJobs));
      unfolded.push(...open);
    }
  }
  list.matching = tops.map(({ data }) => data.name);
  list.charted = unfolded.filter(({ data }) => "progress" in data.values).map(({ data }) => data.name);
  nodes.splice(0, nodes.length, ...shown);
}

const under = (start) => list.runs.filter((run) => !run.chain && !run.hidden && run.name.startsWith(start)).map((run) => run.name);

export function ticked() {
  const names = new Set(list.runs.map((run) => run.name));
  return query().getAll("run").flatMap((name) => (name.endsWith("*") && !names.has(name) ? under(name.slice(0, -1)) : [name]));
}

/** The names, for an address. Too many for one, and a pattern stands for each folder that is there in full. */
export function abbreviated(names) {
  if (`${new URLSearchParams(names.map((name) => ["run", name]))}`.length < LONGEST_QUERY) return names;
  const chosen = new Set(names);
  const starts = ["", ...new Set(list.runs.filter((run) => run.folder && !/[*?[]/.test(run.folder)).map((run) => `${run.folder}/`))];
  const whole = starts.filter((start) => under(start).every((name) => chosen.has(name)));
  const widest = whole.filter((start) => !whole.some((other) => other !== start && start.startsWith(other)));
  const covered = new Set(widest.flatMap(under));
  return [...widest.map((start) => `${start}*`), ...names.filter((name) => !covered.has(name))];
}

export function tick(names, isTicked) {
  const rest = ticked().filter((name) => isTicked || !names.includes(name));
  update({ run: abbreviated([...new Set([...rest, ...(isTicked ? names : [])])]) });
}
