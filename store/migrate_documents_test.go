package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/storage"
)

// expectedRecord is a record after the migration. version is 1 if doc must be unchanged, byte for byte.
type expectedRecord struct {
	tag, doc string
	version  int
}

// assertConversion stores docsByID in the format 1 table oldTable, migrates, and compares table with expected.
func (r rawDatabase) assertConversion(oldTable string, table storage.Table, docsByID map[string]string, expected map[string]expectedRecord) {
	r.Helper()
	for id, doc := range docsByID {
		r.execSQL("INSERT INTO "+oldTable+" VALUES ('launch', $1, '', 7000000, $2)", id, []byte(doc))
	}
	records, err := r.migrateSchema().ListRecords(r.Context(), table, storage.Match{Room: "launch"})
	require.NoError(r, err)
	require.Len(r, records, len(expected))
	for _, actual := range records {
		require.Contains(r, expected, actual.ID)
		assert.Equal(r, expected[actual.ID].tag, actual.Tag, actual.ID)
		assert.Equal(r, expected[actual.ID].version, actual.Version, actual.ID)
		assert.Equal(r, time.Unix(7, 0), actual.At, "retention must not restart")
		if actual.Version == 1 {
			assert.Equal(r, docsByID[actual.ID], string(actual.Doc))
		} else {
			assert.JSONEq(r, expected[actual.ID].doc, string(actual.Doc), actual.ID)
		}
	}
}

func TestMigration_ConvertsTasks(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.assertConversion("tasks", storage.Tasks, map[string]string{
			"turn": `{"id":"turn","order":3,"lane":"forward/w","createdAt":5,"attempted":"A","trouble":{"reason":"r"},
				"forward":{"text":"<é>","aside":true,"thread":"s","round":2,"repeats":1,"told":true,"overdue":"O","retold":4}}`,
			"hire":         `{"forward":{"op":"hire","thread":"s"}}`,
			"parent":       `{"forward":{"op":"ask-parent","thread":"s"}}`,
			"end":          `{"forward":{"op":"resolve","thread":"s"}}`,
			"resume":       `{"lane":"lift/s","forward":{"op":"resume","thread":"s"}}`,
			"cancel":       `{"forward":{"op":"cancel","task":"h"}}`,
			"rate":         `{"forward":{"op":"rate","task":"h","thread":"a","score":5}}`,
			"list":         `{"forward":{"op":"list","text":"go","thread":"t","answers":"m"}}`,
			"post":         `{"delivery":{"thread":"t","answers":"m","refusal":true,"pause":true,"rewrite":true,"parked":true}}`,
			"confirmation": `{"alarm":{"due":"D","card":"c"}}`,
			"reply":        `{"alarm":{"due":"D","handles":["writer"]}}`,
			"truncated":    `{"lane":`,
			"null":         `null`,
			"wrong type":   `{"lane":"l","forward":7}`,
			"unknown":      `{"lane":"l","forward":{"op":"other"}}`,
		}, map[string]expectedRecord{
			"turn": {"turn", `{"id":"turn","order":3,"queue":"forward/w","createdAt":5,"attempted":"A","error":{"reason":"r"},"text":"<é>",
				"contextOnly":true,"session":"s","sessionAttempt":2,"resendCount":1,"noticeSent":true,"nextNoticeAt":"O","noticeCount":4}`, 2},
			"hire":   {"turn", `{"createdAt":7,"isHire":true,"session":"s"}`, 2},
			"parent": {"parent_request", `{"createdAt":7,"session":"s"}`, 2},
			"end":    {"end_session", `{"createdAt":7,"session":"s"}`, 2},
			"resume": {"resume_session", `{"createdAt":7,"queue":"resume/s","session":"s"}`, 2},
			"cancel": {"cancel_hire", `{"createdAt":7,"hireID":"h"}`, 2},
			"rate":   {"rating", `{"createdAt":7,"hireID":"h","agentID":"a","score":5}`, 2},
			"list":   {"agent_list", `{"createdAt":7,"skill":"go","thread":"t","replyToID":"m"}`, 2},
			"post": {"post", `{"createdAt":7,"thread":"t","replyToID":"m","isRejection":true,"isPauseNotice":true,"isEdit":true,
				"deadLettered":true}`, 2},
			"confirmation": {"confirmation_deadline", `{"createdAt":7,"due":"D","card":"c"}`, 2},
			"reply":        {"reply_deadline", `{"createdAt":7,"due":"D","handles":["writer"]}`, 2},
			"truncated":    {version: 1}, "null": {version: 1}, "wrong type": {version: 1}, "unknown": {version: 1},
		})
	})
}

func TestMigration_SplitsRoomState(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.execSQL("INSERT INTO states VALUES ('empty', 'state', '', 0, $1), ('damaged', 'state', '', 0, $2)", []byte(`{"desk":{}}`), []byte(`{"desk":1}`))
		raw.assertConversion("states", storage.States, map[string]string{
			"cursor": `"4"`,
			"state": `{"pauses":{"chat:launch":{"told":true}},"adopted":"A","shareable":{"writer":["s"]},"careless":{"writer":true},
				"hires":{"coder":"h"},"warned":{"chat:bob":true},"refusal":{"subject":"@writer"},"activeErrors":{"k":{"subject":"x"}},"desk":{"codes":1}}`,
		}, map[string]expectedRecord{
			"cursor":   {version: 1},
			"pauses":   {"paused", `{"pauses":{"chat:launch":{"told":true}}}`, 2},
			"errors":   {"errors", `{"errors":{"k":{"subject":"x"},"rejected/@writer":{"subject":"@writer"}}}`, 2},
			"sessions": {"", `{"shareable":{"writer":["s"]},"omitsParentID":{"writer":true},"hires":{"coder":"h"}}`, 2},
			"room":     {"", `{"lastInThreadMentionAt":"A","warned":{"chat:bob":true}}`, 2},
			"router":   {"", `{"codes":1}`, 2},
		})
		assert.Equal(raw, []string{"damaged/state"}, raw.queryColumn("SELECT room || '/' || id FROM states WHERE room <> 'launch'"))
	})
}

func TestMigration_ConvertsTopics(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.assertConversion("topics", storage.Topics, map[string]string{
			"shared": `{"roots":{"chat:launch":"m"},"works":[{"speaker":"chat:bob","crowded":true,
				"lines":[{"thread":"s","heard":"H","seq":1}],"hired":{"handle":"coder","agent":"a","task":"h"}}]}`,
			"held":    `{"roots":{"chat:launch":"m"},"works":[{},{"heldFor":"chat:bob"}]}`,
			"direct":  `{"works":[{"heldFor":"chat:bob"}]}`,
			"no work": `{"id":"t"}`,
			"damaged": `{"works":[{"speaker":"chat:bob"},{"lines":1}]}`,
		}, map[string]expectedRecord{
			"shared": {"", `{"roots":{"chat:launch":"m"},"works":[{"soleAuthor":"chat:bob","hasMultipleAuthors":true,
				"sessions":[{"id":"s","historySentUntil":"H","seq":1}],"hire":{"handle":"coder","agentID":"a","id":"h"}}]}`, 2},
			"held":    {storage.HeldTopicTag, `{"roots":{"chat:launch":"m"},"works":[{},{"heldFor":"chat:bob"}]}`, 2},
			"direct":  {"", `{"works":[{"heldFor":"chat:bob"}]}`, 2},
			"no work": {"", `{"id":"t"}`, 2},
			"damaged": {version: 1},
		})
	})
}

func TestMigration_ConvertsAgentSessions(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.assertConversion("lines", storage.AgentSessions,
			map[string]string{"s": `{"id":"s","owner":"o","members":{"owner":"a"},"retired":true,"exposed":true,"capped":true}`},
			map[string]expectedRecord{"s": {"", `{"id":"s","inboxID":"o","agentIDs":{"owner":"a"},"closedForSending":true,
				"hasUnlistedParticipant":true,"turnLimitAtMaximum":true}`, 2}})
	})
}

func TestMigration_ConvertsEveryPageAndKeepsCardTags(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		const rowCount = 250
		for table, doc := range map[string]string{"cards": `{"deed":{"verb":"accept"}}`, "topics": `{"works":[{"crowded":true}]}`} {
			raw.execSQL(fmt.Sprintf(`WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
				INSERT INTO %s SELECT 'room-' || (n %% 3), 'id-' || n, 'chat:bob', 0, $1 FROM numbers`, rowCount, table), []byte(doc))
		}
		migrated := raw.migrateSchema()
		for table, expected := range map[storage.Table]string{
			storage.Cards: `{"action":{"verb":"accept"}}`, storage.Topics: `{"works":[{"hasMultipleAuthors":true}]}`,
		} {
			records, err := migrated.ListRecords(raw.Context(), table, storage.Match{Tags: []string{"chat:bob"}})
			require.NoError(raw, err)
			require.Len(raw, records, rowCount)
			for _, actual := range records {
				require.JSONEq(raw, expected, string(actual.Doc))
			}
		}
	})
}

func TestMigration_ConvertsInputsAndValueKeys(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.execSQL("INSERT INTO inputs (key, room, at, doc) VALUES ('c', 'launch', 0, $1), ('b', 'launch', 0, $2), ('a', 'launch', 0, NULL)",
			[]byte(`{"order":{"retry":true}}`), []byte(`{"message":{"text":"order"}}`))
		for _, key := range []string{"heard/chat", "trouble/inbox/heard/x", "Heard/other"} {
			raw.execSQL("INSERT INTO settings VALUES ($1, $2, 4000000000000000000)", key, []byte(key))
		}
		migrated := raw.migrateSchema()
		inputs, err := migrated.ListInputs(raw.Context(), "launch")
		require.NoError(raw, err)
		assert.Equal(raw, []storage.Input{
			{Key: "c", Room: "launch", Version: 2, Doc: []byte(`{"control":{"retry":true}}`)},
			{Key: "b", Room: "launch", Version: 1, Doc: []byte(`{"message":{"text":"order"}}`)},
		}, inputs)
		values, err := migrated.ListByPrefix(raw.Context(), "")
		require.NoError(raw, err)
		assert.Equal(raw, map[string][]byte{
			"checkpoint/chat": []byte("heard/chat"), "error/inbox/heard/x": []byte("trouble/inbox/heard/x"), "Heard/other": []byte("Heard/other"),
		}, values)
	})
}
