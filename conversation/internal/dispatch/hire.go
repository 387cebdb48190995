package dispatch

import (
	"context"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

var hireStatusTexts = map[agent.HireStatus]string{
	agent.HireSubmitted:     "waiting for it to start",
	agent.HireWorking:       "working",
	agent.HireInputRequired: "it needs an answer from you",
	agent.HireCompleted:     "completed. An editor can `rate 1-5: TEXT` the result",
	agent.HireFailed:        "failed",
	agent.HireCancelled:     "cancelled",
}

type cancelHire struct {
	call
	HireID string `json:"hireID"`
}

type rating struct {
	call
	HireID  string `json:"hireID"`
	AgentID string `json:"agentID"`
	Score   int    `json:"score"`
	Text    string `json:"text,omitempty"`
}

func (*cancelHire) GetKind() string { return "cancel_hire" }
func (*rating) GetKind() string     { return "rating" }

// formatHireReference includes hireID so that the hire can be cancelled after retention has deleted its other records.
func formatHireReference(sessionID, hireID string) string { return sessionID + "/" + hireID }

// Hires makes, follows, cancels and rates a room's hires. An agent has at most one open hire in a room.
type Hires struct{ *parts }

// IsHired reports whether handle has an open hire in the room.
func (h *Hires) IsHired(handle string) bool {
	h.endOrphanedHire(handle)
	return h.state.Hires[handle] != ""
}

// EnqueueHire hires handle for w. seq is the entry that records it.
func (h *Hires) EnqueueHire(t *topic.Topic, w *topic.Work, requester publish.Requester, handle, brief string, seq int64) {
	h.setReference(handle, h.Turns.EnqueueTurn(t, w, requester, []string{handle}, Message{IsHire: true, Seq: seq, Text: brief}).ID)
}

// EnqueueRating rates w's hire.
func (h *Hires) EnqueueRating(t *topic.Topic, w *topic.Work, from identity.Account, score int, text string) {
	w.Hire.Rated = true
	h.Tx.Save(t)
	task := &rating{HireID: w.Hire.ID, AgentID: w.Hire.AgentID, Score: score, Text: text}
	task.Topic, task.Work, task.From, task.Handles = t.ID, w.ID, from, []string{w.Hire.Handle}
	h.calls.addCall(task)
}

func (h *Hires) setReference(handle, reference string) {
	maputil.Set(&h.state.Hires, handle, reference)
	h.Tx.Save(&h.state)
}

func (h *Hires) deleteReference(handle string) {
	delete(h.state.Hires, handle)
	h.Tx.Save(&h.state)
}

func (h *Hires) runHire(turn *Turn, t *topic.Topic, w *topic.Work) {
	marketplace := h.Tx.Room.Marketplace
	if marketplace == nil || w.HeldFor != "" {
		h.calls.failCall(turn, "This work can no longer make a hire.")
		return
	}
	builder := h.Turns.newTurnBuilder(turn, t, w, marketplace, nil)
	h.Turns.recordAttempt(turn, "", w)
	h.Turns.callForTurn(turn, true, func(ctx context.Context, options agent.CallOptions) func() {
		created, err := marketplace.HireAgent(ctx, builder.buildTurn(ctx, options))
		if err != nil {
			return func() { h.Turns.handleTurnError(turn, nil, err) }
		}
		return func() { h.Turns.recordSession(turn, created) }
	})
}

// IsHireInFlight reports whether an unrecorded hire may have been placed in the session with
// sessionID. Its events then wait, or they would be attributed to the previous hire.
func (h *Hires) IsHireInFlight(sessionID string) bool {
	if len(h.state.Hires) == 0 {
		return false
	}
	session := h.Sessions.GetSession(sessionID)
	return session != nil && session.IsHire && slices.ContainsFunc(session.listHandles(), func(handle string) bool {
		turn, isPending := h.Tx.Tasks.Get(h.state.Hires[handle]).(*Turn)
		return isPending && turn.mayHaveCreatedSession()
	})
}

// recordHire gives session to w. previous is its record from an earlier hire, or nil.
func (h *Hires) recordHire(w *topic.Work, session, previous *Session, turn *Turn, created *agent.CreatedSession) {
	handle := turn.Handles[0]
	session.IsHire, session.CreatedByPeer = true, created.CreatedByPeer
	if previous != nil {
		// The agent can still quote everything that the session has contained.
		session.Holding, session.HasUnlistedParticipant, session.ClosedForSending = previous.Holding, previous.HasUnlistedParticipant, previous.HasUnlistedParticipant
		h.Sessions.SaveRoute(session, previous.First)
	} else {
		session.Holding = h.Tx.ReadRecord(storage.States, formatHoldMarkerID(session), &struct{}{})
	}
	h.markHeldSession(session)
	w.Hire, w.Handles = &topic.Hire{ID: created.HireID, Handle: handle, AgentID: session.AgentIDs[handle]}, turn.Handles
	if h.setReference(handle, formatHireReference(session.ID, created.HireID)); !w.Stopped {
		h.ApplyUpdate(session, &agent.HireUpdate{ID: created.HireID, Status: agent.HireSubmitted})
	}
}

func formatHoldMarkerID(session *Session) string { return "held-hire-thread/" + session.ID }

// markHeldSession stores a marker if session is a hire's and holds its replies. The marker outlives
// retention, because the agent can still quote the session.
func (h *Hires) markHeldSession(session *Session) {
	if session.IsHire && session.Holding && !session.IsHoldMarked {
		session.IsHoldMarked = true
		h.Tx.Save(session)
		h.Tx.WriteRecord(storage.Record{Table: storage.States, ID: formatHoldMarkerID(session)}, struct{}{})
	}
}

// ApplyUpdate shows a hire's new status.
func (h *Hires) ApplyUpdate(session *Session, update *agent.HireUpdate) {
	t, w := h.Topics.GetWork(session.Topic, session.Work)
	if w == nil {
		for handle := range session.AgentIDs {
			h.endOrphanedHire(handle)
		}
	}
	text, isKnown := hireStatusTexts[update.Status]
	if !w.HasOpenHire() || w.Hire.ID != update.ID || w.Hire.Status == update.Status || !isKnown {
		return
	}
	isFinal := update.Status.IsFinal()
	if isFinal {
		h.removeOpenHire(w)
	}
	w.Hire.Status = update.Status
	h.Tx.Save(t)
	h.Publisher.PublishProgress(t, w, &feed.Entry{SystemText: "Hire of @" + w.Hire.Handle + ": " + text + ".", EndsPendingReply: isFinal})
	if update.Status != agent.HireSubmitted {
		h.Turns.EndPendingReply(w)
	}
	if update.Status == agent.HireInputRequired && !h.Topics.GetCard(w.Question).IsOpen() {
		h.Publisher.PublishQuestion(t, w, &feed.Entry{Agent: w.Hire.Handle, EndsPendingReply: true}, nil)
	}
	if isFinal {
		w.Progress = ""
		h.Pauses.updateError(session)
	}
}

func (h *Hires) cancelHire(t *topic.Topic, w *topic.Work) {
	if w.HasOpenHire() {
		h.removeOpenHire(w)
		w.Hire.Status = agent.HireCancelled
		h.Tx.Save(t)
		h.enqueueCancel(t.ID, w.ID, w.Hire.Handle, w.Hire.ID)
	}
}

func (h *Hires) enqueueCancel(topicID, workID, handle, hireID string) {
	task := &cancelHire{HireID: hireID}
	task.Topic, task.Work, task.Handles = topicID, workID, []string{handle}
	h.calls.addCall(task)
}

// findOpenHire returns the work of handle's open hire, or nil if there is none or its records have been deleted.
func (h *Hires) findOpenHire(handle string) *topic.Work {
	sessionID, _, _ := strings.Cut(h.state.Hires[handle], "/")
	if session := h.Sessions.GetSession(sessionID); session != nil {
		if _, w := h.Topics.GetWork(session.Topic, session.Work); w.HasOpenHire() && w.Hire.Handle == handle {
			return w
		}
	}
	return nil
}

// endOrphanedHire cancels handle's open hire if its session or topic record has been deleted.
func (h *Hires) endOrphanedHire(handle string) {
	reference := h.state.Hires[handle]
	if reference == "" || h.Tx.Tasks.Get(reference) != nil || h.findOpenHire(handle) != nil {
		return
	}
	h.Tx.Env.Log.Warn("ended a hire whose records have been deleted", "room", h.Tx.Name, "agent", handle)
	h.deleteReference(handle)
	sessionID, hireID, _ := strings.Cut(reference, "/")
	if h.Tx.Errors.Clear(pauseErrorPrefix + sessionID); hireID != "" {
		h.enqueueCancel("", "", handle, hireID)
	}
}

// EndHireWithoutSession cancels the open hire of w, which may be nil, if its session has been deleted
// or belongs to a later hire.
func (h *Hires) EndHireWithoutSession(t *topic.Topic, w *topic.Work) {
	if w.HasOpenHire() && h.findOpenHire(w.Hire.Handle) != w {
		h.cancelHire(t, w)
		h.Publisher.EndProgress(w, "Cancelled.")
		h.Publisher.PublishWarning(t, w, "The hire of @"+w.Hire.Handle+" has ended, because its thread is no longer stored. You can `hire` it again.")
	}
}

// removeOpenHire makes the agent of w's hire available, unless a later hire has it. Call it before
// changing the hire's status.
func (h *Hires) removeOpenHire(w *topic.Work) {
	handle := w.Hire.Handle
	if _, hireID, _ := strings.Cut(h.state.Hires[handle], "/"); hireID == w.Hire.ID || h.findOpenHire(handle) == w {
		h.deleteReference(handle)
	} else {
		h.endOrphanedHire(handle)
	}
}

func (h *Hires) runCancel(task *cancelHire) {
	h.callMarketplace(task, func(ctx context.Context, options agent.CallOptions, marketplace agent.Marketplace) error {
		return marketplace.CancelHire(ctx, options, task.HireID)
	})
}

func (h *Hires) runRating(task *rating) {
	h.callMarketplace(task, func(ctx context.Context, options agent.CallOptions, marketplace agent.Marketplace) error {
		return marketplace.RateAgent(ctx, options, agent.Rating{AgentID: task.AgentID, HireID: task.HireID, Score: task.Score, Text: task.Text})
	})
}

// callMarketplace makes an idempotent call, and so commits no attempt.
func (h *Hires) callMarketplace(task Call, request func(context.Context, agent.CallOptions, agent.Marketplace) error) {
	marketplace := h.Tx.Room.Marketplace
	if marketplace == nil {
		h.calls.failCall(task, "This room no longer has a `hire_key`.")
		return
	}
	h.calls.callBackend(task, true, func(ctx context.Context, options agent.CallOptions) func() {
		err := request(ctx, options, marketplace)
		return func() {
			switch cause := agent.ClassifyError(err); {
			case err == nil:
				h.calls.deleteCall(task)
			case cause.IsRetryable():
				h.calls.retryCall(task, cause)
			default:
				h.calls.failCall(task, cause.Reason)
			}
		}
	})
}
