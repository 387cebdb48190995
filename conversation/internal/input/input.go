// Package input defines the stored document that asks a room to handle something.
package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const (
	maxIDBytes = 512
	// MaxMessageBytes bounds a stored message. A longer one is stored truncated, to be rejected with the reason.
	MaxMessageBytes = 256 << 10
	// MaxFileCount bounds the files of one message.
	MaxFileCount = 20
)

// Input has exactly one of its first four fields.
type Input struct {
	Message *chat.Message `json:"message,omitempty"`
	Press   *chat.Press   `json:"press,omitempty"`
	Event   *agent.Event  `json:"event,omitempty"`
	Control *Control      `json:"control,omitempty"`

	Received time.Time `json:"received,omitzero"`
	// Oversize is the size of a message that exceeded MaxMessageBytes.
	Oversize int `json:"oversize,omitempty"`
	// FileCount is the number of files of a message that had more than MaxFileCount. They are not stored.
	FileCount int `json:"fileCount,omitempty"`
	// Gap is the platform time from which the message's thread may have messages that were never received.
	Gap time.Time `json:"gap,omitzero"`
	// PredatesProcess is set for a live message that was sent before the receiving process started.
	// It may be the redelivery of a message that was handled before a database restore.
	PredatesProcess bool `json:"predatesProcess,omitempty"`
	// PriorOutcome is set for a message that was handled before a database restore. It is never forwarded.
	PriorOutcome PriorOutcome `json:"priorOutcome,omitempty"`
	// Topic is the topic that the direct router chose for a direct message.
	Topic string `json:"topic,omitempty"`
	// Inbox is the id of the inbox that contained Event.
	Inbox string `json:"inbox,omitempty"`

	Key  string `json:"-"`
	Room string `json:"-"`
	// Queue is the key of the FIFO queue that the input waits in.
	Queue string `json:"-"`
	// IsBusy blocks that queue while a prerequisite is being fetched.
	IsBusy        bool          `json:"-"`
	Prerequisites Prerequisites `json:"-"`
}

// Prerequisites is the room's progress in fetching what handling an input needs.
type Prerequisites struct {
	FailureCount int
	HasNames     bool
	// IsHistoryChecked is set once the gap has been read, and HasUnreadGap if that failed.
	IsHistoryChecked, HasUnreadGap bool
	// ProfileFailedAt is the time of the first failed read of the author's profile, and
	// IsProfileUnreadable is set once the room has stopped retrying.
	ProfileFailedAt     time.Time
	IsProfileUnreadable bool
}

// PriorOutcome is what the platform's history shows of a message that the database lacks. It is
// empty if nothing shows that the gateway handled the message.
type PriorOutcome string

// The prior outcomes.
const (
	OutcomeAnswered PriorOutcome = "answered"
	// OutcomeUnknown means that the message was probably handled, but no post can be paired with it.
	OutcomeUnknown PriorOutcome = "unknown"
)

// Control is a request from an admin's command, a timer or another room.
type Control struct {
	Retry bool `json:"retry,omitempty"`
	// Forget erases what these accounts sent up to ForgetAt.
	Forget   []identity.Account `json:"forget,omitempty"`
	ForgetAt time.Time          `json:"forgetAt,omitzero"`
	// ExpireBefore applies retention to what the room stored before this time.
	ExpireBefore time.Time `json:"expireBefore,omitzero"`
	// Left is an account that can no longer see Surface.
	Left identity.Account `json:"left,omitempty"`
	// Link is a link that another account has confirmed, for this direct room's account to confirm.
	Link *LinkRequest `json:"link,omitempty"`
	// Notice is a message for this direct room's account, on Surface.
	Notice  string          `json:"notice,omitempty"`
	Surface chat.SurfaceKey `json:"surface,omitempty"`
	// Deduplicate keeps the input's key after it is handled.
	Deduplicate bool `json:"deduplicate,omitempty"`
}

// LinkRequest is one account's side of linking two accounts.
type LinkRequest struct {
	Other identity.Account `json:"other,omitempty"`
	// IsSecond marks the second of the two confirmations.
	IsSecond bool `json:"second,omitempty"`
	// LocalSurface and PeerSurface are the direct conversations of this account and of Other.
	LocalSurface chat.SurfaceKey `json:"here,omitempty"`
	PeerSurface  chat.SurfaceKey `json:"there,omitempty"`
}

var errUnknownPayload = errors.New("the input has no payload that this version supports")

// Decode fails if the document is malformed, or if a newer version wrote it.
func Decode(stored storage.Input) (*Input, error) {
	in := &Input{Key: stored.Key, Room: stored.Room}
	if err := json.Unmarshal(stored.Doc, in); err != nil {
		return nil, err
	}
	hasPayload := in.Message != nil || in.Press != nil || in.Event != nil || in.Control != nil && !reflect.ValueOf(*in.Control).IsZero()
	if !hasPayload || stored.Version > storage.DocumentVersion {
		return nil, errUnknownPayload
	}
	return in, nil
}

// GetAccount returns the author of a message or press, or "".
func (in *Input) GetAccount() identity.Account {
	switch {
	case in.Message != nil:
		return in.Message.Account
	case in.Press != nil:
		return in.Press.Account
	}
	return ""
}

// MayBeRedelivered reports whether in's source can send it again under the same key.
func (in *Input) MayBeRedelivered() bool {
	return in.Message != nil && in.Topic == "" || in.Press != nil ||
		in.Event != nil && in.Event.Reply != nil || in.Control != nil && in.Control.Deduplicate
}

// MayBeUnrelatedReply reports whether in is a reply in a channel that does not mention the bot.
func (in *Input) MayBeUnrelatedReply() bool {
	return in.Message != nil && in.Message.Channel != "" && !in.Message.MentionsBot
}

// DropUnusableContent removes the content of a message that the room will reject, and records why.
func (in *Input) DropUnusableContent() {
	m := in.Message
	if m.ViaApp {
		m.Text, m.Quotes, m.Files, m.Mentions = "", nil, nil, nil
	}
	if len(m.Files) > MaxFileCount {
		in.FileCount, m.Quotes, m.Files = len(m.Files), nil, nil
	}
	if size := MeasureMessage(m); size > MaxMessageBytes {
		// The start of the text determines whether its thread is held.
		const keptBytes = 200
		in.Oversize = size
		m.Text, m.Quotes, m.Files, m.Mentions = strings.ToValidUTF8(m.Text[:min(len(m.Text), keptBytes)], ""), nil, nil, nil
	}
}

// MeasureMessage returns the bytes of m's text, quotes and files.
func MeasureMessage(m *chat.Message) int {
	size := len(m.Text)
	for _, quote := range m.Quotes {
		size += len(quote.Author) + len(quote.Text)
	}
	for _, file := range m.Files {
		size += len(file.Name) + len(file.Text)
	}
	return size
}

// FormatMessageKey returns the key of m's input, which is the same on redelivery.
func FormatMessageKey(m *chat.Message) string { return m.GetSurface().FormatThreadKey(m.ID) }

// ValidateIDs returns [chat.ErrInvalid] unless account and id are set and every id is short enough to store.
func ValidateIDs(account identity.Account, id string, others ...string) error {
	if account.User() == "" || id == "" {
		return fmt.Errorf("%w: it needs an id and an account", chat.ErrInvalid)
	}
	for _, each := range append(others, id, string(account)) {
		if len(each) > maxIDBytes {
			return fmt.Errorf("%w: an id is longer than %d bytes", chat.ErrInvalid, maxIDBytes)
		}
	}
	return nil
}
