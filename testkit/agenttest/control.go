package agenttest

import (
	"cmp"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
)

// NoParent is a value for a reply's Parent that makes [Backend.SendReplies] leave Parent empty.
const NoParent = "-"

// SetScript sets the function that replies to each forward that has recipients. Nil removes it.
func (b *Backend) SetScript(script func(Forward) []agent.Reply) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.script = script
}

// SendReplies adds replies to the inbox. ID defaults to a new one, Parent to forward.ID, and Sender
// to the first recipient of forward, or else the session's first agent.
func (b *Backend) SendReplies(forward Forward, replies ...agent.Reply) {
	b.mu.Lock()
	defer b.mu.Unlock()
	session := b.sessionsByID[forward.SessionID]
	sender := FormatAgentID(session.Handles[0])
	if len(forward.To) > 0 {
		sender = forward.To[0]
	}
	for _, reply := range replies {
		reply.ID, reply.Sender = cmp.Or(reply.ID, b.generateID("reply")), cmp.Or(reply.Sender, sender)
		if reply.Parent = cmp.Or(reply.Parent, forward.ID); reply.Parent == NoParent {
			reply.Parent = ""
		}
		session.State.Turns++
		b.appendEvent(agent.Event{SessionID: session.ID, State: new(session.State), Reply: &reply})
	}
}

// EmitEvent adds event to the inbox unchanged.
func (b *Backend) EmitEvent(event agent.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.appendEvent(event)
}

// ResolveSession resolves a session, as its agent would.
func (b *Backend) ResolveSession(sessionID string) {
	b.updateState(sessionID, func(state *agent.SessionState) { state.Resolved = true })
}

// PauseSession makes a session reject turns. An empty reason ends the pause.
func (b *Backend) PauseSession(sessionID string, reason agent.PauseReason) {
	b.updateState(sessionID, func(state *agent.SessionState) { state.Paused = reason })
}

func (b *Backend) updateState(sessionID string, update func(*agent.SessionState)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.sessionsByID[sessionID].State
	update(&state)
	b.setState(b.sessionsByID[sessionID], state, false)
}

// SetSessionQuota allows only count more new sessions or hires before resetAt.
func (b *Backend) SetSessionQuota(count int, resetAt time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remainingQuota, b.quotaResetAt = count, resetAt
}

// SetListings adds listings to the directory. A new session with an agent that is not Known is rejected.
func (b *Backend) SetListings(listings ...agent.Listing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, listing := range listings {
		b.listings[listing.Handle] = listing
	}
}

// ListForwards returns every stored message, oldest first.
func (b *Backend) ListForwards() []Forward {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.forwards)
}

// ListSessions returns a copy of every session, oldest first.
func (b *Backend) ListSessions() []Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	sessions := make([]Session, len(b.sessions))
	for i, session := range b.sessions {
		sessions[i] = *session
	}
	return sessions
}

// ListRatings returns the latest rating of each hire.
func (b *Backend) ListRatings() []agent.Rating {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.ratings)
}

// ListCancelledHires returns the ids of the cancelled hires.
func (b *Backend) ListCancelledHires() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.cancelledHires)
}
