package conversation_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func (f *engineFixture) setRetention(retention time.Duration) {
	f.updateSetup(func(setup *conversation.Setup) { setup.Retention = retention })
}

// dumpDatabase returns every record, and the entries and inputs of launch and of alice's direct messages.
func (f *engineFixture) dumpDatabase() string {
	var dump strings.Builder
	for _, table := range []storage.Table{storage.Topics, storage.Cards, storage.Tasks, storage.States, storage.Directory} {
		records, err := f.ListRecords(f.Context(), table, storage.Match{})
		require.NoError(f, err)
		for _, record := range records {
			dump.Write(record.Doc)
		}
	}
	for _, room := range []string{launch, feed.FormatDirectRoomName("chat:alice")} {
		entries, err := f.ListEntries(f.Context(), feed.Query{Room: room, Limit: 500}, feed.Filter{})
		require.NoError(f, err)
		for _, entry := range entries {
			dump.WriteString(entry.Text + entry.Code + entry.SystemText)
		}
		inputs, err := f.ListInputs(f.Context(), room)
		require.NoError(f, err)
		for _, input := range inputs {
			dump.Write(input.Doc)
		}
	}
	return dump.String()
}

func (f *engineFixture) formatStatus(rooms ...string) string {
	status, err := f.engine.GetStatus(f.Context(), rooms...)
	require.NoError(f, err)
	text, err := json.Marshal(status)
	require.NoError(f, err)
	return string(text)
}

func TestRetention(t *testing.T) {
	const pastRetention = 2*time.Hour + 2*time.Minute
	testCases{
		"a direct message that waits for a room expires, and later ones are answered": func(f *engineFixture) {
			f.setRetention(time.Hour)
			f.addHelpdesk()
			f.sendDirectMessage("alice", "secret request")
			f.requireVisible("alice", "Which room")
			f.advanceClock(pastRetention)
			f.requireVisible("alice", "Expired and not sent: 1")
			assert.NotContains(f, f.dumpDatabase(), "secret")
			f.sendDirectMessage("alice", "a later request")
			f.pressButton("alice", f.requireCard("alice", launch), launch)
			assert.NotContains(f, f.requireOneForward("a later request").Text, "secret")
		},
		"a paused room is pruned, and its people are told once it resumes": func(f *engineFixture) {
			f.setRetention(time.Hour)
			_, sent := f.startWork("alice", "secret request")
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			f.sendMention("alice", "secret unsent")
			f.advanceClock(pastRetention)
			assert.NotContains(f, f.dumpDatabase(), "secret")
			assert.Contains(f, f.formatStatus(launch), "retention period")
			f.requireSuccess(f.chat.LeaveChannel(launch, "nina"))
			assert.Len(f, filterByText(f.chat.ListVisibleMessages("alice"), "longer than this gateway keeps messages"), 2, "one in each thread")
		},
		"a post that fails for longer than retention is reported across a restart, until retry": func(f *engineFixture) {
			f.setRetention(time.Hour)
			_, sent := f.startWork("alice", "a request")
			f.chat.InjectFailure(surfacetest.Failure{When: matchPostText("an answer"), Code: chat.Unavailable, Times: surfacetest.Always})
			f.sendAgentReplies(sent, reply{Text: "an answer"})
			f.advanceClock(pastRetention)
			f.restartEngine()
			f.requireVisible("alice", "has been deleted")
			assert.Contains(f, f.formatStatus(launch), "retention period")
			f.requireSuccess(f.engine.RetryTasks(f.Context(), ""))
			assert.Empty(f, f.getRoomStatus().Errors)
		},
		"a confirmation that expires past retention keeps no text": func(f *engineFixture) {
			f.setRetention(time.Hour)
			_, sent := f.startWork("alice", "a request")
			f.sendAgentReplies(sent, reply{Decision: &agent.Decision{Summary: "secret refund"}})
			f.stopEngine()
			f.advanceClock(3 * time.Hour)
			f.startEngine()
			f.advanceClock(2 * time.Minute)
			assert.NotContains(f, f.dumpDatabase(), "secret")
		},
		"an unused profile loses its name and email": func(f *engineFixture) {
			f.setRetention(time.Hour)
			f.chat.SetProfile("nina", identity.Profile{Name: "Nina Novak", Email: "nina@example.com", Status: identity.Member})
			f.sendDirectMessage("nina", "help")
			require.Contains(f, f.dumpDatabase(), "nina@example.com")
			f.advanceClock(pastRetention)
			assert.NotRegexp(f, "nina@example.com|Novak", f.dumpDatabase())
		},
	}.runCases(t)
}

func TestForget(t *testing.T) {
	testCases{
		"a released answer and the record of each decision stay, without the name": func(f *engineFixture) {
			_, _, answer := f.createHeldAnswer()
			f.pressButton("alice", answer, "Release")
			_, _, proposal := f.createProposal()
			f.pressButton("alice", proposal, "Accept")
			erasureCount := f.engine.GetErasureCount()
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))

			assert.Greater(f, f.engine.GetErasureCount(), erasureCount)
			assert.Contains(f, f.readWebView("bob"), "secret answer")
			assert.NotRegexp(f, "alice|move the launch", f.readWebView("bob"))
			assert.NotContains(f, f.dumpDatabase(), "secret request")
			audit, err := f.engine.ListAuditRecords(f.Context(), feed.Query{Room: launch})
			require.NoError(f, err)
			require.Len(f, audit, 2)
			assert.Equal(f, []string{"released", "accepted", "", ""}, []string{audit[0].Action, audit[1].Action, string(audit[0].Account), string(audit[1].Account)})
			hasData, err := f.engine.HasStoredData(f.Context(), "chat:alice")
			require.NoError(f, err)
			assert.False(f, hasData)
		},
		"waiting requests are erased in a room that the config no longer has": func(f *engineFixture) {
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.sendMention("alice", "secret unsent")
			f.updateSetup(func(setup *conversation.Setup) { setup.Rooms = nil })
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))
			assert.NotContains(f, f.dumpDatabase(), "secret")
		},
		"another person's answer in the same step is still posted": func(f *engineFixture) {
			_, sent := f.startWork("bob", "private: a request")
			f.stopEngine()
			event := `{"inbox":"room","event":{"thread":"` + sent.SessionID + `","reply":{"id":"1","sender":"id-writer","text":"an answer"}}}`
			f.requireSuccess(f.Commit(f.Context(), &storage.Change{Inputs: []storage.Input{{Key: "event", Room: launch, Doc: []byte(event)}}}))
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))
			f.startEngine()
			f.requireVisible("bob", "an answer")
		},
		"while no gateway runs, it erases an unhandled reply that is held for the person": func(f *engineFixture) {
			_, sent := f.startWork("alice", "private: a request")
			f.stopEngine()
			event := `{"inbox":"room","event":{"thread":"` + sent.SessionID + `","reply":{"id":"1","sender":"id-writer","text":"secret answer"}}}`
			f.requireSuccess(f.Commit(f.Context(), &storage.Change{Inputs: []storage.Input{{Key: "event", Room: launch, Doc: []byte(event)}}}))
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))
			f.startEngine()
			f.advanceClock(time.Minute)
			assert.NotContains(f, f.dumpDatabase(), "secret answer")
		},
		"while no gateway runs, it erases an unhandled message and keeps a later one": func(f *engineFixture) {
			f.stopEngine()
			f.sendMention("alice", "secret request")
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))
			f.advanceClock(time.Minute)
			f.sendMention("alice", "a later request")
			f.startEngine()
			f.requireOneForward("a later request")
			assert.NotContains(f, f.dumpDatabase(), "secret")
		},
		"a deactivated person stays blocked": func(f *engineFixture) {
			f.startWork("alice", "a request")
			f.requireSuccess(f.chat.DeactivateUser("alice"))
			f.requireSuccess(f.engine.ForgetPerson(f.Context(), "chat:alice"))
			assert.Equal(f, identity.NoRole, f.engine.GetRole("person:alice", launch))
		},
	}.runCases(t)
}
