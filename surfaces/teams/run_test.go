package teams_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/testkit/teamstest"
)

func (fixture *appFixture) startApp() {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(fixture, fixture.Run(fixture.Context())) })
	fixture.Cleanup(running.Wait)
}

func (fixture *appFixture) requireConnections(expected ...string) {
	fixture.Helper()
	synctest.Wait()
	require.Equal(fixture, expected, drainCalls(fixture.engine, &fixture.engine.connections))
}

func TestRunConnectsOnlyAfterFetchingKeys(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var keys atomic.Pointer[teamstest.Reply]
		keys.Store(&teamstest.Reply{Status: http.StatusBadGateway})
		fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply { return newReplyHook(keys.Load(), "keys")(call) }})
		fixture.startApp()
		fixture.requireConnections()
		keys.Store(nil)
		time.Sleep(time.Second)
		fixture.requireConnections("connected")
	})
}

func TestMarkConnectedPrecedesFirstActivity(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.receiveMessage(fixture.newMentionActivity("before Run"))
		fixture.requireConnections("connected")
	})
}

func TestFailedReferenceWriteTriggersReconnection(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, kind := range []string{"message", "conversationUpdate"} {
			fixture := newAppFixture(t, teamstest.Options{})
			setDiskFull := func(isFull bool) {
				fixture.engine.mu.Lock()
				defer fixture.engine.mu.Unlock()
				fixture.engine.isDiskFull = isFull
			}
			fixture.startApp()
			fixture.requireConnections("connected")
			setDiskFull(true)
			activity := fixture.newMentionActivity("hi")
			activity.Type = kind
			require.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(activity).Status)
			fixture.requireConnections("disconnected")
			setDiskFull(false)
			time.Sleep(time.Second)
			fixture.requireConnections("connected")
		}
	})
}

func TestFailedReceiveLeavesBackfillToEngine(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.startApp()
		fixture.requireConnections("connected")
		fixture.receiveMessage(fixture.newMentionActivity("stores the conversation reference"))
		fixture.engine.setCommitHook(func(context.Context) error { return errors.New("the commit failed") })
		require.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status)
		fixture.requireConnections()
	})
}

func TestFailedMembershipCommitTriggersReconnection(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.startApp()
		fixture.requireConnections("connected")
		fixture.receiveMessage(fixture.newMentionActivity("stores the conversation reference"))
		fixture.engine.setCommitHook(func(context.Context) error { return errors.New("the commit failed") })
		event := fixture.newMentionActivity("")
		event.Type, event.ChannelData.EventType, event.MembersRemoved = "conversationUpdate", "teamMemberRemoved", []teamstest.Account{event.From}
		require.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(event).Status)
		fixture.requireConnections("disconnected", "connected")
	})
}

func TestUnavailableKeysTriggerReconnection(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var keys atomic.Pointer[teamstest.Reply]
		fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply { return newReplyHook(keys.Load(), "keys")(call) }})
		fixture.startApp()
		fixture.requireConnections("connected")
		keys.Store(&teamstest.Reply{Status: http.StatusBadGateway})
		time.Sleep(10 * time.Minute)
		fixture.server.RotateKey("msteams")
		require.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status)
		fixture.requireConnections("disconnected", "connected")
	})
}

func TestRunFailsWhenKeysURLIsAlwaysRejected(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(&teamstest.Reply{Status: http.StatusNotFound}, "keys")})
		assert.ErrorContains(t, fixture.Run(t.Context()), "keys_url")
	})
}
