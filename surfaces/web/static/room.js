/** @import { Entry, Frame, Room } from "./types.js" */
/** @import { App } from "./app.js" */
import { Composer } from "./composer.js";
import { createElement, createIcon, formatCount, setChildren, showToast } from "./dom.js";
import { renderEntry, renderEntryWithLink } from "./entry.js";
import { countsAsUnread, isSuggestion, parseEntry, parseEvent } from "./frames.js";
import { EventName, MessageType } from "./message-types.js";
import { formatHref, navigateTo } from "./route.js";
import { OfflineError } from "./socket.js";
import { getRowKey, renderThinkingDots, ThreadPanel } from "./thread.js";
import { Timeline } from "./timeline.js";
import { renderDirectWelcome, renderRoomWelcome } from "./welcome.js";

/** The room that the connection follows: its threads' first messages, and one open thread. */
export class RoomPane {
  /** The seq of the last entry received, or null until the first page is loaded. @type {number | null} */
  cursor = null;
  /** @type {ThreadPanel | null} */
  thread = null;
  #isLive = false;
  #app;
  #isDirectRoom;
  /** @type {Set<string>} */
  #pendingThreads = new Set();
  /** The last seq read in each thread since the room was opened. @type {Map<string, number>} */
  #readSeqByThread = new Map();
  #initialReadSeq;
  #suggestions = createElement("div", { class: "suggestions", role: "group", "aria-label": "Suggestions" });
  #replyLink = createElement("p", { class: "reply-link" });

  /**
   * @param {App} app
   * @param {Room} room
   */
  constructor(app, room) {
    this.#app = app;
    this.room = room;
    this.#isDirectRoom = room === app.directRoom;
    this.#initialReadSeq = room.read_seq;
    this.timeline = new Timeline({
      label: "Messages",
      render: (entry) => this.#renderRow(entry),
      getKey: (entry) => (this.#isThreadRoot(entry) ? entry.thread : getRowKey(entry)),
      fetchEarlier: (before) => app.socket.sendRequest({ message_type: MessageType.SUGGESTION, content: "history", room: room.name, before }),
    });
    this.timeline.start.append(this.#isDirectRoom ? renderDirectWelcome() : renderRoomWelcome(room));
    const label = this.#isDirectRoom ? "Message Roomgate" : "Ask the agents";
    this.composer = app.canSendMessages(room.name) ? new Composer(app, { room: room.name, thread: "" }, label, () => this.timeline.scrollToEnd()) : null;
    this.node = createElement("div", { class: "room" },
      createElement("section", { class: "feed", "aria-label": "Room" },
        this.timeline.node, this.#replyLink, this.#suggestions,
        this.composer?.node ?? createElement("p", { class: "read-only" }, "You are a viewer here: you can read, but not ask or decide.")));
  }

  /** Follows the room on the present connection, from the cursor if there is one. */
  async followRoom() {
    const { socket } = this.#app;
    const room = this.room.name;
    try {
      if (this.cursor === null) {
        const page = await socket.sendRequest({ message_type: MessageType.CONTEXT_CHANGE, content: room, room });
        this.cursor = page.seq ?? 0;
        this.timeline.addPage(page);
        page.frames?.forEach((frame) => this.#applyStateEvent(frame));
      } else {
        await socket.sendRequest({ message_type: MessageType.CONTINUE, content: "", room, seq: this.cursor });
      }
      this.#isLive = true;
      this.#app.markRoomRead();
      await this.#loadThread();
    } catch (error) {
      if (error instanceof OfflineError || this.#app.pane !== this) return;
      if (this.cursor === null) showToast(error);
      else this.#app.reopenRoom();
    }
  }

  handleDisconnect() {
    this.#isLive = false;
  }

  /**
   * @param {string} id empty closes the thread
   * @param {boolean} moveFocus
   */
  openThread(id, moveFocus) {
    const closed = this.thread?.id ?? "";
    if (id === closed) return;
    this.thread?.node.remove();
    this.thread = id ? new ThreadPanel(this.#app, this.room.name, id) : null;
    this.node.classList.toggle("split", Boolean(id));
    if (closed) this.#readSeqByThread.set(closed, this.cursor ?? 0);
    this.#refreshFooter(closed);
    this.#refreshFooter(id);
    if (!this.thread) {
      this.timeline.getRow(closed)?.node.querySelector(/** @type {"a"} */ ("a.replies"))?.focus({ preventScroll: true });
      return;
    }
    setChildren(this.#replyLink);
    this.node.append(this.thread.node);
    if (moveFocus && (!this.composer?.input.value || document.activeElement !== this.composer.input)) {
      const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
      (hasKeyboard && this.thread.composer ? this.thread.composer.input : this.thread.timeline.node).focus();
    }
    void this.#loadThread();
  }

  async #loadThread() {
    const { thread } = this;
    if (!thread || thread.loaded || !this.#isLive || this.#app.pane !== this) return;
    const room = this.room.name;
    try {
      const page = await this.#app.socket.sendRequest({ message_type: MessageType.CONTEXT_CHANGE, content: room, room, thread: thread.id });
      thread.loaded = true;
      thread.timeline.addPage(page);
      if (!page.frames) thread.timeline.start.append(createElement("p", { class: "empty" }, "There is nothing here that you can see."));
      thread.showThinking(this.#pendingThreads.has(thread.id));
      page.frames?.forEach((frame) => this.#applyStateEvent(frame));
    } catch (error) {
      if (!(error instanceof OfflineError)) showToast(error);
    }
  }

  /** @param {Frame} frame a live frame of this room */
  handleFrame(frame) {
    if (this.cursor === null) return;
    const entry = parseEntry(frame);
    if (isSuggestion(frame)) {
      this.#suggestions.append(createElement("button", { type: "button", onclick: () => this.composer?.applySuggestion(frame.content) }, frame.label));
    } else if (!entry) {
      this.#applyStateEvent(frame);
    } else if (entry.seq > this.cursor) {
      this.cursor = entry.seq;
      this.#addEntry(entry);
    }
  }

  /** @param {Entry} entry */
  #addEntry(entry) {
    // Discard also erases a proposal's "Full change" notices, and no entry reports that.
    const isErasedCard = entry.kind === "settled" && entry.private && !entry.text && !entry.code;
    if (isErasedCard && this.node.querySelector(".notice .diff")) {
      this.#app.reopenRoom();
      return;
    }
    const inOpenThread = entry.thread === this.thread?.id;
    if (inOpenThread) this.thread?.timeline.addEntry(entry);
    const rootEntry = this.timeline.getRow(entry.thread)?.entry;
    if (rootEntry && countsAsUnread(entry)) {
      if (entry.seq > (rootEntry.last_seq ?? 0)) Object.assign(rootEntry, { replies: (rootEntry.replies ?? 0) + 1, last_seq: entry.seq });
      this.#refreshFooter(entry.thread);
    }
    const isNoticeOutsideThread = entry.kind === "notice" && !inOpenThread;
    if (this.#isDirectRoom || entry.opens || !entry.thread || entry.kind === "settled" || isNoticeOutsideThread) {
      this.timeline.addEntry(entry);
    } else if (!rootEntry && !inOpenThread && countsAsUnread(entry)) {
      setChildren(this.#replyLink, createElement("a", { href: this.#formatThreadHref(entry) }, "New reply in an earlier thread"));
    }
    if (this.#isThreadRoot(entry) && this.#shouldOpenThread(entry)) navigateTo(this.#formatThreadHref(entry));
  }

  /**
   * Reports whether this page sent entry, and the person has not used any text field since.
   * @param {Entry} entry
   */
  #shouldOpenThread(entry) {
    const focused = document.activeElement;
    const isTextField = focused instanceof HTMLTextAreaElement || focused instanceof HTMLInputElement;
    const isTyping = isTextField && (focused !== this.composer?.input || focused.value !== "");
    return this.#app.outbox.threadsToOpen.delete(entry.message ?? "") && this.node.isConnected && !isTyping;
  }

  /**
   * Shows, in the direct room, an entry that another room created from a direct message.
   * @param {Entry} entry
   */
  showDirectMessageResult(entry) {
    if (!this.#isDirectRoom) return;
    if (entry.kind !== "said") {
      this.timeline.appendExternalNode(renderEntry(this.#app, entry));
    } else if (this.#shouldOpenThread(entry)) {
      navigateTo(this.#formatThreadHref(entry));
    } else {
      this.timeline.appendExternalNode(renderEntryWithLink(this.#app, entry));
    }
  }

  /** @param {Frame} frame */
  #applyStateEvent(frame) {
    const event = frame.seq ? null : parseEvent(frame);
    const id = frame.thread ?? "";
    const panel = id === this.thread?.id ? this.thread : null;
    if (event?.event === EventName.CONTEXT_USAGE) {
      panel?.showBudget(event.data);
    } else if (event) {
      this.#pendingThreads[event.event === EventName.THINKING_START ? "add" : "delete"](id);
      panel?.showThinking(this.#pendingThreads.has(id));
      this.#refreshFooter(id);
    }
  }

  /** @param {Entry} entry */
  #isThreadRoot(entry) {
    return Boolean(entry.opens && entry.thread) && !this.#isDirectRoom;
  }

  /** @param {Entry} entry */
  #formatThreadHref(entry) {
    return formatHref({ room: entry.room, thread: entry.thread });
  }

  /** @param {Entry} entry */
  #renderRow(entry) {
    const node = renderEntry(this.#app, entry);
    if (this.#isThreadRoot(entry)) {
      node.classList.add("thread-root");
      node.onclick = ({ target }) => {
        const isOnControl = target instanceof Element && target.closest("a, button");
        if (!isOnControl && getSelection()?.isCollapsed) navigateTo(this.#formatThreadHref(entry));
      };
      node.querySelector(".body")?.append(createElement("a", { class: "replies", href: this.#formatThreadHref(entry) }));
      this.#fillFooter(node, entry);
    }
    return node;
  }

  /** @param {string} thread */
  #refreshFooter(thread) {
    const row = this.timeline.getRow(thread);
    if (row) this.#fillFooter(row.node, row.entry);
  }

  /**
   * @param {HTMLElement} node
   * @param {Entry} entry
   */
  #fillFooter(node, entry) {
    const footer = node.querySelector("a.replies");
    const isOpen = entry.thread === this.thread?.id;
    const isUnread = !isOpen && Boolean(entry.replies) && (entry.last_seq ?? 0) > (this.#readSeqByThread.get(entry.thread) ?? this.#initialReadSeq);
    node.classList.toggle("open", isOpen);
    if (!footer) return;
    setChildren(footer, createIcon("reply"), entry.replies ? formatCount(entry.replies, "reply", "replies") : "Open thread",
      isUnread && createElement("span", { class: "badge" }, "New"), this.#pendingThreads.has(entry.thread) && renderThinkingDots());
  }

  renderUnsent() {
    this.composer?.renderUnsent();
    this.thread?.composer?.renderUnsent();
  }
}
