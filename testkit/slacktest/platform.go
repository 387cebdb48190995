package slacktest

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// Platform drives a [Server] as a [surfacetest.Platform].
type Platform struct {
	surfacetest.Transcript
	Server *Server
	// OverHTTP, set before the gateway starts, selects signed requests in place of Socket Mode.
	OverHTTP bool
}

var _ surfacetest.Platform = (*Platform)(nil)

// NewPlatform starts a workspace with [New]. It overrides [Options.OnVisible]. The caller must call Close.
func NewPlatform(options Options) *Platform { return newPlatform(options, New) }

// NewInMemoryPlatform is [NewPlatform] with [NewInMemory].
func NewInMemoryPlatform(t testing.TB, options Options) *Platform {
	return newPlatform(options, func(options Options) *Server { return NewInMemory(t, options) })
}

func newPlatform(options Options, startServer func(Options) *Server) *Platform {
	p := &Platform{}
	options.OnVisible = p.recordVisiblePost
	p.Server = startServer(options)
	p.CanView = func(user, channel string) bool {
		p.Server.mu.Lock()
		defer p.Server.mu.Unlock()
		return p.Server.canRead(p.Server.mustGetChannel(channel), user)
	}
	return p
}

// GetTransport returns a transport that reaches the workspace.
func (p *Platform) GetTransport() http.RoundTripper { return p.Server.GetTransport() }

// Close stops the workspace.
func (p *Platform) Close() { p.Server.Close() }

// GetKind implements [surfacetest.Platform].
func (p *Platform) GetKind() surfaces.Kind { return slack.Kind }

// GetSettings implements [surfacetest.Platform].
func (p *Platform) GetSettings() map[string]any {
	settings := map[string]any{"bot_token": BotToken, "api_url": p.Server.GetAPIURL()}
	if p.OverHTTP {
		settings["signing_secret"] = SigningSecret
	} else {
		settings["app_token"] = AppToken
	}
	return settings
}

// GetCapabilities implements [surfacetest.Platform].
func (p *Platform) GetCapabilities() surfacetest.Capabilities {
	return surfacetest.Capabilities{
		Audience: true, Direct: true, CloseDirect: true, History: true, DirectHistory: true,
		AccountStatuses: []identity.AccountStatus{identity.Guest, identity.External, identity.Bot, identity.Deactivated},
		Faults:          []surfacetest.Fault{surfacetest.AcceptThenDrop, surfacetest.RejectContent, surfacetest.Throttle},
	}
}

// ConnectGateway implements [surfacetest.Platform].
func (p *Platform) ConnectGateway(gateway surfacetest.Gateway) {
	if p.OverHTTP {
		p.Server.delivery.storeRequestURL(gateway.URL+"/"+gateway.App+"/events", gateway.Transport)
	}
}

// AddUser implements [surfacetest.Platform].
func (p *Platform) AddUser(name string, status identity.AccountStatus) string {
	user := User{
		ID: p.newID("U"), Name: name,
		Guest: status == identity.Guest, Bot: status == identity.Bot, Deleted: status == identity.Deactivated,
	}
	if status == identity.External {
		user.Team = "T0ELSEWHERE"
	}
	p.Server.PutUser(user)
	return user.ID
}

// AddChannel implements [surfacetest.Platform].
func (p *Platform) AddChannel(name string, private bool, members ...string) string {
	id := p.newID("C")
	p.Server.CreateChannel(Channel{ID: id, Name: name, Private: private}, members...)
	return id
}

func (p *Platform) newID(prefix string) string {
	p.Server.mu.Lock()
	defer p.Server.mu.Unlock()
	return p.Server.newID(prefix)
}

// JoinChannel implements [surfacetest.Platform].
func (p *Platform) JoinChannel(channel, user string) error {
	p.Server.JoinChannel(channel, user)
	return nil
}

// LeaveChannel implements [surfacetest.Platform].
func (p *Platform) LeaveChannel(channel, user string) error {
	p.Server.LeaveChannel(channel, user)
	return nil
}

// DeactivateUser implements [surfacetest.Platform].
func (p *Platform) DeactivateUser(id string) error {
	user := p.Server.GetUser(id)
	user.Deleted = true
	p.Server.PutUser(user)
	return nil
}

// CloseDirectMessages implements [surfacetest.Platform].
func (p *Platform) CloseDirectMessages(id string) error {
	p.Server.mu.Lock()
	defer p.Server.mu.Unlock()
	p.Server.mustGetUser(id).NoDirectMessages = true
	return nil
}

// SendMessage implements [surfacetest.Platform].
func (p *Platform) SendMessage(_ context.Context, userMessage surfacetest.UserMessage) (string, error) {
	message := UserMessage{Channel: userMessage.Channel, Thread: userMessage.Thread, User: userMessage.User, Text: escapeText(userMessage.Text), SkipEvent: userMessage.Missed}
	if message.Channel == "" {
		message.Channel = p.Server.GetDirectChannel(userMessage.User)
	}
	if userMessage.Mention {
		message.Text = p.Server.FormatMention() + " " + message.Text
	}
	return p.Server.SendMessage(message), nil
}

// PressButton implements [surfacetest.Platform].
func (p *Platform) PressButton(_ context.Context, user string, message surfacetest.Message, button surfacetest.Button) error {
	m := Message{Type: "message", TS: message.ID, Channel: message.Channel, Thread: message.Thread, Recipient: message.To}
	if m.Channel == "" {
		m.Channel, m.Recipient = p.Server.GetDirectChannel(message.To), ""
	}
	action, value, _ := strings.Cut(button.Value, " ")
	p.Server.sendButtonClick(user, m, Button{ActionID: action, Value: value})
	return nil
}

// FailNextPost implements [surfacetest.Platform].
func (p *Platform) FailNextPost(channel string, kind surfacetest.Fault) error {
	fault := Fault{Method: "chat.postMessage", Channel: channel}
	switch kind {
	case surfacetest.AcceptThenDrop:
		fault.Applied = true
	case surfacetest.RejectContent:
		fault.Code = "invalid_blocks"
	case surfacetest.Throttle:
		fault.RetryAfter = time.Second
	default:
		return errors.ErrUnsupported
	}
	p.Server.InjectFault(fault)
	return nil
}

func (p *Platform) recordVisiblePost(m Message) {
	m.parsed = m.parseBlocks()
	visible := surfacetest.Message{ID: m.TS, Channel: m.Channel, To: m.Recipient, Text: m.GetVisibleText(), Pinged: len(m.ListPings()) > 0}
	if m.IsReply() {
		visible.Thread = m.Thread
	}
	if strings.HasPrefix(m.Channel, "D") {
		p.Server.mu.Lock()
		visible.Channel, visible.To = "", p.Server.channels[m.Channel].directUser
		p.Server.mu.Unlock()
	}
	for _, file := range m.Files {
		visible.Text += file.Title + "\n" + string(file.Content)
	}
	for _, button := range m.ListButtons() {
		visible.Buttons = append(visible.Buttons, surfacetest.Button{Label: button.Label, Value: button.ActionID + " " + button.Value})
	}
	p.RecordPost(visible)
}
