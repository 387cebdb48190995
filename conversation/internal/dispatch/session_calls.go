package dispatch

import (
	"context"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/topic"
)

// sessionCall is the common part of the calls that concern a session rather than a person's message.
type sessionCall struct {
	call
	Session string `json:"session,omitempty"`
}

type (
	// endSession tells the back end that a session's work has been stopped.
	endSession struct{ sessionCall }
	// resumeSession ends a pause or raises a turn limit. It has a Work only if a person requested it.
	resumeSession struct{ sessionCall }
	// parentRequest asks an agent to repeat a private reply with its parent.
	parentRequest struct{ sessionCall }
)

func (*endSession) GetKind() string    { return "end_session" }
func (*resumeSession) GetKind() string { return "resume_session" }
func (*parentRequest) GetKind() string { return "parent_request" }

// endSession ends the session, which may be nil, of work that was stopped, unless other work shares it.
func (s *Sessions) endSession(session *Session, w *topic.Work) {
	switch {
	case session == nil:
	case session.Shared || session.ClosedForSending || session.Work != w.ID || session.IsHire:
		s.Pauses.updateError(session)
	default:
		s.CloseForSending(session)
		task := &endSession{}
		task.Topic, task.Session = session.Topic, session.ID
		s.calls.addCall(task)
	}
}

// RequestParent asks handle, once for each session, to say whom a private reply answers.
func (s *Sessions) RequestParent(session *Session, handle string) {
	if !session.HasParentRequest {
		session.HasParentRequest = true
		s.Tx.Save(session)
		task := &parentRequest{}
		task.Session, task.Handles = session.ID, []string{handle}
		s.calls.addCall(task)
	}
}

func (s *Sessions) runEndSession(task *endSession) {
	s.callSession(task, task.Session, func(ctx context.Context, options agent.CallOptions, backend agent.Backend, session agent.Session) error {
		return backend.EndSession(ctx, options, session)
	}, nil)
}

func (s *Sessions) runParentRequest(task *parentRequest) {
	turn := &Turn{Session: task.Session, call: call{Task: actor.Task{ID: task.ID}, Handles: task.Handles}}
	s.callSession(task, task.Session, func(ctx context.Context, options agent.CallOptions, backend agent.Backend, session agent.Session) error {
		if _, hasInbox := backend.(agent.InboxReader); !hasInbox {
			return nil
		}
		request := agent.Turn{CallOptions: options, ID: turn.getTurnID(), Session: session, Handles: task.Handles, Input: agent.Input{Kind: agent.InputParentRequest}}
		_, err := backend.RunTurn(ctx, request, sink{s.Turns, turn})
		return err
	}, nil)
}

// callSession makes an idempotent call once the session is free. Unless the call is retried, it then
// deletes task and passes the outcome to onResult, which may be nil.
func (s *Sessions) callSession(
	task Call, sessionID string, request func(context.Context, agent.CallOptions, agent.Backend, agent.Session) error, onResult func(*Session, error),
) {
	session := s.GetSession(sessionID)
	backend := s.getBackend(session)
	if backend == nil {
		s.calls.deleteCall(task)
		return
	}
	if session.isBusy {
		s.Tx.Tasks.WaitFor(formatSessionEvent(sessionID), task.GetTask())
		return
	}
	session.isBusy = true
	described := session.describe()
	s.calls.callBackend(task, true, func(ctx context.Context, options agent.CallOptions) func() {
		err := request(ctx, options, backend, described)
		return func() {
			if s.endCall(session); err != nil && agent.ClassifyError(err).IsRetryable() {
				s.calls.retryCall(task, agent.ClassifyError(err))
			} else if s.calls.deleteCall(task); onResult != nil {
				onResult(session, err)
			}
		}
	})
}
