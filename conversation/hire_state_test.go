package conversation_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
)

func (f *engineFixture) hireAuditor(brief string) (thread string) {
	f.Helper()
	thread = f.sendMention("alice", "hire @auditor: "+brief)
	f.pressConfirm("alice")
	return thread
}

// deleteRecords deletes every record of launch in tables, as retention does, and restarts the engine.
func (f *engineFixture) deleteRecords(tables ...storage.Table) {
	var change storage.Change
	for _, table := range tables {
		records, err := f.ListRecords(context.Background(), table, storage.Match{Room: launch})
		require.NoError(f, err)
		for _, record := range records {
			record.Doc = nil
			change.Records = append(change.Records, record)
		}
	}
	f.requireSuccess(f.Commit(context.Background(), &change))
	f.restartEngine()
}

func TestHireRecords(t *testing.T) {
	checkHireAgain := func(tables ...storage.Table) func(*engineFixture) {
		return func(f *engineFixture) {
			firstThread := f.hireAuditor("first job")
			f.deleteRecords(tables...)
			f.hireAuditor("second job")
			hires := f.hirer.ListForwards()
			require.Len(f, hires, 2)
			assert.Equal(f, []string{hires[0].HireID}, f.hirer.ListCancelledHires())

			f.sendReply("alice", firstThread, "stop")
			f.sendMention("alice", "hire @auditor: third job")
			f.requireVisible("alice", "already has an open hire")
		}
	}
	testCases{
		"a hire ends when its topic is deleted":  checkHireAgain(storage.Topics),
		"a hire ends when its thread is deleted": checkHireAgain(storage.AgentSessions),
		"a hire ends when both are deleted":      checkHireAgain(storage.Topics, storage.AgentSessions),
		"a follow-up ends a hire whose thread is deleted": func(f *engineFixture) {
			thread := f.hireAuditor("first job")
			f.deleteRecords(storage.AgentSessions)
			f.sendReply("alice", thread, "any news?")
			f.requireVisible("alice", "The hire of @auditor has ended")
			assert.Len(f, f.hirer.ListCancelledHires(), 1)
			assert.Empty(f, f.agent.ListForwards())
		},
		"a task event ends a hire whose topic is deleted": func(f *engineFixture) {
			f.hireAuditor("first job")
			hire := f.hirer.ListForwards()[0]
			f.deleteRecords(storage.Topics)
			f.hirer.EmitEvent(agent.Event{SessionID: hire.SessionID, Hire: &agent.HireUpdate{ID: hire.HireID, Status: "working"}})
			f.waitUntilIdle()
			assert.Equal(f, []string{hire.HireID}, f.hirer.ListCancelledHires())
		},
		"a held hire thread stays held after its records are deleted": func(f *engineFixture) {
			f.hireAuditor("first job")
			f.hirer.SendReplies(f.hirer.ListForwards()[0], reply{Text: "the payroll", Hold: true})
			f.waitUntilIdle()
			f.deleteRecords(storage.Topics, storage.AgentSessions)
			f.hireAuditor("second job")
			f.hirer.SendReplies(f.hirer.ListForwards()[1], reply{Text: "the payroll again"})
			f.waitUntilIdle()
			f.requireVisible("alice", "the payroll again")
			f.assertNotVisible("bob", "payroll")
		},
		"a hire with a file is refused": func(f *engineFixture) {
			assert.Contains(f, f.requirePrivateReply("alice", func() {
				f.mentionWithFiles("alice", "hire @auditor: check this", f.chat.AddFile("books.csv", "text/csv", []byte("1,2")))
			}), "can't have attachments")
			assert.Empty(f, f.findCards("alice", "Confirm"))
		},
		"a quote is part of the brief": func(f *engineFixture) {
			f.receiveMessage(f.chat.RecordMessage(userMessage{User: "alice", Channel: launch, Text: "hire @auditor: check this", Mention: true}, func(m *chat.Message) {
				m.Quotes = []chat.Quote{{Author: "bob", Text: "the totals differ"}}
			}))
			assert.Contains(f, f.requireCard("alice", "Confirm").Text, "the totals differ")
			f.pressConfirm("alice")
			assert.Contains(f, f.hirer.ListForwards()[0].Text, "check this\n\n> bob: the totals differ")
		},
	}.runCases(t)
}
