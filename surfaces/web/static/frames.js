/** @import { Entry, Frame } from "./types.js" */
import { MessageType } from "./message-types.js";

/** @param {Frame} frame */
export const isExternalMessage = (frame) => frame.message_type === MessageType.EXTERNAL;
/** @param {Frame} frame */
export const isUserMessage = (frame) => frame.message_type === MessageType.USER;
/** @param {Frame} frame */
export const isBotResponse = (frame) => frame.message_type === MessageType.BOT_RESPONSE;
/** @param {Frame} frame */
export const isContinue = (frame) => frame.message_type === MessageType.CONTINUE;
/** @param {Frame} frame */
export const isSuggestion = (frame) => frame.message_type === MessageType.SUGGESTION;
/** @param {Frame} frame */
export const isContextChange = (frame) => frame.message_type === MessageType.CONTEXT_CHANGE;

/**
 * Returns the event in frame, or null if it carries none.
 * @param {Frame} frame
 * @returns {{event: string, data: any} | null}
 */
export function parseEvent(frame) {
  if (!isBotResponse(frame) || !/^[{[]/.test(frame.content)) return null;
  try {
    const parsed = JSON.parse(frame.content);
    return "event" in parsed && "data" in parsed ? parsed : null;
  } catch {
    return null;
  }
}

/**
 * The feed entry that a frame carries, as text or as an event.
 * @param {Frame} frame
 * @returns {Entry | null}
 */
export function parseEntry(frame) {
  if (!frame.seq) return null;
  const parts = frame.entry ? { ...frame.entry, text: frame.content } : parseEvent(frame)?.data;
  return parts ? { ...parts, room: frame.room, thread: frame.thread ?? "", seq: frame.seq, external: isExternalMessage(frame) } : null;
}

/** @param {Frame} page */
export const parseEntries = (page) => (page.frames ?? []).flatMap((frame) => parseEntry(frame) ?? []);

/**
 * Whether an entry counts as a reply and makes its room unread.
 * @param {Entry} entry
 */
export const countsAsUnread = (entry) => !["settled", "progress", "ended"].includes(entry.kind);

/**
 * Returns card with the content of settled. A field that settled lacks, such as erased text, is removed.
 * @param {Entry} card
 * @param {Entry} settled
 * @returns {Entry}
 */
export function applySettledEntry(card, settled) {
  const { note, text, html, code, outcome, buttons } = settled;
  return { ...card, note, text, html, code, outcome, buttons };
}
