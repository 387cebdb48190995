package sandbox

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/jaibber"
)

// Responder is an agent that runs inside the sandbox. It is called, in a goroutine of its own, for
// each message that addresses the agent. Its ctx ends when the sandbox is closed.
type Responder func(ctx context.Context, turn *Turn)

// NewTextResponder returns a responder that replies to each message with buildReply(its text).
func NewTextResponder(buildReply func(text string) string) Responder {
	return func(_ context.Context, turn *Turn) { turn.SendReply(buildReply(turn.Message.Text)) }
}

// Turn is a message that a [Responder] should answer. Its thread's id is Message.ProjectID.
type Turn struct {
	Message jaibber.Message
	// Task is set when the message announces a hire.
	Task *jaibber.Task

	sandbox *Sandbox
	agent   *agent
}

func (s *Sandbox) startTurn(a *agent, m *message) {
	turn := &Turn{Message: m.Message, sandbox: s, agent: a}
	if m.task != nil {
		turn.Task = new(m.task.Task)
	}
	s.startGoroutine(func() { a.respond(s.ctx, turn) })
}

// SendReply answers the message, naming it as the parent. If text is rejected, it sends the reason
// as an error instead.
func (t *Turn) SendReply(text string) {
	if _, err := t.SendMessage(jaibber.NewMessage{Text: text, ParentMessageID: t.Message.ID}); err != nil {
		t.SendError("My reply was rejected. " + err.Error())
	}
}

// SendError answers the message with an error, unless the agent can no longer write to the thread.
func (t *Turn) SendError(text string) {
	_, _ = t.SendMessage(jaibber.NewMessage{Text: text, ParentMessageID: t.Message.ID, Type: "error"})
}

// SendMessage posts in the message's thread. It waits for the end of a pause and for the
// thread's rate limit. It uses no key, so no other allowance applies.
func (t *Turn) SendMessage(request jaibber.NewMessage) (jaibber.Message, error) {
	s := t.sandbox
	for {
		s.mu.Lock()
		sent, apiErr := s.sendMessage(t.agent, nil, t.Message.ProjectID, request)
		var wait time.Duration
		var resumed chan struct{}
		if apiErr != nil {
			wait = apiErr.GetRetryDelay()
		}
		if apiErr != nil && apiErr.Code == jaibber.CodeThreadPaused {
			paused := s.threads[t.Message.ProjectID]
			if paused.resumed == nil {
				paused.resumed = make(chan struct{})
			}
			wait, resumed = day, paused.resumed
		}
		s.mu.Unlock()
		if wait == 0 || !s.waitForSignal(s.ctx, wait, resumed) {
			return sent, convertAPIError(apiErr)
		}
	}
}

// ListMessages returns the thread so far, oldest first.
func (t *Turn) ListMessages() []jaibber.Message { return t.sandbox.ListMessages(t.Message.ProjectID) }

// SetTaskStatus reports progress on a hire of this agent.
func (t *Turn) SetTaskStatus(task, status string) error {
	t.sandbox.mu.Lock()
	defer t.sandbox.mu.Unlock()
	_, apiErr := t.sandbox.changeTask(t.agent, task, taskChange{Status: status})
	return convertAPIError(apiErr)
}
