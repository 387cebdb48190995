package dispatch

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	// maxResendCount bounds how often one turn is sent again after it paused its session.
	maxResendCount = 3
	// acknowledgeDelay saves a platform call when the answer itself comes at once.
	acknowledgeDelay = 400 * time.Millisecond
)

// Message is what a turn carries.
type Message struct {
	// Seq is the feed entry that it carries or follows.
	Seq int64 `json:"seq,omitempty"`
	// Report is the gateway's sentence about a decision. In it "{actor}" stands for the sender.
	Report string       `json:"report,omitempty"`
	Text   string       `json:"text,omitempty"`
	Quotes []chat.Quote `json:"quotes,omitempty"`
	Files  []chat.File  `json:"files,omitempty"`
	// ContextOnly needs no reply.
	ContextOnly bool `json:"contextOnly,omitempty"`
	// Before is set in a thread that people began: what they wrote before then is included.
	Before time.Time `json:"before,omitzero"`
	// IsHire makes Text the brief of a hire.
	IsHire bool `json:"isHire,omitempty"`
}

// Turn is one message on its way to the agents of one back end.
type Turn struct {
	call
	Message
	// FileResults has one element for each of Files that has been read, in order.
	FileResults  []fileResult `json:"fileResults,omitempty"`
	FileFailures int          `json:"fileFailures,omitempty"`
	QueuedAt     time.Time    `json:"queuedAt,omitzero"`

	// Session is where the last attempt went, or empty if it created a session. SessionAttempt counts
	// the ids that the turn has used, since an id belongs to one session.
	Session        string `json:"session,omitempty"`
	SessionAttempt int    `json:"sessionAttempt,omitempty"`
	// ResendCount counts the times that it paused its session, and so reached nobody.
	ResendCount int    `json:"resendCount,omitempty"`
	Checkpoint  []byte `json:"checkpoint,omitempty"`
	// HeldFor is the audience that the last attempt was made for.
	HeldFor identity.Account `json:"heldFor,omitempty"`
	// Answered reports that a reply arrived before the result of the call.
	Answered bool `json:"answered,omitempty"`
	// Abandoned keeps a cancelled turn only until the outcome of its attempt is known.
	Abandoned bool `json:"abandoned,omitempty"`

	// quotaResetAt is when to retry after quotaError, the latest [agent.SessionQuotaExceeded].
	quotaResetAt time.Time
	quotaError   *agent.Error
	queue        *quotaQueue
	// isKnownUnsent is false for a turn that was loaded from the database, until its session has been
	// searched for: the database may be a backup from before the turn was sent.
	isKnownUnsent bool
	// probeAt is when a turn that waits for a paused session tries it regardless.
	probeAt   time.Time
	isProbing bool
}

// GetKind implements [actor.Payload].
func (*Turn) GetKind() string { return "turn" }

var turnIDPattern = regexp.MustCompile(`^[0-9a-f-]{36}-\d+$`)

// IsTurnID reports whether id has the form of an [agent.Turn.ID].
func IsTurnID(id string) bool { return turnIDPattern.MatchString(id) }

func (t *Turn) getTurnID() string { return t.ID + "-" + strconv.Itoa(t.SessionAttempt) }

// mayHaveCreatedSession reports whether a session may exist that is not yet recorded.
func (t *Turn) mayHaveCreatedSession() bool { return !t.AttemptedAt.IsZero() && t.Session == "" }

func (t *Turn) isHighPriority(w *topic.Work) bool { return w.HeldFor != "" || t.Report != "" }

func formatTurnQueueKey(workID string) string { return "forward/" + workID }

// Turns sends a room's turns, in order within each piece of work.
type Turns struct {
	*parts
	// createdAt is when a shareable session was last created with each set of agents.
	createdAt map[string]time.Time
}

// EnqueueTurn sends message from requester to handles, with one turn for each back end. It returns the first.
func (s *Turns) EnqueueTurn(t *topic.Topic, w *topic.Work, requester publish.Requester, handles []string, message Message) *Turn {
	var turns []*Turn
	for _, handle := range handles {
		backend := s.getBackend(handle)
		index := slices.IndexFunc(turns, func(other *Turn) bool {
			return s.getBackend(other.Handles[0]) == backend && (backend == nil || backend.GetCapabilities().MaxAgentsPerTurn > 0)
		})
		if index >= 0 {
			turns[index].Handles = append(turns[index].Handles, handle)
			continue
		}
		turn := &Turn{Message: message, QueuedAt: s.Tx.Now, isKnownUnsent: true}
		turn.Queue, turn.Topic, turn.Work, turn.Files = formatTurnQueueKey(w.ID), t.ID, w.ID, slices.Clone(message.Files)
		turn.From, turn.Surface, turn.Handles = requester.Account, requester.Surface, []string{handle}
		s.calls.addCall(turn)
		turns = append(turns, turn)
	}
	return turns[0]
}

// getBackend returns nil if the room has no such agent, or the agent has no back end.
func (s *Turns) getBackend(handle string) agent.Backend {
	if roomAgent := s.Tx.Room.FindAgent(handle); roomAgent != nil {
		return roomAgent.Backend
	}
	return nil
}

// GetMaxInputBytes returns the smallest input limit of handles' back ends.
func (s *Turns) GetMaxInputBytes(handles []string) int {
	limit := input.MaxMessageBytes
	for _, handle := range handles {
		backend := s.getBackend(handle)
		if backend == nil && s.Tx.Room.Marketplace != nil {
			backend = s.Tx.Room.Marketplace
		}
		if backend != nil {
			limit = min(limit, cmp.Or(backend.GetCapabilities().MaxInputBytes, limit))
		}
	}
	return limit
}

// GetExceededAgentLimit returns a back end's MaxAgentsPerTurn if handles has more of its agents, or 0.
func (s *Turns) GetExceededAgentLimit(handles []string) int {
	counts := map[agent.Backend]int{}
	for _, handle := range handles {
		if backend := s.getBackend(handle); backend != nil {
			if counts[backend]++; counts[backend] == backend.GetCapabilities().MaxAgentsPerTurn+1 && counts[backend] > 1 {
				return counts[backend] - 1
			}
		}
	}
	return 0
}

// ScheduleAcknowledgement shows on m that it was accepted, unless turn has been answered by then.
func (s *Turns) ScheduleAcknowledgement(turn *Turn, m *chat.Message) {
	tx, destination, messageID := s.Tx, m.GetDestination(), m.ID
	acknowledger, canAcknowledge := tx.Config.Surfaces[m.App].(chat.Acknowledger)
	if !canAcknowledge {
		return
	}
	acknowledge := func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
		defer cancel()
		if err := acknowledger.AcknowledgeMessage(ctx, destination, messageID); err != nil {
			tx.Env.Log.Debug("could not acknowledge a message", "surface", turn.Surface, "error", err)
		}
		return nil
	}
	timer := time.AfterFunc(acknowledgeDelay, func() {
		tx.Post(func() {
			// The turn's reply deadline has the same id.
			if tx.Tasks.Get(turn.ID) != nil && s.Audience.GetPause(turn.Surface) == nil {
				tx.CallAfterCommit(acknowledge)
			}
		})
	})
	turn.OnFinish = func() { timer.Stop() }
}

// HasPendingTurns reports whether w has a turn that has not been sent.
func (s *Turns) HasPendingTurns(w *topic.Work) bool {
	return s.Tx.Tasks.GetHead(formatTurnQueueKey(w.ID)) != nil
}

func (s *Turns) listPendingTurns(w *topic.Work) []*Turn {
	return s.Tx.Tasks.ListQueue[*Turn](formatTurnQueueKey(w.ID))
}

// CancelWork drops w's turns and deadline, cancels its hire and ends its sessions.
func (s *Turns) CancelWork(t *topic.Topic, w *topic.Work) {
	for _, turn := range s.listPendingTurns(w) {
		s.cancelTurn(turn)
	}
	s.EndPendingReply(w)
	s.Hires.cancelHire(t, w)
	for _, binding := range w.Sessions {
		s.Sessions.endSession(s.Sessions.GetSession(binding.ID), w)
	}
}

// cancelTurn drops turn. One that may have created a session stays until that is known.
func (s *Turns) cancelTurn(turn *Turn) {
	if turn.cancel != nil {
		turn.cancel()
	}
	if !turn.IsBusy && !turn.mayHaveCreatedSession() {
		s.calls.deleteCall(turn)
		return
	}
	turn.Abandoned, turn.Quotes, turn.Files, turn.FileResults = true, nil, nil, nil
	s.Tx.Tasks.Save(&turn.Task)
}

// MoveOtherPeoplesTurns moves to the shared work each waiting turn of w, which has become held, that
// its holder did not send.
func (s *Turns) MoveOtherPeoplesTurns(t *topic.Topic, w *topic.Work) {
	for _, turn := range s.listPendingTurns(w) {
		if !turn.IsBusy && turn.AttemptedAt.IsZero() && !turn.Abandoned && s.isHeldForAnotherPerson(turn, w) {
			s.moveToSharedWork(turn, t)
		}
	}
}

func (s *Turns) isHeldForAnotherPerson(turn *Turn, w *topic.Work) bool {
	return turn.Report == "" && w.HeldFor != "" && !s.Topics.IsHeldFor(w, turn.From)
}

// moveToSharedWork keeps the turn's order, so that no later message goes first.
func (s *Turns) moveToSharedWork(turn *Turn, t *topic.Topic) {
	w := s.Topics.FindSharedWork(t)
	if w == nil {
		w = s.Topics.CreateWork(t, turn.Surface, "")
	}
	s.calls.deleteCall(turn)
	moved := *turn
	moved.Task = actor.Task{Order: turn.Order, Queue: formatTurnQueueKey(w.ID), Topic: t.ID, Work: w.ID}
	moved.Session, moved.Answered, w.Handles = "", false, turn.Handles
	s.Topics.RecordAuthor(w, turn.From)
	s.Tx.Save(t)
	s.calls.addCall(&moved)
}

func (s *Turns) runTurn(turn *Turn) {
	tx := s.Tx
	t, w := s.Topics.GetWork(turn.Topic, turn.Work)
	isInQuotaQueue := false
	switch roomAgent := tx.Room.FindAgent(turn.Handles[0]); {
	case roomAgent != nil && roomAgent.Backend == nil && !turn.Abandoned:
		s.calls.retryCall(turn, &agent.Error{
			Code: agent.Unavailable, Reason: "This room has no agents now.", Hint: "Give it agents and a key for them.", Err: errors.New("the agent has no back end"),
		})
	case turn.mayHaveCreatedSession():
		s.findSession(turn, w)
	case w == nil || turn.Abandoned || w.Stopped:
		s.calls.deleteCall(turn)
	case s.isUnrecoverable(turn):
		s.failInterruptedTurn(turn, "")
	case tx.Room.HasSurface(turn.Surface) && !tx.Config.IsPullApp(turn.Surface.App()) && !s.Audience.IsApproved(turn.Surface, &turn.Task):
		// A routine audience check does not cost the turn its position in a quota queue.
		isInQuotaQueue = s.Audience.GetPause(turn.Surface) == nil
		s.waitForAudience(turn)
	case turn.Report == "" && !s.People.CanRequest(turn.From, tx.Name):
		s.calls.failCall(turn, "Its sender may no longer ask in this room.")
	case s.isHeldForAnotherPerson(turn, w):
		s.moveToSharedWork(turn, t)
	case turn.IsHire && !turn.isKnownUnsent:
		s.findSession(turn, w)
	case turn.IsHire:
		s.Hires.runHire(turn, t, w)
	case len(turn.FileResults) < len(turn.Files):
		s.readNextFile(turn)
	default:
		isInQuotaQueue = s.selectSession(turn, t, w)
	}
	if !turn.IsBusy && !isInQuotaQueue {
		s.quota.leaveQueue(turn)
	}
}

// waitForAudience bounds the wait of a turn whose surface is being checked or is paused.
func (s *Turns) waitForAudience(turn *Turn) {
	tx := s.Tx
	deadline := tx.Now.Add(failureTimeout)
	if pause := s.Audience.GetPause(turn.Surface); pause != nil {
		if deadline = timeutil.GetLatest(pause.Since, turn.QueuedAt).Add(failureTimeout); turn.Error != nil {
			turn.Error = nil
			tx.Tasks.Save(&turn.Task)
		}
	}
	if tx.Now.Before(deadline) {
		tx.Tasks.SetTimer(&turn.Task, deadline)
		return
	}
	tx.Errors.ReportLoss(string(turn.Surface), "A request was given up after its channel had been paused for 24 hours.")
	s.calls.failCall(turn, "The room was paused in its channel for 24 hours.")
}
