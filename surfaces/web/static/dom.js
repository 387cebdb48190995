/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Creates an element. Strings become text, never markup; a function is a listener for "on" + event.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  setChildren(element, ...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

const markupPolicy = window.trustedTypes?.createPolicy("roomgate", { createHTML: (html) => html });

/**
 * The only HTML sink. html must be the gateway's rendered Markdown or the highlighter's output.
 * @param {Element} element
 * @param {string} html
 */
export function setMarkup(element, html) {
  element.innerHTML = markupPolicy?.createHTML(html) ?? html;
}

const iconPaths = {
  agent: "M12 3l2 6.5 6.5 2.5-6.5 2.5-2 6.5-2-6.5L3.5 12 10 9.5z",
  attach: "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.3 3.3 0 0 1 5 5l-8 8a1.6 1.6 0 0 1-2.5-2.5L15 7",
  back: "M15 5l-7 7 7 7",
  chart: "M3 12h4l3-8 4 16 3-8h4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  gate: "M6 20v-9a6 6 0 0 1 12 0v9M3 20h18M12 13v1",
  hash: "M9.5 4l-2 16M16.5 4l-2 16M4.5 9h16M3.5 15h16",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  menu: "M4 6h16M4 12h16M4 18h16",
  moon: "M20 14A8 8 0 0 1 10 4a8 8 0 1 0 10 10z",
  reply: "M4 5h16v11H11l-4 4v-4H4z",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0 6.5 6.5 0 0 0-13 0M15.5 15.5L20 20",
  send: "M12 19V5M6 11l6-6 6 6",
  warn: "M12 4l9 16H3zM12 10v4M12 17v.1",
};

/** @typedef {keyof typeof iconPaths} IconName */

/** @param {IconName} name */
export function createIcon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", iconPaths[name]);
  return svg;
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const createIconButton = (name, label, onclick) =>
  createElement("button", { type: "button", class: "icon-button", "aria-label": label, title: label, onclick }, createIcon(name));

const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} timestamp */
export function renderTime(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return createElement("time", { datetime: timestamp, title: dateFormat.format(date) }, (isToday ? timeFormat : dateFormat).format(date));
}

/**
 * @param {number} count
 * @param {string} singular
 * @param {string} plural
 */
export const formatCount = (count, singular, plural) => `${count} ${count === 1 ? singular : plural}`;

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export function showToast(error) {
  const note = createElement("p", { class: "toast" }, createIcon("warn"), getErrorMessage(error));
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), 8000);
}
