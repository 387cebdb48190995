/** @import { AuditRecord, Status } from "./types.js" */
/** @import { App } from "./app.js" */
/** @import { View } from "./lists.js" */
import { createElement, createIcon, formatCount, renderTime, setChildren, showToast } from "./dom.js";
import { renderInlineCode } from "./entry.js";
import { parseEvent } from "./frames.js";
import { createSheet } from "./lists.js";
import { MessageType } from "./message-types.js";
import { formatHref } from "./route.js";
import { OfflineError } from "./socket.js";

// New entries refresh the page at once. A pause or a backlog can change without any.
const IDLE_REFRESH_MS = 5000;
const BUSY_REFRESH_MS = 500;
// The socket retries a failed request indefinitely, so a status without a reply in this time is outdated.
const STATUS_TIMEOUT_MS = 5000;

/**
 * Shows an owner the room's pauses, errors, backlog and audit trail.
 * @param {App} app
 * @param {string} room
 * @returns {View}
 */
export function createStatusView(app, room) {
  const health = createElement("div");
  const rows = createElement("tbody");
  const more = createElement("button", { type: "button", class: "earlier", hidden: true, onclick: () => loadAudit(records.at(-1)?.seq).catch(showToast) }, "Show older records");
  /** Newest first. @type {AuditRecord[]} */
  let records = [];
  let shownStatus = "";
  let timer = 0;
  let refreshDeadline = Infinity;
  let isClosed = false;

  /**
   * @param {string} content
   * @param {number} [before]
   */
  const sendCommand = (content, before) => app.socket.sendRequest({ message_type: MessageType.SUGGESTION, content, room, before });

  /** @param {number} [before] */
  const loadAudit = async (before) => {
    const response = await sendCommand("audit", before);
    /** @type {AuditRecord[]} */
    const page = parseEvent(response)?.data.reverse();
    const knownIndex = page.findIndex((record) => record.seq === records[0]?.seq);
    if (!before && knownIndex >= 0) {
      records.unshift(...page.slice(0, knownIndex));
      rows.prepend(...page.slice(0, knownIndex).map((record) => renderRecord(room, record)));
      return;
    }
    records = before ? [...records, ...page.filter((record) => record.seq < (records.at(-1)?.seq ?? Infinity))] : page;
    more.hidden = !response.more;
    setChildren(rows, ...records.map((record) => renderRecord(room, record)), !records.length && createElement("tr", {}, createElement("td", { colspan: 4 }, "Nobody has asked for anything yet.")));
  };

  /** @param {number} delayMs */
  const refreshWithin = (delayMs) => {
    if (isClosed || refreshDeadline <= Date.now() + delayMs) return;
    clearTimeout(timer);
    refreshDeadline = Date.now() + delayMs;
    timer = setTimeout(loadStatus, delayMs);
  };

  const showUnknownStatus = () => {
    shownStatus = "";
    setChildren(health, createElement("ul", { class: "findings" }, createElement("li", {}, createIcon("warn"), "The status is unknown: the gateway is not answering.")));
  };

  const loadStatus = async () => {
    refreshDeadline = Infinity;
    if (document.hidden) return refreshWithin(BUSY_REFRESH_MS);
    const timeoutTimer = setTimeout(showUnknownStatus, STATUS_TIMEOUT_MS);
    try {
      const response = await sendCommand("status").catch((error) => {
        showUnknownStatus();
        throw error;
      }).finally(() => clearTimeout(timeoutTimer));
      if (response.content !== shownStatus) setChildren(health, ...renderStatus(parseEvent(response)?.data));
      shownStatus = response.content;
      await loadAudit();
    } catch (error) {
      if (!(error instanceof OfflineError)) showToast(error);
    }
    refreshWithin(IDLE_REFRESH_MS);
  };

  refreshWithin(0);
  const headings = ["When", "Who", "Did", "What"].map((heading) => createElement("th", { scope: "col" }, heading));
  return {
    node: createSheet(createElement("h2", {}, "Status"), health, createElement("h2", {}, "Audit trail"), createElement("table", { class: "audit" }, createElement("thead", {}, createElement("tr", {}, ...headings)), rows), more),
    refresh: () => refreshWithin(BUSY_REFRESH_MS),
    close: () => {
      isClosed = true;
      clearTimeout(timer);
    },
  };
}

/** @param {Status} status */
function renderStatus({ rooms: [room], troubles: activeErrors, gateways }) {
  /**
   * @param {string} title
   * @param {{reason: string, since: string}} fault
   * @param {...(string | undefined)} details
   */
  const renderFinding = (title, fault, ...details) =>
    createElement("li", {}, createIcon("warn"), createElement("span", {}, createElement("b", {}, title), " since ", renderTime(fault.since), ...[fault.reason, ...details].map((line) => line && createElement("span", { class: "about" }, ...renderInlineCode(line)))));
  const findings = [
    ...(room.pauses ?? []).map((pause) =>
      renderFinding(`Paused on ${pause.surface}`, pause,
        pause.inTheWay && `In the way: ${pause.inTheWay.map((person) => person.name || person.account).join(", ")}`, pause.detail, pause.hint)),
    ...(room.parked ?? []).map((post) => renderFinding(`A post to ${post.surface} is parked`, post, "An admin can send it again with `roomgate retry`.")),
    ...[...(room.troubles ?? []), ...(activeErrors ?? [])].map((activeError) => renderFinding(activeError.subject, activeError)),
    ...(gateways ? [] : [createElement("li", {}, createIcon("warn"), "No gateway holds a lease, so no request is being handled.")]),
  ];
  const counts = { "To handle": room.unhandled, "To forward": room.forwards, "With the agents": room.awaited, "To post": room.posts };
  // A backlog can be stuck before the engine reports a fault for it.
  const summary = Object.values(counts).some(Boolean) ? "No fault is reported, and the work counted below is unfinished." : "Nothing is paused or stuck.";
  return [
    findings.length
      ? createElement("ul", { class: "findings" }, ...findings)
      : createElement("p", { class: "healthy" }, createIcon("check"), `${summary} ${formatCount(gateways, "gateway is", "gateways are")} running.`),
    createElement("dl", { class: "counts" }, ...Object.entries(counts).map(([label, count]) => createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, String(count))))),
  ];
}

/**
 * @param {string} room
 * @param {AuditRecord} record
 */
function renderRecord(room, record) {
  const detail = record.held
    ? createElement("span", { class: "only-you" }, createIcon("lock"), "Held work")
    : record.topic ? createElement("a", { href: formatHref({ room, thread: record.topic }) }, record.text || "Open thread") : record.text;
  return createElement("tr", {},
    createElement("td", {}, renderTime(record.at)),
    createElement("td", {}, record.person, createElement("span", { class: "about" }, record.surface.split(":")[0])),
    createElement("td", {}, record.deed),
    createElement("td", { class: "what" }, detail));
}
