package conversation_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/testkit/agenttest"
)

func TestForwardTimeout(t *testing.T) {
	unreachable := agent.Error{Code: agent.Unavailable, Reason: "The network is unreachable."}
	failCalls := func(f *engineFixture, method string, err agent.Error) {
		f.agent.InjectFailure(agenttest.Failure{Method: method, Err: err, Times: agenttest.Always})
	}
	// The engine is stopped during skipHours, so that a simulated day needs few retries.
	skipHours := func(f *engineFixture, hours time.Duration) {
		f.stopEngine()
		f.advanceClock(hours * time.Hour)
		f.startEngine()
	}
	testCases{
		"a request and those behind it are abandoned after 24 hours": func(f *engineFixture) {
			failCalls(f, agenttest.CreateSession, unreachable)
			thread := f.sendMention("alice", "draft it")
			f.sendReply("alice", thread, "and be brief")
			skipHours(f, 23)
			f.advanceClock(59 * time.Minute)
			f.assertNotVisible("alice", "That was not sent")
			assert.Contains(f, fmt.Sprint(f.getRoomStatus().Errors), "unreachable")
			f.advanceClock(10 * time.Minute)
			assert.Len(f, filterByText(f.chat.ListVisibleMessages("alice"), "That was not sent. It was tried for 24 hours."), 2)
			assert.Zero(f, f.getRoomStatus().Forwards)
			assert.Contains(f, fmt.Sprint(f.getRoomStatus().Errors), "given up")
			f.agent.ClearFailures()
			f.sendReply("alice", thread, "try again")
			assert.Len(f, f.agent.ListForwards(), 1)
		},
		"an unknown outcome is reported as such": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			failCalls(f, agenttest.SendMessage, agent.Error{Code: agent.OutcomeUnknown})
			f.sendReply("alice", thread, "send it")
			skipHours(f, 24)
			f.advanceClock(5 * time.Minute)
			f.requireVisible("alice", "That may not have been sent")
		},
		"one failure after long downtime does not end a request": func(f *engineFixture) {
			f.agent.InjectFailure(agenttest.Failure{Err: unreachable, Times: 3})
			f.sendMention("alice", "draft it")
			skipHours(f, 48)
			f.advanceClock(time.Minute)
			f.requireOneForward("draft it")
		},
		"a wait for an allowance or a resume does not count": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.agent.InjectFailure(agenttest.Failure{Err: unreachable, Times: 2})
			f.agent.SetSessionQuota(0, time.Now().Add(30*time.Hour))
			f.sendReply("alice", thread, "go on")
			f.sendMention("bob", "other work")
			f.agent.PauseSession(sent.SessionID, agent.PausedByOperator)
			f.advanceClock(time.Second)
			f.requireVisible("bob", "06:00 UTC on 2 January")
			skipHours(f, 29)
			failCalls(f, "", unreachable)
			f.agent.PauseSession(sent.SessionID, "")
			f.advanceClock(90 * time.Minute)
			f.agent.ClearFailures()
			f.advanceClock(time.Minute)
			f.requireOneForward("go on")
			f.requireOneForward("other work")
		},
		"a request on a paused surface is abandoned": func(f *engineFixture) {
			f.agent.SetSessionQuota(0, time.Now().Add(time.Minute))
			f.sendMention("alice", "draft it")
			f.chat.AddChannel(launch, true, "alice", "nina")
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", launch))
			skipHours(f, 23)
			assert.Equal(f, 1, f.getRoomStatus().Forwards)
			f.advanceClock(61 * time.Minute)
			assert.Zero(f, f.getRoomStatus().Forwards)
			assert.Contains(f, f.readWebView("alice"), "paused in its channel for 24 hours")
		},
		"a cancellation and a resume end too": func(f *engineFixture) {
			hireThread := f.hireAuditor("check the books")
			thread, sent := f.startWork("bob", "draft it")
			f.hirer.InjectFailure(agenttest.Failure{Method: "CancelHire", Err: unreachable, Times: agenttest.Always})
			failCalls(f, "ResumeSession", unreachable)
			f.sendReply("alice", hireThread, "stop")
			f.agent.PauseSession(sent.SessionID, agent.PausedByAgent)
			f.waitUntilIdle()
			f.sendReply("bob", thread, "resume")
			f.pressConfirm("bob")
			skipHours(f, 24)
			f.advanceClock(5 * time.Minute)
			assert.Zero(f, f.getRoomStatus().Forwards)
			assert.Len(f, filterByText(f.chat.ListVisibleMessages("bob"), "tried for 24 hours"), 2)
			f.requireVisible("alice", "could not be cancelled")
		},
	}.runCases(t)
}

func TestPausedThreadIsInStatus(t *testing.T) {
	checkErrorCleared := func(endPause func(f *engineFixture, thread string, sent forward)) func(*engineFixture) {
		return func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.agent.PauseSession(sent.SessionID, agent.PausedByAgent)
			f.waitUntilIdle()
			f.restartEngine()
			require.Len(f, f.getRoomStatus().Errors, 1)
			assert.Equal(f, "@writer", f.getRoomStatus().Errors[0].Subject)
			assert.Contains(f, f.getRoomStatus().Errors[0].Reason, sent.SessionID)
			endPause(f, thread, sent)
			f.waitUntilIdle()
			assert.Empty(f, f.getRoomStatus().Errors)
		}
	}
	testCases{
		"until the agent resumes it": checkErrorCleared(func(f *engineFixture, _ string, sent forward) { f.agent.PauseSession(sent.SessionID, "") }),
		"until its work stops":       checkErrorCleared(func(f *engineFixture, thread string, _ forward) { f.sendReply("alice", thread, "stop") }),
		"until a person resumes it": checkErrorCleared(func(f *engineFixture, thread string, _ forward) {
			f.sendReply("alice", thread, "resume")
			f.pressConfirm("alice")
		}),
		"until its record is pruned": checkErrorCleared(func(f *engineFixture, _ string, _ forward) {
			f.deleteRecords(storage.AgentSessions)
			f.requireSuccess(f.engine.RetryTasks(f.Context(), launch))
		}),
		"until its session is closed": checkErrorCleared(func(f *engineFixture, _ string, sent forward) {
			f.agent.EmitEvent(agent.Event{SessionID: sent.SessionID, AddedAgents: map[string]string{"outsider": "id-outsider"}})
		}),
	}.runCases(t)
}

func TestRestoredForwardIsNotSentAgain(t *testing.T) {
	// restoreAfterSending resets the room's work to its state while its request waited for an allowance.
	restoreAfterSending := func(f *engineFixture, agent *agenttest.Backend, sendRequest func()) {
		agent.SetSessionQuota(0, time.Now().Add(time.Minute))
		sendRequest()
		var backup storage.Change
		for _, table := range []storage.Table{storage.Tasks, storage.Topics, storage.States} {
			records, err := f.ListRecords(f.Context(), table, storage.Match{Room: launch})
			require.NoError(f, err)
			for _, record := range records {
				record.Table = table
				backup.Records = append(backup.Records, record)
			}
		}
		f.advanceClock(time.Minute)
		require.Len(f, agent.ListForwards(), 1)
		f.requireSuccess(f.Commit(f.Context(), &backup))
		f.deleteRecords(storage.AgentSessions)
		f.advanceClock(time.Minute)
		assert.Len(f, agent.ListForwards(), 1)
		agent.SendReplies(agent.ListForwards()[0], reply{Text: "it is done"})
		f.waitUntilIdle()
		f.requireVisible("alice", "it is done")
	}
	testCases{
		"a held request": func(f *engineFixture) {
			restoreAfterSending(f, f.agent, func() { f.sendMention("alice", "private: refund order 4711") })
			f.assertNotVisible("bob", "it is done")
		},
		"a hire": func(f *engineFixture) { restoreAfterSending(f, f.hirer, func() { f.hireAuditor("check the books") }) },
	}.runCases(t)
}
