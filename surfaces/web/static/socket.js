/** @import { Frame } from "./types.js" */
import { parseEvent } from "./frames.js";
import { BEARER_PROTOCOL, CLOSE_BLOCKED, CLOSE_SIGNED_OUT, CLOSE_TOO_MANY, EventName, PROTOCOL } from "./message-types.js";

// Longer than two of the gateway's heartbeats.
const READ_TIMEOUT_MS = 60_000;
const MAX_BACKOFF_MS = 15_000;

/** The connection ended before the response arrived, so the outcome of the request is unknown. */
export class OfflineError extends Error {
  message = "You are offline. Try again once the page has reconnected.";
}

/**
 * @typedef {object} Listener
 * @property {(frame: Frame) => void} handleFrame Receives each frame that is not a response.
 * @property {() => void} handleDisconnect
 * @property {(code: number, reason: string) => void} handleRejection Called when the socket will not reconnect.
 */

/** A WebSocket that reconnects, and matches responses to requests. */
export class Socket {
  /** @type {WebSocket | null} */
  #current = null;
  /** @type {{resolve: (answer: Frame) => void, reject: (error: Error) => void, id: string} | null} */
  #inFlight = null;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  #failureCount = 0;
  #timer = 0;
  #isStopped = false;
  #credentials;
  #listener;

  /**
   * @param {{scope?: string, session?: string}} credentials
   * @param {Listener} listener
   */
  constructor(credentials, listener) {
    this.#credentials = credentials;
    this.#listener = listener;
    addEventListener("online", () => this.#openSocket());
    addEventListener("offline", () => this.#handleDisconnect());
    document.addEventListener("visibilitychange", () => document.hidden || this.#openSocket());
    this.#openSocket();
  }

  /** @param {{scope?: string, session?: string}} credentials */
  restart(credentials) {
    this.#credentials = credentials;
    this.#isStopped = false;
    this.#openSocket();
  }

  #openSocket() {
    if (this.#current || this.#isStopped) return;
    const { scope, session } = this.#credentials;
    const url = new URL(`socket?as=${encodeURIComponent(scope ?? "")}`, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url, session ? [PROTOCOL, BEARER_PROTOCOL + session] : [PROTOCOL]);
    socket.onmessage = (message) => this.#handleFrame(JSON.parse(message.data));
    socket.onclose = ({ code, reason }) => {
      this.#isStopped = [CLOSE_SIGNED_OUT, CLOSE_BLOCKED, CLOSE_TOO_MANY].includes(code);
      this.#handleDisconnect();
      if (this.#isStopped) this.#listener.handleRejection(code, reason);
    };
    this.#current = socket;
    this.#resetTimer(READ_TIMEOUT_MS, () => this.#handleDisconnect());
  }

  #handleDisconnect() {
    if (!this.#current) return;
    this.#current.onmessage = this.#current.onclose = null;
    this.#current.close();
    this.#current = null;
    this.#inFlight?.reject(new OfflineError());
    this.#listener.handleDisconnect();
    // The jitter spreads out the reconnections after a gateway restart.
    this.#resetTimer(Math.min(MAX_BACKOFF_MS, 500 * 2 ** this.#failureCount++) * (0.5 + Math.random() / 2), () => this.#openSocket());
  }

  /**
   * @param {number} delayMs
   * @param {() => void} callback
   */
  #resetTimer(delayMs, callback) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(callback, delayMs);
  }

  /** @param {Frame} frame */
  #handleFrame(frame) {
    this.#resetTimer(READ_TIMEOUT_MS, () => this.#handleDisconnect());
    if (frame.id) {
      this.#failureCount = 0;
      if (frame.id === this.#inFlight?.id) this.#inFlight.resolve(frame);
      return;
    }
    // The tab keeps its account when another tab signs in as someone else.
    const event = frame.seq ? null : parseEvent(frame);
    if (event?.event === EventName.HELLO) this.#credentials.scope = event.data.scope;
    this.#listener.handleFrame(frame);
  }

  /**
   * Sends a request once those before it are answered, so that a retry can't reorder them.
   * @param {Frame} request
   * @returns {Promise<Frame>}
   */
  sendRequest(request) {
    const socket = this.#current;
    const response = this.#queue.then(() => this.#sendWithRetry(socket, { id: generateID(), ...request }));
    this.#queue = response.catch(() => {});
    return response;
  }

  /**
   * @param {WebSocket | null} socket
   * @param {Frame & {id: string}} request
   */
  async #sendWithRetry(socket, request) {
    for (;;) {
      if (socket?.readyState !== WebSocket.OPEN) throw new OfflineError();
      /** @type {Frame} */
      const response = await new Promise((resolve, reject) => {
        this.#inFlight = { resolve, reject, id: request.id };
        socket.send(JSON.stringify(request));
      });
      const event = parseEvent(response);
      if (event?.event !== EventName.WARN) return response;
      if (!event.data.retry) throw new Error(event.data.note);
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

export const generateID = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
