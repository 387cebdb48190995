package conversation_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestGuaranteePostedOnceNeverSkipped(t *testing.T) {
	type failure = surfacetest.Failure
	testCases{
		"a stored post with an unknown outcome is found": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.OutcomeUnknown, Stored: true})
			f.sendAgentReplies(sent, reply{Text: "a draft", Diff: diff})
			f.advanceClock(time.Minute)
			f.pressButton("bob", f.requireVisible("bob", "a draft"), "Accept")
			assert.True(f, f.requireVisible("bob", "a draft").Edited, "the found post's receipt is kept")
		},
		"a lost post with an unknown outcome is repeated after the timeout": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.OutcomeUnknown})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(chat.CallTimeout - time.Second)
			assert.Empty(f, f.chat.ListPosts())
			f.advanceClock(time.Minute)
			f.requireVisible("bob", "a draft")
		},
		"a failed look-up does not repeat the post": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.OutcomeUnknown, Stored: true})
			f.chat.InjectFailure(failure{Method: "FindPost", Code: chat.Unavailable, Times: 4})
			f.sendAgentReplies(sent, reply{Text: "a draft"}, reply{Text: "the end"})
			f.advanceClock(time.Hour)
			f.requireVisible("bob", "a draft")
			f.requireVisible("bob", "the end")
		},
		"with no look-up there is one repeat": func(f *engineFixture) {
			f.updateSetup(func(setup *conversation.Setup) { setup.Surfaces["chat"] = struct{ chat.Surface }{f.chat} })
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.OutcomeUnknown, Stored: true})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(time.Hour)
			assert.Len(f, filterByText(f.chat.ListAllMessages(), "a draft"), 2)
		},
		"each part has its own key, and a fault repeats no earlier part": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.OutcomeUnknown, Stored: true, When: matchPostText("middle")})
			filler := strings.Repeat(" word", 700) + "\n\n"
			f.sendAgentReplies(sent, reply{Text: "start" + filler + "middle" + filler + "finish" + filler})
			f.restartEngine()
			f.advanceClock(time.Minute)
			posts, keys := f.chat.ListPosts(), map[string]bool{}
			require.Len(f, posts, 3)
			for i, word := range []string{"start", "middle", "finish"} {
				assert.Contains(f, posts[i].Text, word)
				assert.Regexp(f, `^[a-z0-9-]{1,48}$`, posts[i].Key)
				keys[posts[i].Key] = true
			}
			assert.Len(f, keys, 3)
		},
		"transient errors are retried with back-off and no limit": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.Unavailable, Times: surfacetest.Always})
			f.sendAgentReplies(sent, reply{Text: "one"}, reply{Text: "two"})
			f.advanceClock(2 * time.Hour)
			assert.Less(f, f.chat.GetCallCounts()["SendPost"], 500)
			f.chat.ClearFailures()
			f.advanceClock(10 * time.Minute)
			assert.Equal(f, []visibleMessage{f.requireVisible("bob", "one"), f.requireVisible("bob", "two")}, f.chat.ListVisibleMessages("bob"))
		},
		"a throttled channel waits for Retry-After and delays no other": func(f *engineFixture) {
			f.addHelpdesk()
			f.enableEchoReplies()
			f.chat.InjectFailure(failure{Code: chat.Throttled, RetryAfter: time.Minute})
			f.sendMention("alice", "draft it")
			f.sendMention("alice", "and this")
			f.sendMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "help me", Mention: true})
			f.requireVisible("alice", "answer to help me")
			assert.Len(f, filterByText(f.other.ListVisibleMessages("alice"), "answer to draft it"), 1)
			f.advanceClock(59 * time.Second)
			assert.Len(f, f.chat.ListPosts(), 1)
			f.advanceClock(10 * time.Second)
			f.requireVisible("alice", "answer to draft it")
			f.requireVisible("alice", "answer to and this")
		},
		"refused content is retried as plain text": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.ContentRejected})
			f.sendAgentReplies(sent, reply{Text: `a \*draft\*`})
			f.advanceClock(time.Minute)
			require.Len(f, f.chat.ListPosts(), 1)
			assert.True(f, f.chat.ListPosts()[0].Plain)
			f.requireVisible("bob", "a *draft*")
		},
		"rejected plain text is dead-lettered, the thread is notified, and an admin can retry": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.ContentRejected, Times: surfacetest.Always, When: matchPostText("forbidden")})
			f.sendAgentReplies(sent, reply{Text: "a forbidden word"}, reply{Text: "the end"})
			f.advanceClock(time.Minute)
			f.requireVisible("bob", "the end")
			require.Len(f, f.chat.ListVisibleMessages("bob"), 2)
			for _, message := range f.chat.ListVisibleMessages("bob") {
				assert.Equal(f, thread, message.Thread)
			}
			assert.Len(f, f.getRoomStatus().DeadLetters, 1)

			f.chat.ClearFailures()
			f.restartEngine()
			f.retryTasks()
			assert.Equal(f, thread, f.requireVisible("bob", "a forbidden word").Thread)
			assert.Empty(f, f.getRoomStatus().DeadLetters)
		},
		"a deleted thread delays nobody else": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.DestinationNotFound, Times: surfacetest.Always, When: func(post chat.Post) bool {
				return post.Destination.Thread == thread
			}})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.enableEchoReplies()
			f.sendMention("bob", "other work")
			f.requireVisible("bob", "answer to other work")
			f.advanceClock(time.Hour)
			assert.Equal(f, 1, len(filterByText(f.chat.ListVisibleMessages("bob"), "a draft"))+len(f.getRoomStatus().DeadLetters), "it is posted elsewhere or dead-lettered")
		},
		"an unavailable channel keeps its queued posts": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.ChannelUnavailable, Times: surfacetest.Always})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(time.Hour)
			f.chat.ClearFailures()
			f.advanceClock(15 * time.Minute)
			f.requireVisible("bob", "a draft")
		},
		"only the latest progress counts": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			for i := range 50 {
				f.sendAgentReplies(sent, reply{Progress: fmt.Sprintf("step %d.", i)})
			}
			f.advanceClock(time.Minute)
			require.Len(f, f.chat.ListVisibleMessages("bob"), 1)
			f.requireVisible("bob", "step 49.")
		},
		"progress never slows an answer": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Progress: "step one"})
			f.advanceClock(time.Minute)
			defer blockCalls(f.chat.SetCallHook, "EditPost")()
			f.sendAgentReplies(sent, reply{Progress: "step two"})
			f.advanceClock(3 * time.Second)
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.requireVisible("bob", "a draft")
		},
		"a throttled notice delays no answer": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.Throttled, RetryAfter: time.Minute})
			f.sendMention("bob", "help")
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.requireVisible("bob", "a draft")
			f.advanceClock(time.Minute)
			f.requireVisible("bob", "private: TEXT")
		},
		"a rejected upload is posted as text": func(f *engineFixture) {
			f.chat.Layout.FileAfter = 1
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(failure{Code: chat.ContentRejected, Times: surfacetest.Always, When: func(post chat.Post) bool { return post.File }})
			f.sendAgentReplies(sent, reply{Text: "it broke", Failed: true, Diff: "+first\n" + strings.Repeat("+line\n", 2000) + "+last\n"})
			for _, text := range []string{"it broke", "+first", "+last"} {
				f.requireVisible("bob", text)
			}
			assert.Empty(f, f.getRoomStatus().DeadLetters)
		},
		"a member whose rejection can't be delivered is offered Show me, and a non-member is not": func(f *engineFixture) {
			f.chat.InjectFailure(failure{Code: chat.DestinationNotFound, Times: 2})
			f.sendMention("nina", "let me in")
			assert.Empty(f, f.chat.ListPosts())
			f.sendMention("vera", "let me ask")
			assert.Contains(f, f.requirePrivateReply("vera", func() { f.pressButton("vera", f.requireCard("vera", "Show me"), "Show me") }), "viewer")
		},
		"a direct message on the page goes only to a room that the page shows": func(f *engineFixture) {
			f.addHelpdesk()
			f.sendDirectMessage("bob", "room helpdesk")
			f.receiveMessage(chat.Message{App: "page", ID: "m", Account: "chat:bob", Text: "from the page"})
			assert.Equal(f, launch, f.requireOneForward("from the page").Room)
		},
	}.runCases(t)
}

func (f *engineFixture) retryTasks() {
	f.Helper()
	f.requireSuccess(f.engine.RetryTasks(f.Context(), launch))
	f.advanceClock(time.Second)
}
