package conversation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/roomgate/roomgate/identity"
)

const (
	maxIDBytes    = 512
	maxTokenBytes = 2048
	// maxStoredBytes bounds a recorded message. A longer one is recorded without its text, to be
	// refused with the reason.
	maxStoredBytes = 256 << 10
	maxAttachments = 20
)

// input is something for a room to handle: exactly one of its first four fields.
type input struct {
	Message *Message    `json:"message,omitempty"`
	Press   *Press      `json:"press,omitempty"`
	Event   *AgentEvent `json:"event,omitempty"`
	Order   *order      `json:"order,omitempty"`

	Received time.Time `json:"received,omitzero"`
	// Oversize is the length of a message whose text was too long to record.
	Oversize int `json:"oversize,omitempty"`
	// FileCount is the number of files of a message that had more than maxAttachments. They are not stored.
	FileCount int `json:"fileCount,omitempty"`
	// Gap is set when the thread may hold earlier messages, since then, that were never received.
	Gap time.Time `json:"gap,omitzero"`
	// PredatesProcess is set for a live message that was sent before the receiving process started.
	// It may be the redelivery of a message that was handled before a database restore.
	PredatesProcess bool `json:"predatesProcess,omitempty"`
	// PriorOutcome is set for a message that must not be forwarded, because it was handled before a database restore.
	PriorOutcome priorOutcome `json:"priorOutcome,omitempty"`
	// Topic is where a desk sent a direct message.
	Topic string `json:"topic,omitempty"`
	// Inbox is the identity whose inbox held the event.
	Inbox string `json:"inbox,omitempty"`

	key, room, lane string
	// busy is set while something that the input needs is being fetched.
	busy     bool
	failures int
	named    bool
	// isHistoryChecked is set once fillGap has finished, and hasUnreadGap if it could not read the gap.
	isHistoryChecked, hasUnreadGap bool
	// profileFailedAt is the time of the first failed read of the author's profile, and
	// isProfileUnreadable is set once the room has stopped retrying.
	profileFailedAt     time.Time
	isProfileUnreadable bool
}

// order is a request from an admin's command or from another desk.
type order struct {
	Retry  bool               `json:"retry,omitempty"`
	Forget []identity.Account `json:"forget,omitempty"`
	// ExpireBefore asks the room to apply retention to the state that it stored before this time.
	ExpireBefore time.Time `json:"expireBefore,omitzero"`
	// Left is an account that can no longer see Surface.
	Left identity.Account `json:"left,omitempty"`
	// ForgetAt is when Forget was ordered. What the accounts have sent since then is kept.
	ForgetAt time.Time `json:"forgetAt,omitzero"`
	// Link is what another account has agreed to, for this desk's to confirm.
	Link *deed `json:"link,omitempty"`
	// Notice is a line for this desk's account, on Surface.
	Notice  string     `json:"notice,omitempty"`
	Surface SurfaceKey `json:"surface,omitempty"`
	// Deduplicate keeps the input's key after it is handled.
	Deduplicate bool `json:"deduplicate,omitempty"`
}

// directSurface stands for an account's direct conversation with the bot.
func directSurface(app string, account identity.Account) SurfaceKey {
	return NewSurfaceKey(app, "@"+account.User())
}

// Direct reports whether the key stands for somebody's direct conversation with the bot.
func (k SurfaceKey) Direct() bool { return strings.HasPrefix(k.Channel(), "@") }

func surfaceOf(app, channel string, account identity.Account) SurfaceKey {
	if channel == "" {
		return directSurface(app, account)
	}
	return NewSurfaceKey(app, channel)
}

func (m *Message) surface() SurfaceKey { return surfaceOf(m.App, m.Channel, m.Account) }

// root is the id of the thread that the message is in or would start.
func (m *Message) root() string {
	if m.Thread != "" {
		return m.Thread
	}
	return m.ID
}

func (m *Message) place() Place {
	if m.Channel == "" {
		return Place{User: m.Account.User()}
	}
	return Place{Channel: m.Channel, Thread: m.Thread}
}

func (m *Message) formatInputKey() string { return string(m.surface()) + "/" + m.ID }

// mayBeForRoom is false for a message at a channel's top level that does not mention the bot.
func (m *Message) mayBeForRoom() bool { return m.Addressed || m.Channel == "" || m.root() != m.ID }

// size is how much text the message brings with it.
func (m *Message) size() int {
	size := len(m.Text)
	for _, quote := range m.Quotes {
		size += len(quote.Author) + len(quote.Text)
	}
	for _, file := range m.Files {
		size += len(file.Name) + len(file.Text)
	}
	return size
}

func checkIDs(account identity.Account, id string, others ...string) error {
	if account.User() == "" || id == "" {
		return fmt.Errorf("%w: it needs an id and an account", ErrInvalid)
	}
	for _, each := range append(others, id, string(account)) {
		if len(each) > maxIDBytes {
			return fmt.Errorf("%w: an id is longer than %d bytes", ErrInvalid, maxIDBytes)
		}
	}
	return nil
}

// Receive commits a message, after which it will be handled once even if the process stops.
// Fresh is false for a redelivery, and for talk that is not for a room, which is never stored.
func (e *Engine) Receive(ctx context.Context, message Message) (fresh bool, err error) {
	in := &input{Message: &message}
	if message.mayBeForRoom() && e.getHistorian(message.App) != nil {
		a := e.app(message.App)
		if message.root() != message.ID || message.Channel == "" {
			in.Gap = e.getGapStart(a, message.place())
		}
		in.PredatesProcess = !message.At.IsZero() && message.At.Before(e.convertToPlatformTime(a.name, a.createdAt))
	}
	fresh, err = e.receive(ctx, in)
	if err != nil && !errors.Is(err, ErrInvalid) {
		e.markUnrecorded(&message)
	}
	return fresh, err
}

// receive completes in, which holds a message, and commits it.
func (e *Engine) receive(ctx context.Context, in *input) (bool, error) {
	message := in.Message
	if err := checkIDs(message.Account, message.ID, message.Channel, message.Thread); err != nil {
		return false, err
	}
	if message.Thread == message.ID {
		message.Thread = ""
	}
	in.Received, in.room = time.Now(), Desk(message.Account)
	if message.Channel != "" {
		spec := e.config.Load().shown[message.surface()]
		if spec == nil || !message.mayBeForRoom() {
			return false, nil
		}
		in.room = spec.Name
	}
	if message.At.IsZero() {
		message.At = e.convertToPlatformTime(message.App, in.Received)
	}
	in.dropUnusableContent()
	in.key = message.formatInputKey()
	fresh, err := e.record(ctx, in)
	if fresh {
		e.counts.received.Add(1)
	}
	return fresh, err
}

// dropUnusableContent removes the content of a message that the room will reject, and records why.
func (in *input) dropUnusableContent() {
	m := in.Message
	if m.ViaApp {
		m.Text, m.Quotes, m.Files, m.Colleagues = "", nil, nil, nil
	}
	if len(m.Files) > maxAttachments {
		in.FileCount = len(m.Files)
		m.Quotes, m.Files = nil, nil
	}
	if size := m.size(); size > maxStoredBytes {
		// The start of the text says whether its thread is held.
		const keptBytes = 200
		in.Oversize = size
		m.Text, m.Quotes, m.Files, m.Colleagues = strings.ToValidUTF8(m.Text[:min(len(m.Text), keptBytes)], ""), nil, nil, nil
	}
}

// mayBeUnrelatedReply reports whether the input is a channel reply that does not mention the bot.
func (in *input) mayBeUnrelatedReply() bool {
	return in.Message != nil && in.Message.Channel != "" && !in.Message.Addressed
}

// Press commits a button press. It is carried out as the person who pressed, with the role that
// they have then, and any answer goes to them alone.
func (e *Engine) Press(ctx context.Context, press Press) (fresh bool, err error) {
	if err := checkIDs(press.Account, press.ID, press.Channel, press.Thread, press.Target, string(press.Action)); err != nil {
		return false, err
	}
	if len(press.Token) > maxTokenBytes {
		return false, fmt.Errorf("%w: a token is longer than %d bytes", ErrInvalid, maxTokenBytes)
	}
	cards, err := e.store.Records(ctx, Cards, Match{IDs: []string{press.Target}})
	if err != nil {
		return false, err
	}
	// The desk answers for a card that no longer exists.
	in := &input{Press: &press, Received: time.Now(), key: press.App + "!" + press.ID, room: Desk(press.Account)}
	if len(cards) > 0 && (isDesk(cards[0].Room) || e.config.Load().rooms[cards[0].Room] != nil) {
		in.room = cards[0].Room
	}
	if fresh, err = e.record(ctx, in); fresh {
		e.counts.pressed.Add(1)
	}
	return fresh, err
}

func (e *Engine) record(ctx context.Context, in *input) (bool, error) {
	var change Change
	err := e.commit(ctx, &change, []*input{in})
	return err == nil && change.Inputs[0].Fresh, err
}

// commit applies a change together with inputs for other rooms, and wakes those rooms: ours
// directly, with no need to read the input back, and other processes' through the database.
func (e *Engine) commit(ctx context.Context, change *Change, inputs []*input) error {
	t := e.tenure.Load()
	told, offset := make([]bool, len(inputs)), len(change.Inputs)
	for i, in := range inputs {
		change.Inputs = append(change.Inputs, Input{Key: in.key, Room: in.room, Doc: encode(in)})
		if told[i] = t.shardOf(in.room) == nil; told[i] {
			change.Wakes = append(change.Wakes, Wake{Kind: WakeInputs, Subject: in.room})
		}
	}
	began := e.ticks.Add(1)
	if err := e.store.Commit(ctx, change); err != nil {
		// It may have landed all the same, and its redelivery would wake nobody.
		e.rescan.Store(true)
		return err
	}
	t = e.tenure.Load()
	for i, in := range inputs {
		if !change.Inputs[offset+i].Fresh || isInbox(in.room) {
			continue
		}
		if !t.tell(in.room, func(r *room) { r.handOff(in, began) }) && !told[i] {
			e.announce(ctx, Wake{Kind: WakeInputs, Subject: in.room})
		}
	}
	return nil
}

var errUnknownPayload = errors.New("the input has no payload that this version supports")

// decodeInput fails if the document is malformed, or if a newer version wrote a payload that this one lacks.
func decodeInput(stored Input) (*input, error) {
	in := &input{key: stored.Key, room: stored.Room}
	if err := json.Unmarshal(stored.Doc, in); err != nil {
		return in, err
	}
	if in.Message == nil && in.Press == nil && in.Event == nil && (in.Order == nil || reflect.ValueOf(*in.Order).IsZero()) {
		return in, errUnknownPayload
	}
	return in, nil
}
