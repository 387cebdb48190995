package dispatch

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
)

const (
	// turnMargin is how close to its turn limit a shared session may come before that is raised. A
	// pause would reject the replies that other work is still owed.
	turnMargin = 60
	// probeInterval is how often a waiting turn tries a paused session, in case its resumption was missed.
	probeInterval    = 30 * time.Minute
	pauseErrorPrefix = "thread/"
)

var pauseTexts = map[agent.PauseReason]string{
	agent.PausedByTurnLimit: "This conversation has used up its turns, so the agent network has paused it. Messages wait; an editor can type `resume`.",
	agent.PausedByLoop:      "The agent network took this conversation for a loop and paused it. Messages wait; an editor can type `resume`.",
	agent.PausedByAgent:     "An agent has paused this conversation. Messages wait; an editor can type `resume`.",
	agent.PausedByOperator:  "The agent's operator has paused this conversation, and only they can resume it. Messages wait; `stop` ends this work.",
}

func isAutoPaused(state agent.SessionState) bool {
	return state.Paused == agent.PausedByTurnLimit || state.Paused == agent.PausedByLoop
}

// CanResume reports whether the gateway may end the session's pause.
func (s *Session) CanResume() bool {
	return s.State.Paused != agent.PausedByOperator && (!s.CreatedByPeer || !isAutoPaused(s.State))
}

// DescribePause tells the session's people why it is paused, and what they can do.
func (s *Session) DescribePause() string {
	if s.CreatedByPeer && isAutoPaused(s.State) {
		return "The agent network has paused this conversation, and only the hired agent, which created its thread, can resume it. " +
			"Messages wait; type `stop`, then `hire` it again to get a new thread."
	}
	return cmp.Or(pauseTexts[s.State.Paused], pauseTexts[agent.PausedByAgent])
}

// Pauses handles the sessions that a back end has paused.
type Pauses struct{ *parts }

func (p *Pauses) getMaxTurns(session *Session) int {
	if backend := p.Sessions.getBackend(session); backend != nil {
		return cmp.Or(backend.GetCapabilities().MaxSessionTurns, math.MaxInt)
	}
	return math.MaxInt
}

// canAutoResume reports whether a pause in state needs no person: it results from sharing session,
// or session is full.
func (p *Pauses) canAutoResume(session *Session, state agent.SessionState) bool {
	return isAutoPaused(state) && (session.Shared || state.Turns >= p.getMaxTurns(session))
}

func (p *Pauses) needsPerson(session *Session) bool {
	return session != nil && session.State.Paused != "" && !session.ClosedForSending && !p.canAutoResume(session, session.State)
}

// FindPausedSession returns a session of w that a person has to resume, or nil.
func (p *Pauses) FindPausedSession(w *topic.Work) *Session {
	for _, binding := range w.Sessions {
		if session := p.Sessions.GetSession(binding.ID); p.needsPerson(session) {
			return session
		}
	}
	return nil
}

// ApplyState records the state that an event of session carried.
func (p *Pauses) ApplyState(session *Session, state agent.SessionState, isFromReply bool) {
	previous := session.State
	// A message's state can be older than a pause or a raised limit that is already recorded.
	if state.Turns < previous.Turns && isFromReply || state.MaxTurns < previous.MaxTurns && state.Paused == agent.PausedByTurnLimit {
		return
	}
	switch session.State = state; state.Paused {
	case previous.Paused:
	case "":
		if !p.canAutoResume(session, previous) && !session.ClosedForSending {
			p.Sessions.visitWaitingWorks(session, func(t *topic.Topic, w *topic.Work) {
				p.Publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindNote, SystemText: "The conversation has been resumed."})
			})
		}
		p.handleResumed(session)
	default:
		p.handlePaused(session)
	}
}

// updateError shows session in `status` while it is paused and some work needs a person to resume it.
func (p *Pauses) updateError(session *Session) {
	hasWork := false
	if p.needsPerson(session) {
		p.Sessions.visitWaitingWorks(session, func(_ *topic.Topic, w *topic.Work) { hasWork = hasWork || !session.IsHire || w.HasOpenHire() })
	}
	if hasWork {
		p.Tx.Errors.Set(pauseErrorPrefix+session.ID, render.FormatHandles(session.listHandles()), "Thread "+session.ID+": "+session.DescribePause())
	} else {
		p.Tx.Errors.Clear(pauseErrorPrefix + session.ID)
	}
}

// RefreshErrors clears the errors of paused sessions whose work has been erased or pruned.
func (p *Pauses) RefreshErrors() {
	for _, id := range p.Tx.Errors.ListSuffixes(pauseErrorPrefix) {
		p.updateError(cmp.Or(p.Sessions.GetSession(id), &Session{ID: id}))
	}
}

func (p *Pauses) handlePaused(session *Session) {
	p.Tx.Save(session)
	p.updateError(session)
	switch {
	case session.ClosedForSending && (!session.Shared || !isAutoPaused(session.State) || session.State.Turns >= p.getMaxTurns(session)):
	case p.canAutoResume(session, session.State):
		// A shared session that is closed for sending may still owe replies.
		p.EnqueueResume(session, "", "")
	default:
		p.Sessions.visitWaitingWorks(session, func(t *topic.Topic, w *topic.Work) {
			p.Turns.EndPendingReply(w)
			for _, turn := range p.Turns.listPendingTurns(w) {
				turn.NoticeSent, turn.Answered = true, false
			}
			p.Publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindWarning, SystemText: session.DescribePause(), EndsPendingReply: true})
		})
	}
}

func (p *Pauses) handleResumed(session *Session) {
	p.Tx.Save(session)
	p.updateError(session)
	p.Sessions.wakeWaiters(session.ID)
}

func formatResumeQueueKey(session *Session) string { return "resume/" + session.ID }

// EnqueueResume resumes session or raises its turn limit. workID is empty unless a person requested it.
func (p *Pauses) EnqueueResume(session *Session, topicID, workID string) {
	if queueKey := formatResumeQueueKey(session); p.Tx.Tasks.GetHead(queueKey) == nil {
		task := &resumeSession{}
		task.Queue, task.Topic, task.Work, task.Session = queueKey, topicID, workID, session.ID
		p.calls.addCall(task)
	}
}

// isSessionReady reports whether turn can go to session now. If not, it waits for the session.
func (p *Pauses) isSessionReady(session *Session, turn *Turn, t *topic.Topic, w *topic.Work) bool {
	tx, state, event := p.Tx, session.State, formatSessionEvent(session.ID)
	isNearLimit := state.Paused == "" && session.Shared && state.MaxTurns > 0 && state.Turns+turnMargin > state.MaxTurns
	canRaiseLimit := state.MaxTurns < p.getMaxTurns(session)
	switch {
	case session.isBusy || tx.Tasks.GetHead(formatResumeQueueKey(session)) != nil:
		p.calls.notifyQueuePosition(turn, session, tx.Tasks.CountWaiters(event))
	case isNearLimit && !canRaiseLimit && turn.AttemptedAt.IsZero():
		p.Sessions.CloseForSending(session)
		tx.Tasks.MarkReady(turn.Queue)
		return false
	case p.canAutoResume(session, state) || isNearLimit && canRaiseLimit && !session.TurnLimitAtMaximum:
		p.EnqueueResume(session, "", "")
	case state.Paused == "" || !turn.probeAt.IsZero() && !tx.Now.Before(turn.probeAt):
		turn.probeAt, turn.isProbing = time.Time{}, state.Paused != ""
		return true
	default:
		if !turn.NoticeSent && !turn.ContextOnly {
			turn.NoticeSent = true
			p.Publisher.PublishWarning(t, w, session.DescribePause())
		}
		p.calls.beginUnboundedWait(turn, session.DescribePause())
		turn.probeAt = tx.Now.Add(probeInterval)
		tx.Tasks.Save(&turn.Task)
		tx.Tasks.Postpone(&turn.Task, turn.probeAt)
	}
	tx.Tasks.WaitFor(event, &turn.Task)
	return false
}

func (p *Pauses) runResume(task *resumeSession) {
	var state agent.SessionState
	p.Sessions.callSession(task, task.Session, func(ctx context.Context, options agent.CallOptions, backend agent.Backend, session agent.Session) (err error) {
		resumer, canResume := backend.(agent.SessionResumer)
		if !canResume {
			return &agent.Error{Code: agent.SessionGone}
		}
		state, err = resumer.ResumeSession(ctx, options, session)
		return err
	}, func(session *Session, err error) {
		switch t, w := p.Topics.GetWork(task.Topic, task.Work); {
		case err == nil:
			session.TurnLimitAtMaximum = session.State.Paused == "" && state.MaxTurns <= session.State.MaxTurns
			session.State = state
			p.handleResumed(session)
		case agent.ClassifyError(err).Code == agent.SessionPaused && w != nil:
			session.State.Paused = cmp.Or(agent.ClassifyError(err).State.Paused, agent.PausedByOperator)
			// Only a session's creator may end an automatic pause.
			session.CreatedByPeer = session.CreatedByPeer || session.IsHire && isAutoPaused(session.State)
			p.Tx.Save(session)
			p.updateError(session)
			p.Publisher.PublishWarning(t, w, session.DescribePause())
		default:
			// The work continues in a new session.
			p.Sessions.CloseForSending(session)
		}
	})
}
