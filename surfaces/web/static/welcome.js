/** @import { Room } from "./types.js" */
import { createElement, createIcon } from "./dom.js";

/**
 * Renders the introduction above a room's first message.
 * @param {Room} room
 */
export function renderRoomWelcome(room) {
  return createElement("div", { class: "welcome" },
    createElement("h2", {}, `Welcome to ${room.name}`),
    createElement("p", {}, describeRoom(room)),
    createElement("ul", { class: "agents" }, ...room.agents.map((agent) =>
      createElement("li", {},
        createElement("span", { class: "avatar agent" }, createIcon("agent")),
        createElement("span", {},
          createElement("b", {}, `@${agent.handle}`),
          agent.held && !room.visitor && createElement("span", { class: "only-you" }, createIcon("lock"), "Answers only you"),
          agent.about && createElement("span", { class: "about" }, agent.about))))));
}

/** @param {Room} room */
function describeRoom(room) {
  if (room.visitor) return "Ask the agents for something, and it becomes a thread. Name one with @, or the first answers.";
  if (room.role === "viewer") return "Each request to these agents becomes a thread. You can read along.";
  return "Ask the agents for something, and it becomes a thread that the room can follow. Name one with @, or the first answers.";
}

export function renderDirectWelcome() {
  return createElement("div", { class: "welcome" },
    createElement("h2", {}, "Just you and Roomgate"),
    createElement("p", {}, "To join this account to the one that you use in Slack, Discord or Teams, send ", createElement("code", {}, "link"),
      " here, then send the code to the bot there. If you already have a code, send ", createElement("code", {}, "link CODE"), "."));
}
