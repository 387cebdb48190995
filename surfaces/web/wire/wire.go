// Package wire defines the frames of the web surface's WebSocket. See docs/web-protocol.md.
package wire

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"strings"
	"time"
	"unicode"
)

//go:generate go run ./internal/generate ../static/message-types.js

// MessageType says what a [Frame] holds.
type MessageType int

// The message types.
const (
	External MessageType = iota
	User
	BotResponse
	Continue
	Suggestion
	ContextChange
)

// MessageTypeNames holds each type's name at its value.
var MessageTypeNames = [...]string{
	External: "EXTERNAL", User: "USER", BotResponse: "BOT_RESPONSE",
	Continue: "CONTINUE", Suggestion: "SUGGESTION", ContextChange: "CONTEXT_CHANGE",
}

// Protocol is the WebSocket subprotocol. A browser, which can't set a header, offers
// BearerProtocol followed by its session beside it.
const (
	Protocol       = "roomgate.v1"
	BearerProtocol = "roomgate.bearer."
)

// MaxFrameBytes is the size of the largest frame that a client may send.
const MaxFrameBytes = 256 << 10

// The close codes beyond the standard ones.
const (
	CloseSignedOut = 4401
	CloseBlocked   = 4403
	CloseTooSlow   = 4408
	CloseTooMany   = 4429
)

// The commands that a client sends as the content of a [Suggestion] without a target.
const (
	CommandHistory = "history"
	CommandSearch  = "search"
	CommandRead    = "read"
	CommandStatus  = "status"
	CommandAudit   = "audit"
)

// Frame is one WebSocket message, in either direction.
type Frame struct {
	Type    MessageType `json:"message_type"`
	Content string      `json:"content"`
	// ID is the request ID that the client chose. The response repeats it.
	ID     string `json:"id,omitempty"`
	Room   string `json:"room,omitempty"`
	Thread string `json:"thread,omitempty"`
	// Seq is a sequence number in the room's feed.
	Seq int64 `json:"seq,omitempty"`

	Files  []File `json:"files,omitempty"`
	Target string `json:"target,omitempty"`
	Query  string `json:"query,omitempty"`
	Before int64  `json:"before,omitempty"`

	// Entry describes the text in Content.
	Entry *Entry `json:"entry,omitempty"`
	// Label names a suggestion.
	Label string `json:"label,omitempty"`
	// Frames is a page of entries, oldest first. More says that older ones exist.
	Frames []Frame `json:"frames,omitempty"`
	More   bool    `json:"more,omitempty"`
}

// File is a text attachment.
type File struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Entry is one record of a room's feed. HTML is safe to insert in a page; all else is plain text.
type Entry struct {
	Kind         string    `json:"kind"`
	At           time.Time `json:"at"`
	IsThreadRoot bool      `json:"opens,omitempty"`
	Private      bool      `json:"private,omitempty"`
	// Message is [Hello.Scope] followed by the id that the sender chose.
	Message string   `json:"message,omitempty"`
	Card    string   `json:"card,omitempty"`
	Agent   string   `json:"agent,omitempty"`
	Note    string   `json:"note,omitempty"`
	Author  string   `json:"author,omitempty"`
	Via     string   `json:"via,omitempty"`
	Text    string   `json:"text,omitempty"`
	HTML    string   `json:"html,omitempty"`
	Code    string   `json:"code,omitempty"`
	Files   []string `json:"files,omitempty"`
	Outcome string   `json:"outcome,omitempty"`
	Buttons []Button `json:"buttons,omitempty"`
	Replies int      `json:"replies,omitempty"`
	LastSeq int64    `json:"last_seq,omitempty"`
}

// Button is pressed by sending a [Suggestion] with Action as its content, and Target.
type Button struct {
	Action  string `json:"action"`
	Target  string `json:"target"`
	Label   string `json:"label"`
	Primary bool   `json:"primary,omitempty"`
}

// Event is the content of a [BotResponse] that is not text.
type Event struct {
	Name EventName       `json:"event"`
	Data json.RawMessage `json:"data"`
}

// NewEvent returns the frame of an event. It panics if data cannot be encoded as JSON.
func NewEvent(name EventName, data any) Frame {
	content := encodeJSON(struct {
		Name EventName `json:"event"`
		Data any       `json:"data"`
	}{name, data})
	return Frame{Type: BotResponse, Content: string(content)}
}

// ParseEvent returns the event in f, or false if f carries none.
func (f Frame) ParseEvent() (Event, bool) {
	var event Event
	if f.Type != BotResponse || !strings.HasPrefix(f.Content, "{") || json.Unmarshal([]byte(f.Content), &event) != nil {
		return Event{}, false
	}
	return event, event.Name != "" && event.Data != nil
}

// textPrefix is a word joiner: invisible, and not white space, so no trimming removes it.
const textPrefix = "\u2060"

// EscapeText prefixes text, if necessary, so that no client parses the [BotResponse] as an event.
func EscapeText(text string) string {
	start := strings.TrimLeftFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	if strings.HasPrefix(start, "{") || strings.HasPrefix(text, textPrefix) {
		return textPrefix + text
	}
	return text
}

// ParseEntry returns the entry that a frame carries, as text or as an event, with its Text set.
func (f Frame) ParseEntry() (Entry, bool) {
	if f.Entry != nil {
		entry := *f.Entry
		entry.Text = f.Content
		if f.Type == BotResponse {
			entry.Text = strings.TrimPrefix(f.Content, textPrefix)
		}
		return entry, true
	}
	var entry Entry
	event, isEvent := f.ParseEvent()
	if !isEvent || f.Seq == 0 || json.Unmarshal(event.Data, &entry) != nil {
		return Entry{}, false
	}
	return entry, true
}

// Bytes returns the JSON encoding of f.
func (f Frame) Bytes() []byte { return encodeJSON(f) }

// encodeJSON does not escape HTML characters, which would make rendered Markdown up to four times as large.
func encodeJSON(value any) []byte {
	encoded, err := jsonv2.Marshal(value, json.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
	if err != nil {
		panic("wire: " + err.Error())
	}
	return encoded
}
