/** @import { Entry, Frame } from "./types.js" */
import { createElement, showToast } from "./dom.js";
import { applySettledEntry, parseEntries } from "./frames.js";

const EDGE_THRESHOLD_PX = 80;
// A page that stays open evicts its oldest rows; paging loads them again.
const MAX_ROWS = 600;

/** @typedef {{entry: Entry, node: HTMLElement, first: number}} Row */

/** A scrolling list of entries, oldest first, that pages backwards and follows its end. */
export class Timeline {
  /** @type {Map<string, Row>} */
  #rows = new Map();
  #oldestSeq = Infinity;
  #isFollowing = true;
  #options;
  #list = createElement("div", { class: "entries", role: "log" });
  #earlier = createElement("button", { type: "button", class: "earlier", hidden: true, onclick: () => this.#loadEarlier() }, "Show earlier messages");
  /** Shown above the first entry, once paging has reached it. */
  start = createElement("div", { hidden: true });
  /** Shown below the last entry. */
  end = createElement("div");

  /**
   * @param {object} options
   * @param {string} options.label
   * @param {(entry: Entry) => HTMLElement} options.render
   * @param {(entry: Entry) => string} options.getKey Entries with one key share a row.
   * @param {(before: number) => Promise<Frame>} options.fetchEarlier
   */
  constructor(options) {
    this.#options = options;
    this.#list.ariaLabel = options.label;
    const content = createElement("div", { class: "scrolled" }, this.start, this.#earlier, this.#list, this.end);
    this.node = createElement("div", { class: "timeline", tabindex: 0, onscroll: () => this.#handleScroll() }, content);
    const resizeObserver = new ResizeObserver(() => this.#isFollowing && this.scrollToEnd());
    resizeObserver.observe(content);
    resizeObserver.observe(this.node);
  }

  scrollToEnd() {
    this.#isFollowing = true;
    this.node.scrollTop = this.node.scrollHeight;
    this.#lastTop = this.node.scrollTop;
  }

  #lastTop = 0;

  #handleScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.node;
    // Growing content moves the end away too, so only scrolling up stops the following.
    const nearEnd = scrollHeight - scrollTop - clientHeight < EDGE_THRESHOLD_PX;
    this.#isFollowing = nearEnd || (this.#isFollowing && scrollTop >= this.#lastTop);
    this.#lastTop = scrollTop;
    if (scrollTop < EDGE_THRESHOLD_PX && !this.#isFollowing) void this.#loadEarlier();
  }

  async #loadEarlier() {
    if (this.#earlier.hidden || this.#earlier.disabled) return;
    this.#earlier.disabled = true;
    try {
      const page = await this.#options.fetchEarlier(this.#oldestSeq);
      const fromEnd = this.node.scrollHeight - this.node.scrollTop;
      this.#isFollowing = false;
      this.addPage(page);
      this.node.scrollTop = this.node.scrollHeight - fromEnd;
    } catch (error) {
      showToast(error);
    }
    this.#earlier.disabled = false;
  }

  /** @param {Frame} page */
  addPage(page) {
    // A screen reader must not announce history.
    this.#list.ariaLive = "off";
    for (const entry of parseEntries(page)) {
      this.#oldestSeq = Math.min(this.#oldestSeq, entry.seq);
      // A page's cards already have their current state.
      if (entry.kind !== "settled") this.#insertEntry(entry);
    }
    this.#showMore(Boolean(page.more));
  }

  /** @param {boolean} more */
  #showMore(more) {
    this.#earlier.hidden = !more;
    this.start.hidden = more;
  }

  /** @param {Entry} entry a live entry */
  addEntry(entry) {
    this.#list.ariaLive = "polite";
    if (entry.kind !== "settled") {
      this.#insertEntry(entry);
      if (this.#isFollowing && this.#rows.size > MAX_ROWS) this.#evictOldestRows();
      return;
    }
    for (const [key, row] of this.#rows) {
      if (row.entry.card === entry.card) this.updateRow(key, applySettledEntry(row.entry, entry));
    }
  }

  /** @param {HTMLElement} node content from another feed, which keeps its position of arrival */
  appendExternalNode(node) {
    this.#list.ariaLive = "polite";
    this.#list.append(node);
  }

  /** @param {Entry} entry */
  #insertEntry(entry) {
    if (entry.kind === "ended") return;
    const key = this.#options.getKey(entry);
    const existingRow = this.#rows.get(key);
    if (existingRow) {
      if (entry.kind === "progress" && entry.seq > existingRow.entry.seq) this.updateRow(key, entry);
      return;
    }
    const node = this.#options.render(entry);
    node.dataset.first = String(entry.seq);
    let next = null;
    for (let other = this.#list.lastElementChild; other instanceof HTMLElement && Number(other.dataset.first) > entry.seq; other = other.previousElementSibling) {
      next = other;
    }
    this.#list.insertBefore(node, next);
    this.#rows.set(key, { entry, node, first: entry.seq });
  }

  #evictOldestRows() {
    const rows = [...this.#rows].sort(([, a], [, b]) => a.first - b.first);
    for (const [key, row] of rows.splice(0, MAX_ROWS / 2)) {
      row.node.remove();
      this.#rows.delete(key);
    }
    this.#oldestSeq = rows[0][1].first;
    this.#showMore(true);
  }

  /** @param {string} key */
  getRow(key) {
    return this.#rows.get(key);
  }

  /**
   * @param {string} key
   * @param {Partial<Entry>} changes
   */
  updateRow(key, changes) {
    const row = this.#rows.get(key);
    if (!row) return;
    row.entry = { ...row.entry, ...changes };
    const node = this.#options.render(row.entry);
    node.dataset.first = String(row.first);
    // The pressed button is about to be removed, so the focus moves to its row.
    const hadFocus = row.node.contains(document.activeElement);
    row.node.replaceWith(node);
    row.node = node;
    if (hadFocus) {
      node.tabIndex = -1;
      node.focus({ preventScroll: true });
    }
  }
}
