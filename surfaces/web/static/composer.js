/** @import { Attachment } from "./types.js" */
/** @import { App } from "./app.js" */
/** @import { UnsentMessage } from "./outbox.js" */
import { createElement, createIcon, createIconButton, setChildren, showToast } from "./dom.js";
import { MessageType } from "./message-types.js";
import { isEmbedded } from "./route.js";
import { loadValue, saveValue } from "./storage.js";

// One message to an agent holds 32 KiB, files included.
const MAX_FILE_BYTES = 32 << 10;
const MAX_FILES = 10;

/** @typedef {{text: string, files: Attachment[]}} Draft */

/** Drafts are also copied to sessionStorage, if available, so that they persist across a new sign-in. @type {Map<string, Draft>} */
const drafts = new Map();

/** The message box of a room or a thread, with its draft and unsent messages. */
export class Composer {
  #app;
  #destination;
  /** @type {Draft} */
  #draft;
  #draftKey;
  #onSend;
  #unsent = createElement("div", { class: "unsent", role: "status" });
  #chips = createElement("ul", { class: "files" });
  #mentions = createElement("div", { class: "mentions" });

  /**
   * @param {App} app
   * @param {{room: string, thread: string}} destination
   * @param {string} label
   * @param {() => void} onSend
   */
  constructor(app, destination, label, onSend) {
    this.#app = app;
    this.#destination = destination;
    this.#onSend = onSend;
    this.#draftKey = `draft/${app.hello.scope}/${destination.room} ${destination.thread}`;
    this.#draft = drafts.get(this.#draftKey) ?? loadValue("sessionStorage", this.#draftKey) ?? { text: "", files: [] };
    drafts.set(this.#draftKey, this.#draft);
    this.input = createElement("textarea", {
      rows: 1, placeholder: label, "aria-label": label,
      oninput: () => this.#handleInput(),
      onkeydown: (event) => this.#handleKeyDown(event),
      onpaste: (/** @type {ClipboardEvent} */ event) => event.clipboardData?.getData("text") || this.#attachFiles(event.clipboardData?.files),
    });
    const picker = createElement("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => this.#attachFiles(picker.files).then(() => (picker.value = ""));
    const handleDrag = (/** @type {DragEvent} */ event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") void this.#attachFiles(event.dataTransfer.files);
    };
    this.node = createElement("div", { class: "composer" }, this.#unsent, this.#mentions,
      createElement("div", { class: "box", ondragover: handleDrag, ondrop: handleDrag },
        this.#chips,
        createElement("div", { class: "row" },
          createIconButton("attach", "Attach a text file", () => picker.click()), picker, this.input,
          createElement("button", { type: "button", class: "icon-button primary", "aria-label": "Send", onclick: () => this.#sendMessage() }, createIcon("send")))));
    this.input.value = this.#draft.text;
    this.#setFiles(this.#draft.files);
    this.renderUnsent();
    requestAnimationFrame(() => this.input.isConnected && this.#handleInput());
  }

  /** @param {string} text A text that ends in a space is a prefix for what is typed; any other replaces it. */
  applySuggestion(text) {
    this.input.value = text.endsWith(" ") && !this.input.value.startsWith(text) ? text + this.input.value : text;
    this.input.focus();
    this.#handleInput();
  }

  /** @param {HTMLTextAreaElement} previous the focused input that this composer replaces */
  takeFocus(previous) {
    this.input.focus();
    this.input.setSelectionRange(previous.selectionStart, previous.selectionEnd);
  }

  /** @param {Partial<Draft>} changes */
  #updateDraft(changes) {
    const { text, files } = Object.assign(this.#draft, changes);
    // An embedded page renews its session without reloading, and its tab may pass to another customer.
    if (!isEmbedded) saveValue("sessionStorage", this.#draftKey, text || files.length ? this.#draft : null);
  }

  #handleInput() {
    this.#updateDraft({ text: this.input.value });
    this.input.style.height = "";
    if (this.input.value) this.input.style.height = `${this.input.scrollHeight}px`;
    const mentionPrefix = /(?:^|\s)@([\w-]*)$/.exec(this.input.value.slice(0, this.input.selectionStart))?.[1].toLowerCase();
    const agents = this.#app.findRoom(this.#destination.room)?.agents ?? [];
    const matches = mentionPrefix === undefined ? [] : agents.filter((agent) => agent.handle.startsWith(mentionPrefix));
    setChildren(this.#mentions, ...matches.map((agent) =>
      createElement("button", { type: "button", onclick: () => this.#completeMention(agent.handle, mentionPrefix?.length ?? 0) }, createElement("b", {}, `@${agent.handle}`), agent.about)));
  }

  /**
   * @param {string} handle
   * @param {number} prefixLength
   */
  #completeMention(handle, prefixLength) {
    this.input.setRangeText(`${handle} `, this.input.selectionStart - prefixLength, this.input.selectionStart, "end");
    this.input.focus();
    this.#handleInput();
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    if (event.shiftKey || event.isComposing) return;
    const mention = this.#mentions.querySelector("button");
    if (mention && (event.key === "Tab" || event.key === "Enter")) {
      event.preventDefault();
      mention.click();
    } else if (event.key === "Enter" && !matchMedia("(pointer: coarse)").matches) {
      event.preventDefault();
      this.#sendMessage();
    }
  }

  #sendMessage() {
    const { files } = this.#draft;
    if (!this.input.value.trim() && !files.length) return;
    try {
      this.#app.outbox.addMessage({ message_type: MessageType.USER, content: this.input.value, files, ...this.#destination }, this.#app.isOnline);
    } catch (error) {
      showToast(error);
      return;
    }
    this.#setFiles([]);
    this.applySuggestion("");
    this.#onSend();
  }

  /** @param {FileList | null | undefined} files */
  async #attachFiles(files) {
    for (const file of [...(files ?? [])]) {
      try {
        if (this.#draft.files.length >= MAX_FILES) throw new Error(`A message can have at most ${MAX_FILES} files.`);
        const attachment = await readText(file);
        this.#setFiles([...this.#draft.files, attachment]);
      } catch (error) {
        showToast(error);
      }
    }
  }

  /** @param {Attachment[]} files */
  #setFiles(files) {
    this.#updateDraft({ files });
    setChildren(this.#chips, ...files.map((file) =>
      createElement("li", {}, createIcon("file"), file.name, createIconButton("close", `Remove ${file.name}`, () => this.#setFiles(files.filter((other) => other !== file))))));
  }

  renderUnsent() {
    const { room, thread } = this.#destination;
    const messages = this.#app.outbox.unsent.filter(({ frame }) => frame.room === room && frame.thread === thread);
    setChildren(this.#unsent, ...messages.map((message) =>
      createElement("p", { class: message.refusal ? "rejected" : "" },
        createElement("span", { class: "what" }, message.frame.content || message.frame.files?.[0].name),
        createElement("span", {}, message.refusal ?? (this.#app.isOnline ? "Sending…" : "Will be sent when you are back online")),
        message.refusal && createElement("button", { type: "button", onclick: () => this.#editMessage(message) }, "Edit"))));
  }

  /** @param {UnsentMessage} message */
  #editMessage(message) {
    this.#app.outbox.removeMessage(message);
    this.#setFiles([...(message.frame.files ?? []), ...this.#draft.files]);
    this.applySuggestion([message.frame.content, this.input.value].join("\n").trim());
  }
}

/**
 * @param {File} file
 * @returns {Promise<Attachment>}
 */
async function readText(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than the ${MAX_FILE_BYTES >> 10} KiB that an agent can be sent.`);
  const text = await file.text();
  if (text.includes("\0") || text.includes("\ufffd")) throw new Error(`${file.name} is not UTF-8 text, which is all that an agent can be sent.`);
  return { name: file.name, text };
}
