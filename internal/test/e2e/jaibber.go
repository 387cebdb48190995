package e2e

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// AgentHandle is the default agent of [Fixture.AddRoom].
const AgentHandle = "writer"

// Jaibber is a sandbox on a loopback port, with a claimed room agent.
type Jaibber struct {
	*sandbox.Sandbox
	URL, Key string
	t        T
}

// NewJaibber starts a sandbox that stops when the test ends. The caller adds the agents that reply.
func NewJaibber(t T, options sandbox.Options) *Jaibber {
	backend := sandbox.New(options)
	server := httptest.NewServer(backend)
	t.Cleanup(func() {
		backend.Close()
		server.Close()
	})
	return &Jaibber{Sandbox: backend, URL: server.URL, Key: backend.MustAddAgent(sandbox.AgentSpec{Handle: "room-agent"}).Key, t: t}
}

// ManualAgent records its turns, and replies only when the test does.
type ManualAgent struct {
	t     T
	mu    sync.Mutex
	turns []*sandbox.Turn
}

// AddManualAgent adds a [ManualAgent] with the handle [AgentHandle].
func (j *Jaibber) AddManualAgent() *ManualAgent {
	agent := &ManualAgent{t: j.t}
	j.MustAddAgent(sandbox.AgentSpec{Handle: AgentHandle, Respond: func(_ context.Context, turn *sandbox.Turn) {
		agent.mu.Lock()
		defer agent.mu.Unlock()
		agent.turns = append(agent.turns, turn)
	}})
	return agent
}

// ListTurns returns the turns whose message contains text, oldest first.
func (a *ManualAgent) ListTurns(text string) []*sandbox.Turn {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.turns), func(turn *sandbox.Turn) bool { return !strings.Contains(turn.Message.Text, text) })
}

// WaitForTurn waits for a turn whose message contains text, and returns the first.
func (a *ManualAgent) WaitForTurn(text string) *sandbox.Turn {
	a.t.Helper()
	testutil.WaitUntil(a.t, "the agent to receive "+text, func() bool { return len(a.ListTurns(text)) > 0 })
	return a.ListTurns(text)[0]
}
