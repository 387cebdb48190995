package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

const (
	roomAgent = "room-agent"
	// The network refuses a message that holds this word.
	forbidden       = "FORBIDDEN"
	maxMessageBytes = 32 << 10
)

// backendState is what the agent network holds.
type backendState struct {
	threads map[string]*thread
	inbox   []agent.Event
	// eventAdded is closed and replaced when the inbox grows.
	eventAdded chan struct{}
	// Until downUntil it can't be reached, and until quotaResetAt it opens no thread.
	downUntil, quotaResetAt time.Duration
	// activeJobCount counts the agents that are still at work.
	activeJobCount int
}

type thread struct {
	agent.CreatedSession
	firstTurnID string
	received    map[string]bool
}

func (n *backendState) publishEvent(event agent.Event) {
	n.inbox = append(n.inbox, event)
	close(n.eventAdded)
	n.eventAdded = make(chan struct{})
}

// simulatedBackend is a process's connection to the network. People in the simulation don't hire or search.
type simulatedBackend struct {
	*process
}

var _ agent.InboxReader = (*simulatedBackend)(nil)

func (*simulatedBackend) GetCapabilities() agent.Capabilities {
	return agent.Capabilities{Recovery: agent.RecoverByRetry, MaxInputBytes: maxMessageBytes - prompt.HeaderBytes, MaxAgentsPerTurn: 8}
}

// callBackend runs effect on the network, under the lock.
func callBackend[T any](ctx context.Context, a *simulatedBackend, r request, effect func() (T, error)) (T, error) {
	r.target = toAgents
	result, err := simulateCall(ctx, a.process, r, func() (T, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		return effect()
	})
	if errors.Is(err, errNotSent) || errors.Is(err, errThrottled) {
		err = &agent.Error{Code: agent.Unavailable, Reason: "The agent network can't be reached.", Err: err}
	}
	return result, err
}

func (*simulatedBackend) GetInboxID(context.Context) (string, error) { return roomAgent, nil }

func (a *simulatedBackend) ReadInbox(ctx context.Context, cursor string) ([]agent.Event, string, error) {
	from, _ := strconv.Atoi(cursor)
	var eventAdded chan struct{}
	a.runLocked(func() {
		if len(a.backend.inbox) == from {
			eventAdded = a.backend.eventAdded
		}
	})
	if eventAdded != nil {
		select {
		case <-eventAdded:
		case <-ctx.Done():
		}
	}
	events, err := callBackend(ctx, a, request{name: "inbox"}, func() ([]agent.Event, error) {
		return slices.Clone(a.backend.inbox[from:min(from+5, len(a.backend.inbox))]), nil
	})
	return events, strconv.Itoa(from + len(events)), err
}

func summarizeText(text string) string {
	head, _, _ := strings.Cut(text, "\n")
	// The header line ends with a JSON object, whose generated id differs between runs.
	head, _, _ = strings.Cut(head, " {")
	return fmt.Sprint(head, checker.FindMarkers(text))
}

func (a *simulatedBackend) validateText(text string) error {
	_, body, _ := strings.Cut(text, "\n")
	if line, _, _ := strings.Cut(body, "\n"); strings.Contains(line, forbidden) {
		return &agent.Error{Code: agent.Rejected, Reason: "The agent refused it."}
	}
	return nil
}

func (a *simulatedBackend) RunTurn(ctx context.Context, turn agent.Turn, _ agent.Sink) (agent.Result, error) {
	text, err := prompt.FormatTurn(turn, maxMessageBytes)
	if err != nil {
		return agent.Result{}, err
	}
	if turn.Session.ID != "" {
		return agent.Result{}, a.sendTurn(ctx, turn, text)
	}
	created, err := a.createSession(ctx, turn, text)
	return agent.Result{Created: created}, err
}

func (a *simulatedBackend) createSession(ctx context.Context, turn agent.Turn, text string) (*agent.CreatedSession, error) {
	began := a.getElapsed()
	return callBackend(ctx, a, request{name: "open " + summarizeText(text), hasEffect: true}, func() (*agent.CreatedSession, error) {
		if until := a.backend.quotaResetAt; a.getElapsed() < until {
			return nil, &agent.Error{Code: agent.SessionQuotaExceeded, RetryAt: a.startedAt.Add(until)}
		}
		if err := a.validateText(text); err != nil {
			return nil, err
		}
		t := &thread{firstTurnID: turn.ID, received: map[string]bool{}}
		t.CreatedSession = agent.CreatedSession{ID: a.generateMarker("t"), InboxID: roomAgent, FirstMessageID: a.generateMarker("f"), AgentIDs: map[string]string{}}
		for _, handle := range turn.Handles {
			t.AgentIDs[handle] = handle
		}
		a.backend.threads[t.ID] = t
		a.storeMessage(t, &checker.Forward{Began: began, Room: turn.Room, Text: text}, t.FirstMessageID, turn.Handles)
		return new(t.CreatedSession), nil
	})
}

func (a *simulatedBackend) FindSession(ctx context.Context, turn agent.Turn, _ time.Time) (*agent.CreatedSession, error) {
	return callBackend(ctx, a, request{name: "find a thread of " + turn.Room}, func() (*agent.CreatedSession, error) {
		for _, t := range a.backend.threads {
			if t.firstTurnID == turn.ID {
				return new(t.CreatedSession), nil
			}
		}
		return nil, nil
	})
}

func (a *simulatedBackend) sendTurn(ctx context.Context, turn agent.Turn, text string) error {
	began, recipients := a.getElapsed(), turn.Handles
	if turn.Input.Kind == agent.InputContext {
		recipients = nil
	}
	_, err := callBackend(ctx, a, request{name: "send " + summarizeText(text), hasEffect: true}, func() (bool, error) {
		t := a.backend.threads[turn.Session.ID]
		switch err := a.validateText(text); {
		case err != nil || t.received[turn.ID]:
			return false, err
		case t.State.Paused != "":
			return false, &agent.Error{Code: agent.SessionPaused, State: t.State}
		}
		a.storeMessage(t, &checker.Forward{Began: began, Room: turn.Room, Text: text}, turn.ID, recipients)
		return true, nil
	})
	return err
}

func (a *simulatedBackend) EndSession(ctx context.Context, _ agent.CallOptions, session agent.Session) error {
	_, err := callBackend(ctx, a, request{name: "resolve " + session.ID, hasEffect: true}, func() (bool, error) { return true, nil })
	return err
}

// storeMessage records a message, and starts a job for each addressee.
func (a *simulatedBackend) storeMessage(t *thread, forward *checker.Forward, id string, to []string) {
	t.received[id] = true
	t.State.Turns++
	forward.At, forward.Thread, forward.To = a.getElapsed(), t.ID, to
	a.History.Forwards = append(a.History.Forwards, forward)
	a.appendTrace("%s forwards to %s %v: %s", a.name, t.ID, to, summarizeText(forward.Text))
	lines := append(strings.SplitN(forward.Text, "\n", 3), "")
	asked := checker.FindMarkers(lines[1])
	for i := 0; i < len(to) && len(asked) > 0 && asked[0][0] == 'm'; i++ {
		job := &agentJob{simulator: a.simulator, thread: t, handle: to[i], requestMarker: asked[0], parent: id, isBurst: strings.Contains(lines[1], keywordBurst)}
		a.backend.activeJobCount++
		a.actors.Go(job.generateReplies)
	}
}
