/** @import { Frame } from "./types.js" */
/** @import { Socket } from "./socket.js" */
import { getErrorMessage } from "./dom.js";
import { MAX_FRAME_BYTES } from "./message-types.js";
import { generateID, OfflineError } from "./socket.js";
import { loadValue, saveValue } from "./storage.js";

/** @typedef {{frame: Frame, refusal?: string}} UnsentMessage */

/** Stores each message, across reloads, until the gateway acknowledges it. Its id makes resending idempotent. */
export class Outbox {
  /** @type {UnsentMessage[]} */
  unsent;
  /**
   * The ids, as entries give them, of sent messages whose thread opens when they arrive. Typing,
   * navigating and disconnecting clear it, since opening a thread moves the focus.
   * @type {Set<string>}
   */
  threadsToOpen = new Set();
  #isSending = false;
  #socket;
  #scope;
  #onChange;

  /**
   * @param {Socket} socket
   * @param {string} scope
   * @param {() => void} onChange
   */
  constructor(socket, scope, onChange) {
    this.#socket = socket;
    this.#scope = scope;
    this.#onChange = onChange;
    this.unsent = loadValue("sessionStorage", `outbox/${scope}`) ?? [];
  }

  /**
   * @param {Frame} message
   * @param {boolean} isOnline
   */
  addMessage(message, isOnline) {
    const frame = { ...message, id: generateID() };
    if (new Blob([JSON.stringify(frame)]).size > MAX_FRAME_BYTES) {
      throw new Error(`A message and its files can't exceed ${MAX_FRAME_BYTES >> 10} KiB.`);
    }
    if (isOnline) this.threadsToOpen.add(this.#scope + frame.id);
    this.#setUnsent([...this.unsent, { frame }]);
    void this.sendPending();
  }

  /** @param {UnsentMessage} message */
  removeMessage(message) {
    this.#setUnsent(this.unsent.filter((other) => other !== message));
  }

  async sendPending() {
    if (this.#isSending) return;
    this.#isSending = true;
    for (let next; (next = this.unsent.find((message) => !message.refusal)); ) {
      try {
        await this.#socket.sendRequest(next.frame);
        this.removeMessage(next);
      } catch (error) {
        if (error instanceof OfflineError) break;
        next.refusal = getErrorMessage(error);
        this.#setUnsent(this.unsent);
      }
    }
    this.#isSending = false;
  }

  /** @param {UnsentMessage[]} unsent */
  #setUnsent(unsent) {
    this.unsent = unsent;
    saveValue("sessionStorage", `outbox/${this.#scope}`, unsent.length ? unsent : null);
    this.#onChange();
  }
}
