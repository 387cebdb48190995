package wire

// EventName says what an [Event] reports.
type EventName string

// The events.
const (
	EventThinkingStart EventName = "thinking_start"
	EventThinkingEnd   EventName = "thinking_end"
	EventWarn          EventName = "warn"
	EventContextUsage  EventName = "context_usage"
	EventChangeTheme   EventName = "change_theme"

	EventCard     EventName = "card"
	EventSettled  EventName = "settled"
	EventProgress EventName = "progress"
	EventNote     EventName = "note"
	EventEnded    EventName = "ended"

	EventHello     EventName = "hello"
	EventUnread    EventName = "unread"
	EventWaiting   EventName = "waiting"
	EventErased    EventName = "erased"
	EventAck       EventName = "ack"
	EventPage      EventName = "page"
	EventStatus    EventName = "status"
	EventAudit     EventName = "audit"
	EventHeartbeat EventName = "heartbeat"
)

// EventNames lists every event.
var EventNames = [...]EventName{
	EventThinkingStart, EventThinkingEnd, EventWarn, EventContextUsage, EventChangeTheme,
	EventCard, EventSettled, EventProgress, EventNote, EventEnded,
	EventHello, EventUnread, EventWaiting, EventErased, EventAck, EventPage, EventStatus, EventAudit, EventHeartbeat,
}

// Hello opens a connection, and comes again whenever the person's access changes.
type Hello struct {
	Account string `json:"account"`
	Name    string `json:"name"`
	// Scope is the prefix of [Entry.Message] in this account's messages.
	Scope string `json:"scope"`
	// DirectRoom is the room that holds direct messages with the gateway.
	DirectRoom string `json:"desk"`
	Rooms      []Room `json:"rooms"`
	// Restricted reports that the session is limited to a host token's rooms claim. DirectRoom then has no
	// entries and rejects messages.
	Restricted bool `json:"restricted,omitempty"`
	// ErasureID changes with each `forget`. A client that sees a new value discards its entries.
	ErasureID string `json:"erasure_id,omitempty"`
}

// Room is one person's view of a room. It is unread while LastSeq is above ReadSeq.
type Room struct {
	Name    string  `json:"name"`
	Role    string  `json:"role"`
	Private bool    `json:"private"`
	Agents  []Agent `json:"agents"`
	LastSeq int64   `json:"last_seq"`
	ReadSeq int64   `json:"read_seq"`
	// Visitor reports that the account sees only its own conversations, and cannot release them.
	Visitor bool `json:"visitor,omitempty"`
}

// Agent is an agent that a room may use.
type Agent struct {
	Handle string `json:"handle"`
	Held   bool   `json:"held,omitempty"`
	About  string `json:"about,omitempty"`
}

// Unread reports new entries in a room that the connection does not follow.
type Unread struct {
	LastSeq int64 `json:"last_seq"`
}

// ErrorPayload is the data of the warn event that rejects a request.
type ErrorPayload struct {
	Note string `json:"note"`
	// Retry reports that the same frame may succeed if it is resent after one second.
	Retry bool `json:"retry,omitempty"`
}

// Thinking names the thread in which agents start or stop working.
type Thinking struct {
	Thread string `json:"thread"`
}

// ContextUsage is the turn budget of the agents' thread.
type ContextUsage struct {
	Thread   string `json:"thread"`
	Turns    int    `json:"turns"`
	MaxTurns int    `json:"max_turns"`
}

// Theme is how the page looks.
type Theme struct {
	Title  string `json:"title"`
	Accent string `json:"accent,omitempty"`
	Mode   string `json:"mode,omitempty"`
}
