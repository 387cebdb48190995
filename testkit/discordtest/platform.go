package discordtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// Platform drives a [Server] as a [surfacetest.Platform]. The team is the Staff role, and a public
// channel is one that all of it can see.
type Platform struct {
	surfacetest.BasePlatform
	surfacetest.Transcript
	Server *Server
}

var _ surfacetest.Platform = (*Platform)(nil)

// NewPlatform returns a Platform for [NewServer].
func NewPlatform(options Options) *Platform { return wrapServer(NewServer(options)) }

// NewInMemoryPlatform returns a Platform for [NewInMemoryServer].
func NewInMemoryPlatform(t testing.TB, options Options) *Platform {
	return wrapServer(NewInMemoryServer(t, options))
}

func wrapServer(server *Server) *Platform {
	p := &Platform{Server: server}
	p.CanView = p.Server.CanView
	p.Server.mu.Lock()
	defer p.Server.mu.Unlock()
	p.Server.onPost = p.recordPost
	return p
}

// GetTransport returns [Server.GetTransport].
func (p *Platform) GetTransport() http.RoundTripper { return p.Server.GetTransport() }

// Close stops the server.
func (p *Platform) Close() { p.Server.Close() }

// GetKind implements [surfacetest.Platform].
func (p *Platform) GetKind() surfaces.Kind { return discord.Kind }

// GetSettings implements [surfacetest.Platform]. Without [Options.RateLimits] it raises
// requests_per_second.
func (p *Platform) GetSettings() map[string]any {
	settings := map[string]any{"token": Token, "guild": p.Server.Guild, "team_roles": []string{"Staff"}, "api_url": p.Server.URL}
	if !p.Server.options.RateLimits {
		settings["requests_per_second"] = 1_000_000
	}
	return settings
}

// GetCapabilities implements [surfacetest.Platform]. Discord does not report deactivated accounts to a
// bot.
func (p *Platform) GetCapabilities() surfacetest.Capabilities {
	return surfacetest.Capabilities{
		Audience: true, Direct: true, CloseDirect: true, History: true, DirectHistory: true,
		AccountStatuses: []identity.AccountStatus{identity.Guest, identity.Bot},
		Faults:          []surfacetest.Fault{surfacetest.AcceptThenDrop, surfacetest.RejectContent, surfacetest.Throttle},
	}
}

// AddUser implements [surfacetest.Platform].
func (p *Platform) AddUser(name string, status identity.AccountStatus) string {
	member := Member{Name: name, Bot: status == identity.Bot, Left: status == identity.External}
	if status == identity.Member {
		member.Roles = []string{p.Server.Staff}
	}
	return p.Server.PutMember(member)
}

// AddChannel implements [surfacetest.Platform].
func (p *Platform) AddChannel(name string, private bool, members ...string) string {
	overwrites := p.Server.BuildPrivateOverwrites(members...)
	if !private {
		overwrites = append(overwrites, Overwrite{ID: p.Server.Staff, Allow: ViewChannel})
	}
	return p.Server.PutChannel(Channel{Name: name, Overwrites: overwrites})
}

// JoinChannel implements [surfacetest.Platform].
func (p *Platform) JoinChannel(channel, user string) error {
	p.Server.ChangeChannel(channel, func(c *Channel) {
		c.Overwrites = append(c.Overwrites, Overwrite{ID: user, Member: true, Allow: ViewChannel})
	})
	return nil
}

// LeaveChannel implements [surfacetest.Platform].
func (p *Platform) LeaveChannel(channel, user string) error {
	p.Server.ChangeChannel(channel, func(c *Channel) {
		c.Overwrites = slices.DeleteFunc(c.Overwrites, func(overwrite Overwrite) bool { return overwrite.ID == user })
	})
	return nil
}

// SendMessage implements [surfacetest.Platform]. The first reply to a message starts its thread.
func (p *Platform) SendMessage(_ context.Context, input surfacetest.UserMessage) (string, error) {
	message := Message{Channel: input.Channel, Author: input.User, Content: input.Text, Missed: input.Missed}
	if input.Mention {
		message.Content = p.Server.FormatMention() + " " + input.Text
	}
	switch {
	case input.Channel == "":
		message.ReplyTo = input.Thread
	case input.Thread != "":
		p.Server.StartThread(input.Channel, input.Thread)
		message.Channel = input.Thread
	}
	return p.Server.SendMessage(message), nil
}

// PressButton implements [surfacetest.Platform].
func (p *Platform) PressButton(_ context.Context, user string, message surfacetest.Message, button surfacetest.Button) error {
	channel := cmp.Or(message.Thread, message.Channel)
	if message.Channel == "" {
		channel = p.Server.GetDirectChannel(message.To)
	}
	p.Server.ClickButton(user, channel, message.ID, button.Value)
	return nil
}

var faults = map[surfacetest.Fault]Fault{
	surfacetest.AcceptThenDrop: {Applied: true},
	surfacetest.RejectContent:  {Status: http.StatusBadRequest, Code: 200000},
	surfacetest.Throttle:       {Status: http.StatusTooManyRequests, RetryAfter: 200 * time.Millisecond},
}

// FailNextPost implements [surfacetest.Platform].
func (p *Platform) FailNextPost(channel string, fault surfacetest.Fault) error {
	injected, known := faults[fault]
	if !known {
		return fmt.Errorf("%s: %w", fault, errors.ErrUnsupported)
	}
	p.Server.injectFaultIf(func(call *Call) bool {
		return call.Route == RoutePost && p.Server.resolveDestination(call.Request.PathValue("channel_id")).channel == channel
	}, 1, injected)
	return nil
}

// CloseDirectMessages implements [surfacetest.Platform].
func (p *Platform) CloseDirectMessages(user string) error {
	p.Server.ChangeMember(user, func(member *Member) { member.ClosedDMs = true })
	return nil
}

// destination is a channel as the engine names it.
type destination struct{ channel, thread, recipient string }

func (s *Server) resolveDestination(id string) destination {
	switch c := s.channels[id]; {
	case c != nil && c.Type == Direct:
		return destination{recipient: c.recipient}
	case c != nil && c.isThread():
		return destination{channel: c.Parent, thread: id}
	default:
		return destination{channel: id}
	}
}

func (p *Platform) recordPost(message Message, target destination) {
	visible := surfacetest.Message{
		ID: message.ID, Channel: target.channel, Thread: target.thread, To: cmp.Or(message.OnlyFor, target.recipient),
		Text: RenderVisibleText(message.Content), Pinged: message.canNotify,
	}
	for _, file := range message.Files {
		visible.Text += "\n" + string(file.Content)
	}
	for _, button := range message.Buttons {
		visible.Buttons = append(visible.Buttons, surfacetest.Button{Label: button.Label, Value: button.CustomID})
	}
	p.RecordPost(visible)
}

// RenderVisibleText returns content without escapes, invisible characters and the angle brackets
// around links. Other markup remains.
func RenderVisibleText(content string) string {
	var out strings.Builder
	for content != "" {
		plain := strings.IndexAny(content, "\\`<")
		if plain < 0 {
			plain = len(content)
		}
		out.WriteString(content[:plain])
		visible, rest := cutToken(content[plain:])
		out.WriteString(visible)
		content = rest
	}
	return removeInvisible(out.String())
}

var removeInvisible = strings.NewReplacer("\u200b", "", "\u2061", "", "\u2062", "", "\u2063", "", "\u2064", "").Replace

func cutToken(text string) (visible, rest string) {
	if len(text) < 2 {
		return text, ""
	}
	for _, delimiter := range [...]string{"```", "`"} {
		if body, isOpened := strings.CutPrefix(text, delimiter); isOpened {
			if code, rest, isClosed := strings.Cut(body, delimiter); isClosed {
				return delimiter + code + delimiter, rest
			}
		}
	}
	if strings.HasPrefix(text, "<http") {
		if client, rest, isClosed := strings.Cut(text[1:], ">"); isClosed {
			return client, rest
		}
	}
	if text[0] == '\\' && strings.IndexByte("!\"#$%&'()*+,-./:;<=>?@[\\]^`{|}~_", text[1]) >= 0 {
		return text[1:2], text[2:]
	}
	return text[:1], text[1:]
}
