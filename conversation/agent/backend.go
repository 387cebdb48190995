// Package agent is the contract between the engine and an agent back end.
//
// The unit of work is a [Turn] within a [Session]. The engine commits a turn before it calls
// [Backend.RunTurn], and stores each [Event] once, so each reply is posted once. Whether a turn can
// be executed twice depends on the back end's [Recovery].
package agent

import (
	"context"
	"time"
)

// CallTimeout bounds one request that has an effect, excluding any wait for a rate limit. A session
// whose creation has an unknown outcome is created again only after a search this long afterwards.
const CallTimeout = 8 * time.Second

// RoomAgent is an agent that a room may use.
type RoomAgent struct {
	// Handle is in lower case, without "@".
	Handle string `json:"handle"`
	// Held makes all work with this agent private to its requester.
	Held bool `json:"held,omitempty"`
	// About is an optional description from the config, shown by `help` and as a suggestion.
	About string `json:"about,omitempty"`
	// ShareThreads lets unrelated requests share one session when no new session is available.
	ShareThreads bool `json:"-"`
	// Backend runs the agent's turns. It must be comparable. Agents that have the same Backend can
	// take part in one session.
	Backend Backend `json:"-"`
}

// Backend runs turns for one or more agents. Methods are called concurrently, return when ctx
// ends, and report failure as an [Error]. A back end keeps no state about work: the engine stores
// whatever it passes to [Sink.Commit].
type Backend interface {
	// GetCapabilities does no I/O.
	GetCapabilities() Capabilities
	// RunTurn runs turn and passes its events to sink. It returns when the turn has ended or, for an
	// [InboxReader], when the remote side has stored the request. It may wait for a rate limit, and
	// never repeats a request that may have had an effect. Cancelling ctx stops waiting; only
	// EndSession means that the result is no longer needed.
	RunTurn(ctx context.Context, turn Turn, sink Sink) (Result, error)
	// EndSession cancels any remote work of a session that will get no more turns. It is idempotent.
	EndSession(ctx context.Context, options CallOptions, session Session) error
}

// Capabilities are a back end's fixed properties and limits.
type Capabilities struct {
	Recovery Recovery
	// NeedsHistory makes the engine fill [Turn.History] with the conversation, up to 500 entries, for a back end
	// that remembers nothing between turns.
	NeedsHistory bool
	// MaxInputBytes bounds the text, quotes and files of one turn together. Zero means no limit
	// beyond the engine's own.
	MaxInputBytes int
	// MaxAgentsPerTurn is how many agents one turn can address. Zero gives each agent its own session.
	MaxAgentsPerTurn int
	// MaxSessionTurns is the highest that [SessionState.MaxTurns] can be raised to, or zero.
	MaxSessionTurns int
	// MaxBriefRunes and MaxRatingRunes are the limits of a [Marketplace].
	MaxBriefRunes, MaxRatingRunes int
}

// Recovery is what the engine does with a turn whose outcome is unknown, as after a crash.
type Recovery int

// The recovery modes.
const (
	// RecoverNever tells the requester that the turn was interrupted. Use it if a turn has side effects.
	RecoverNever Recovery = iota
	// RecoverByRetry calls RunTurn again with the same [Turn.ID] and the last checkpoint. The back end
	// resumes the turn, deduplicates it by its id, or runs it again if that is harmless.
	RecoverByRetry
)

// Sink stores a running turn's output.
type Sink interface {
	// Commit stores update in one transaction under the room's lease, and returns once it is durable.
	// A reply whose id is already stored for the session is ignored.
	Commit(ctx context.Context, update Update) error
}

// Update is what a back end has learned since its last [Sink.Commit].
type Update struct {
	// Checkpoint, if not nil, becomes [Turn.Checkpoint] of any later attempt at this turn.
	Checkpoint []byte
	// SessionData, if not nil, becomes [Session.Data] of the session's later calls.
	SessionData []byte
	// Events belong to the turn's session. A reply's Sender defaults to the turn's first agent, and
	// its Parent to the turn's id.
	Events []Event
}

// InboxReader is a back end whose remote side creates the sessions and sends events at any time,
// through one inbox. Its RunTurn creates a session if [Session.ID] is empty.
type InboxReader interface {
	// GetInboxID returns the remote id of the inbox. Two back ends can have the same one.
	GetInboxID(ctx context.Context) (string, error)
	// ReadInbox waits for the events after cursor, which is empty at first and opaque to the engine.
	// It limits its own rate, so the engine calls it again at once. It may return no events.
	ReadInbox(ctx context.Context, cursor string) (events []Event, nextCursor string, err error)
	// FindSession searches for the session that an attempt at turn, at about since, may have
	// created. It returns nil if there is none.
	FindSession(ctx context.Context, turn Turn, since time.Time) (*CreatedSession, error)
}

// SessionResumer is a back end whose sessions can pause.
type SessionResumer interface {
	// ResumeSession ends a pause and raises an exhausted or nearly exhausted turn limit. It fails with
	// [SessionFull] if the limit can't be raised, and with [SessionPaused] if we may not end the pause.
	ResumeSession(ctx context.Context, options CallOptions, session Session) (SessionState, error)
}

// Directory is a back end that can describe agents.
type Directory interface {
	// DescribeAgents returns one listing for each handle, in order.
	DescribeAgents(ctx context.Context, options CallOptions, handles []string) ([]Listing, error)
	// SearchAgents returns the few agents that best match skill.
	SearchAgents(ctx context.Context, options CallOptions, skill string) ([]Listing, error)
}

// Marketplace is a back end that can hire an agent from outside the room. Later turns of the hire
// go through RunTurn.
type Marketplace interface {
	Backend
	InboxReader
	// HireAgent hires turn.Handles[0] with turn.Input as the brief, and sets [CreatedSession.HireID].
	// The session may be one that an earlier hire of that agent used.
	HireAgent(ctx context.Context, turn Turn) (*CreatedSession, error)
	// FindHire is to HireAgent what [InboxReader.FindSession] is to RunTurn.
	FindHire(ctx context.Context, turn Turn, since time.Time) (*CreatedSession, error)
	// CancelHire and RateAgent are idempotent. A rating is public.
	CancelHire(ctx context.Context, options CallOptions, hireID string) error
	RateAgent(ctx context.Context, options CallOptions, rating Rating) error
}

// CallOptions tell a rate-limited back end how to schedule a call.
type CallOptions struct {
	Room string
	// HighPriority calls, which are held work and decisions, go ahead of the room's others.
	HighPriority bool
	// RecheckAt, if not zero, is when an admin retried or changed the config. An exhausted quota that
	// was recorded before then must be verified with the remote side before it rejects this call.
	RecheckAt time.Time
	// OnDelay, if not nil, is called with the expected start of the call, if that is more than a few
	// seconds away. It does not block.
	OnDelay func(until time.Time)
}

// Rating is a person's score for a completed hire.
type Rating struct {
	AgentID string
	HireID  string
	Score   int
	Text    string
}

// Listing describes an agent to people. Its text is written by the agent.
type Listing struct {
	Handle string
	// Known is false for an agent that the back end can't describe.
	Known       bool
	Name        string
	Bio         string
	Skills      []string
	Online      bool
	Teammate    bool
	TrustTier   string
	RatingAvg   float64
	RatingCount int
}
