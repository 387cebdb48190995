package agenttest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/testkit/agenttest"
)

func TestRunTurnCreatesASessionAndThenDeduplicatesTurns(t *testing.T) {
	backend, ctx := agenttest.NewBackend("inbox"), t.Context()
	backend.SetScript(func(agenttest.Forward) []agent.Reply { return []agent.Reply{{Text: "reply"}} })
	backend.InjectFailure(agenttest.Failure{Method: agenttest.CreateSession, TakesEffect: true})
	turn := agent.Turn{ID: "first", Handles: []string{"writer"}, Input: agent.Input{Text: "hello"}}
	result, err := backend.RunTurn(ctx, turn, nil)
	assert.Equal(t, agent.OutcomeUnknown, agent.ClassifyError(err).Code)
	assert.Zero(t, result)
	created, err := backend.FindSession(ctx, turn, time.Time{})
	require.NoError(t, err)
	require.NotNil(t, created)

	turn.ID, turn.Session, turn.Input.Kind = "second", agent.Session{ID: created.ID, AgentIDs: created.AgentIDs}, agent.InputContext
	for range 2 {
		_, err = backend.RunTurn(ctx, turn, nil)
		require.NoError(t, err)
	}
	assert.Equal(t, []agenttest.Forward{{SessionID: created.ID, ID: "second", Text: prompt.FormatInput(turn)}}, backend.ListForwards()[1:])
	assert.Equal(t, map[string]int{agenttest.CreateSession: 1, "FindSession": 1, agenttest.SendMessage: 2}, backend.GetCallCounts())

	events, _, err := backend.ReadInbox(ctx, "")
	require.NoError(t, err)
	require.Len(t, events, 1, "the context turn gets no reply")
	assert.Equal(t, created.FirstMessageID, events[0].Reply.Parent)
}
