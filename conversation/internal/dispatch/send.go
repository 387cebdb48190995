package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
)

// recentSessionTTL is how long after creating one a room counts as having a shareable session.
const recentSessionTTL = 10 * time.Minute

// selectSession sends turn in a session of w, a shared session or a new one. It returns true if the
// turn waits in a quota queue instead.
func (s *Turns) selectSession(turn *Turn, t *topic.Topic, w *topic.Work) (isInQuotaQueue bool) {
	tx, sessions := s.Tx, s.Sessions
	s.Hires.EndHireWithoutSession(t, w)
	session := sessions.GetSession(turn.Session)
	// An attempt with an unknown outcome is repeated in its session even if sharing has been disabled
	// since, because only there does its id prevent a duplicate.
	if !sessions.isUsable(session, w) && (turn.AttemptedAt.IsZero() || !sessions.matchesAudience(session, w)) {
		if turn.Session != "" {
			turn.Session, turn.Answered, turn.AttemptedAt, turn.Checkpoint = "", false, time.Time{}, nil
			turn.SessionAttempt++
		}
		session = sessions.findSessionOf(w, turn.Handles)
	}
	_, hasInbox := s.getBackend(turn.Handles[0]).(agent.InboxReader)
	switch {
	case session != nil:
	case turn.ContextOnly:
		// It stays in the feed, and is included in the history of a later session.
		s.calls.deleteCall(turn)
	case slices.ContainsFunc(turn.Handles, func(handle string) bool { return tx.Room.FindAgent(handle) == nil }):
		reason := render.FormatHandles(turn.Handles) + " is not one of this room's agents now."
		if w.Hire != nil && slices.Contains(turn.Handles, w.Hire.Handle) {
			reason = "@" + w.Hire.Handle + " can be reached only in its hire's thread, which can't take this work's messages now."
		}
		s.calls.failCall(turn, reason)
	case !hasInbox:
		session = sessions.createLocalSession(turn, t, w)
	case !turn.isKnownUnsent:
		s.findSession(turn, w)
	case !sessions.canShare(w, turn.Handles) && s.quota.waitInQueue(turn, w):
		return true
	case tx.Now.Before(turn.quotaResetAt):
		if session = sessions.shareSession(t, w, turn.Handles); session == nil {
			s.waitForSharedSession(turn)
		}
	default:
		s.createSession(turn, t, w)
	}
	if session != nil && s.Pauses.isSessionReady(session, turn, t, w) {
		s.sendTurn(session, turn, t, w)
	}
	return false
}

func (s *Turns) waitForSharedSession(turn *Turn) {
	tx, key := s.Tx, formatAgentsKey(turn.Handles)
	tx.Tasks.WaitFor(formatShareEvent(key), &turn.Task)
	// The first answer in a session that was just created will make it shareable.
	if soon := s.createdAt[key].Add(delayNoticeThreshold); tx.Now.Before(soon) && soon.Before(turn.quotaResetAt) {
		tx.Tasks.Postpone(&turn.Task, soon)
		return
	}
	s.quota.notifyWait(turn, turn.quotaError, 0)
	tx.Tasks.Postpone(&turn.Task, turn.quotaResetAt)
}

// recordAttempt is committed before the call, so that a crash leaves evidence of it.
func (s *Turns) recordAttempt(turn *Turn, sessionID string, w *topic.Work) {
	turn.OutcomeUnknown = turn.OutcomeUnknown || !turn.AttemptedAt.IsZero()
	turn.AttemptedAt, turn.Session, turn.HeldFor = s.Tx.Now, sessionID, w.HeldFor
	s.Tx.Tasks.Save(&turn.Task)
}

// callForTurn is callBackend for a turn, which keeps its position in a quota queue only while the quota rejects it.
func (s *Turns) callForTurn(turn *Turn, isHighPriority bool, request func(context.Context, agent.CallOptions) (job func())) {
	s.calls.callBackend(turn, isHighPriority, func(ctx context.Context, options agent.CallOptions) func() {
		job := request(ctx, options)
		return func() {
			if turn.IsHire {
				// Events of the hire's session have waited for this result.
				s.Tx.Inputs.MarkAllReady()
			}
			if job(); !s.Tx.Now.Before(turn.quotaResetAt) {
				s.quota.leaveQueue(turn)
			}
		}
	})
}

// createSession sends turn as the first of a session that an [agent.InboxReader] creates.
func (s *Turns) createSession(turn *Turn, t *topic.Topic, w *topic.Work) {
	tx, backend, key := s.Tx, s.getBackend(turn.Handles[0]), formatAgentsKey(turn.Handles)
	isExclusive, hasShareable := !s.Sessions.canShare(w, turn.Handles), len(s.state.Shareable[key]) > 0
	isFirst := !isExclusive && !hasShareable && tx.Now.Sub(s.createdAt[key]) > recentSessionTTL
	if isFirst {
		maputil.Set(&s.createdAt, key, tx.Now)
	}
	builder := s.newTurnBuilder(turn, t, w, backend, nil)
	builder.turn.IsExclusive = isExclusive
	builder.turn.MayUseReservedQuota = isExclusive || isFirst || !turn.quotaResetAt.IsZero() && hasShareable && s.Sessions.findShareable(w, turn.Handles) == nil
	s.recordAttempt(turn, "", w)
	roomCtx := tx.GetCallContext()
	s.callForTurn(turn, turn.isHighPriority(w), func(ctx context.Context, options agent.CallOptions) func() {
		endCreation := s.Inboxes.beginCreation(roomCtx)
		result, err := backend.RunTurn(ctx, builder.buildTurn(ctx, options), sink{s, turn})
		return func() {
			if err == nil {
				s.recordSession(turn, result.Created)
			} else {
				if isFirst {
					delete(s.createdAt, key)
				}
				s.handleTurnError(turn, nil, err)
			}
			tx.RunAfterCommit(endCreation)
		}
	})
}

// findSession searches for the session that an earlier attempt at turn may have created. w may be nil.
func (s *Turns) findSession(turn *Turn, w *topic.Work) {
	tx, since, searchTime := s.Tx, turn.AttemptedAt, s.Tx.Now
	if since.IsZero() && w != nil {
		since, turn.HeldFor = cmp.Or(turn.QueuedAt, tx.Now.Add(-failureTimeout)), w.HeldFor
	}
	var find func(context.Context, agent.Turn, time.Time) (*agent.CreatedSession, error)
	if reader, hasInbox := s.getBackend(turn.Handles[0]).(agent.InboxReader); hasInbox && !turn.IsHire {
		find = reader.FindSession
	} else if turn.IsHire && tx.Room.Marketplace != nil {
		find = tx.Room.Marketplace.FindHire
	} else {
		s.calls.failWithUnknownOutcome(turn, "This room no longer has a key for it.")
		return
	}
	query := agent.Turn{ID: turn.getTurnID(), Handles: turn.Handles, Input: agent.Input{Text: turn.Text}}
	s.callForTurn(turn, true, func(ctx context.Context, options agent.CallOptions) func() {
		query.CallOptions = options
		created, err := find(ctx, query, since)
		return func() {
			switch {
			case created != nil:
				s.recordSession(turn, created)
			case err != nil && agent.ClassifyError(err).Code != agent.Rejected:
				s.calls.retryCall(turn, agent.ClassifyError(err))
			case turn.AttemptedAt.IsZero():
				turn.isKnownUnsent = true
			case !tx.Tasks.DeferUntilCallTimeout(&turn.Task, searchTime, agent.CallTimeout):
				turn.AttemptedAt, turn.OutcomeUnknown, turn.isKnownUnsent = time.Time{}, false, true
				tx.Tasks.Save(&turn.Task)
			}
		}
	})
}

func (s *Turns) recordSession(turn *Turn, created *agent.CreatedSession) {
	t, w := s.Topics.GetWork(turn.Topic, turn.Work)
	if w == nil {
		s.calls.deleteCall(turn)
		return
	}
	var previous *Session
	if turn.IsHire {
		previous = s.Sessions.GetSession(created.ID)
		s.Tx.CancelSave(previous)
	}
	session := s.Sessions.addSession(created, turn, t, w)
	if turn.IsHire {
		s.Hires.recordHire(w, session, previous, turn, created)
	}
	if s.completeTurn(turn, t, w, session); w.Stopped {
		s.Hires.cancelHire(t, w)
		s.Sessions.endSession(session, w)
	}
}

func (s *Turns) sendTurn(session *Session, turn *Turn, t *topic.Topic, w *topic.Work) {
	tx, backend := s.Tx, s.Sessions.getBackend(session)
	builder := s.newTurnBuilder(turn, t, w, backend, session)
	route := Route{ID: turn.getTurnID(), Topic: turn.Topic, Work: turn.Work, Account: turn.From, Seq: turn.Seq}
	s.Sessions.SaveRoute(session, route)
	s.recordAttempt(turn, session.ID, w)
	session.isBusy = true
	s.callForTurn(turn, turn.isHighPriority(w), func(ctx context.Context, options agent.CallOptions) func() {
		result, err := backend.RunTurn(ctx, builder.buildTurn(ctx, options), sink{s, turn})
		return func() {
			s.Sessions.endCall(session)
			t, w := s.Topics.GetWork(turn.Topic, turn.Work)
			if err != nil {
				s.handleTurnError(turn, session, err)
				return
			} else if w == nil {
				s.calls.deleteCall(turn)
				return
			}
			session.Last = route
			session.State.Turns++
			session.sentTimes = append(slices.DeleteFunc(session.sentTimes, func(at time.Time) bool { return tx.Now.Sub(at) > time.Minute }), tx.Now)
			if tx.Save(session); turn.isProbing {
				session.State.Paused = ""
				s.Pauses.updateError(session)
			}
			if result.IsUndelivered && turn.ResendCount < maxResendCount {
				// It stays first in its queue, and is sent with a new id once the session resumes.
				turn.ResendCount, turn.SessionAttempt = turn.ResendCount+1, turn.SessionAttempt+1
				turn.NoticeSent, turn.Answered, turn.AttemptedAt = true, false, time.Time{}
				tx.Tasks.Save(&turn.Task)
			} else if s.completeTurn(turn, t, w, session); session.InboxID == "" {
				// Without an inbox, no reply can follow the end of the turn. Another turn's deadline stays.
				if deadline := s.getDeadline(w.ID); deadline == nil || deadline.ID == turn.ID {
					s.CompleteWork(t, w)
				}
			}
		}
	})
}

func (s *Turns) completeTurn(turn *Turn, t *topic.Topic, w *topic.Work, session *Session) {
	s.Tx.Env.Counters.Forwards.Add(1)
	if binding := w.FindSession(session.ID); binding != nil {
		binding.Seq, binding.HistorySentUntil = max(binding.Seq, turn.Seq), timeutil.GetLatest(binding.HistorySentUntil, turn.Before)
		if binding.Root == "" && session.Work != w.ID {
			binding.Root = turn.getTurnID()
		}
		s.Tx.Save(t)
	}
	if len(s.Tx.Errors.ByKey) > 0 {
		s.Tx.Errors.Clear(rejectedPrefix + render.FormatHandles(turn.Handles))
	}
	if turn.IsDone() || turn.ContextOnly || turn.Answered || turn.Abandoned || turn.Report != "" || w.Stopped {
		s.calls.deleteCall(turn)
	} else {
		s.startDeadline(turn)
	}
}

// handleTurnError handles a failed attempt. session is nil if the attempt was to create one.
func (s *Turns) handleTurnError(turn *Turn, session *Session, err error) {
	tx, cause := s.Tx, agent.ClassifyError(err)
	if cause.Code == agent.OutcomeUnknown {
		turn.OutcomeUnknownSince, turn.OutcomeUnknown = tx.Now, true
	} else {
		turn.AttemptedAt = time.Time{}
	}
	switch tx.Tasks.Save(&turn.Task); {
	case turn.Abandoned || turn.IsDone():
	case s.isUnrecoverable(turn) && !tx.IsDraining():
		tx.Env.Counters.ForwardFailures.Add(1)
		tx.Env.Log.Warn("a turn has an unknown outcome and is not retried", "room", tx.Name, "error", cause)
		s.failInterruptedTurn(turn, cause.Reason)
	case cause.Code == agent.SessionQuotaExceeded:
		if turn.quotaError, turn.quotaResetAt = cause, timeutil.GetLatest(cause.RetryAt, tx.Now.Add(time.Second)); turn.IsHire || session != nil {
			resource := "thread"
			if turn.IsHire {
				resource = "hire"
			}
			s.calls.recordQuotaWait(turn, cause)
			s.calls.notifyDelay(turn, "The agent network allows no new "+resource+" until "+render.FormatTimeUTC(turn.quotaResetAt)+". This will be sent then.", turn.quotaResetAt)
			tx.Tasks.Postpone(&turn.Task, turn.quotaResetAt)
		}
	case cause.Code == agent.SessionPaused && session != nil:
		if session.State.Paused == "" {
			session.State = cause.State
			session.State.Paused = cmp.Or(session.State.Paused, agent.PausedByAgent)
			s.Pauses.handlePaused(session)
		}
	case (cause.Code == agent.SessionGone || cause.Code == agent.SessionFull) && session != nil:
		// A back end that rejects the first turn of every session would otherwise be called without a delay.
		if s.Sessions.CloseForSending(session); session.First.ID == turn.getTurnID() {
			s.calls.retryCall(turn, cause)
		}
	case cause.IsRetryable():
		tx.Env.Counters.ForwardFailures.Add(1)
		s.calls.retryCall(turn, cause)
	default:
		tx.Env.Counters.ForwardFailures.Add(1)
		if subject := render.FormatHandles(turn.Handles); cause.Err != nil {
			tx.Errors.Set(rejectedPrefix+subject, subject, cause.Error())
		}
		s.calls.failCall(turn, cause.Reason)
	}
}

// isUnrecoverable reports whether an attempt at turn has an unknown outcome, and its back end forbids another.
func (s *Turns) isUnrecoverable(turn *Turn) bool {
	if turn.AttemptedAt.IsZero() {
		return false
	}
	backend := s.Sessions.getBackend(s.Sessions.GetSession(turn.Session))
	return backend != nil && backend.GetCapabilities().Recovery == agent.RecoverNever
}

// failInterruptedTurn ends a turn that is unrecoverable. reason may be empty.
func (s *Turns) failInterruptedTurn(turn *Turn, reason string) {
	s.calls.publishFailure(turn, strings.TrimSpace("That was interrupted. "+reason)+
		" It is not repeated, because the agent may have acted on it. Check that before you send it again.")
}

// sink commits a running turn's output in a step of its room.
type sink struct {
	turns *Turns
	turn  *Turn
}

// Commit implements [agent.Sink].
func (s sink) Commit(ctx context.Context, update agent.Update) error {
	tx, turn, isCommitted := s.turns.Tx, s.turn, make(chan struct{})
	// The back end may reuse its buffers once Commit returns.
	update.Checkpoint, update.SessionData = bytes.Clone(update.Checkpoint), bytes.Clone(update.SessionData)
	tx.Post(func() {
		tx.RunAfterCommit(func() { close(isCommitted) })
		session := s.turns.Sessions.GetSession(turn.Session)
		if session == nil {
			return
		}
		if update.Checkpoint != nil {
			turn.Checkpoint = update.Checkpoint
			tx.Tasks.Save(&turn.Task)
		}
		if update.SessionData != nil {
			session.Data = update.SessionData
			tx.Save(session)
		}
		for _, event := range update.Events {
			if event.Reply != nil {
				reply := *event.Reply
				reply.Sender, reply.Parent = cmp.Or(reply.Sender, session.AgentIDs[turn.Handles[0]]), cmp.Or(reply.Parent, turn.getTurnID())
				key := formatReplyKey(session.InboxID, session.ID, cmp.Or(reply.ID, process.NewID()))
				if event.Reply = &reply; tx.HasKey(key) {
					continue
				}
				tx.RecordKey(key)
			}
			s.turns.HandleEvent(session, &event)
		}
	})
	select {
	case <-isCommitted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-tx.GetCallContext().Done():
		return tx.GetCallContext().Err()
	}
}
