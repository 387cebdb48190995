/** @import { Room, Route } from "./types.js" */
/** @import { App } from "./app.js" */
/** @import { IconName } from "./dom.js" */
import { createElement, createIcon, createIconButton, setChildren } from "./dom.js";
import { renderAvatar } from "./entry.js";
import { DIRECT_VIEW, formatHref, isEmbedded, navigateTo } from "./route.js";
import { signOut } from "./session.js";
import { toggleMode } from "./theme.js";

/** @param {Room} room */
const isUnread = (room) => room.last_seq > room.read_seq;

/** The layout around a view: the room list, the top bar and the keyboard shortcuts. */
export class Shell {
  content = createElement("div", { class: "content" });
  #app;
  #links = createElement("nav", { "aria-label": "Rooms" });
  #brand = createElement("p", { class: "brand" });
  #userPanel = createElement("div", { class: "me" });
  #heading = createElement("h1");
  #actions = createElement("div", { class: "actions" });
  #banner = createElement("p", { class: "banner", role: "status" });
  #search = createElement("input", { type: "search", maxlength: 80, placeholder: "Search", "aria-label": "Search this room", onkeydown: (event) => this.#handleSearchKey(event) });
  #searchBox = createElement("div", { class: "search", role: "search" }, createIcon("search"), this.#search);
  #menu = createIconButton("menu", "Rooms", () => this.#showMenu(!this.node.classList.contains("menu-open")));
  /** @type {Map<Element, string>} */
  #renderedStates = new Map();

  /** @param {App} app */
  constructor(app) {
    this.#app = app;
    this.#menu.classList.add("menu");
    this.node = createElement("div", { class: "shell" },
      !isEmbedded && createElement("aside", { class: "sidebar", "aria-label": "Navigation" }, this.#brand, this.#links, this.#userPanel),
      createElement("div", { class: "scrim", onclick: () => this.#showMenu(false) }),
      createElement("main", {}, createElement("div", { class: "bar" }, !isEmbedded && this.#menu, this.#heading, this.#searchBox, this.#actions), this.#banner, this.content));
    addEventListener("keydown", (event) => this.#handleShortcut(event));
  }

  /** @param {boolean} isOpen */
  #showMenu(isOpen) {
    this.node.classList.toggle("menu-open", isOpen);
    this.#menu.ariaExpanded = String(isOpen);
    if (isOpen) this.#links.querySelector("a")?.focus();
  }

  handleNavigation() {
    this.#showMenu(false);
    this.#search.value = this.#app.route.q ?? "";
  }

  /** @param {KeyboardEvent} event */
  #handleSearchKey(event) {
    if (event.key !== "Enter") return;
    const q = this.#search.value.trim();
    navigateTo(formatHref({ room: this.#app.route.room, view: q && "search", q }));
  }

  /** @param {KeyboardEvent} event */
  #handleShortcut(event) {
    const { route, hello } = this.#app;
    const isTyping = event.target instanceof HTMLTextAreaElement || event.target instanceof HTMLInputElement;
    const step = event.altKey && !isEmbedded ? { ArrowUp: -1, ArrowDown: 1 }[event.key] : undefined;
    if (event.key === "/" && !isTyping) {
      event.preventDefault();
      this.#search.focus();
    } else if (event.key === "Escape" && !event.isComposing) {
      if (this.node.classList.contains("menu-open")) this.#showMenu(false);
      else if (route.room) navigateTo(formatHref({ room: route.room }));
    } else if (step && hello.rooms.length) {
      event.preventDefault();
      const index = hello.rooms.findIndex((room) => room.name === route.room);
      navigateTo(formatHref({ room: hello.rooms.at((index + step) % hello.rooms.length)?.name }));
    }
  }

  /**
   * Renders part only if state has changed, which preserves the focus and any click in progress.
   * @param {Element} part
   * @param {unknown} state
   * @param {() => import("./dom.js").Child[]} render
   */
  #renderIfChanged(part, state, render) {
    const description = JSON.stringify(state);
    if (this.#renderedStates.get(part) === description) return;
    this.#renderedStates.set(part, description);
    const focused = part.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    setChildren(part, ...render());
    [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  }

  render() {
    const { route, hello, directRoom, waiting, title, isOnline } = this.#app;
    const room = hello.rooms.find(({ name }) => name === route.room);
    const page = route.view === "waiting" ? "Waiting for you" : route.view === DIRECT_VIEW ? "Direct messages" : room?.name ?? "No room";
    const pageIcon = route.view === "waiting" ? "inbox" : route.view === DIRECT_VIEW ? "gate" : room?.private ? "lock" : "hash";
    const renderCountBadge = () => waiting.length > 0 && createElement("span", { class: "badge" }, String(waiting.length));
    const hasUnread = hello.rooms.some(isUnread);
    document.title = `${waiting.length ? `(${waiting.length}) ` : hasUnread ? "• " : ""}${page} · ${title}`;

    this.#renderIfChanged(this.#brand, title, () => [createElement("img", { src: "static/icon.svg", alt: "" }), createElement("span", {}, title)]);
    this.#renderIfChanged(this.#userPanel, hello.name, () => [
      renderAvatar(hello.name), createElement("b", { title: hello.account }, hello.name),
      createIconButton("moon", "Switch between light and dark", toggleMode), createIconButton("leave", "Sign out", signOut)]);
    const rooms = hello.rooms.map((each) => [each.name, each.private, isUnread(each)]);
    this.#renderIfChanged(this.#links, [rooms, route.room, route.view, waiting.length, isUnread(directRoom)], () => [
      renderNavLink({ view: "waiting" }, "inbox", "Waiting for you", route.view === "waiting", renderCountBadge()),
      !hello.restricted && renderNavLink({ view: DIRECT_VIEW }, "gate", "Direct messages", route.view === DIRECT_VIEW, isUnread(directRoom) && renderUnreadMark()),
      createElement("p", { class: "label" }, "Rooms"),
      ...hello.rooms.map((each) => renderNavLink({ room: each.name }, each.private ? "lock" : "hash", each.name, each === room, isUnread(each) && renderUnreadMark()))]);
    this.#renderIfChanged(this.#heading, [page, pageIcon, room?.role, room?.visitor], () => [createIcon(pageIcon), createElement("span", {}, page), room && !room.visitor && createElement("span", { class: "tag" }, room.role)]);
    this.#renderIfChanged(this.#actions, [route.room, route.view, room?.role, waiting.length], () => [
      room && route.view && renderActionLink({ room: room.name }, "back", "Back to room"),
      !route.view && room?.role === "owner" && renderActionLink({ room: room.name, view: "status" }, "chart", "Status and audit"),
      isEmbedded && !route.view && renderActionLink({ room: route.room, view: "waiting" }, "inbox", "Waiting for you", renderCountBadge())]);
    this.#renderIfChanged(this.#banner, isOnline, () => [!isOnline && "Reconnecting… What you write is kept, and sent when the connection is back."]);
    this.#searchBox.hidden = !room;
    this.#menu.classList.toggle("marked", hasUnread || waiting.length > 0);
  }
}

const renderUnreadMark = () => createElement("span", { class: "unread", role: "img", "aria-label": "unread" });

/**
 * @param {Route} route
 * @param {IconName} name
 * @param {string} label
 * @param {boolean} isCurrent
 * @param {Node | false} mark
 */
const renderNavLink = (route, name, label, isCurrent, mark) =>
  createElement("a", { href: formatHref(route), "aria-current": isCurrent && "page" }, createIcon(name), createElement("span", { class: "name" }, label), mark);

/**
 * @param {Route} route
 * @param {IconName} name
 * @param {string} label
 * @param {Node | false} [mark]
 */
const renderActionLink = (route, name, label, mark) =>
  createElement("a", { class: "action", href: formatHref(route), "aria-label": label }, createIcon(name), createElement("span", { class: "name" }, label), mark);
