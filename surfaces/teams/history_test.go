package teams_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestHistory(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		sendMessage := func(thread, text string) chat.Message {
			time.Sleep(time.Second)
			return fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: fixture.channel, Thread: thread, Text: text, Mention: thread == ""}))
		}
		for range 120 {
			sendMessage("", "long ago")
		}
		idleRoot, first, second := sendMessage("", "quiet"), sendMessage("", "first"), sendMessage("", "second")
		since := time.Now()
		thread := []chat.Message{first}
		for i := range 60 {
			thread = append(thread, sendMessage(first.ID, fmt.Sprintf("a < b &lt;\nline %d", i)))
		}
		time.Sleep(time.Second)
		receipt := fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: first.ID}, Text: "the bot's own"})
		thread = append(thread, chat.Message{App: "teams", Channel: fixture.channel, ID: receipt.ID, Thread: first.ID, At: time.Now().UTC(), OwnPost: true})
		sendMessage(second.ID, "a reply")
		missed := []chat.Message{sendMessage("", "missed"), sendMessage("", "missed too")}
		sendMessage(missed[0].ID, "its reply")
		require.NoError(t, fixture.AcknowledgeMessage(t.Context(), chat.Destination{Channel: fixture.channel}, missed[1].ID))
		thread[0].HasReplies, missed[0].HasReplies, missed[1].Acknowledged = true, true, true

		history, err := fixture.ListMessages(t.Context(), chat.Destination{Channel: fixture.channel}, since)
		require.NoError(t, err)
		assert.Equal(t, missed, history, "history equals the live messages")
		assert.Equal(t, 1, fixture.server.GetCallCount("graph-threads"), "older pages are not read")
		history, err = fixture.ListMessages(t.Context(), chat.Destination{Channel: fixture.channel, Thread: first.ID}, time.Time{})
		require.NoError(t, err)
		assert.Equal(t, thread, history)
		updatedThreads, err := fixture.ListUpdatedThreads(t.Context(), fixture.channel, []string{first.ID, idleRoot.ID, second.ID}, since)
		require.NoError(t, err)
		assert.Equal(t, []string{first.ID, second.ID, missed[0].ID}, updatedThreads)

		require.NoError(t, fixture.server.RevokePermission(fixture.channel, "ChannelMessage.Read.Group"))
		history, err = fixture.ListMessages(t.Context(), chat.Destination{Channel: fixture.channel}, since)
		require.NoError(t, err)
		assert.Empty(t, history)
	})
}

func TestBackfillFindsRepliesInEitherThreadOrder(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for byCreation, expectedPageCount := range map[bool]int{false: 1, true: 4} {
			fixture := newAppFixture(t, teamstest.Options{ThreadsByCreation: byCreation})
			var threads []string
			for range 160 {
				threads = append(threads, fixture.newMentionActivity("old").ID)
				time.Sleep(time.Hour)
			}
			since := time.Now()
			time.Sleep(time.Second)
			for _, thread := range []string{threads[0], threads[70]} {
				fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Channel: fixture.channel, Thread: thread, Text: "missed", Mention: true})
			}
			missed := fixture.newMentionActivity("missed")
			active, err := fixture.ListUpdatedThreads(t.Context(), fixture.channel, []string{threads[70], threads[5]}, since)
			require.NoError(t, err)
			assert.Equal(t, []string{threads[70], threads[0]}, active, "byCreation=%t", byCreation)
			assert.Equal(t, expectedPageCount, fixture.server.GetCallCount("graph-threads"))
			history, err := fixture.ListMessages(t.Context(), chat.Destination{Channel: fixture.channel}, since)
			require.NoError(t, err)
			require.Len(t, history, 1)
			assert.Equal(t, missed.ID, history[0].ID)
		}
	})
}

func TestBackfillReturnsKnownThreadsBeyondPageLimit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{ThreadsByCreation: true})
		oldest, newest := fixture.newMentionActivity("old").ID, ""
		for range 5000 {
			newest = fixture.newMentionActivity("old").ID
		}
		active, err := fixture.ListUpdatedThreads(t.Context(), fixture.channel, []string{newest, oldest}, time.Now())
		require.NoError(t, err)
		assert.Equal(t, []string{oldest}, active)
		assert.Equal(t, 100, fixture.server.GetCallCount("graph-threads"))
	})
}

func TestGraphRequestsArePacedAfterThrottling(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{RateLimits: true})
		destination := chat.Destination{Channel: fixture.channel, Thread: fixture.newMentionActivity("root").ID}
		for range 220 {
			fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Channel: fixture.channel, Thread: destination.Thread, Text: "reply"})
		}
		history, err := fixture.ListMessages(t.Context(), destination, time.Time{})
		require.NoError(t, err)
		assert.Len(t, history, 221)
		assert.Equal(t, 1+5+1, fixture.server.GetCallCount("graph-message")+fixture.server.GetCallCount("graph-replies"), "only the throttled request is repeated")
		for range 12 {
			_, err := fixture.ListMessages(t.Context(), chat.Destination{Channel: fixture.server.AddChannelTo(fixture.channel, "more", teamstest.Standard)}, time.Time{})
			require.NoError(t, err)
		}
		assert.Equal(t, 1, fixture.server.GetGraphThrottleCount())
	})
}

func TestGraphThrottlingHasBoundedRetries(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for retryAfter, expectedCalls := range map[string]int{"1": 10, "3600": 1} {
			fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(&teamstest.Reply{Status: http.StatusTooManyRequests, RetryAfter: retryAfter}, "graph-threads")})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := fixture.ListMessages(ctx, chat.Destination{Channel: fixture.channel}, time.Time{})
			cancel()
			requireErrorCode(t, chat.Throttled, err)
			assert.Equal(t, expectedCalls, fixture.server.GetCallCount("graph-threads"))
		}
	})
}

func TestSkewedPlatformClock(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, skew := range []time.Duration{-2 * time.Hour, -10 * time.Minute, 10 * time.Minute} {
			fixture := newAppFixture(t, teamstest.Options{ClockSkew: skew})
			destination := chat.Destination{Channel: fixture.channel, Thread: fixture.receiveMessage(fixture.newMentionActivity("hi")).ID}
			require.Implements(t, (*chat.PlatformClock)(nil), fixture.teamsApp)
			since := fixture.teamsApp.(chat.PlatformClock).GetPlatformTime()
			assert.WithinRange(t, since, time.Now().Add(skew-time.Minute), time.Now().Add(skew))

			time.Sleep(time.Second)
			post := chat.Post{Key: "key", Destination: destination, Text: "Done"}
			receipt := fixture.sendPost(post)
			fixture.restartApp()
			assert.Equal(t, receipt, fixture.findPost(post, since))
			history, err := fixture.ListMessages(t.Context(), destination, since)
			require.NoError(t, err)
			require.NotEmpty(t, history)
			assert.Equal(t, receipt.ID, history[len(history)-1].ID)
		}
	})
}
