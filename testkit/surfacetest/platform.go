// Package surfacetest simulates the users of a chat platform. [Platform] is the driver interface
// that each fake server implements, [User] acts through it, and [InMemorySurface] is a surface
// that needs no server. Package conformance checks a surface through a Platform.
package surfacetest

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
)

// Platform drives a platform's fake server as its users would. Users, channels, threads and
// messages have the ids that the app reports to the engine. Methods are called concurrently.
//
// Embed [BasePlatform] for the unsupported methods, and [Transcript] for ListVisibleMessages and ObserveMessages.
type Platform interface {
	// GetKind returns the app under test, and GetSettings its config entry for the fake server.
	GetKind() surfaces.Kind
	GetSettings() map[string]any
	GetCapabilities() Capabilities
	// ConnectGateway is called after each start of a gateway.
	ConnectGateway(gateway Gateway)

	// AddUser returns the id of a new user. The name is one lower-case word.
	AddUser(name string, status identity.AccountStatus) string
	// AddChannel returns the id of a new channel that contains the bot and the members. An app with
	// no channels of its own returns name, which is also the room's.
	AddChannel(name string, private bool, members ...string) string
	// JoinChannel, LeaveChannel and DeactivateUser also send the event that the platform would send, if any.
	JoinChannel(channel, user string) error
	LeaveChannel(channel, user string) error
	DeactivateUser(user string) error

	// SendMessage returns the new message's id, which at the top level is also its thread's. Like
	// PressButton, it need not wait for the gateway's acknowledgement.
	SendMessage(ctx context.Context, message UserMessage) (id string, err error)
	// PressButton presses a button of message, even if the message has been edited since.
	PressButton(ctx context.Context, user string, message Message, button Button) error

	// ListVisibleMessages returns what the gateway has shown to a user, oldest first and with edits applied.
	ListVisibleMessages(user string) []Message
	// ObserveMessages calls observer, which must not block, after each post or edit has become visible.
	ObserveMessages(observer func(Message)) (stop func())

	// FailNextPost injects fault into the next post to channel or its threads. Calls are queued.
	FailNextPost(channel string, fault Fault) error
	// CloseDirectMessages makes the platform reject direct messages to a user.
	CloseDirectMessages(user string) error
}

// TransportProvider is a [Platform] whose fake server runs in memory.
type TransportProvider interface {
	// GetTransport returns the value for [surfaces.Env.Transport].
	GetTransport() http.RoundTripper
}

// Gateway is a running gateway, for platforms that call it.
type Gateway struct {
	// URL has no trailing slash, and App is the app's key in the config.
	URL string
	App string
	// Transport carries requests to URL. If it is nil, they use the network.
	Transport http.RoundTripper
	// SignInLink creates a one-time link to the web page. A test lists each user under
	// `people:` by the name given to AddUser, so [identity.NewListedAccount] of that name signs in.
	SignInLink func(account identity.Account) (string, error)
}

// Capabilities lists what a platform and its fake server support. Anything else is not tested.
type Capabilities struct {
	// Audience reports that channels have members: JoinChannel and LeaveChannel work, and notify the app.
	Audience bool
	// AccountStatuses are those besides [identity.Member] that AddUser can give, and
	// [identity.Deactivated] if DeactivateUser works and notifies the app.
	AccountStatuses []identity.AccountStatus
	// Direct reports that people can write to the bot directly.
	Direct bool
	// CloseDirect reports that [Platform.CloseDirectMessages] works.
	CloseDirect bool
	// Faults are those that FailNextPost can cause.
	Faults []Fault
	// History reports that [UserMessage.Missed] works, and that the app can backfill it.
	History bool
	// DirectHistory reports the same for direct messages.
	DirectHistory bool
}

// Fault is a way in which a platform can fail a post.
type Fault string

// The faults.
const (
	// AcceptThenDrop shows the post and drops the response.
	AcceptThenDrop Fault = "accept then drop"
	// RejectContent rejects the post because of its content.
	RejectContent Fault = "reject content"
	// Throttle rejects the post with a retry delay of at most a second.
	Throttle Fault = "throttle"
)

// UserMessage is a message that a user sends.
type UserMessage struct {
	User string
	// Channel is empty for a direct message to the bot.
	Channel string
	// Thread is empty at the top level.
	Thread string
	// Text is as typed; the driver escapes it as the platform's client would.
	Text string
	// Mention puts a mention of the bot before Text.
	Mention bool
	// Missed stores the message in the platform's history and sends no event for it, ever.
	Missed bool
}

// Message is a post as users see it.
type Message struct {
	ID string
	// Channel is empty in a direct conversation. For a post in a thread it is the thread's channel.
	Channel string
	Thread  string
	// To is the one user who can see a private message, and is empty for a shared one.
	To string
	// Text is all visible text, including uploaded files and excluding button labels.
	// Escapes are decoded; emphasis markers may remain.
	Text    string
	Buttons []Button
	// Pinged reports that the platform would have notified a group, or a person named in the text.
	Pinged bool
	Edited bool
}

// Button is a button as shown.
type Button struct {
	Label string
	// Value is whatever the driver needs to press it.
	Value string
}

// FindButton finds a button by its label.
func (m Message) FindButton(label string) (Button, bool) {
	index := slices.IndexFunc(m.Buttons, func(button Button) bool { return button.Label == label })
	if index < 0 {
		return Button{}, false
	}
	return m.Buttons[index], true
}

// BasePlatform implements the optional methods of a [Platform] that has no capabilities and no settings.
type BasePlatform struct{}

// GetSettings returns an empty entry.
func (BasePlatform) GetSettings() map[string]any { return map[string]any{} }

// GetCapabilities returns none.
func (BasePlatform) GetCapabilities() Capabilities { return Capabilities{} }

// ConnectGateway does nothing.
func (BasePlatform) ConnectGateway(Gateway) {}

// JoinChannel is unsupported.
func (BasePlatform) JoinChannel(_, _ string) error { return errors.ErrUnsupported }

// LeaveChannel is unsupported.
func (BasePlatform) LeaveChannel(_, _ string) error { return errors.ErrUnsupported }

// DeactivateUser is unsupported.
func (BasePlatform) DeactivateUser(string) error { return errors.ErrUnsupported }

// FailNextPost is unsupported.
func (BasePlatform) FailNextPost(string, Fault) error { return errors.ErrUnsupported }

// CloseDirectMessages is unsupported.
func (BasePlatform) CloseDirectMessages(string) error { return errors.ErrUnsupported }
