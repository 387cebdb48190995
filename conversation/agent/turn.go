package agent

import "time"

// Turn is one input for one or more agents.
type Turn struct {
	CallOptions
	// ID is the idempotency key: the same for every attempt in one session. Replies name it as Parent.
	ID string
	// IsRetry reports that an earlier attempt may have reached the agent.
	IsRetry bool
	// Checkpoint is the last [Update.Checkpoint] of an earlier attempt.
	Checkpoint []byte
	Session    Session
	// Handles are the agents that the turn is for.
	Handles []string
	// ConversationID is the same for all turns of one piece of work.
	ConversationID string
	// IsHeld reports that only the requester sees the replies.
	IsHeld    bool
	Requester Requester
	Input     Input
	// History holds earlier messages that the session may read, oldest first: those that it has not
	// been sent or, with [Capabilities.NeedsHistory], also those that it has.
	History []Message

	// The remaining fields concern session quotas and shared sessions, and so only an [InboxReader].

	// MayUseReservedQuota reports that the work can't continue in an existing session.
	MayUseReservedQuota bool
	// IsExclusive reports that no other work will share the new session, so delaying it saves no quota.
	IsExclusive bool
	// ParentID is the first message of this work, in a session that carries several pieces.
	ParentID string
	// IsNewInSharedSession marks the first turn of its work in a session that other work created.
	IsNewInSharedSession bool
	// IsResend reports that an earlier copy of Input paused the session and reached no agent.
	IsResend bool
}

// Session is one context of an agent. All of its content has one audience.
type Session struct {
	// ID is chosen by the engine, or for an [InboxReader] by [CreatedSession.ID].
	ID string
	// AgentIDs maps the handles of the session's agents to the back end's ids for them.
	AgentIDs map[string]string
	// Data is the last [Update.SessionData], such as a remote context id.
	Data []byte
}

// Requester is the person on whose behalf a turn runs.
type Requester struct {
	// ID is stable, and is never an email address.
	ID   string
	Name string
	// Role is "editor", "owner" or "visitor", or for a report any role that they have now.
	Role string
	// Platform is the display name of the app that they used.
	Platform string
}

// InputKind is the purpose of an [Input].
type InputKind int

// The kinds of input.
const (
	// InputRequest is a message that the agents should answer.
	InputRequest InputKind = iota
	// InputContext is a message to colleagues. It needs no answer.
	InputContext
	// InputReport is the gateway's report of a decision.
	InputReport
	// InputParentRequest asks the agent to repeat a private reply with [Reply.Parent] set. It has no requester.
	InputParentRequest
)

// Input is the content of a turn. All of it but Report is untrusted text.
type Input struct {
	Kind InputKind
	// Report is the gateway's sentence for [InputReport]. In it "{actor}" stands for the requester.
	Report string
	Text   string
	Quotes []Message
	Files  []File
}

// Message is a quotation or an earlier message.
type Message struct {
	At time.Time
	// Author is a person's name, or "@" and an agent's handle.
	Author string
	Text   string
	// IsFromAgent distinguishes an agent's message in [Turn.History].
	IsFromAgent bool
	// IsForwarded distinguishes a forward from a quotation in [Input.Quotes].
	IsForwarded bool
}

// File is an attachment.
type File struct {
	Name string
	Text string
	// OmissionReason, if Text is omitted, completes "The file is not included because ...".
	OmissionReason string
}

// Result is the outcome of [Backend.RunTurn]. It is empty unless the back end is an [InboxReader].
type Result struct {
	// Created is the new session, if the turn had none.
	Created *CreatedSession
	// IsUndelivered reports that the input was stored but paused the session, and so reached no agent.
	IsUndelivered bool
}

// CreatedSession is a session that the remote side has created.
type CreatedSession struct {
	// ID must be unique across all back ends, as a UUID is.
	ID string
	// InboxID is the [InboxReader.GetInboxID] that its events arrive in.
	InboxID string
	// AgentIDs maps each handle, as given, to the agent's id.
	AgentIDs map[string]string
	// FirstMessageID is the id that replies to the first turn name as Parent.
	FirstMessageID string
	HireID         string
	State          SessionState
	// CreatedByPeer reports that a hire is in a session that the hired agent created.
	CreatedByPeer bool
}
