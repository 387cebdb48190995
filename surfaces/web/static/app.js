/** @import { Entry, Frame, Hello, Room, Route } from "./types.js" */
/** @import { View } from "./lists.js" */
/** @import { Socket } from "./socket.js" */
import { createElement, setChildren } from "./dom.js";
import { isContextChange, parseEntries, parseEntry, parseEvent } from "./frames.js";
import { createSearchView, createWaitingView } from "./lists.js";
import { EventName, MessageType } from "./message-types.js";
import { Outbox } from "./outbox.js";
import { RoomPane } from "./room.js";
import { DIRECT_VIEW, formatHref, getCurrentRoute, isEmbedded } from "./route.js";
import { Shell } from "./shell.js";
import { createStatusView } from "./status.js";
import { loadValue, saveValue } from "./storage.js";

// Read marks are saved at most once in this interval, not once for each entry.
const READ_MARK_INTERVAL_MS = 2000;

/** The signed-in page: the user's rooms and the current view. */
export class App {
  isOnline = true;
  /** @type {Route} */
  route = {};
  /** @type {Entry[]} */
  waiting = [];
  /** @type {RoomPane | null} */
  pane = null;
  /** The view that replaces the room pane. @type {View | null} */
  #view = null;
  /** @type {Map<string, number>} */
  #unsavedMarks = new Map();
  #markTimer = 0;

  /**
   * @param {Socket} socket
   * @param {Hello} hello
   * @param {string} title
   */
  constructor(socket, hello, title) {
    this.socket = socket;
    this.hello = hello;
    this.title = title;
    /** @type {Room} */
    this.directRoom = { name: hello.desk, role: "editor", private: true, agents: [], last_seq: 0, read_seq: 0 };
    this.outbox = new Outbox(socket, hello.scope, () => this.pane?.renderUnsent());
    this.shell = new Shell(this);
  }

  /** @param {Element} root */
  mountPage(root) {
    setChildren(root, this.shell.node);
    addEventListener("popstate", () => {
      this.outbox.threadsToOpen.clear();
      this.#handleNavigation();
    });
    addEventListener("beforeinput", () => this.outbox.threadsToOpen.clear());
    addEventListener("pagehide", () => this.#saveReadMarks());
    document.addEventListener("visibilitychange", () => this.markRoomRead());
    this.#handleNavigation();
    void this.outbox.sendPending();
  }

  /** @param {string | undefined} name */
  findRoom(name) {
    return name === this.directRoom.name ? this.directRoom : this.hello.rooms.find((room) => room.name === name);
  }

  /** @param {string} room */
  canSendMessages(room) {
    return this.findRoom(room)?.role !== "viewer";
  }

  handleDisconnect() {
    this.isOnline = false;
    this.outbox.threadsToOpen.clear();
    this.#view?.refresh?.();
    this.pane?.handleDisconnect();
    this.pane?.renderUnsent();
    this.shell.render();
  }

  /** @param {Hello} hello */
  handleHello(hello) {
    const hasReconnected = !this.isOnline;
    const hasMissedErasure = hasReconnected && hello.erasure_id !== this.hello.erasure_id;
    for (const room of hello.rooms) room.read_seq = Math.max(room.read_seq, this.findRoom(room.name)?.read_seq ?? 0);
    this.hello = hello;
    this.isOnline = true;
    const serializeAccess = (/** @type {Room | undefined} */ room) => JSON.stringify([room?.role, room?.private, room?.visitor, room?.agents]);
    if (!this.pane || hasMissedErasure || serializeAccess(this.pane.room) !== serializeAccess(this.findRoom(this.pane.room.name))) this.reopenRoom();
    else if (hasReconnected) void this.pane.followRoom();
    this.#view?.refresh?.();
    this.shell.render();
    void this.outbox.sendPending();
  }

  /** Discards every loaded entry and loads the route again. The focus stays in the same text field. */
  reopenRoom() {
    const getComposers = () => ({ room: this.pane?.composer, thread: this.pane?.thread?.composer });
    const previous = getComposers();
    const focused = document.activeElement;
    this.pane = null;
    this.#showRoute({ moveFocus: false });
    for (const name of /** @type {const} */ (["room", "thread"])) {
      if (previous[name]?.input === focused) getComposers()[name]?.takeFocus(previous[name].input);
    }
  }

  /** @param {Frame} frame */
  handleFrame(frame) {
    const event = frame.seq ? null : parseEvent(frame);
    const room = this.findRoom(frame.room);
    if (event?.event === EventName.WAITING) {
      const waiting = parseEntries(frame);
      if (JSON.stringify(waiting) !== JSON.stringify(this.waiting)) this.waiting = waiting;
    } else if (event?.event === EventName.ERASED) {
      this.reopenRoom();
    } else if (isContextChange(frame)) {
      parseEntries(frame).forEach((entry) => this.pane?.showDirectMessageResult(entry));
    } else if (room && event?.event === EventName.UNREAD) {
      room.last_seq = Math.max(room.last_seq, event.data.last_seq);
    } else if (room) {
      const entry = parseEntry(frame);
      room.last_seq = Math.max(room.last_seq, entry?.seq ?? 0);
      if (entry?.kind === "settled") this.#view?.updateCard?.(entry);
      if (room.name === this.pane?.room.name) this.pane.handleFrame(frame);
    } else {
      return;
    }
    this.#view?.refresh?.();
    this.markRoomRead();
  }

  /** Marks the room as read, if it is visible. */
  markRoomRead() {
    const room = this.findRoom(this.pane?.room.name);
    const seq = this.pane?.cursor ?? 0;
    if (room && seq > room.read_seq && !this.#view && !document.hidden) {
      room.read_seq = seq;
      this.#unsavedMarks.set(room.name, seq);
      if (!this.#markTimer) this.#saveReadMarks();
    }
    this.shell.render();
  }

  #saveReadMarks() {
    clearTimeout(this.#markTimer);
    this.#markTimer = this.#unsavedMarks.size ? setTimeout(() => this.#saveReadMarks(), READ_MARK_INTERVAL_MS) : 0;
    for (const [room, seq] of this.#unsavedMarks) {
      // A lost mark only shows the room as unread again.
      this.socket.sendRequest({ message_type: MessageType.SUGGESTION, content: "read", room, seq }).catch(() => {});
    }
    this.#unsavedMarks.clear();
  }

  #handleNavigation() {
    this.#showRoute({ moveFocus: true });
    this.shell.handleNavigation();
  }

  /** @param {{moveFocus: boolean}} options */
  #showRoute({ moveFocus }) {
    const route = getCurrentRoute();
    if (!route.room && !route.view) {
      route.room = (this.findRoom(loadValue("localStorage", `room/${this.hello.scope}`)) ?? this.hello.rooms[0])?.name;
      history.replaceState(null, "", formatHref(route));
    }
    const room = route.view === DIRECT_VIEW && !this.hello.restricted ? this.directRoom : this.findRoom(route.room);
    const isEntering = Boolean(room) && room?.name !== this.pane?.room.name;
    this.route = route;
    if (room && isEntering) {
      this.pane = new RoomPane(this, room);
      void this.pane.followRoom();
      if (room !== this.directRoom && !isEmbedded) saveValue("localStorage", `room/${this.hello.scope}`, room.name);
    }
    this.#view?.close?.();
    this.#view = this.#createView(route, room);
    const node = this.#view?.node ?? this.pane?.node;
    const wasHidden = node?.parentNode !== this.shell.content;
    if (wasHidden) setChildren(this.shell.content, node);
    if (!this.#view) {
      if (moveFocus && wasHidden && !isEmbedded && !matchMedia("(pointer: coarse)").matches) this.pane?.composer?.input.focus();
      this.pane?.openThread(route.thread ?? "", moveFocus);
    }
    this.markRoomRead();
  }

  /**
   * @param {Route} route
   * @param {Room | undefined} room
   * @returns {View | null}
   */
  #createView(route, room) {
    if (route.view === "waiting") return createWaitingView(this);
    if (!room && this.hello.restricted) {
      return { node: createElement("p", { class: "empty" }, "The site that signed you in has not given you access to this.") };
    }
    if (!room) {
      const errorMessage = route.room ? "That room does not exist, or you may not see it." : "You are in no room yet.";
      return { node: createElement("p", { class: "empty" }, `${errorMessage} An admin can add you; your account is ${this.hello.account}.`) };
    }
    if (route.view === "search" && route.q) return createSearchView(this, room.name, route.q);
    if (route.view === "status" && room.role === "owner") return createStatusView(this, room.name);
    return null;
  }
}
