package main

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

func TestServeInbox_RepliesOnceAfterADroppedResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := sandbox.New(sandbox.Options{})
		defer server.Close()
		room := server.NewClient(server.MustAddAgent(sandbox.AgentSpec{Handle: "room"}).Key)
		counter := server.NewClient(server.MustAddAgent(sandbox.AgentSpec{Handle: "counter"}).Key)
		opened, err := room.OpenThread(t.Context(), jaibber.NewThread{To: []string{"counter"}, Text: "[Roomgate] Ana says:\none two three" + roomblock.Instructions})
		require.NoError(t, err)
		server.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteSend, Times: 1})

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, serveInbox(ctx, counter), context.DeadlineExceeded)
		messages := server.ListMessages(opened.Thread.ID)
		require.Len(t, messages, 2)
		assert.Equal(t, "Words: 3", messages[1].Text)
		assert.EqualValues(t, opened.Message.ID, messages[1].ParentMessageID)
		assert.Equal(t, 2, server.CountRequests(sandbox.RouteSend).Calls)
	})
}

func TestTheManualShowsThisProgram(t *testing.T) {
	program, err := os.ReadFile("main.go")
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/agents.md")
	require.NoError(t, err)
	assert.Contains(t, string(manual), string(program))
}
