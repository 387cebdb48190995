package chat

// Destination is where a message is, within an app.
type Destination struct {
	// Channel is empty for a direct message.
	Channel string `json:"channel,omitempty"`
	// Thread is the id of the thread's root message, or empty at the top level.
	Thread string `json:"thread,omitempty"`
	// User makes a post private. Without Channel it is a durable direct message. With Channel it is a
	// notice: only that user may see it, it may be transient, and a platform without notices sends it
	// as a direct message. A private post never falls back to a shared destination.
	User string `json:"user,omitempty"`
}

// Post is one message to show. Its parts appear in the order of the fields, and every field but
// Text is plain text. Nothing in a post may notify anyone or make the platform fetch a link.
type Post struct {
	// Key is the same for every attempt at this post and no other. It is opaque, at most 48
	// characters of a-z, 0-9 and "-".
	Key         string
	Destination Destination
	// Token is [Press.Token] when this is the private response to a press.
	Token string
	// ReplyToID is the id of the message that a notice responds to, if any. When it equals
	// Destination.Thread, that thread may not exist yet.
	ReplyToID string
	// Title names the thread, on platforms that name threads.
	Title string

	// SystemText is written by the gateway. Show it so that no Text can imitate it.
	SystemText string
	// Author names the writer of Text and Code: "@writer", or "Alice Ng (Slack)".
	Author string
	// Text is Markdown written by a person or an agent.
	Text string
	// Code is a diff, shown verbatim.
	Code string
	// File is set only by a [Splitter], on a part that uploads Code under a name that contains Key.
	File bool
	// FileName, if set, means that Code is the whole of a long text. An upload uses its extension.
	FileName string
	// Outcome is the gateway's text on a closed card, in place of its buttons.
	Outcome string
	Buttons []Button

	// Plain requests the simplest form that the platform has, after it rejected the rich one.
	Plain bool
}

// Action is what a button does.
type Action string

// The actions. An option of a question is "option-" and its index.
const (
	Accept     Action = "accept"
	ShowChange Action = "show_change"
	Release    Action = "release"
	Discard    Action = "discard"
	Confirm    Action = "confirm"
	Cancel     Action = "cancel"
	ShowMe     Action = "show_me"
	Renew      Action = "renew"
)

// Button is pressed by reporting a [Press] with its Action and Target. A post has at most 10.
type Button struct {
	Action Action `json:"action"`
	// Target is an opaque id of 36 characters.
	Target string `json:"target"`
	// Label has at most 75 characters.
	Label   string `json:"label"`
	Primary bool   `json:"primary,omitempty"`
}

// Receipt identifies a post that the platform has stored.
type Receipt struct {
	// ID is the platform's id for the message. It is empty if the post can't be addressed again.
	ID string `json:"id,omitempty"`
	// Channel is the platform's id for the conversation, which for a direct message only the surface knows.
	Channel string `json:"channel,omitempty"`
	// Thread is the thread that contains the post, or that replies to it will be in. If it differs
	// from the requested thread, the work moves there.
	Thread string `json:"thread,omitempty"`
}
