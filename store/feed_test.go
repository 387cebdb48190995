package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

type (
	query  = feed.Query
	filter = feed.Filter
)

func (d storeFixture) listEntries(q query, f filter) []entry {
	q.Room = "launch"
	entries, err := d.ListEntries(d.Context(), q, f)
	require.NoError(d, err)
	return entries
}

func (d storeFixture) listSeqs(q query, f filter) (seqs []int64) {
	for _, item := range d.listEntries(q, f) {
		seqs = append(seqs, item.Seq)
	}
	return seqs
}

func getDayStart(n int64) time.Time { return time.Unix(n*86400, 0) }

// writeHistory writes one entry a day.
func (d storeFixture) writeHistory() []*entry {
	entries := []*entry{
		{Kind: feed.KindUserMessage, Topic: "a", IsTopicRoot: true, Actor: "chat:alice", Text: "ÜBER 100% done", AuditAction: "asked", Private: true, Files: []string{"plan.txt"}},
		{Kind: feed.KindAnswer, Topic: "a", Agent: "writer", Text: "an answer", Private: true},
		{Kind: feed.KindUserMessage, Topic: "b", IsTopicRoot: true, Actor: "chat:alice", HeldFor: "chat:alice", Text: "a secret", AuditAction: "asked"},
		{Kind: feed.KindProposal, Topic: "b", HeldFor: "chat:alice", Text: "a secret answer", Code: "a secret diff"},
		{Kind: feed.KindNote, Topic: "a", OnlySurface: "chat:launch", SystemText: "only in chat"},
		{Kind: feed.KindCardUpdated, Topic: "a", Actor: "chat:alice", AuditAction: "accepted"},
	}
	for i, item := range entries {
		item.Room, item.Seq, item.At = "launch", int64(i+1), getDayStart(int64(i+1))
	}
	d.commitChange(change{Entries: append([]*entry{{Room: "other", Seq: 9, At: getDayStart(9), Text: "an answer"}}, entries...)})
	return entries
}

func TestTheFeedIsReadAsItWasWritten(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		written := d.writeHistory()
		for i, read := range d.listEntries(query{}, filter{}) {
			assert.Equal(d, *written[i], read)
		}
		bob := filter{Viewer: []identity.Account{"chat:bob", "web:bob"}, App: "web"}
		for name, item := range map[string]struct {
			query
			filter
			expected []int64
		}{
			"the newest":               {query{Limit: 2}, filter{}, []int64{5, 6}},
			"the previous page":        {query{Before: 5, Limit: 2}, filter{}, []int64{3, 4}},
			"from the start":           {query{After: -1, Limit: 2}, filter{}, []int64{1, 2}},
			"the next page":            {query{After: 2, Limit: 2}, filter{}, []int64{3, 4}},
			"a topic":                  {query{Topic: "b"}, filter{}, []int64{3, 4}},
			"topic roots":              {query{RootsOnly: true}, filter{}, []int64{1, 3}},
			"any letter case":          {query{Search: "über"}, filter{}, []int64{1}},
			"no wildcards":             {query{Search: "%"}, filter{}, []int64{1}},
			"another person's":         {query{}, bob, []int64{1, 2, 6}},
			"search as another":        {query{Search: "answer"}, bob, []int64{2}},
			"a viewer with no account": {query{Topic: "b"}, filter{Viewer: []identity.Account{}}, nil},
			"since it was opened":      {query{}, filter{SkipPrivate: true}, []int64{3, 4, 5, 6}},
			"audit actions":            {query{}, filter{AuditOnly: true}, []int64{1, 3, 6}},
		} {
			assert.Equal(d, item.expected, d.listSeqs(item.query, item.filter), name)
		}
		sizes, err := d.GetTopicSizes(d.Context(), "launch", []string{"a", "b"}, bob)
		require.NoError(d, err)
		assert.Equal(d, map[string]storage.TopicSize{"a": {Messages: 2, LastSeq: 2}}, sizes)
	})
}

func TestPruneKeepsOnlyWhatIsRecent(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		d.writeHistory()
		d.commitChange(newInputChange("handled"))
		d.commitChange(newInputChange("waiting"))
		d.commitChange(change{Handled: []string{"handled"}, Records: []record{
			{Table: storage.Topics, Room: "launch", ID: "old", At: getDayStart(1), Doc: []byte("old")},
			{Table: storage.Topics, Room: "launch", ID: "new", At: getDayStart(5), Doc: []byte("new")},
			{Table: storage.AgentSessions, Room: "launch", ID: "old", At: getDayStart(1), Doc: []byte("old")},
		}})
		require.NoError(d, d.PruneRecords(d.Context(), time.Now().Add(time.Hour), time.Time{}))
		assert.Len(d, d.listSeqs(query{}, filter{}), 6, "with no retention the feed stays")
		assert.Equal(d, []string{"waiting"}, d.listUnhandledKeys("launch"))
		assert.True(d, d.commitChange(newInputChange("handled")).Inputs[0].Inserted)

		require.NoError(d, d.PruneRecords(d.Context(), getDayStart(0), getDayStart(4)))
		assert.Equal(d, []int64{4, 5, 6}, d.listSeqs(query{}, filter{}))
		assert.Equal(d, []string{"new"}, d.listDocs(storage.Topics, storage.Match{}))
		assert.Empty(d, d.listDocs(storage.AgentSessions, storage.Match{}))

		d.commitChange(change{Records: []record{
			{Table: storage.Tasks, Room: "launch", ID: "abandoned", At: getDayStart(98), Doc: []byte("abandoned")},
			{Table: storage.Tasks, Room: "launch", ID: "expiring", At: getDayStart(99), Doc: []byte("expiring")},
		}})
		require.NoError(d, d.PruneRecords(d.Context(), getDayStart(0), getDayStart(100)))
		assert.Equal(d, []string{"expiring"}, d.listDocs(storage.Tasks, storage.Match{}), "a room has a day to expire its own tasks")
		assert.Equal(d, []entry{{Room: "launch", Seq: 6, At: getDayStart(6), Topic: "a", Kind: feed.KindEnded}}, d.listEntries(query{}, filter{}),
			"the last entry stays, empty, so that no seq is used twice")
	})
}

func TestEraseRemovesOnlyThePersonsText(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		d.writeHistory()
		card := func(id, tag string) record {
			return record{Table: storage.Cards, Room: "launch", ID: id, Tag: tag, Doc: []byte(id)}
		}
		d.commitChange(change{Records: []record{
			card("open", "chat:alice"), card("settled", storage.ClosedCardTagPrefix+"chat:alice"), card("bob's", "chat:bob"), card("shared", ""),
			{Table: storage.States, Room: feed.FormatDirectRoomName("chat:alice"), ID: "state", Doc: []byte("pending")},
		}})
		require.NoError(d, d.EraseAccounts(d.Context(), []identity.Account{"chat:alice", "web:alice"}))

		remaining := d.listEntries(query{}, filter{})
		require.Len(d, remaining, 6)
		for _, item := range remaining {
			assert.Empty(d, item.Actor)
			assert.Empty(d, item.Files)
			assert.NotRegexp(d, "secret|done", item.Text+item.Code)
		}
		assert.Equal(d, entry{
			Room: "launch", Seq: 1, At: getDayStart(1), Topic: "a", IsTopicRoot: true, Private: true, Kind: feed.KindNote, SystemText: "This message was removed.",
		}, remaining[0])
		assert.Equal(d, "an answer", remaining[1].Text)
		assert.Equal(d, "accepted", remaining[5].AuditAction)
		assert.ElementsMatch(d, []string{"bob's", "shared"}, d.listDocs(storage.Cards, storage.Match{}))
		assert.Empty(d, d.listDocs(storage.States, storage.Match{}))
	})
}

func TestPruneKeepsTheMappingsOfEveryHeldTopic(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		var records []record
		for _, topic := range []record{
			{ID: "old-held", Tag: storage.HeldTopicTag, At: getDayStart(1)}, {ID: "recent-held", Tag: storage.HeldTopicTag, At: getDayStart(5)},
			{ID: "old-shared", At: getDayStart(1)},
		} {
			topic.Table, topic.Room, topic.Doc = storage.Topics, "launch", []byte(topic.ID)
			mapping := record{Table: storage.ThreadMappings, Room: "launch", ID: topic.ID, At: getDayStart(1), Doc: []byte(`{"topic":"` + topic.ID + `"}`)}
			records = append(records, topic, mapping)
		}
		d.commitChange(change{Records: records})
		require.NoError(d, d.PruneRecords(d.Context(), getDayStart(0), getDayStart(4)))
		assert.ElementsMatch(d, []string{"old-held", "recent-held"}, d.listDocs(storage.Topics, storage.Match{}))
		assert.ElementsMatch(d, []string{`{"topic":"old-held"}`, `{"topic":"recent-held"}`}, d.listDocs(storage.ThreadMappings, storage.Match{}))
	})
}
