/** @import { Entry } from "./types.js" */
/** @import { App } from "./app.js" */
import { Composer } from "./composer.js";
import { createElement, createIcon, setChildren } from "./dom.js";
import { renderEntry } from "./entry.js";
import { MessageType } from "./message-types.js";
import { formatHref } from "./route.js";
import { Timeline } from "./timeline.js";

export const renderThinkingDots = () => createElement("span", { class: "dots", "aria-hidden": "true" }, createElement("i"), createElement("i"), createElement("i"));

/** @param {Entry} entry */
export const getRowKey = (entry) => (entry.kind === "progress" && entry.card) || String(entry.seq);

/** The panel that shows one thread. */
export class ThreadPanel {
  loaded = false;
  #budget = createElement("span", { class: "budget" });
  #thinking = createElement("p", { class: "thinking", role: "status" });

  /**
   * @param {App} app
   * @param {string} room
   * @param {string} id
   */
  constructor(app, room, id) {
    this.id = id;
    this.timeline = new Timeline({
      label: "Thread",
      render: (entry) => renderEntry(app, entry),
      getKey: getRowKey,
      fetchEarlier: (before) => app.socket.sendRequest({ message_type: MessageType.SUGGESTION, content: "history", room, thread: id, before }),
    });
    this.timeline.end.append(this.#thinking);
    this.composer = app.canSendMessages(room) ? new Composer(app, { room, thread: id }, "Reply in this thread", () => this.timeline.scrollToEnd()) : null;
    this.node = createElement("section", { class: "thread", "aria-label": "Thread" },
      createElement("div", { class: "bar" },
        createElement("h2", {}, "Thread"), this.#budget,
        createElement("a", { class: "icon-button", href: formatHref({ room }), "aria-label": "Close thread", title: "Close thread (Esc)" }, createIcon("close"))),
      this.timeline.node, this.composer?.node);
  }

  /** @param {boolean} isThinking */
  showThinking(isThinking) {
    setChildren(this.#thinking, isThinking && renderThinkingDots(), isThinking && "The agents are working");
  }

  /** @param {{turns: number, max_turns: number}} usage */
  showBudget({ turns, max_turns: maxTurns }) {
    setChildren(this.#budget, createElement("meter", { value: turns, max: maxTurns, high: maxTurns * 0.8, optimum: 0, "aria-label": "Turn budget" }), `${turns} of ${maxTurns} turns`);
  }
}
