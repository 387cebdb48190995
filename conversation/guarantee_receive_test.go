package conversation_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestGuaranteeRecordedFirst(t *testing.T) {
	testCases{
		"a message is committed with no platform call before": func(f *engineFixture) {
			f.addHelpdesk()
			release := blockCalls(f.chat.SetCallHook, "GetProfile", "GetAudience", "SendPost", "ListMessages", "AcknowledgeMessage")
			startedAt := time.Now()
			f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Text: "reset my password", Mention: true})
			assert.Equal(f, startedAt, time.Now(), "Receive blocked waiting for the platform")
			release()
			f.requireOneForward("reset my password")
		},
		"a message that can't be committed is not acknowledged": func(f *engineFixture) {
			message := f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "draft it", Mention: true})
			f.isCrashed.Store(true)
			_, err := f.engine.Receive(f.Context(), message)
			require.Error(f, err)
			f.waitUntilIdle()
			assert.Empty(f, f.agent.ListForwards())
			f.isCrashed.Store(false)
			assert.True(f, f.receiveMessage(message))
			f.requireOneForward("draft it")
		},
		"a redelivered message changes nothing": func(f *engineFixture) {
			f.enableEchoReplies()
			message := f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "draft it", Mention: true})
			assert.True(f, f.receiveMessage(message))
			assert.False(f, f.receiveMessage(message))
			f.restartEngine()
			assert.False(f, f.receiveMessage(message))
			f.requireOneForward("draft it")
			assert.Equal(f, message.ID, f.requireVisible("bob", "answer to draft it").Thread)
		},
		"a redelivered press changes nothing": func(f *engineFixture) {
			_, _, card := f.createProposal()
			press := f.chat.NewPress("bob", card, card.Buttons[0])
			isNew, err := f.engine.Press(f.Context(), press)
			f.requireSuccess(err)
			assert.True(f, isNew)
			assert.Empty(f, f.captureMessages(func() { isNew, err = f.engine.Press(f.Context(), press) }))
			require.NoError(f, err)
			assert.False(f, isNew)
			assert.Len(f, f.agent.ListForwards(), 2)
		},
		"any reply in the room's thread is heard": func(f *engineFixture) {
			thread, first := f.startWork("alice", "draft it")
			f.sendReply("bob", thread, "make it short")
			assert.Equal(f, first.SessionID, f.requireOneForward("make it short").SessionID)
		},
		"in a thread that people began only mentions are heard": func(f *engineFixture) {
			thread := f.sendMessage(userMessage{User: "alice", Channel: launch, Text: "the build is red"})
			f.sendMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "find out why", Mention: true})
			f.sendReply("alice", thread, "just chatting")
			f.advanceClock(time.Hour)
			assert.Empty(f, f.findForwards("just chatting"))
			f.sendAgentReplies(f.requireOneForward("find out why"), reply{Text: "a flaky test"})
			assert.Equal(f, thread, f.requireVisible("alice", "a flaky test").Thread)
		},
		"other top-level messages are never stored": func(f *engineFixture) {
			before := f.commitCount.Load()
			assert.False(f, f.receiveMessage(f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "lunch anyone"})))
			assert.False(f, f.receiveMessage(f.chat.RecordMessage(userMessage{User: "alice", Channel: "elsewhere", Text: "hello", Mention: true})))
			assert.Equal(f, before, f.commitCount.Load())
		},
		"other replies are dropped with their text": func(f *engineFixture) {
			f.sendReply("bob", f.sendMessage(userMessage{User: "alice", Channel: launch, Text: "lunch anyone"}), "lunch at noon")
			f.advanceClock(time.Hour)
			inputs, err := f.ListInputs(f.Context(), launch)
			require.NoError(f, err)
			assert.Empty(f, inputs)
			assert.Empty(f, f.agent.ListForwards())
			f.assertNotVisible("olga", "lunch")
		},
		"a live reply can arrive before the catch-up of its mention": func(f *engineFixture) {
			f.advanceClock(time.Minute)
			f.engine.MarkDisconnected("chat")
			thread := f.sendMessage(userMessage{User: "alice", Channel: launch, Text: "draft it", Mention: true, Missed: true})
			release := blockCalls(f.chat.SetCallHook, "ListMessages", "ListUpdatedThreads")
			f.engine.MarkConnected("chat")
			f.sendReply("bob", thread, "make it short")
			release()
			f.advanceClock(time.Minute)
			require.Len(f, f.agent.ListForwards(), 2)
			assert.Contains(f, f.agent.ListForwards()[0].Text, "draft it")
			assert.Equal(f, f.agent.ListForwards()[0].SessionID, f.requireOneForward("make it short").SessionID)
		},
		"a message with no id is rejected permanently": func(f *engineFixture) {
			_, err := f.engine.Receive(f.Context(), chat.Message{App: "chat", Channel: launch, Text: "x", MentionsBot: true})
			assert.ErrorIs(f, err, chat.ErrInvalid)
		},
	}.runCases(t)
}

func TestGuaranteeHandledOnceInOrder(t *testing.T) {
	testCases{
		"a thread keeps its order across processes": func(f *engineFixture) {
			processes := []*engineProcess{f.engineProcess, f.spawnProcess()}
			thread, _ := f.startWork("alice", "draft it")
			for i := range 20 {
				message := f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: fmt.Sprintf("change %d.", i)})
				for _, p := range []*engineProcess{processes[i%2], processes[(i+1)%2]} {
					_, err := p.engine.Receive(f.Context(), message)
					require.NoError(f, err)
				}
			}
			f.advanceClock(time.Minute)
			require.Len(f, f.agent.ListForwards(), 21)
			for i, sent := range f.agent.ListForwards()[1:] {
				assert.Contains(f, sent.Text, fmt.Sprintf("change %d.", i))
			}
		},
		"a failed forward blocks its thread and no other": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			f.agent.InjectFailure(agenttest.Failure{Method: agenttest.SendMessage, Err: agent.Error{Code: agent.Unavailable}, Times: 3})
			f.sendReply("alice", thread, "first change")
			f.sendReply("alice", thread, "second change")
			f.startWork("bob", "other work")
			f.advanceClock(10 * time.Minute)
			assert.Equal(f, []forward{f.requireOneForward("first change"), f.requireOneForward("second change")}, f.agent.ListForwards()[2:])
		},
		"a press does not queue behind a waiting message": func(f *engineFixture) {
			thread, _, card := f.createProposal()
			defer blockCalls(f.agent.SetHook, agenttest.SendMessage)()
			f.sendReply("alice", thread, "one more thing")
			f.pressButton("bob", card, "Accept")
			assert.Empty(f, f.findCards("alice", "Accept"))
		},
		"stop does not queue behind a waiting message": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			release := blockCalls(f.agent.SetHook, agenttest.SendMessage)
			f.sendReply("alice", thread, "on its way")
			f.sendReply("alice", thread, "still waiting")
			assert.NotEmpty(f, f.captureMessages(func() { f.sendReply("alice", thread, "stop") }))
			release()
			f.advanceClock(time.Minute)
			assert.Empty(f, f.findForwards("still waiting"))
		},
		"a session creation with an unknown outcome is looked up": func(f *engineFixture) {
			f.enableEchoReplies()
			f.agent.InjectFailure(agenttest.Failure{Method: agenttest.CreateSession, TakesEffect: true})
			f.sendMention("alice", "draft it")
			f.advanceClock(time.Minute)
			f.requireOneForward("draft it")
			f.requireVisible("alice", "answer to draft it")
		},
		"a lost session creation is repeated after the timeout": func(f *engineFixture) {
			f.agent.InjectFailure(agenttest.Failure{Method: agenttest.CreateSession})
			f.sendMention("alice", "draft it")
			f.advanceClock(chat.CallTimeout - time.Second)
			assert.Empty(f, f.agent.ListForwards())
			f.advanceClock(time.Minute)
			f.requireOneForward("draft it")
		},
		"a message with an unknown outcome is repeated under its own id": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			f.agent.InjectFailure(agenttest.Failure{Method: agenttest.SendMessage, TakesEffect: true})
			f.sendReply("alice", thread, "make it short")
			f.advanceClock(time.Minute)
			f.requireOneForward("make it short")
			assert.Zero(f, f.getRoomStatus().Forwards)
		},
		"a client can't name a thread after another kind of queue": func(f *engineFixture) {
			_, _, card := f.createProposal()
			f.chat.InjectFailure(surfacetest.Failure{Method: "GetProfile", Code: chat.Unavailable, Times: 2})
			f.chat.AddUser("zed", identity.Member)
			accept, _ := card.FindButton("Accept")
			f.requireSuccess(f.chat.PressButton(f.Context(), "zed", card, accept))
			f.receiveMessage(chat.Message{App: "page", Channel: launch, Thread: "press/chat:zed", ID: "m", Account: identity.NewListedAccount("bob"), MentionsBot: true, Text: "odd thread"})
			f.advanceClock(time.Minute)
			f.requireOneForward("odd thread")
		},
	}.runCases(t)
}

func TestGuaranteeDowntimeIsCaughtUp(t *testing.T) {
	testCases{
		"channels, known threads and known direct messages": func(f *engineFixture) {
			thread, first := f.startWork("alice", "draft it")
			f.sendDirectMessage("bob", "between us")
			f.stopEngine()
			f.advanceClock(time.Hour)
			for _, missed := range []userMessage{
				{User: "alice", Channel: launch, Text: "a new request", Mention: true},
				{User: "alice", Channel: launch, Text: "lunch anyone"},
				{User: "bob", Channel: launch, Thread: thread, Text: "a late reply"},
				{User: "bob", Text: "a late secret"},
			} {
				f.chat.RecordMessage(missed)
			}
			f.advanceClock(time.Hour)
			f.startEngine()
			f.advanceClock(time.Minute)
			f.requireOneForward("a new request")
			assert.Equal(f, first.SessionID, f.requireOneForward("a late reply").SessionID)
			assert.Equal(f, f.requireOneForward("between us").SessionID, f.requireOneForward("a late secret").SessionID)
			assert.Len(f, f.agent.ListForwards(), 5)
		},
		"a reconnection catches up on a channel that was never used": func(f *engineFixture) {
			f.advanceClock(time.Minute)
			f.engine.MarkDisconnected("chat")
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "draft it", Mention: true})
			f.advanceClock(time.Hour)
			f.engine.MarkConnected("chat")
			f.advanceClock(time.Minute)
			f.requireOneForward("draft it")
		},
		"live traffic does not hide what was missed": func(f *engineFixture) {
			f.startWork("alice", "draft it")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "a missed request", Mention: true})
			f.advanceClock(time.Hour)
			f.chat.InjectFailure(surfacetest.Failure{Method: "ListMessages", Code: chat.Unavailable, Times: surfacetest.Always})
			f.startEngine()
			f.startWork("bob", "a live request")
			f.advanceClock(time.Hour)
			f.stopEngine()
			f.chat.ClearFailures()
			f.startEngine()
			f.advanceClock(time.Minute)
			f.requireOneForward("a missed request")
			f.requireOneForward("a live request")
		},
		"a failed read is retried": func(f *engineFixture) {
			f.startWork("alice", "draft it")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "a missed request", Mention: true})
			f.chat.InjectFailure(surfacetest.Failure{Method: "ListMessages", Code: chat.Throttled, RetryAfter: time.Minute, Times: 3})
			f.startEngine()
			f.advanceClock(time.Hour)
			f.requireOneForward("a missed request")
		},
		"what was said before a channel was served is ignored": func(f *engineFixture) {
			f.chat.RecordMessage(userMessage{User: "alice", Channel: "helpdesk", Text: "from long ago", Mention: true})
			f.advanceClock(time.Hour)
			f.addHelpdesk()
			f.restartEngine()
			f.advanceClock(time.Minute)
			assert.Empty(f, f.agent.ListForwards())
		},
		"answers that came meanwhile are posted": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.stopEngine()
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.startEngine()
			assert.Equal(f, thread, f.requireVisible("alice", "a draft").Thread)
		},
		"a reply that also shows in its channel keeps its order in the thread": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "change it"})
			f.advanceClock(time.Second)
			broadcast := f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "ship it"})
			f.setup.Surfaces["chat"] = broadcastReplySurface{f.chat, broadcast}
			f.startEngine()
			f.advanceClock(time.Minute)
			require.Len(f, f.agent.ListForwards(), 3)
			assert.Contains(f, f.agent.ListForwards()[1].Text, "change it")
		},
		"a direct message on the page does not hide the chat's conversation": func(f *engineFixture) {
			f.sendDirectMessage("bob", "between us")
			f.receiveMessage(chat.Message{App: "page", ID: "m", Account: "chat:bob", Text: "and on the page"})
			f.requireOneForward("and on the page")
			f.stopEngine()
			f.chat.RecordMessage(userMessage{User: "bob", Text: "while it was down"})
			f.startEngine()
			f.advanceClock(time.Minute)
			f.requireOneForward("while it was down")
		},
	}.runCases(t)
}

func TestGuaranteeOnePosterPerSurface(t *testing.T) {
	testCases{
		"three processes post each answer once": func(f *engineFixture) {
			f.enableEchoReplies()
			processes := []*engineProcess{f.engineProcess, f.spawnProcess(), f.spawnProcess()}
			for i := range 9 {
				f.routeEventsTo(processes[i%3])
				f.sendMention("alice", fmt.Sprintf("request %d.", i))
			}
			f.advanceClock(time.Minute)
			for i := range 9 {
				f.requireVisible("bob", fmt.Sprintf("answer to request %d.", i))
			}
		},
		"a process that stops hands its rooms over": func(f *engineFixture) {
			second := f.spawnProcess()
			thread, sent := f.startWork("alice", "draft it")
			f.stopEngine()
			f.routeEventsTo(second)
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(time.Second)
			assert.Equal(f, thread, f.requireVisible("bob", "a draft").Thread)
		},
		"a process that lost its lease records nothing under it": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			lost := f.fencingToken.Load()
			f.requireSuccess(f.ReleaseLease(f.Context(), lost))
			assert.ErrorIs(f, f.Commit(f.Context(), &storage.Change{FencingToken: lost, Entries: []*feed.Entry{{Room: launch}}}), storage.ErrLeaseLost)
			f.spawnProcess()
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(2 * time.Minute)
			f.requireVisible("bob", "a draft")
			assert.Greater(f, f.fencingToken.Load(), lost, "it acquires a new lease")
		},
		"an earlier holder's post may time out first": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			slow := make(chan struct{}, 1)
			f.chat.SetCallHook(func(_ context.Context, method string) error {
				if method == "SendPost" && len(slow) == 0 {
					slow <- struct{}{}
					time.Sleep(chat.CallTimeout / 2)
				}
				return nil
			})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.isCrashed.Store(true)
			f.requireSuccess(f.ReleaseLease(f.Context(), f.fencingToken.Load()))
			f.startEngine()
			f.advanceClock(time.Minute)
			f.requireVisible("bob", "a draft")
		},
		"idle rooms add no renewals or commits": func(f *engineFixture) {
			measureIdleCost := func() (int64, int64) {
				f.advanceClock(time.Minute)
				renewals, commits := f.renewalCount.Load(), f.commitCount.Load()
				f.advanceClock(2 * time.Minute)
				return f.renewalCount.Load() - renewals, f.commitCount.Load() - commits
			}
			renewals, commits := measureIdleCost()
			for i := range 30 {
				name := fmt.Sprint("room", i)
				f.chat.AddChannel(name, true, "alice")
				f.addRoom(name, f.setup.Policy.Rooms[launch])
			}
			moreRenewals, moreCommits := measureIdleCost()
			assert.LessOrEqual(f, moreRenewals, renewals+1)
			assert.LessOrEqual(f, moreCommits, commits+1)
		},
	}.runCases(t)
}

// broadcastReplySurface shows one reply in its channel's history too, and delays ListUpdatedThreads by a second.
type broadcastReplySurface struct {
	*surfacetest.InMemorySurface
	reply chat.Message
}

func (b broadcastReplySurface) ListMessages(ctx context.Context, destination chat.Destination, since time.Time) ([]chat.Message, error) {
	messages, err := b.InMemorySurface.ListMessages(ctx, destination, since)
	if destination == (chat.Destination{Channel: launch}) {
		messages = append(messages, b.reply)
	}
	return messages, err
}

func (b broadcastReplySurface) ListUpdatedThreads(ctx context.Context, channel string, known []string, since time.Time) ([]string, error) {
	time.Sleep(time.Second)
	return b.InMemorySurface.ListUpdatedThreads(ctx, channel, known, since)
}
