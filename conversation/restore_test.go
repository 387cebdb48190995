package conversation_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

const resendRequest = "I have no record of your message"

// createBackup copies every row, and returns a function that stops the engine and writes them back.
func (f *engineFixture) createBackup() (restore func()) {
	tables := []string{"inputs", "feed", "key_values", "topics", "thread_mappings", "agent_sessions", "routes", "cards", "tasks", "states", "directory"}
	rowsByTable := map[string][]map[string]any{}
	db := storetest.OpenSQL(f, f.dsn)
	defer db.Close()
	for _, table := range tables {
		rowsByTable[table] = queryRows(f.T, db, "SELECT * FROM "+table)
	}
	f.advanceClock(time.Second)
	return func() {
		f.advanceClock(time.Second)
		f.stopEngine()
		db := storetest.OpenSQL(f, f.dsn)
		defer db.Close()
		for _, table := range tables {
			_, err := db.Exec("DELETE FROM " + table)
			require.NoError(f, err)
			for _, row := range rowsByTable[table] {
				var columns, parameters []string
				var values []any
				for column, value := range row {
					if table != "inputs" || column != "id" {
						columns, values = append(columns, column), append(values, value)
						parameters = append(parameters, fmt.Sprint("$", len(values)))
					}
				}
				_, err := db.Exec(fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, strings.Join(columns, ","), strings.Join(parameters, ",")), values...)
				require.NoError(f, err)
			}
		}
		f.advanceClock(time.Second)
	}
}

// convertToRelease1 removes what release 1 did not store. The engine must be stopped.
func (f *engineFixture) convertToRelease1() {
	db := storetest.OpenSQL(f, f.dsn)
	defer db.Close()
	_, err := db.Exec("DELETE FROM inputs WHERE key LIKE '#post/%'")
	require.NoError(f, err)
	require.NoError(f, f.UpdateValue(f.Context(), "served-channels", 0, func([]byte) ([]byte, error) { return nil, nil }))
	require.NoError(f, f.UpdateValue(f.Context(), "checkpoint/chat", 0, func(old []byte) ([]byte, error) {
		var stored map[string]any
		require.NoError(f, json.Unmarshal(old, &stored))
		return json.Marshal(map[string]any{"first": stored["first"], "until": stored["until"]})
	}))
}

// startWithoutForwards starts the engine and asserts that its catch-up forwards nothing.
func (f *engineFixture) startWithoutForwards() {
	f.Helper()
	expected := f.agent.ListForwards()
	f.startEngine()
	f.advanceClock(30 * time.Second)
	assert.Equal(f, expected, f.agent.ListForwards())
}

// requireHeldAnswer answers the last forward, and asserts that alice sees the answer and bob does not.
func (f *engineFixture) requireHeldAnswer() {
	f.Helper()
	f.sendAgentReplies(f.getLastForward(), reply{Text: "the confidential figure"})
	assert.Equal(f, "alice", f.requireVisible("alice", "the confidential figure").To)
	f.assertNotVisible("bob", "the confidential figure")
}

// knownThreadsOnlySurface is a platform that cannot list threads that the engine does not know.
type knownThreadsOnlySurface struct{ *surfacetest.InMemorySurface }

func (knownThreadsOnlySurface) ListUpdatedThreads(_ context.Context, _ string, known []string, _ time.Time) ([]string, error) {
	return known, nil
}

// historyOnlySurface is a platform that has a history but cannot find a post.
type historyOnlySurface struct {
	chat.Surface
	chat.HistoryReader
}

func TestRestoreRepeatsNoRequest(t *testing.T) {
	testCases{
		"answered mentions, replies and direct messages are skipped without a notice": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "draft it")
			f.sendDirectMessage("bob", "between us")
			restore := f.createBackup()
			f.startWork("alice", "refund order 4711")
			f.sendReply("bob", thread, "publish it")
			f.sendDirectMessage("bob", "send the letter")
			restore()
			f.startWithoutForwards()
			assert.Empty(f, filterByText(f.chat.ListAllMessages(), resendRequest))
		},
		"a message sent during the downtime is forwarded": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "draft it")
			restore := f.createBackup()
			f.sendReply("alice", thread, "publish it")
			restore()
			f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "a missed reply"})
			f.startEngine()
			f.advanceClock(30 * time.Second)
			f.requireOneForward("a missed reply")
			assert.Len(f, f.agent.ListForwards(), 3)
		},
		"an unresolved repost hides neither a lost answer nor a missed message": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "draft it")
			restore := f.createBackup()
			f.sendReply("alice", thread, "publish it")
			restore()
			f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "a missed reply"})
			f.advanceClock(time.Second)
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.OutcomeUnknown, Stored: true})
			f.chat.InjectFailure(surfacetest.Failure{Method: "FindPost", Code: chat.Unavailable, Times: surfacetest.Always})
			release := blockCalls(f.chat.SetCallHook, "ListMessages")
			f.startEngine()
			require.Len(f, filterByText(f.chat.ListAllMessages(), "answer to publish it"), 2)
			release()
			f.advanceClock(30 * time.Second)
			f.requireOneForward("a missed reply")
			assert.Len(f, f.agent.ListForwards(), 3)
		},
		"the author of an acknowledged request without an answer is asked once": func(f *engineFixture) {
			restore := f.createBackup()
			f.agent.InjectFailure(agenttest.Failure{Method: agenttest.CreateSession, TakesEffect: true})
			thread := f.sendMention("alice", "refund order 4711")
			f.advanceClock(time.Second)
			f.requireSuccess(f.chat.AcknowledgeMessage(f.Context(), chat.Destination{Channel: launch}, thread))
			restore()
			f.startWithoutForwards()
			f.restartEngine()
			notice := f.requireVisible("alice", resendRequest)
			assert.Contains(f, notice.Text, "refund order 4711")
			assert.Equal(f, []string{"alice", ""}, []string{notice.To, notice.Channel})
			for _, post := range f.chat.ListPosts() {
				assert.NotContains(f, post.SystemText, "refund order 4711", "a person's text is never in the gateway's own line")
			}
		},
		"one answer after two requests asks for the second": func(f *engineFixture) {
			restore := f.createBackup()
			thread, first := f.startWork("alice", "refund order 4711")
			f.sendReply("bob", thread, "and order 4712")
			f.sendAgentReplies(first, reply{Text: "refunded"})
			restore()
			f.startWithoutForwards()
			assert.Contains(f, f.requireVisible("bob", resendRequest).Text, "order 4712")
			assert.Empty(f, filterByText(f.chat.ListVisibleMessages("alice"), resendRequest))
		},
		"a held follow-up that was answered by direct message": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "private: draft a letter")
			restore := f.createBackup()
			f.sendReply("alice", thread, "send it")
			restore()
			f.startWithoutForwards()
		},
		"a redelivery that arrives before the catch-up": func(f *engineFixture) {
			f.enableEchoReplies()
			restore := f.createBackup()
			mention := f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "refund order 4711", Mention: true})
			direct := f.chat.RecordMessage(userMessage{User: "bob", Text: "send the letter"})
			f.receiveMessage(mention)
			f.receiveMessage(direct)
			restore()
			unhandled := f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Text: "never handled", Mention: true})
			f.advanceClock(time.Second)
			release := blockCalls(f.chat.SetCallHook, "ListMessages")
			f.startEngine()
			for _, message := range []chat.Message{mention, direct, unhandled} {
				assert.True(f, f.receiveMessage(message))
			}
			release()
			f.advanceClock(30 * time.Second)
			f.requireOneForward("never handled")
			assert.Len(f, f.agent.ListForwards(), 3)
		},
		"a lost stop cancels the forward that the backup holds": func(f *engineFixture) {
			f.agent.SetSessionQuota(0, time.Now().Add(time.Minute))
			thread := f.sendMention("alice", "refund order 4711")
			restore := f.createBackup()
			f.sendReply("alice", thread, "stop")
			restore()
			f.startEngine()
			f.agent.SetSessionQuota(10, time.Now().Add(time.Hour))
			f.advanceClock(2 * time.Minute)
			assert.Empty(f, f.agent.ListForwards())
		},
		"a backup from release 1": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "draft it")
			f.stopEngine()
			f.convertToRelease1()
			restore := f.createBackup()
			f.startEngine()
			f.startWork("alice", "refund order 4711")
			f.advanceClock(3 * time.Minute)
			f.sendReply("bob", thread, "publish it")
			restore()
			f.startWithoutForwards()
		},
	}.runCases(t)
}

func TestRestoreKeepsThreadsHeld(t *testing.T) {
	loseRequest := func(f *engineFixture, text string) (thread string) {
		restore := f.createBackup()
		thread, sent := f.startWork("alice", text)
		f.sendAgentReplies(sent, reply{Text: "a first answer"})
		restore()
		return thread
	}
	testCases{
		"a private request": func(f *engineFixture) {
			thread := loseRequest(f, "private: what is my salary")
			f.startWithoutForwards()
			f.sendReply("alice", thread, "and next year")
			f.requireOneForward("and next year")
			f.requireHeldAnswer()
		},
		"an answer to a lost message does not go to the person whom a later hold answers": func(f *engineFixture) {
			thread, first := f.startWork("alice", "draft it")
			restore := f.createBackup()
			f.sendReply("bob", thread, "add my salary")
			lost := f.getLastForward()
			restore()
			f.startEngine()
			f.sendAgentReplies(lost, reply{Text: "the confidential figure", Hold: true})
			f.sendAgentReplies(first, reply{Text: "a draft"})
			f.sendAgentReplies(lost, reply{Text: "the confidential figure, again"})
			f.requireVisible("alice", "a draft")
			f.assertNotVisible("alice", "the confidential figure")
		},
		"a held agent's request, with a reply that precedes the catch-up": func(f *engineFixture) {
			thread := loseRequest(f, "@mail find my payslip")
			release := blockCalls(f.chat.SetCallHook, "ListMessages")
			f.startEngine()
			f.sendMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "and last month", Mention: true})
			release()
			f.advanceClock(time.Second)
			require.Len(f, f.agent.ListForwards(), 2)
			assert.Equal(f, f.agent.ListForwards()[0].To, f.getLastForward().To)
			f.requireHeldAnswer()
		},
		"a reply that precedes the app's connection": func(f *engineFixture) {
			thread := loseRequest(f, "private: what is my salary")
			engine := conversation.New(conversation.Options{Store: f.engineProcess})
			engine.Configure(f.setup)
			require.NoError(f, engine.Start(f.Context()))
			defer engine.Stop()
			f.chat.AttachEngine(engine)
			f.sendMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "and next year", Mention: true})
			require.Len(f, f.agent.ListForwards(), 2)
			f.requireHeldAnswer()
		},
		"a private request in a thread that the catch-up cannot list": func(f *engineFixture) {
			thread := f.sendMessage(userMessage{User: "bob", Channel: launch, Text: "payroll is late"})
			f.enableEchoReplies()
			restore := f.createBackup()
			f.sendMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "private: what is my salary", Mention: true})
			f.startWork("bob", "refund order 4711")
			restore()
			f.agent.SetScript(nil)
			f.setup.Surfaces["chat"] = knownThreadsOnlySurface{f.chat}
			f.startWithoutForwards()
			f.sendMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "and next year", Mention: true})
			require.Len(f, f.agent.ListForwards(), 3)
			f.requireHeldAnswer()
		},
		"a thread whose history is unreadable": func(f *engineFixture) {
			thread := loseRequest(f, "private: what is my salary")
			f.chat.InjectFailure(surfacetest.Failure{Method: "ListMessages", Code: chat.Unavailable, Times: surfacetest.Always})
			f.startEngine()
			f.sendMessage(userMessage{User: "alice", Channel: launch, Thread: thread, Text: "and next year", Mention: true})
			f.advanceClock(time.Minute)
			f.requireOneForward("and next year")
			f.requireVisible("alice", "cannot tell whether it is private")
			f.requireHeldAnswer()
		},
	}.runCases(t)
}

func TestOwnPostsHideNoMissedMessage(t *testing.T) {
	// missFollowUp leaves a request unanswered, and adds a follow-up that the engine does not receive.
	missFollowUp := func(f *engineFixture) forward {
		thread, sent := f.startWork("alice", "draft it")
		f.advanceClock(time.Second)
		f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "a missed follow-up"})
		return sent
	}
	requireCaughtUp := func(f *engineFixture) {
		f.advanceClock(time.Second)
		f.startEngine()
		f.advanceClock(30 * time.Second)
		f.requireOneForward("a missed follow-up")
		assert.Empty(f, filterByText(f.chat.ListAllMessages(), resendRequest))
	}
	testCases{
		"a recorded post": func(f *engineFixture) {
			f.sendAgentReplies(missFollowUp(f), reply{Text: "a draft"})
			f.stopEngine()
			requireCaughtUp(f)
		},
		"a post whose attempt is unresolved": func(f *engineFixture) {
			sent := missFollowUp(f)
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.OutcomeUnknown, Stored: true})
			f.chat.InjectFailure(surfacetest.Failure{Method: "FindPost", Code: chat.Unavailable, Times: surfacetest.Always})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.stopEngine()
			requireCaughtUp(f)
		},
		"a post that was repeated": func(f *engineFixture) {
			f.updateSetup(func(setup *conversation.Setup) { setup.Surfaces["chat"] = historyOnlySurface{f.chat, f.chat} })
			sent := missFollowUp(f)
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.OutcomeUnknown, Stored: true})
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.advanceClock(30 * time.Second)
			require.Len(f, filterByText(f.chat.ListAllMessages(), "a draft"), 2)
			f.stopEngine()
			requireCaughtUp(f)
		},
		"a post by release 1": func(f *engineFixture) {
			f.sendAgentReplies(missFollowUp(f), reply{Text: "a draft"})
			f.stopEngine()
			f.convertToRelease1()
			requireCaughtUp(f)
		},
	}.runCases(t)
}
