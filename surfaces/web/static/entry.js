/** @import { Entry } from "./types.js" */
/** @import { App } from "./app.js" */
import { renderButtons } from "./buttons.js";
import { renderDiff, renderMarkdown } from "./code.js";
import { createElement, createIcon, renderTime } from "./dom.js";
import { formatHref } from "./route.js";

/** @type {Record<string, string>} */
const KIND_LABELS = { proposal: "Proposal", question: "Question", failure: "Failed", confirmation: "Confirmation" };

/** @param {string} name */
export function renderAvatar(name) {
  const words = name.trim().split(/\s+/).slice(0, 2);
  const element = createElement("span", { class: "avatar", "aria-hidden": "true" }, words.map((word) => [...word][0] ?? "").join("").toUpperCase());
  element.style.setProperty("--hue", String([...words.join(" ")].reduce((hue, letter) => (hue * 31 + letter.charCodeAt(0)) % 360, 7)));
  return element;
}

/**
 * The gateway encloses commands in backticks.
 * @param {string} line
 */
export const renderInlineCode = (line) => line.split(/`([^`]+)`/).map((part, i) => (i % 2 ? createElement("code", {}, part) : part));

/**
 * Shows an entry. The gateway's own lines have a frame and an icon that Markdown cannot produce.
 * @param {App} app
 * @param {Entry} entry
 */
export function renderEntry(app, entry) {
  const isAgent = Boolean(entry.author) && entry.kind !== "said" && Boolean(entry.agent || entry.author?.startsWith("@"));
  const kind = KIND_LABELS[entry.kind];
  // All of a visitor's entries are private, and the mark would imply other readers.
  const isMarkedPrivate = entry.private && !app.findRoom(entry.room)?.visitor;
  const avatar = !entry.author
    ? createElement("span", { class: "avatar gateway" }, createIcon(entry.kind === "warning" ? "warn" : "gate"))
    : isAgent ? createElement("span", { class: "avatar agent" }, createIcon("agent")) : renderAvatar(entry.author);
  return createElement("article", { class: `entry ${entry.kind}${isMarkedPrivate ? " private" : ""}`, "data-seq": entry.seq },
    avatar,
    createElement("div", { class: "body" },
      createElement("div", { class: "byline" },
        createElement("b", {}, entry.author || "Roomgate"),
        isAgent && createElement("span", { class: "tag" }, "Agent"),
        entry.external && createElement("span", { class: "tag" }, entry.via),
        kind && createElement("span", { class: "tag kind" }, kind),
        renderTime(entry.at),
        isMarkedPrivate && createElement("span", { class: "only-you" }, createIcon("lock"), "Only you")),
      entry.note && createElement("p", { class: "gateway-line" }, ...renderInlineCode(entry.note)),
      entry.html && renderMarkdown(entry.html),
      entry.code && renderDiff(entry.code),
      entry.files && createElement("ul", { class: "files" }, ...entry.files.map((name) => createElement("li", {}, createIcon("file"), name))),
      entry.outcome && createElement("p", { class: "outcome" }, createIcon("gate"), entry.outcome),
      entry.buttons && renderButtons(app, entry, entry.buttons)));
}

/**
 * Shows an entry outside its thread, with a link to the thread.
 * @param {App} app
 * @param {Entry} entry
 */
export function renderEntryWithLink(app, entry) {
  const node = renderEntry(app, entry);
  const href = formatHref({ room: entry.room, thread: entry.thread });
  node.querySelector(".body")?.append(createElement("a", { class: "replies", href }, createIcon("reply"), `Open in ${entry.room}`));
  return node;
}
