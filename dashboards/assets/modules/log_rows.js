// The rows of a log that are in the page: one unbroken stretch of the file, which loses at one end what it gains at the other.

import { element } from "./dom.js";

const MOST_ROWS = 900;
const MOST_CHARACTERS = 500_000;
const MOST_MARKS = 50; // in one row
const NEAR_PX = 800; // more is fetched when an end of the stretch is this close to the view

export class Rows {
  #data = new WeakMap();
  #pattern = null;
  list = element("div", { className: "lv-rows" });
  scroller = element("div", { className: "lv-scroller", tabIndex: 0, role: "region", "aria-label": "The log's lines" }, this.list);
  /** The stretch and the file's size, in bytes. The size is undefined where there is no file to page through. */
  start = 0;
  stop = 0;
  size;
  /** Whether the stretch went to the file's end when its last row was read. */
  isOpenEnded = false;

  rowOf = (node) => node && this.#data.get(node.closest(".lv-row"));

  get last() {
    return this.rowOf(this.list.lastElementChild);
  }

  get #below() {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;
  }

  get isAtEnd() {
    return this.stop >= this.size && this.#below < 4;
  }

  /** "before" or "after", if the view is near an end of the stretch that is not the file's. */
  get lacking() {
    if (this.size === undefined) return null;
    if (this.stop < this.size && this.#below < NEAR_PX) return "after";
    return this.start > 0 && this.scroller.scrollTop < NEAR_PX ? "before" : null;
  }

  get inView() {
    const { scrollTop, clientHeight } = this.scroller;
    return [...this.list.children].filter((node) => node.offsetTop + node.offsetHeight > scrollTop + 1 && node.offsetTop < scrollTop + clientHeight - 1);
  }

  get cited() {
    return this.list.querySelector(".cited");
  }

  nodeAt(offset) {
    return [...this.list.children].find((node) => this.rowOf(node).offset === offset);
  }

  show({ rows, start = 0, stop = 0, size }) {
    Object.assign(this, { start, stop, size, isOpenEnded: stop === size });
    this.list.replaceChildren(...rows.map((row) => this.#node(row)));
    this.#fitNumbers();
    this.scroller.scrollLeft = 0;
  }

  /** A page that begins inside the stretch replaces the rows from there on, as when the last line has grown. */
  add(side, { rows, start, stop, size }) {
    const citedAt = this.rowOf(this.cited)?.offset;
    const nodes = rows.map((row) => this.#node({ ...row, cited: row.offset === citedAt }));
    this.keepingPlace(() => {
      if (side === "before") {
        this.list.prepend(...nodes);
        Object.assign(this, { start, size });
      } else {
        while (this.last?.offset >= start) this.list.lastElementChild.remove();
        this.list.append(...nodes);
        Object.assign(this, { stop, size, isOpenEnded: stop === size });
      }
      this.#fitNumbers();
    });
    this.keepingPlace(() => this.#trim(side === "before" ? "after" : "before"));
  }

  /** Makes a change, and leaves the marked row, or else the first in view, where it was on the screen. */
  keepingPlace(change) {
    const shown = this.inView;
    const anchor = shown.includes(this.cited) ? this.cited : shown[0];
    const top = anchor && anchor.offsetTop - this.scroller.scrollTop;
    change();
    if (anchor?.isConnected && anchor.offsetTop - top !== this.scroller.scrollTop) this.scroller.scrollTop = anchor.offsetTop - top;
  }

  cite(node) {
    this.list.querySelectorAll(".cited").forEach((other) => other.classList.remove("cited"));
    node?.classList.add("cited");
  }

  /** Scrolls to a row, unless it is well in view, and then to its first match. */
  reveal(node, always) {
    const { scroller } = this;
    const top = node.offsetTop - scroller.scrollTop;
    if (always || top < 20 || top + node.offsetHeight > scroller.clientHeight - 20) {
      scroller.scrollTop = node.offsetTop - Math.max((scroller.clientHeight - node.offsetHeight) / 2, 0);
    }
    scroller.scrollLeft = 0;
    node.querySelector("mark")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  toEnd() {
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  highlight(text) {
    this.#pattern = text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu") : null;
    for (const node of this.list.children) node.lastChild.replaceChildren(...this.#content(this.rowOf(node)));
  }

  #node(row) {
    const number = element("a", { className: "lv-number", tabIndex: -1, "data-number": row.number, "aria-label": `Line ${row.number}` });
    const className = ["lv-row", row.error && "lv-error", row.cited && "cited"].filter(Boolean).join(" ");
    const node = element("div", { className }, number, element("code", {}, this.#content(row)));
    this.#data.set(node, row);
    return node;
  }

  #content({ text, cut, lost }) {
    const parts = [];
    let done = 0;
    for (const match of this.#pattern ? text.matchAll(this.#pattern) : []) {
      parts.push(text.slice(done, match.index), element("mark", {}, match[0]));
      done = match.index + match[0].length;
      if (parts.length >= 2 * MOST_MARKS) break;
    }
    const note = lost ? "NUL bytes: the file has a hole here" : cut && "cut: the rest of this line is not shown or searched";
    return [...parts, text.slice(done), ...(note ? [element("span", { className: "lv-cut" }, note)] : [])];
  }

  #fitNumbers() {
    const digits = `${Math.max(`${this.last?.number ?? 0}`.length, 3)}`;
    if (this.list.style.getPropertyValue("--digits") !== digits) this.list.style.setProperty("--digits", digits);
  }

  /** Rows near the view stay, or they would be fetched again at once. */
  #trim(side) {
    const { scrollTop, clientHeight } = this.scroller;
    const nodes = side === "before" ? [...this.list.children] : [...this.list.children].reverse();
    const isFar = (node) => node.offsetTop + node.offsetHeight < scrollTop - 2 * NEAR_PX || node.offsetTop > scrollTop + clientHeight + 2 * NEAR_PX;
    let characters = nodes.reduce((sum, node) => sum + this.rowOf(node).text.length, 0);
    let count = 0;
    while ((nodes.length - count > MOST_ROWS || characters > MOST_CHARACTERS) && count < nodes.length - 1 && isFar(nodes[count])) {
      characters -= this.rowOf(nodes[count++]).text.length;
    }
    if (!count) return;
    if (side === "before") this.start = this.rowOf(nodes[count]).offset;
    else Object.assign(this, { stop: this.rowOf(nodes[count - 1]).offset, isOpenEnded: false });
    nodes.slice(0, count).forEach((node) => node.remove());
  }
}
