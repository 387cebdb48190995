/** @import { Button, Entry } from "./types.js" */
/** @import { App } from "./app.js" */
import { createElement, showToast } from "./dom.js";
import { MessageType } from "./message-types.js";

// A row of buttons ignores clicks for this long after it is rendered and after any press, because
// a click in that time was intended for the previous content. It is the usual double-click interval.
const SUSPENSION_MS = 500;

/** @type {WeakMap<Element, number>} */
const suspensionTimers = new WeakMap();
let lastPressTime = -Infinity;

/** @param {Element} row */
function suspendRow(row) {
  row.setAttribute("data-suspended", "");
  clearTimeout(suspensionTimers.get(row));
  suspensionTimers.set(row, setTimeout(() => row.removeAttribute("data-suspended"), SUSPENSION_MS));
}

/**
 * Reports whether event counts as a press of a button in row, and if so suspends every row.
 * @param {Element} row
 * @param {MouseEvent} event
 */
function acceptPress(row, event) {
  const isDoubleClick = event.detail > 1 || event.timeStamp - lastPressTime < SUSPENSION_MS;
  if (isDoubleClick || row.ariaBusy === "true") return false;
  if (row.hasAttribute("data-suspended")) {
    showToast("The buttons changed as you pressed, so nothing was done. Press again.");
    return false;
  }
  lastPressTime = event.timeStamp;
  document.querySelectorAll(".buttons").forEach(suspendRow);
  return true;
}

/**
 * @param {App} app
 * @param {Entry} entry
 * @param {Button[]} buttons
 */
export function renderButtons(app, entry, buttons) {
  // This is not access control: the gateway checks the role at each press.
  const isViewer = app.findRoom(entry.room)?.role === "viewer";
  const isDisabled = (/** @type {Button} */ button) => isViewer && button.action !== "show_change";
  const row = createElement("div", { class: "buttons" });
  /**
   * @param {Button} button
   * @param {MouseEvent} event
   */
  const sendPress = async (button, event) => {
    if (!acceptPress(row, event)) return;
    row.ariaBusy = "true";
    const { room, thread } = entry;
    await app.socket.sendRequest({ message_type: MessageType.SUGGESTION, content: button.action, target: button.target, room, thread }).catch(showToast);
    row.ariaBusy = "false";
  };
  for (const button of buttons) {
    row.append(createElement("button", { type: "button", class: button.primary ? "primary" : "", disabled: isDisabled(button), onclick: (event) => sendPress(button, event) }, button.label));
  }
  if (buttons.some(isDisabled)) row.append(createElement("span", { class: "hint" }, "Only editors can decide."));
  suspendRow(row);
  return row;
}
