package webtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// Platform drives the real web surface as a [surfacetest.Platform]. Each user signs in by link and
// keeps a tab open on each of their rooms, so what they see is what their own connections were sent.
type Platform struct {
	surfacetest.BasePlatform
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// shown records each shared entry once, however many users received it.
	shown surfacetest.Transcript

	mu      sync.Mutex
	gateway surfacetest.Gateway
	users   map[string]*user
	// threads maps a topic ID to the ID of its root message on the web, and topics is the inverse.
	threads, topics map[string]string
	lastSeqByRoom   map[string]int64
}

var _ surfacetest.Platform = (*Platform)(nil)

// New returns a platform with no users. Close it afterwards.
func New() *Platform {
	p := &Platform{users: map[string]*user{}, threads: map[string]string{}, topics: map[string]string{}, lastSeqByRoom: map[string]int64{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close closes every tab.
func (p *Platform) Close() {
	p.cancel()
	p.workers.Wait()
}

// GetKind implements [surfacetest.Platform].
func (*Platform) GetKind() surfaces.Kind { return web.Kind }

// GetSettings raises the connection and rate limits, whose defaults assume interactive use.
func (*Platform) GetSettings() map[string]any {
	return map[string]any{"limits": map[string]any{"connections_per_account": 10000, "frames_per_second": 100000}}
}

// GetCapabilities implements [surfacetest.Platform].
func (*Platform) GetCapabilities() surfacetest.Capabilities {
	return surfacetest.Capabilities{Direct: true}
}

// ConnectGateway makes every user sign in, or reconnect to the gateway's new address.
func (p *Platform) ConnectGateway(gateway surfacetest.Gateway) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gateway = gateway
	for _, u := range p.users {
		u.openTab(directTab)
	}
}

// AddUser adds a user who signs in as the listed person of that name. Their id is the account
// that the same person would have from a host product.
func (p *Platform) AddUser(name string, _ identity.AccountStatus) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := &user{platform: p, id: "host/" + name, account: identity.NewListedAccount(name)}
	p.users[u.id] = u
	if p.gateway.URL != "" {
		u.openTab(directTab)
	}
	return u.id
}

// AddChannel returns name, which is the room's.
func (*Platform) AddChannel(name string, _ bool, _ ...string) string { return name }

func (p *Platform) getUser(id string) (*user, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if u := p.users[id]; u != nil {
		return u, nil
	}
	return nil, fmt.Errorf("webtest: no user %q", id)
}

// SendMessage returns once the message is recorded. Every top-level message on the page is addressed to
// the agents, so one without a mention is not sent.
func (p *Platform) SendMessage(ctx context.Context, message surfacetest.UserMessage) (string, error) {
	u, err := p.getUser(message.User)
	if err != nil {
		return "", err
	}
	if message.Missed {
		return "", errors.ErrUnsupported
	}
	id := rand.Text()
	if message.Channel != "" && message.Thread == "" && !message.Mention {
		return id, nil
	}
	scope, err := u.sendRequest(ctx, wire.Frame{Type: wire.User, ID: id, Room: message.Channel, Thread: p.getTopicID(message.Thread), Content: message.Text})
	return scope + id, err
}

// PressButton implements [surfacetest.Platform].
func (p *Platform) PressButton(ctx context.Context, userID string, message surfacetest.Message, button surfacetest.Button) error {
	u, err := p.getUser(userID)
	if err != nil {
		return err
	}
	action, target, _ := strings.Cut(button.Value, " ")
	_, err = u.sendRequest(ctx, wire.Frame{Type: wire.Suggestion, ID: rand.Text(), Room: message.Channel, Thread: p.getTopicID(message.Thread), Content: action, Target: target})
	return err
}

func (p *Platform) getTopicID(thread string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.topics[thread], thread)
}

// ListVisibleMessages implements [surfacetest.Platform].
func (p *Platform) ListVisibleMessages(userID string) []surfacetest.Message {
	u, err := p.getUser(userID)
	if err != nil {
		return nil
	}
	return u.transcript.ListAllMessages()
}

// ObserveMessages implements [surfacetest.Platform].
func (p *Platform) ObserveMessages(shown func(surfacetest.Message)) (stop func()) {
	return p.shown.ObserveMessages(shown)
}

// recordEntry records an entry that u received. The channel of the direct room is "".
func (p *Platform) recordEntry(u *user, channel string, frame wire.Frame, entry wire.Entry) {
	p.mu.Lock()
	if entry.IsThreadRoot && entry.Message != "" && p.threads[frame.Thread] == "" {
		p.threads[frame.Thread], p.topics[entry.Message] = entry.Message, frame.Thread
	}
	thread := cmp.Or(p.threads[frame.Thread], frame.Thread)
	isNew := entry.Private || frame.Seq > p.lastSeqByRoom[frame.Room]
	if isNew && !entry.Private {
		p.lastSeqByRoom[frame.Room] = frame.Seq
	}
	p.mu.Unlock()
	if event, _ := frame.ParseEvent(); frame.Type == wire.User || event.Name == wire.EventEnded {
		return
	}

	author := entry.Author
	if entry.Via != "" {
		author += " (" + entry.Via + ")"
	}
	parts := append([]string{entry.Note, author, entry.Text, entry.Code, entry.Outcome}, entry.Files...)
	message := surfacetest.Message{ID: cmp.Or(entry.Card, strconv.FormatInt(frame.Seq, 10)), Channel: channel, Thread: thread}
	message.Text = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
	if entry.Private {
		message.To = u.id
	}
	for _, button := range entry.Buttons {
		message.Buttons = append(message.Buttons, surfacetest.Button{Label: button.Label, Value: button.Action + " " + button.Target})
	}
	u.transcript.RecordPost(message)
	if isNew {
		p.shown.RecordPost(message)
	}
}
