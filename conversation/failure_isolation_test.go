package conversation_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// assertOtherRoomWorks checks that helpdesk answers with no delay, and that no lease was ever lost.
func (f *engineFixture) assertOtherRoomWorks() {
	f.Helper()
	f.sendMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "unrelated request", Mention: true})
	f.sendAgentReplies(f.requireOneForward("unrelated request"), reply{Text: "unrelated answer"})
	f.requireVisible("alice", "unrelated answer")
	assert.Zero(f, f.engine.GetCounters()["leases_lost"])
}

func (f *engineFixture) writeRecord(table storage.Table, id, tag, doc string) {
	f.requireSuccess(f.Commit(f.Context(), &storage.Change{Records: []storage.Record{{Table: table, Room: launch, ID: id, Tag: tag, At: time.Now(), Doc: []byte(doc)}}}))
}

func TestFailureIsolation(t *testing.T) {
	assertPanicIsDeadLettered := func(method string) func(*engineFixture) {
		return func(f *engineFixture) {
			f.addHelpdesk()
			_, sent := f.startWork("alice", "a request")
			f.chat.InjectFailure(surfacetest.Failure{Method: method, When: matchPostText("poison"), Panic: true, Times: surfacetest.Always})
			f.sendAgentReplies(sent, reply{Text: "poison"}, reply{Text: "next answer"})
			f.assertOtherRoomWorks()
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "next answer")
			f.requireVisible("alice", "roomgate retry")
			require.Len(f, f.getRoomStatus().DeadLetters, 1)
			f.chat.ClearFailures()
			f.requireSuccess(f.engine.RetryTasks(f.Context(), launch))
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "poison")
		}
	}
	testCases{
		"a panic in SplitPost dead-letters one post": assertPanicIsDeadLettered("SplitPost"),
		"a panic in SendPost dead-letters one post":  assertPanicIsDeadLettered("SendPost"),
		"tasks that this version can't read stay stored and are reported": func(f *engineFixture) {
			f.addHelpdesk()
			f.writeRecord(storage.Tasks, "damaged", "turn", `{"id":"truncated`)
			f.writeRecord(storage.Tasks, "newer", "stream", `{"id":"newer","queue":"stream"}`)
			f.restartEngine()
			f.startWork("alice", "a request")
			f.assertOtherRoomWorks()
			assert.Contains(f, f.formatStatus(launch), "kept for a newer one")
			assert.Contains(f, f.dumpDatabase(), "truncated")
			assert.Contains(f, f.dumpDatabase(), "stream")
		},
		"a damaged thread record fails only its own messages, and their author is told": func(f *engineFixture) {
			f.addHelpdesk()
			thread, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Text: "an answer"})
			f.writeRecord(storage.Topics, "chat:launch/"+thread, "", `[`)
			f.restartEngine()
			f.sendReply("alice", thread, "a follow-up")
			f.assertOtherRoomWorks()
			f.advanceClock(10 * time.Second)
			f.requireVisible("alice", "internal error")
			assert.Contains(f, f.formatStatus(launch), "could not be handled")
			f.startWork("bob", "another request")
		},
		"failing commits reload one room, which status names": func(f *engineFixture) {
			f.addHelpdesk()
			f.rejectCommit.Store(new(func(change *storage.Change) error {
				if len(change.Entries) > 0 && change.Entries[0].Room == launch {
					return errors.New("the row is too large")
				}
				return nil
			}))
			f.sendMention("alice", "first request")
			f.assertOtherRoomWorks()
			f.advanceClock(30 * time.Second)
			assert.Contains(f, f.formatStatus(launch), "the row is too large")
			f.rejectCommit.Store(nil)
			f.advanceClock(10 * time.Second)
			f.requireOneForward("first request")
			assert.NotContains(f, f.formatStatus(), "too large")
		},
		"a link code survives a failed commit": func(f *engineFixture) {
			f.other.AddUser("newcomer", identity.Member)
			code := regexp.MustCompile(`link [A-Z0-9]{5}-[A-Z0-9]{5}`).FindString(f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "link") }))
			f.rejectCommit.Store(new(func(change *storage.Change) error {
				if len(change.Entries) == 0 {
					return nil
				}
				f.rejectCommit.Store(nil)
				return errors.New("the disk is full")
			}))
			for _, expected := range []string{"Confirm only if", "wrong, used or expired"} {
				_, err := f.other.SendMessage(f.Context(), userMessage{User: "newcomer", Text: code})
				f.requireSuccess(err)
				f.advanceClock(time.Second)
				assert.Len(f, filterByText(f.other.ListVisibleMessages("newcomer"), expected), 1)
			}
		},
	}.runCases(t)
}

func TestDeliveryLimits(t *testing.T) {
	failAnswer := func(f *engineFixture, code chat.ErrorCode, when func(chat.Post) bool) {
		f.chat.InjectFailure(surfacetest.Failure{When: when, Code: code, RetryAfter: 30 * time.Second, Times: surfacetest.Always})
	}
	longAnswer := strings.Repeat("A paragraph of the answer.\n\n", 1000) + "The last paragraph."
	testCases{
		"stop cancels unposted output, and its note comes next": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "a request")
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.Throttled, RetryAfter: time.Second})
			for i := range 100 {
				f.sendAgentReplies(sent, reply{Text: fmt.Sprint("answer ", i)})
			}
			f.sendReply("alice", thread, "stop")
			f.advanceClock(time.Minute)
			require.Len(f, f.chat.ListAllMessages(), 1)
			assert.Contains(f, f.requireVisible("alice", "Stopped by alice").Text, "cancelled: 100")
		},
		"stop waits for a post in flight, and cancels its other parts": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "a request")
			release := blockCalls(f.chat.SetCallHook, "SendPost")
			f.sendAgentReplies(sent, reply{Text: longAnswer})
			f.sendReply("alice", thread, "stop")
			release()
			require.Len(f, f.chat.ListAllMessages(), 2)
			assert.Contains(f, f.chat.ListAllMessages()[1].Text, "Stopped")
		},
		"a reply that arrives twice is posted once": func(f *engineFixture) {
			_, sent := f.startWork("alice", "a request")
			repeated := reply{ID: "reply-1", Text: "an answer"}
			f.sendAgentReplies(sent, repeated, repeated)
			f.restartEngine()
			f.sendAgentReplies(sent, repeated)
			f.requireVisible("alice", "an answer")
		},
		"past 15 posts an answer is a preview and a file": func(f *engineFixture) {
			f.chat.Layout.Limit, f.chat.Layout.FileAfter = 1500, 2
			_, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Text: longAnswer})
			posts := f.chat.ListPosts()
			require.Len(f, posts, 2)
			assert.Contains(f, posts[0].Text, "A paragraph")
			assert.Equal(f, []any{true, "answer.md", longAnswer}, []any{posts[1].File, posts[1].FileName, posts[1].Code})
		},
		"a long answer whose upload is refused is posted whole": func(f *engineFixture) {
			f.chat.Layout.Limit, f.chat.Layout.FileAfter = 1500, 2
			failAnswer(f, chat.ContentRejected, func(post chat.Post) bool { return post.File })
			_, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Text: longAnswer})
			f.requireVisible("alice", "The last paragraph.")
		},
		"an unrecognized error that repeats falls back to plain text": func(f *engineFixture) {
			failAnswer(f, chat.Unrecognized, func(post chat.Post) bool { return !post.Plain })
			_, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Text: "an answer"})
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "an answer")
		},
		"an unrecognized error on a direct message falls back to another account": func(f *engineFixture) {
			failAnswer(f, chat.Unrecognized, matchPostText("secret answer"))
			_, sent := f.startWork("alice", "private: secret request")
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			f.advanceClock(time.Minute)
			assert.Len(f, filterByText(f.other.ListVisibleMessages("alice"), "secret answer"), 1)
		},
		"a channel that refuses posts tells the requester, and dead-letters after a day": func(f *engineFixture) {
			failAnswer(f, chat.ChannelUnavailable, matchPostText("an answer"))
			_, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Text: "an answer"})
			f.advanceClock(time.Minute)
			assert.Equal(f, "alice", f.requireVisible("alice", "does not let me post").To)
			f.stopEngine()
			f.advanceClock(24 * time.Hour)
			f.startEngine()
			assert.Empty(f, f.getRoomStatus().DeadLetters, "it is tried again after downtime")
			f.advanceClock(5 * time.Minute)
			require.Len(f, f.getRoomStatus().DeadLetters, 1)
		},
		"a throttle on one post delays no other thread": func(f *engineFixture) {
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.Throttled, RetryAfter: 4 * time.Minute, PostOnly: true})
			f.enableEchoReplies()
			f.sendMention("alice", "first")
			f.sendMention("bob", "second")
			f.requireVisible("bob", "answer to second")
			f.advanceClock(4 * time.Minute)
			f.requireVisible("alice", "answer to first")
		},
	}.runCases(t)
}

func TestStatusErrors(t *testing.T) {
	testCases{
		"a silent agent is named until it answers": func(f *engineFixture) {
			_, sent := f.startWork("alice", "a request")
			f.advanceClock(5 * time.Minute)
			f.restartEngine()
			assert.Contains(f, f.formatStatus(launch), "@writer has not answered")
			f.sendAgentReplies(sent, reply{Text: "an answer"})
			assert.Empty(f, f.getRoomStatus().Errors)
		},
		"a bad key shows only in its own room, for as long as it fails": func(f *engineFixture) {
			broken := agenttest.NewBackend("broken")
			broken.InjectFailure(agenttest.Failure{Method: "GetInboxID", Err: agent.Error{Code: agent.Unavailable, Reason: "The key is revoked."}, Times: agenttest.Always})
			f.addHelpdesk()
			f.updateSetup(func(setup *conversation.Setup) { setup.Rooms[1].Backend = broken })
			f.restartEngine()
			f.advanceClock(30 * time.Minute)
			assert.Contains(f, f.formatStatus("helpdesk"), "revoked")
			assert.Contains(f, f.formatStatus(), "revoked")
			assert.NotContains(f, f.formatStatus(launch), "revoked")
			broken.ClearFailures()
			f.advanceClock(time.Minute)
			assert.NotContains(f, f.formatStatus(), "revoked")
		},
		"replies in threads that are not work are no backlog": func(f *engineFixture) {
			thread := f.sendMessage(userMessage{User: "bob", Channel: launch, Text: "lunch?"})
			for range 120 {
				f.sendReply("alice", thread, "yes")
			}
			assert.Zero(f, f.getRoomStatus().Unhandled)
		},
		"owners get one direct message for each key": func(f *engineFixture) {
			for range 2 {
				f.requireSuccess(f.engine.NotifyOwners(f.Context(), "reload-1", "The config was not reloaded."))
			}
			f.requireVisible("olga", "not reloaded")
			f.assertNotVisible("alice", "not reloaded")
		},
	}.runCases(t)
}
