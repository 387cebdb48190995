package conversation_test

import (
	"database/sql"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var newFixturePath = flag.String("new-fixture", "", "write a database in today's format to this `file`, which must not exist")

// fixturePathsByVersion are databases that released versions wrote, by schema version. They are never rewritten.
var fixturePathsByVersion = map[int64]string{1: "testdata/format-1.sqlite"}

// createPendingWork stores records of every kind, most of them for unfinished work.
func createPendingWork(f *engineFixture) {
	thread, sent, _ := f.createProposal()
	f.sendReply("bob", thread, "and tell the press")
	f.sendAgentReplies(sent, reply{Text: "which day?", Question: &agent.Question{Options: []string{"Monday", "Friday"}}})
	f.sendReply("bob", thread, "reject: too early")
	f.createHeldAnswer()
	f.sendDirectMessage("olga", "a direct request")

	f.other.AddUser("ali", identity.Member)
	f.redeemLinkCode("ali", f.requestLinkCode("alice"))
	f.pressConfirm("alice")

	_, sent = f.startWork("bob", "say something forbidden")
	f.chat.InjectFailure(surfacetest.Failure{Code: chat.ContentRejected, Times: surfacetest.Always, When: matchPostText("forbidden")})
	f.sendAgentReplies(sent, reply{Text: "a forbidden word"})
	f.agent.SetSessionQuota(0, time.Now().Add(time.Hour))
	f.sendMention("bob", "private: a request that waits")
	f.requireSuccess(f.other.JoinChannel(launch, "nina"))
	f.sendReply("alice", thread, "said while paused")
}

func TestWriteNewFixture(t *testing.T) {
	path := *newFixturePath
	if path == "" {
		path = filepath.Join(t.TempDir(), "fixture.sqlite")
	}
	synctest.Test(t, func(t *testing.T) {
		f := newEngineFixture(t, storetest.SQLite(t))
		createPendingWork(f)
		f.stopEngine()
		require.NoError(t, store.BackupSQLite(t.Context(), f.dsn, path))
	})
	synctest.Test(t, func(t *testing.T) { finishPendingWork(newEngineFixture(t, copyFixture(t, path))) })
}

func TestEveryReleasedFormatIsMigrated(t *testing.T) {
	t.Parallel()
	for version := range fixturePathsByVersion {
		t.Run(fmt.Sprint("format ", version), func(t *testing.T) {
			runOnReleasedFormat(t, version, func(f *engineFixture) {
				f.startEngine()
				finishPendingWork(f)
			})
		})
	}
}

// runOnReleasedFormat runs test on each database, filled from the fixture of version. The engine is not started.
func runOnReleasedFormat(t *testing.T, version int64, test func(f *engineFixture)) {
	storetest.Each(t, func(t *testing.T, dsn string) {
		if file := copyFixture(t, fixturePathsByVersion[version]); store.IsPostgres(dsn) {
			loadIntoPostgres(t, file, dsn, version)
		} else {
			dsn = file
		}
		synctest.Test(t, func(t *testing.T) { test(newStoppedFixture(t, dsn)) })
	})
}

// recreateFormat1Sessions gives the back end the sessions, ids and inbox events that the format 1
// fixture refers to, and returns the first message of each session.
func (f *engineFixture) recreateFormat1Sessions() []forward {
	for _, replyCount := range []int{2, 1, 0, 1} {
		turn := agent.Turn{ID: fmt.Sprint("turn-", len(f.agent.ListForwards())), Handles: []string{"writer"}, Input: agent.Input{Text: "sent by release 1"}}
		_, err := f.agent.RunTurn(f.Context(), turn, nil)
		require.NoError(f, err)
		f.agent.SendReplies(f.getLastForward(), slices.Repeat([]reply{{Text: "already read by release 1"}}, replyCount)...)
	}
	return f.agent.ListForwards()
}

func TestFormat1PendingWorkIsFinishedAfterMigration(t *testing.T) {
	// These are the targets of the buttons that release 1 posted.
	const proposalTarget, heldAnswerTarget = "00dc6acf-ac00-7004-9c67-bc8c3d3f76f4", "00dc6acf-ac00-7014-b177-f8d746b19617"
	t.Parallel()
	runOnReleasedFormat(t, 1, func(f *engineFixture) {
		firstMessages := f.recreateFormat1Sessions()
		proposalRequest, unansweredRequest := firstMessages[0], firstMessages[2]
		require.Equal(f, []string{"room-thread-1", "room-thread-8"}, []string{proposalRequest.SessionID, unansweredRequest.SessionID})
		f.startEngine()
		f.advanceClock(time.Minute)
		sendPress := func(press chat.Press) {
			press.App, press.ID, press.Account = "chat", string(press.Action), "chat:alice"
			_, err := f.engine.Press(f.Context(), press)
			f.requireSuccess(err)
		}
		// The platform is new, so an edit of an old card could overwrite a new post. Read the posts as they were sent.
		listDestinations := func(text string) (destinations []chat.Destination) {
			for _, post := range f.chat.ListPosts() {
				if strings.Contains(post.Text, text) {
					destinations = append(destinations, post.Destination)
				}
			}
			return destinations
		}

		sendPress(chat.Press{Action: chat.Accept, Target: proposalTarget, Channel: launch, Thread: "m000001"})
		assert.Equal(f, proposalRequest.SessionID, f.requireOneForward("accepted").SessionID)
		assert.Contains(f, f.readWebView("vera"), "Accepted by alice")

		assert.Empty(f, listDestinations("secret answer"))
		sendPress(chat.Press{Action: chat.Release, Target: heldAnswerTarget, Thread: "p000008"})
		assert.Equal(f, []chat.Destination{{Channel: launch, Thread: "m000006"}}, listDestinations("secret answer"))
		assert.Contains(f, f.readWebView("vera"), "secret answer")

		awaitingCount := f.getRoomStatus().AwaitingReply
		f.sendAgentReplies(unansweredRequest, reply{Text: "a late answer"})
		assert.Equal(f, []chat.Destination{{User: "olga"}}, listDestinations("a late answer"))
		assert.NotContains(f, f.readWebView("vera"), "a late answer")
		assert.Equal(f, awaitingCount-1, f.getRoomStatus().AwaitingReply)

		f.sendAgentReplies(f.requireOneForward("a request that waits"), reply{Text: "an answer for bob"})
		assert.Equal(f, []chat.Destination{{User: "bob"}}, listDestinations("an answer for bob"))
		assert.Empty(f, listDestinations("already read"), "the inbox cursor is kept")
	})
}

func finishPendingWork(f *engineFixture) {
	f.advanceClock(2 * time.Minute)
	for _, text := range []string{"move the launch", "a proposal", "+Friday", "and tell the press", "which day?", "a forbidden word"} {
		assert.Contains(f, f.readWebView("vera"), text)
	}
	assert.NotRegexp(f, "secret|direct request|request that waits", f.readWebView("vera"))
	assert.Contains(f, f.readWebView("alice"), "secret answer")
	assert.Equal(f, identity.Editor, f.engine.GetRole("other:ali", launch))
	audit, err := f.engine.ListAuditRecords(f.Context(), feed.Query{Room: launch})
	require.NoError(f, err)
	assert.Len(f, audit, 7)

	f.requireOneForward("a request that waits")
	assert.Len(f, filterByText(f.other.ListAllMessages(), "said while paused"), 1)
	require.Len(f, f.getRoomStatus().DeadLetters, 1)
	f.retryTasks()
	f.requireVisible("bob", "a forbidden word")
	assert.False(f, f.receiveMessage(chat.Message{App: "chat", Channel: launch, ID: "m000001", Account: "chat:alice", MentionsBot: true}), "a redelivery")

	// The edit comes first: this platform restarts its post ids, so a new one could take the card's id.
	for i, person := range []string{"bob", "alice"} {
		action := []chat.Action{chat.Confirm, chat.Release}[i]
		account := identity.NewListedAccount(person)
		waiting, err := f.engine.ListWaitingItems(f.Context(), "page", account)
		require.NoError(f, err)
		require.Len(f, waiting, 1)
		_, err = f.engine.Press(f.Context(), chat.Press{App: "page", ID: person, Account: account, Channel: launch, Action: action, Target: waiting[0].Card})
		f.requireSuccess(err)
	}
	f.requireVisible("vera", "secret answer")
	assert.Contains(f, f.readWebView("vera"), "Rejected by bob")
}

func copyFixture(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	file := storetest.SQLite(t)
	require.NoError(t, os.WriteFile(file, content, 0o600))
	return file
}

// loadIntoPostgres puts a fixture's rows into that version's schema, since both databases store the same rows.
func loadIntoPostgres(t *testing.T, file, dsn string, version int64) {
	from, to := storetest.OpenSQL(t, file), storetest.OpenSQL(t, dsn)
	defer from.Close()
	defer to.Close()
	storetest.CreateReleasedSchema(t, dsn, version)

	for _, table := range queryRows(t, from, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'goose%' AND name NOT LIKE 'sqlite%'") {
		for _, row := range queryRows(t, from, fmt.Sprint("SELECT * FROM ", table["name"])) {
			if table["name"] == "inputs" {
				delete(row, "id")
			}
			var columns, parameters []string
			var values []any
			for column, value := range row {
				columns, values = append(columns, column), append(values, value)
				parameters = append(parameters, fmt.Sprint("$", len(values)))
			}
			_, err := to.Exec(fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table["name"], strings.Join(columns, ","), strings.Join(parameters, ",")), values...)
			require.NoError(t, err)
		}
	}
}

func queryRows(t *testing.T, db *sql.DB, query string) (all []map[string]any) {
	rows, err := db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	for rows.Next() {
		values := make([]any, len(columns))
		for i := range values {
			values[i] = new(any)
		}
		require.NoError(t, rows.Scan(values...))
		row := map[string]any{}
		for i, column := range columns {
			row[column] = *values[i].(*any)
		}
		all = append(all, row)
	}
	require.NoError(t, rows.Err())
	return all
}
