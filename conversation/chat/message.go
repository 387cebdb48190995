package chat

import (
	"time"

	"github.com/roomgate/roomgate/identity"
)

// Message is something that a person wrote. An app omits bots, edits and system messages.
type Message struct {
	// App is the name of the app that received it.
	App string `json:"app"`
	// Channel is empty for a direct message.
	Channel string `json:"channel,omitempty"`
	// ID is unique within the channel or the direct conversation, and the same on redelivery. For a
	// top-level message it is also the id of its thread.
	ID string `json:"id"`
	// Thread is empty at the top level. In a direct conversation it is the id of the message that
	// this one replies to, if any.
	Thread  string           `json:"thread,omitempty"`
	Account identity.Account `json:"account"`
	// At is the platform's time for the message, which orders a thread.
	At time.Time `json:"at"`
	// Text is what they typed, without mentions of the bot and with other mentions as "@Name".
	Text string `json:"text,omitempty"`
	// MentionsBot reports that they mentioned the bot. A direct message needs no mention.
	MentionsBot bool `json:"addressed,omitempty"`
	// Mentions are the people whom Text mentions.
	Mentions []Mention `json:"colleagues,omitempty"`
	Quotes   []Quote   `json:"quotes,omitempty"`
	Files    []File    `json:"files,omitempty"`
	// ViaApp reports that another app sent the message with this person's credentials. The engine
	// does not act on it, and tells the person why.
	ViaApp bool `json:"viaApp,omitempty"`

	// The remaining fields are set only by [HistoryReader.ListMessages]. After a database restore they
	// show which requests the gateway has already handled.

	// OwnPost marks a post by this app. Only App, Channel, ID, Thread and At are set, and ID equals
	// the post's [Receipt.ID].
	OwnPost bool `json:"-"`
	// Acknowledged reports that the message has the reaction of [Acknowledger.AcknowledgeMessage].
	Acknowledged bool `json:"-"`
	// HasReplies reports that a top-level message may have a non-empty thread.
	HasReplies bool `json:"-"`
}

// GetSurface returns the key of the message's channel or direct conversation.
func (m *Message) GetSurface() SurfaceKey { return selectSurfaceKey(m.App, m.Channel, m.Account) }

// GetRootID returns the id of the thread that the message is in or would start.
func (m *Message) GetRootID() string {
	if m.Thread != "" {
		return m.Thread
	}
	return m.ID
}

// GetDestination returns the thread, top level or direct conversation that contains the message.
func (m *Message) GetDestination() Destination {
	if m.Channel == "" {
		return Destination{User: m.Account.User()}
	}
	return Destination{Channel: m.Channel, Thread: m.Thread}
}

// MayBeForRoom is false for a message at a channel's top level that does not mention the bot.
func (m *Message) MayBeForRoom() bool {
	return m.MentionsBot || m.Channel == "" || m.GetRootID() != m.ID
}

// Mention is a person named in a message.
type Mention struct {
	// Text is the mention exactly as it appears in [Message.Text], with its "@".
	Text string `json:"text"`
	// Account is set by an app that knows only the id. The engine then replaces Text with the name.
	Account identity.Account `json:"account,omitempty"`
}

// Quote is someone else's text that came with a message: a quotation or a forward.
type Quote struct {
	Author    string `json:"author,omitempty"`
	Text      string `json:"text"`
	Forwarded bool   `json:"forwarded,omitempty"`
}

// File is an attachment. An agent gets the content of a text file, and the name of any other.
type File struct {
	Name string `json:"name"`
	// Type is the media type, if the platform gives one.
	Type string `json:"type,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Ref is whatever [FileReader.ReadFile] needs to download it.
	Ref string `json:"ref,omitempty"`
	// Text is the content, from an app that has it already.
	Text string `json:"text,omitempty"`
}

// Press is a button pressed by a person.
type Press struct {
	App string `json:"app"`
	// ID is unique to this press within the app, and the same on redelivery.
	ID      string           `json:"id"`
	Account identity.Account `json:"account"`
	Action  Action           `json:"action"`
	Target  string           `json:"target"`
	// Channel and Thread locate the button. Channel is empty in a direct conversation.
	Channel string `json:"channel,omitempty"`
	Thread  string `json:"thread,omitempty"`
	// Token is whatever the app needs to respond privately. It returns as [Post.Token], possibly on
	// another process.
	Token string `json:"token,omitempty"`
}

// GetSurface returns the key of the button's channel or direct conversation.
func (p *Press) GetSurface() SurfaceKey { return selectSurfaceKey(p.App, p.Channel, p.Account) }
