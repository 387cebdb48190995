// The shapes of package wire, as the page reads them.

export interface Frame {
  message_type: number;
  content: string;
  id?: string;
  room?: string;
  thread?: string;
  seq?: number;
  files?: Attachment[];
  target?: string;
  query?: string;
  before?: number;
  entry?: Entry;
  label?: string;
  frames?: Frame[];
  more?: boolean;
}

export interface Attachment {
  name: string;
  text: string;
}

/** An entry, with the room, thread and seq copied from its frame. */
export interface Entry {
  room: string;
  thread: string;
  seq: number;
  /** Sent on another of the room's surfaces. */
  external: boolean;
  kind: string;
  at: string;
  opens?: boolean;
  private?: boolean;
  message?: string;
  card?: string;
  agent?: string;
  note?: string;
  author?: string;
  via?: string;
  text?: string;
  html?: string;
  code?: string;
  files?: string[];
  outcome?: string;
  buttons?: Button[];
  replies?: number;
  last_seq?: number;
}

export interface Button {
  action: string;
  target: string;
  label: string;
  primary?: boolean;
}

export interface Hello {
  account: string;
  name: string;
  scope: string;
  desk: string;
  rooms: Room[];
  restricted?: boolean;
  erasure_id?: string;
}

export interface Room {
  name: string;
  role: string;
  private: boolean;
  visitor?: boolean;
  agents: { handle: string; held?: boolean; about?: string }[];
  last_seq: number;
  read_seq: number;
}

export interface Theme {
  title: string;
  accent?: string;
  mode?: string;
}

export interface ActiveError {
  subject: string;
  reason: string;
  since: string;
}

export interface Status {
  gateways: number;
  troubles: ActiveError[] | null;
  rooms: {
    unhandled: number;
    forwards: number;
    awaited: number;
    posts: number;
    pauses: { surface: string; reason: string; since: string; detail?: string; hint?: string; inTheWay?: { account: string; name?: string }[] }[] | null;
    parked: { surface: string; reason: string; since: string }[] | null;
    troubles: ActiveError[] | null;
  }[];
}

export interface AuditRecord {
  seq: number;
  at: string;
  person: string;
  deed: string;
  surface: string;
  topic: string;
  held: boolean;
  text: string;
}

/** The parameters in the URL fragment. */
export interface Route {
  room?: string;
  thread?: string;
  view?: string;
  q?: string;
}

declare global {
  interface Window {
    trustedTypes?: { createPolicy(name: string, rules: { createHTML(html: string): string }): { createHTML(html: string): string } };
  }
}
