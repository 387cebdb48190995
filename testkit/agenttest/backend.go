// Package agenttest provides an in-memory agent back end for tests. It records what it is sent, and
// replies from a script or when the test tells it to. It works in a synctest bubble.
package agenttest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
)

// Jaibber's limits.
const (
	maxMessageBytes      = 32 << 10
	maxFirstMessageBytes = maxMessageBytes - 600
	maxSessionTurns      = 1000
	maxEventsPerRead     = 100
)

// Backend is an in-memory back end with Jaibber's capabilities. Every handle exists unless
// [Backend.SetListings] says otherwise, and has the id that [FormatAgentID] returns.
type Backend struct {
	inboxID string

	mu              sync.Mutex
	idCount         int
	script          func(Forward) []agent.Reply
	sessionsByID    map[string]*Session
	sessions        []*Session
	createdByTurnID map[string]*agent.CreatedSession
	forwards        []Forward
	sentTurnIDs     map[string]bool
	events          []agent.Event
	// eventAdded is closed and replaced when events grows.
	eventAdded     chan struct{}
	listings       map[string]agent.Listing
	ratings        []agent.Rating
	cancelledHires []string
	remainingQuota int
	quotaResetAt   time.Time
	callCounts     map[string]int
	failures       []Failure
	hook           func(ctx context.Context, method string) error
}

var _ interface {
	agent.Marketplace
	agent.SessionResumer
	agent.Directory
} = (*Backend)(nil)

// Session is a session of a [Backend].
type Session struct {
	ID      string
	Room    string
	Handles []string
	// HireID is the latest hire in the session, if any.
	HireID string
	State  agent.SessionState
}

// Forward is a message that a [Backend] has stored: a turn or a hire's brief, as package prompt formats it.
type Forward struct {
	SessionID string
	ID        string
	Text      string
	// To holds the ids of the agents that should reply.
	To []string
	// CreatesSession is true for a turn with no session, and for a hire.
	CreatesSession      bool
	HireID              string
	Room                string
	HighPriority        bool
	MayUseReservedQuota bool
}

// FormatAgentID returns the id of the agent that has handle.
func FormatAgentID(handle string) string { return "id-" + handle }

// NewBackend returns a back end whose agents do not reply until it has a script.
func NewBackend(inboxID string) *Backend {
	return &Backend{
		inboxID: inboxID, sessionsByID: map[string]*Session{}, sentTurnIDs: map[string]bool{}, createdByTurnID: map[string]*agent.CreatedSession{},
		eventAdded: make(chan struct{}), listings: map[string]agent.Listing{}, callCounts: map[string]int{},
	}
}

func newError(code agent.ErrorCode, reason string, state agent.SessionState) *agent.Error {
	return &agent.Error{Code: code, Reason: reason, State: state, Err: errors.New("agenttest: request rejected")}
}

func (b *Backend) generateID(kind string) string {
	b.idCount++
	return fmt.Sprintf("%s-%s-%d", b.inboxID, kind, b.idCount)
}

func (b *Backend) appendEvent(event agent.Event) {
	b.events = append(b.events, event)
	close(b.eventAdded)
	b.eventAdded = make(chan struct{})
}

func (b *Backend) setState(session *Session, state agent.SessionState, isSelfInitiated bool) {
	session.State = state
	b.appendEvent(agent.Event{SessionID: session.ID, State: &state, SelfInitiated: isSelfInitiated})
}

// GetCapabilities implements [agent.Backend].
func (*Backend) GetCapabilities() agent.Capabilities {
	return agent.Capabilities{
		Recovery: agent.RecoverByRetry, MaxInputBytes: maxFirstMessageBytes - prompt.HeaderBytes,
		MaxAgentsPerTurn: 8, MaxSessionTurns: maxSessionTurns, MaxBriefRunes: 19000, MaxRatingRunes: 2000,
	}
}

// GetInboxID implements [agent.InboxReader].
func (b *Backend) GetInboxID(ctx context.Context) (string, error) {
	return b.inboxID, b.runCall(ctx, "GetInboxID", func() error { return nil })
}

// ReadInbox implements [agent.InboxReader].
func (b *Backend) ReadInbox(ctx context.Context, cursor string) (events []agent.Event, nextCursor string, err error) {
	index, _ := strconv.Atoi(cursor)
	b.mu.Lock()
	eventAdded, isEmpty := b.eventAdded, index >= len(b.events)
	b.mu.Unlock()
	if isEmpty {
		select {
		case <-eventAdded:
		case <-ctx.Done():
		}
	}
	err = b.runCall(ctx, "ReadInbox", func() error {
		index = min(index, len(b.events))
		events = slices.Clone(b.events[index:min(len(b.events), index+maxEventsPerRead)])
		return nil
	})
	if err != nil {
		return nil, cursor, err
	}
	return events, strconv.Itoa(index + len(events)), nil
}

// RunTurn implements [agent.Backend]. As on Jaibber, repeating a turn that has no session creates
// a second session, and repeating any other turn has no effect.
func (b *Backend) RunTurn(ctx context.Context, turn agent.Turn, _ agent.Sink) (agent.Result, error) {
	maxBytes := maxMessageBytes
	if turn.Session.ID == "" {
		maxBytes = maxFirstMessageBytes
	}
	text, err := prompt.FormatTurn(turn, maxBytes)
	if err != nil {
		return agent.Result{}, err
	}
	if turn.Session.ID == "" {
		created, err := runCallWithResult(ctx, b, CreateSession, func() (*agent.CreatedSession, error) {
			return b.addFirstMessage(turn, nil, Forward{Text: text, MayUseReservedQuota: turn.MayUseReservedQuota})
		})
		return agent.Result{Created: created}, err
	}
	var recipientIDs []string
	if turn.Input.Kind != agent.InputContext {
		for _, handle := range turn.Handles {
			recipientIDs = append(recipientIDs, turn.Session.AgentIDs[handle])
		}
	}
	return agent.Result{}, b.sendMessage(ctx, turn, text, recipientIDs)
}

// addFirstMessage stores the first message of a session or a hire. It creates session if that is nil.
func (b *Backend) addFirstMessage(turn agent.Turn, session *Session, message Forward) (*agent.CreatedSession, error) {
	if time.Now().Before(b.quotaResetAt) && b.remainingQuota == 0 {
		err := newError(agent.SessionQuotaExceeded, "No new thread may be opened for now.", agent.SessionState{})
		err.RetryAt = b.quotaResetAt
		return nil, err
	}
	if len(turn.Handles) == 0 || len(message.Text) > maxFirstMessageBytes {
		return nil, newError(agent.Rejected, "The message is too long or names nobody.", agent.SessionState{})
	}
	agentIDs := map[string]string{}
	for _, handle := range turn.Handles {
		if listing, isListed := b.listings[handle]; isListed && !listing.Known {
			return nil, newError(agent.Rejected, "There is no agent @"+handle+".", agent.SessionState{})
		}
		agentIDs[handle] = FormatAgentID(handle)
		message.To = append(message.To, FormatAgentID(handle))
	}
	b.remainingQuota = max(0, b.remainingQuota-1)
	if session == nil {
		session = &Session{ID: b.generateID("thread"), Room: turn.Room, Handles: slices.Clone(turn.Handles), State: agent.SessionState{MaxTurns: maxSessionTurns}}
		b.sessionsByID[session.ID], b.sessions = session, append(b.sessions, session)
	}
	session.HireID = message.HireID
	session.State.Turns++
	message.SessionID, message.ID, message.CreatesSession = session.ID, b.generateID("message"), true
	message.Room, message.HighPriority = turn.Room, turn.HighPriority
	b.forwards = append(b.forwards, message)
	b.createdByTurnID[turn.ID] = &agent.CreatedSession{
		ID: session.ID, InboxID: b.inboxID, AgentIDs: agentIDs, FirstMessageID: message.ID, HireID: message.HireID, State: session.State,
	}
	return b.cloneCreatedSession(turn.ID), nil
}

func (b *Backend) cloneCreatedSession(turnID string) *agent.CreatedSession {
	if b.createdByTurnID[turnID] == nil {
		return nil
	}
	created := *b.createdByTurnID[turnID]
	created.AgentIDs = maps.Clone(created.AgentIDs)
	return &created
}

// FindSession implements [agent.InboxReader].
func (b *Backend) FindSession(ctx context.Context, turn agent.Turn, _ time.Time) (*agent.CreatedSession, error) {
	return runCallWithResult(ctx, b, "FindSession", func() (*agent.CreatedSession, error) { return b.cloneCreatedSession(turn.ID), nil })
}

func (b *Backend) runSessionCall(ctx context.Context, method, sessionID string, effect func(*Session) error) error {
	return b.runCall(ctx, method, func() error {
		if b.sessionsByID[sessionID] == nil {
			return newError(agent.SessionGone, "The thread no longer exists.", agent.SessionState{})
		}
		return effect(b.sessionsByID[sessionID])
	})
}

func (b *Backend) sendMessage(ctx context.Context, turn agent.Turn, text string, recipientIDs []string) error {
	return b.runSessionCall(ctx, SendMessage, turn.Session.ID, func(session *Session) error {
		switch {
		case turn.ID == "":
			return newError(agent.Rejected, "The message has no id.", agent.SessionState{})
		case b.sentTurnIDs[turn.ID]:
			return nil
		case session.State.Paused != "":
			return newError(agent.SessionPaused, "The thread is paused.", session.State)
		}
		b.sentTurnIDs[turn.ID] = true
		session.State.Turns++
		session.State.Resolved = false
		b.forwards = append(b.forwards, Forward{
			SessionID: session.ID, ID: turn.ID, Text: text, To: recipientIDs, Room: turn.Room, HighPriority: turn.HighPriority,
		})
		return nil
	})
}

// EndSession implements [agent.Backend].
func (b *Backend) EndSession(ctx context.Context, _ agent.CallOptions, target agent.Session) error {
	return b.runSessionCall(ctx, "EndSession", target.ID, func(session *Session) error {
		state := session.State
		state.Resolved = true
		b.setState(session, state, true)
		return nil
	})
}

// ResumeSession implements [agent.SessionResumer]. It ends any pause except [agent.PausedByOperator].
func (b *Backend) ResumeSession(ctx context.Context, _ agent.CallOptions, target agent.Session) (state agent.SessionState, err error) {
	err = b.runSessionCall(ctx, "ResumeSession", target.ID, func(session *Session) error {
		if state = session.State; state.Paused == agent.PausedByOperator {
			return newError(agent.SessionPaused, "Only the operator can lift this pause.", state)
		}
		state.Paused = ""
		b.setState(session, state, true)
		return nil
	})
	return state, err
}
