package surfacetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

var _ interface {
	Platform
	surfaces.App
	chat.Splitter
	chat.Finder
	chat.Editor
	chat.Acknowledger
	chat.FileReader
	chat.HistoryReader
	chat.PlatformClock
} = (*InMemorySurface)(nil)

var errNoEngine = errors.New("the memory surface has no engine: call AttachEngine")

// AttachEngine sets the engine that receives the users' events. Opening the app of GetKind also sets it.
func (m *InMemorySurface) AttachEngine(engine surfaces.Engine) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.engine = engine
}

func (m *InMemorySurface) callEngine(report func(engine surfaces.Engine) error) error {
	m.mu.Lock()
	engine := m.engine
	m.mu.Unlock()
	if engine == nil {
		return errNoEngine
	}
	return report(engine)
}

// Run implements [surfaces.App].
func (m *InMemorySurface) Run(ctx context.Context) error {
	return m.callEngine(func(engine surfaces.Engine) error {
		engine.MarkConnected(m.name)
		<-ctx.Done()
		return nil
	})
}

// GetKind implements [Platform]. Its type is the app's name, and it always opens this same surface.
func (m *InMemorySurface) GetKind() surfaces.Kind {
	return surfaces.Kind{
		Type:         m.name,
		NewSettings:  func() surfaces.Settings { return &inMemorySettings{m} },
		ParseChannel: func(input string) (string, error) { return input, nil },
	}
}

type inMemorySettings struct{ memory *InMemorySurface }

func (*inMemorySettings) Check() []settings.FieldError { return nil }

func (s *inMemorySettings) Open(env surfaces.Env) (surfaces.App, error) {
	if env.Name != s.memory.name {
		return nil, fmt.Errorf("this memory surface is named %q, not %q", s.memory.name, env.Name)
	}
	s.memory.AttachEngine(env.Engine)
	return s.memory, nil
}

// GetSettings implements [Platform].
func (*InMemorySurface) GetSettings() map[string]any { return map[string]any{} }

// ConnectGateway implements [Platform].
func (*InMemorySurface) ConnectGateway(Gateway) {}

// GetCapabilities implements [Platform].
func (*InMemorySurface) GetCapabilities() Capabilities {
	return Capabilities{
		Audience: true, Direct: true, CloseDirect: true, History: true, DirectHistory: true,
		AccountStatuses: []identity.AccountStatus{identity.Guest, identity.External, identity.Bot, identity.Deactivated},
		Faults:          []Fault{AcceptThenDrop, RejectContent, Throttle},
	}
}

// AddUser implements [Platform].
func (m *InMemorySurface) AddUser(name string, status identity.AccountStatus) string {
	m.SetProfile(name, identity.Profile{Name: name, Status: status})
	return name
}

// AddChannel implements [Platform].
func (m *InMemorySurface) AddChannel(name string, private bool, members ...string) string {
	visibility := chat.VisibilityTeam
	if private {
		visibility = chat.VisibilityMembers
	}
	m.SetAudience(name, chat.Audience{Visibility: visibility, Members: members})
	return name
}

// JoinChannel implements [Platform].
func (m *InMemorySurface) JoinChannel(channel, user string) error {
	if err := m.changeMembers(channel, func(members []string) []string { return append(members, user) }); err != nil {
		return err
	}
	return m.callEngine(func(engine surfaces.Engine) error {
		return engine.RecheckAudience(context.Background(), m.name, channel)
	})
}

// LeaveChannel implements [Platform].
func (m *InMemorySurface) LeaveChannel(channel, user string) error {
	err := m.changeMembers(channel, func(members []string) []string {
		return slices.DeleteFunc(members, func(member string) bool { return member == user })
	})
	if err != nil {
		return err
	}
	return m.callEngine(func(engine surfaces.Engine) error {
		return engine.RemoveMember(context.Background(), m.name, channel, user)
	})
}

func (m *InMemorySurface) changeMembers(channel string, change func([]string) []string) error {
	m.mu.Lock()
	audience := m.channels[channel]
	if audience != nil {
		audience.Members = change(slices.Clone(audience.Members))
	}
	m.mu.Unlock()
	if audience == nil {
		return fmt.Errorf("no channel %q", channel)
	}
	return nil
}

// DeactivateUser implements [Platform].
func (m *InMemorySurface) DeactivateUser(user string) error {
	m.mu.Lock()
	profile := m.profiles[user]
	profile.Status = identity.Deactivated
	m.profiles[user] = profile
	m.mu.Unlock()
	return m.callEngine(func(engine surfaces.Engine) error { return engine.UpdateProfile(context.Background(), profile) })
}

func (m *InMemorySurface) canView(user, channel string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	audience := m.channels[channel]
	return audience != nil && (slices.Contains(audience.Members, user) || slices.Contains(audience.ExemptUsers, user) ||
		audience.Visibility != chat.VisibilityMembers && m.profiles[user].Status == identity.Member)
}

// RecordMessage stores a message in the history and returns it, without calling Receive.
// Each change may add files, quotes or mentions first.
func (m *InMemorySurface) RecordMessage(userMessage UserMessage, change ...func(*chat.Message)) chat.Message {
	m.mu.Lock()
	defer m.mu.Unlock()
	message := chat.Message{
		App: m.name, Channel: userMessage.Channel, ID: m.newID("m"), Thread: userMessage.Thread,
		Account: identity.NewAccount(m.name, userMessage.User), At: m.allocateTimestamp(), Text: userMessage.Text, MentionsBot: userMessage.Mention,
	}
	for _, apply := range change {
		apply(&message)
	}
	m.history = append(m.history, message)
	return message
}

// SendMessage implements [Platform]. It returns once the engine has committed the message.
func (m *InMemorySurface) SendMessage(ctx context.Context, userMessage UserMessage) (string, error) {
	message := m.RecordMessage(userMessage)
	if userMessage.Missed {
		return message.ID, nil
	}
	return message.ID, m.callEngine(func(engine surfaces.Engine) error {
		_, err := engine.Receive(ctx, message)
		return err
	})
}

// NewPress returns the press that [InMemorySurface.PressButton] would pass to the engine.
func (m *InMemorySurface) NewPress(user string, message Message, button Button) chat.Press {
	m.mu.Lock()
	defer m.mu.Unlock()
	action, target, _ := strings.Cut(button.Value, " ")
	id := m.newID("b")
	return chat.Press{
		App: m.name, ID: id, Account: identity.NewAccount(m.name, user), Action: chat.Action(action), Target: target,
		Channel: message.Channel, Thread: message.Thread, Token: "token-" + id,
	}
}

// PressButton implements [Platform]. It returns once the engine has committed the press.
func (m *InMemorySurface) PressButton(ctx context.Context, user string, message Message, button Button) error {
	return m.callEngine(func(engine surfaces.Engine) error {
		_, err := engine.Press(ctx, m.NewPress(user, message, button))
		return err
	})
}

// FailNextPost implements [Platform].
func (m *InMemorySurface) FailNextPost(channel string, fault Fault) error {
	failure, isKnown := map[Fault]Failure{
		AcceptThenDrop: {Code: chat.OutcomeUnknown, Stored: true},
		RejectContent:  {Code: chat.ContentRejected},
		Throttle:       {Code: chat.Throttled, RetryAfter: 100 * time.Millisecond},
	}[fault]
	if !isKnown {
		return errors.ErrUnsupported
	}
	failure.When = func(post chat.Post) bool { return post.Destination.Channel == channel }
	m.InjectFailure(failure)
	return nil
}

// CloseDirectMessages implements [Platform]. [InMemorySurface.ClearFailures] undoes it.
func (m *InMemorySurface) CloseDirectMessages(user string) error {
	m.InjectFailure(Failure{Code: chat.DestinationNotFound, Times: Always, When: func(post chat.Post) bool {
		return post.Destination.Channel == "" && post.Destination.User == user
	}})
	return nil
}
