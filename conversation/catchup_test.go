package conversation_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// failingCheckpointStore fails the first failureCount reads of chat's checkpoint.
type failingCheckpointStore struct {
	storage.Store
	failureCount atomic.Int64
}

func (s *failingCheckpointStore) GetValue(ctx context.Context, key string) ([]byte, error) {
	if key == "checkpoint/chat" && s.failureCount.Add(-1) >= 0 {
		return nil, errors.New("injected read failure")
	}
	return s.Store.GetValue(ctx, key)
}

// formatStatusErrors returns every error that an unfiltered status shows.
func (f *engineFixture) formatStatusErrors() string {
	status, err := f.engine.GetStatus(f.Context())
	require.NoError(f, err)
	activeErrors := status.Errors
	for _, room := range status.Rooms {
		activeErrors = append(activeErrors, room.Errors...)
	}
	var lines strings.Builder
	for _, activeError := range activeErrors {
		fmt.Fprintf(&lines, "%s: %s\n", activeError.Subject, activeError.Reason)
	}
	return lines.String()
}

func (f *engineFixture) failHistory(destination chat.Destination, code chat.ErrorCode) {
	f.chat.InjectFailure(surfacetest.Failure{Method: "ListMessages", Code: code, Times: surfacetest.Always, When: func(post chat.Post) bool {
		return post.Destination.Channel == destination.Channel && (destination.Thread == "" || post.Destination.Thread == destination.Thread)
	}})
}

// resetCheckpoint stops the engine, and makes chat's next connection its first.
func (f *engineFixture) resetCheckpoint() {
	f.stopEngine()
	require.NoError(f, f.UpdateValue(f.Context(), "checkpoint/chat", 0, func([]byte) ([]byte, error) { return nil, nil }))
}

func TestCatchUpStartsAtTheCheckpoint(t *testing.T) {
	all := testCases{
		"a failed read of the checkpoint is retried": func(f *engineFixture) {
			f.resetCheckpoint()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "before the installation", Mention: true})
			f.advanceClock(time.Minute)
			f.startEngine()
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "during the downtime", Mention: true})

			failing := &failingCheckpointStore{Store: f.engineProcess}
			failing.failureCount.Store(2)
			engine := conversation.New(conversation.Options{Store: failing})
			engine.Configure(f.setup)
			require.NoError(f, engine.Start(f.Context()))
			defer engine.Stop()
			engine.MarkConnected("chat")
			f.advanceClock(30 * time.Second)
			f.requireOneForward("during the downtime")
			assert.Len(f, f.agent.ListForwards(), 1)
		},
		"a channel that a reload adds starts then": func(f *engineFixture) {
			f.chat.RecordMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "before the room", Mention: true})
			f.advanceClock(time.Second)
			f.addHelpdesk()
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "during the downtime", Mention: true})
			f.advanceClock(time.Second)
			f.startEngine()
			f.requireOneForward("during the downtime")
			assert.Len(f, f.agent.ListForwards(), 1)
		},
		"a channel that is added during downtime starts at the connection": func(f *engineFixture) {
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "before the room", Mention: true})
			f.advanceClock(time.Hour)
			f.addHelpdesk()
			f.startWithoutForwards()
		},
	}
	for _, skew := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		all[fmt.Sprint("the platform's clock is off by ", skew)] = func(f *engineFixture) {
			f.resetCheckpoint()
			f.chat.SetClockSkew(skew)
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "before the installation", Mention: true})
			f.advanceClock(time.Second)
			f.startEngine()
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.OutcomeUnknown, Stored: true})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(2 * time.Minute)
			f.requireVisible("bob", "a draft")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "during the downtime", Mention: true})
			f.advanceClock(time.Hour)
			f.startEngine()
			f.requireOneForward("during the downtime")
			assert.Len(f, f.agent.ListForwards(), 2)
		}
	}
	all.runCases(t)
}

func TestUnreadableHistoryIsReadLater(t *testing.T) {
	startWithFailure := func(f *engineFixture, code chat.ErrorCode) {
		f.stopEngine()
		f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "a missed request", Mention: true})
		f.failHistory(chat.Destination{Channel: launch}, code)
		f.advanceClock(time.Second)
		f.startEngine()
	}
	testCases{
		"a closed channel survives a restart, and an audience change retries it": func(f *engineFixture) {
			startWithFailure(f, chat.ChannelUnavailable)
			f.advanceClock(10 * time.Minute)
			f.restartEngine()
			assert.Contains(f, f.formatStatusErrors(), "catch-up of chat:launch")
			f.chat.ClearFailures()
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", launch))
			f.requireOneForward("a missed request")
			assert.Empty(f, f.formatStatusErrors())
		},
		"retry reads it at once": func(f *engineFixture) {
			startWithFailure(f, chat.ChannelUnavailable)
			f.chat.ClearFailures()
			f.requireSuccess(f.engine.RetryTasks(f.Context(), launch))
			f.requireOneForward("a missed request")
		},
		"a channel that stays throttled is retried with back-off, and no other is read again": func(f *engineFixture) {
			f.addHelpdesk()
			startWithFailure(f, chat.Throttled)
			f.advanceClock(time.Minute)
			listCallCount := f.chat.GetCallCounts()["ListUpdatedThreads"]
			f.advanceClock(9 * time.Minute)
			assert.Equal(f, listCallCount, f.chat.GetCallCounts()["ListUpdatedThreads"])
			checkpoint, err := f.GetValue(f.Context(), "checkpoint/chat")
			require.NoError(f, err)
			f.advanceClock(time.Minute)
			advanced, err := f.GetValue(f.Context(), "checkpoint/chat")
			require.NoError(f, err)
			assert.NotEqual(f, checkpoint, advanced)
			f.chat.ClearFailures()
			f.advanceClock(6 * time.Minute)
			f.requireOneForward("a missed request")
		},
		"a failed gap fill is reported and completed later": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "a missed reply"})
			f.failHistory(chat.Destination{Channel: launch, Thread: thread}, chat.Unrecognized)
			f.startEngine()
			f.sendReply("alice", thread, "a live reply")
			f.advanceClock(time.Minute)
			f.requireOneForward("a live reply")
			assert.Contains(f, f.formatStatusErrors(), "catch-up of chat:launch")
			f.chat.ClearFailures()
			f.advanceClock(6 * time.Minute)
			f.requireOneForward("a missed reply")
			assert.NotContains(f, f.formatStatusErrors(), "catch-up")
		},
		"a gap beyond the catch-up limit is abandoned and reported": func(f *engineFixture) {
			startWithFailure(f, chat.ChannelUnavailable)
			f.stopEngine()
			f.advanceClock(15 * 24 * time.Hour)
			f.chat.ClearFailures()
			f.startWithoutForwards()
			assert.Contains(f, f.formatStatusErrors(), "abandoned catch-up of chat:launch")
		},
	}.runCases(t)
}

func TestUnreadableProfileEndsInRejection(t *testing.T) {
	failProfile := func(f *engineFixture, code chat.ErrorCode) {
		f.addHelpdesk()
		f.chat.InjectFailure(surfacetest.Failure{Method: "GetProfile", Code: code, Times: surfacetest.Always, When: func(post chat.Post) bool {
			return post.Destination.User == "nina"
		}})
	}
	testCases{
		"a transient error shows in status until it ends": func(f *engineFixture) {
			failProfile(f, chat.Unavailable)
			f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Text: "reset my password", Mention: true})
			f.advanceClock(time.Minute)
			assert.Contains(f, f.formatStatusErrors(), "profile of chat:nina")
			f.chat.ClearFailures()
			f.advanceClock(time.Minute)
			f.requireOneForward("reset my password")
			assert.Empty(f, f.formatStatusErrors())
		},
		"a transient error that lasts unblocks the thread": func(f *engineFixture) {
			failProfile(f, chat.Unavailable)
			thread := f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Text: "reset my password", Mention: true})
			f.sendMessage(userMessage{User: "alice", Channel: "helpdesk", Thread: thread, Text: "mine too", Mention: true})
			f.advanceClock(17 * time.Minute)
			f.requireVisible("nina", "did not let me check your account")
			f.requireOneForward("mine too")
			assert.Len(f, f.agent.ListForwards(), 1)
		},
		"a permanent error is refused within seconds, and a private thread stays held": func(f *engineFixture) {
			failProfile(f, chat.Unrecognized)
			thread := f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Text: "private: reset my password", Mention: true})
			f.advanceClock(10 * time.Second)
			f.requireVisible("nina", "did not let me check your account")
			assert.Contains(f, f.formatStatusErrors(), "was rejected")
			assert.Empty(f, f.agent.ListForwards())
			f.chat.ClearFailures()
			f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Thread: thread, Text: "try again", Mention: true})
			f.sendAgentReplies(f.requireOneForward("try again"), reply{Text: "a new password"})
			assert.Equal(f, "nina", f.requireVisible("nina", "a new password").To)
		},
	}.runCases(t)
}

func TestUndecodableInputStaysStored(t *testing.T) {
	testCases{
		"the room handles its other inputs": func(f *engineFixture) {
			f.requireSuccess(f.Commit(f.Context(), &storage.Change{Inputs: []storage.Input{
				{Key: "wrong-type", Room: launch, Doc: []byte(`{"message":7}`)},
				{Key: "newer-payload", Room: launch, Doc: []byte(`{"edit":{"id":"m1"}}`)},
				{Key: "newer-order", Room: launch, Doc: []byte(`{"order":{"rename":"other"}}`)},
			}}))
			f.restartEngine()
			f.startWork("alice", "draft it")
			inputs, err := f.ListInputs(f.Context(), launch)
			require.NoError(f, err)
			assert.Len(f, inputs, 3)
		},
	}.runCases(t)
}
