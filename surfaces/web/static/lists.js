/** @import { Entry } from "./types.js" */
/** @import { App } from "./app.js" */
import { createElement, createIcon, setChildren, showToast } from "./dom.js";
import { renderEntryWithLink } from "./entry.js";
import { applySettledEntry, countsAsUnread, parseEntries } from "./frames.js";
import { MessageType } from "./message-types.js";

/** @typedef {{node: HTMLElement, refresh?: () => void, updateCard?: (settled: Entry) => void, close?: () => void}} View */

/** @param {...Node} children */
export const createSheet = (...children) => createElement("div", { class: "sheet", tabindex: 0 }, createElement("div", { class: "scrolled" }, ...children));

/**
 * The held answers and confirmations that wait for this person, in every room.
 * @param {App} app
 * @returns {View}
 */
export function createWaitingView(app) {
  const list = createElement("div", { class: "entries cards" });
  /** @type {Entry[] | null} */
  let renderedEntries = null;
  const refresh = () => {
    if (renderedEntries === app.waiting) return;
    renderedEntries = app.waiting;
    const description = app.hello.rooms.every((room) => room.visitor) ? "Questions and confirmations" : "Held answers and confirmations";
    setChildren(list, ...renderedEntries.map((entry) => renderEntryWithLink(app, entry)),
      !renderedEntries.length && createElement("p", { class: "empty" }, createIcon("check"), `Nothing is waiting for you. ${description} appear here.`));
  };
  refresh();
  return { node: createSheet(list), refresh };
}

/**
 * Lists the entries of room that match query, newest first.
 * @param {App} app
 * @param {string} room
 * @param {string} query
 * @returns {View}
 */
export function createSearchView(app, room, query) {
  const summary = createElement("h2", { class: "summary", "aria-live": "polite" }, `Searching for “${query}”…`);
  const list = createElement("div", { class: "entries cards" });
  const more = createElement("button", { type: "button", class: "earlier", hidden: true, onclick: () => loadResults().catch(showToast) }, "Show older results");
  /** @type {Range[]} */
  const matches = [];
  /** @type {number | undefined} */
  let before;
  let isLoaded = false;
  /** The results that are cards, by card id. @type {Map<string, {entry: Entry, node: HTMLElement}>} */
  const cards = new Map();
  /** @param {Entry} settled */
  const updateCard = (settled) => {
    const card = cards.get(settled.card ?? "");
    if (!card) return;
    const node = renderEntryWithLink(app, applySettledEntry(card.entry, settled));
    card.node.replaceWith(node);
    card.node = node;
  };
  const loadResults = async () => {
    more.disabled = true;
    const page = await app.socket.sendRequest({ message_type: MessageType.SUGGESTION, content: "search", room, query, before }).finally(() => (more.disabled = false));
    const entries = parseEntries(page);
    before = entries[0]?.seq;
    for (const entry of entries.filter(countsAsUnread).reverse()) {
      const node = list.appendChild(renderEntryWithLink(app, entry));
      if (entry.card) cards.set(entry.card, { entry, node });
      matches.push(...findMatchRanges(node, query));
    }
    CSS.highlights?.set("match", new Highlight(...matches));
    more.hidden = !page.more;
    summary.textContent = list.childElementCount ? `Results for “${query}”` : `Nothing that you can see here holds “${query}”`;
  };
  const refresh = () => {
    if (isLoaded || !app.isOnline) return;
    isLoaded = true;
    loadResults().catch((error) => {
      isLoaded = false;
      showToast(error);
    });
  };
  refresh();
  return { node: createSheet(summary, list, more), refresh, updateCard, close: () => CSS.highlights?.delete("match") };
}

/**
 * @param {Element} entry
 * @param {string} query
 */
function* findMatchRanges(entry, query) {
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const walker = document.createTreeWalker(entry.querySelector(".text") ?? entry, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    for (const match of (node.nodeValue ?? "").matchAll(pattern)) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      yield range;
    }
  }
}
