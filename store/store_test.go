package store_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
)

type (
	change = storage.Change
	input  = storage.Input
	record = storage.Record
	entry  = feed.Entry
)

// storeFixture is an open store whose helpers fail the test on any error.
type storeFixture struct {
	*testing.T
	*store.Store
	dsn string
}

func openStore(t *testing.T, dsn string, options store.Options) storeFixture {
	t.Helper()
	opened, err := store.Open(t.Context(), dsn, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return storeFixture{t, opened, dsn}
}

func runOnBothDatabases(t *testing.T, test func(d storeFixture)) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) { test(openStore(t, dsn, store.Options{LeaseTTL: time.Hour})) })
}

func (d storeFixture) commitChange(c change) change {
	d.Helper()
	require.NoError(d, d.Commit(d.Context(), &c))
	return c
}

func (d storeFixture) listUnhandledKeys(room string) (keys []string) {
	inputs, err := d.ListInputs(d.Context(), room)
	require.NoError(d, err)
	for _, item := range inputs {
		keys = append(keys, item.Key)
	}
	return keys
}

func (d storeFixture) listDocs(table storage.Table, match storage.Match) (docs []string) {
	records, err := d.ListRecords(d.Context(), table, match)
	require.NoError(d, err)
	for _, item := range records {
		docs = append(docs, string(item.Doc))
	}
	return docs
}

func (d storeFixture) execSQL(statement string) {
	driver := map[bool]string{true: "pgx", false: "sqlite"}[store.IsPostgres(d.dsn)]
	raw, err := sql.Open(driver, d.dsn)
	require.NoError(d, err)
	defer raw.Close()
	_, err = raw.Exec(statement)
	require.NoError(d, err)
}

func newInputChange(key string) change {
	return change{Inputs: []input{{Key: key, Room: "launch", Doc: []byte("{}")}}}
}

func TestInputIsInsertedOnceUntilItIsDropped(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		assert.True(d, d.commitChange(newInputChange("b")).Inputs[0].Inserted)
		assert.True(d, d.commitChange(newInputChange("a")).Inputs[0].Inserted)
		assert.False(d, d.commitChange(newInputChange("b")).Inputs[0].Inserted)
		assert.Equal(d, []string{"b", "a"}, d.listUnhandledKeys("launch"))

		d.commitChange(change{Handled: []string{"a"}, Dropped: []string{"b"}})
		assert.Empty(d, d.listUnhandledKeys("launch"))
		assert.False(d, d.commitChange(newInputChange("a")).Inputs[0].Inserted)
		assert.True(d, d.commitChange(newInputChange("b")).Inputs[0].Inserted)
	})
}

// An agent's replies are committed a page at a time, and must be read back in the order of the page.
func TestInputsOfOneChangeKeepTheirOrder(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		var page change
		keys := []string{"m", "z", "a", "k"}
		for _, key := range keys {
			page.Inputs = append(page.Inputs, newInputChange(key).Inputs...)
		}
		d.commitChange(page)
		assert.Equal(d, keys, d.listUnhandledKeys("launch"))
	})
}

func TestConcurrentChangesShareCommitsAndOneOfEachDuplicateIsInserted(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		stores := []storeFixture{d, openStore(d.T, d.dsn, store.Options{})}
		var insertedCount atomic.Int64
		var group sync.WaitGroup
		for i := range 1200 {
			group.Go(func() {
				duplicate := newInputChange(strconv.Itoa(i / 4))
				if assert.NoError(d, stores[i%2].Commit(d.Context(), &duplicate)) && duplicate.Inputs[0].Inserted {
					insertedCount.Add(1)
				}
			})
		}
		group.Wait()
		assert.EqualValues(d, 300, insertedCount.Load())
		assert.Less(d, d.GetCounters()["store_commits"], d.GetCounters()["store_changes"])
	})
}

func TestAChangeIsAtomic(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		taken := []*entry{{Room: "launch", Seq: 1}}
		d.commitChange(change{Entries: taken})
		conflicting := newInputChange("a")
		conflicting.Entries = taken
		require.Error(d, d.Commit(d.Context(), &conflicting))
		assert.Empty(d, d.listUnhandledKeys("launch"))
		d.commitChange(newInputChange("a"))
	})
}

func TestNoTextCanFailACommit(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		const invalidText = "a\x00b\xff'); DROP TABLE feed; --"
		c := newInputChange(invalidText)
		c.Entries = []*entry{{Room: "launch", Seq: 1, Topic: invalidText, Text: invalidText}}
		c.Records = []record{{Table: storage.Topics, Room: "launch", ID: invalidText, Doc: []byte("topic")}}
		assert.True(d, d.commitChange(c).Inputs[0].Inserted)
		assert.Equal(d, []string{"topic"}, d.listDocs(storage.Topics, storage.Match{Room: "launch", IDs: []string{invalidText, "other"}}))
		assert.Equal(d, []int64{1}, d.listSeqs(query{Topic: invalidText, Search: invalidText}, filter{}))
	})
}

func TestRecords(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		newMapping := func(room, id, tag, doc string, at int64) record {
			r := record{Table: storage.ThreadMappings, Room: room, ID: id, Tag: tag, At: time.Unix(at, 0)}
			if doc != "" {
				r.Doc = []byte(doc)
			}
			return r
		}
		d.commitChange(change{Records: []record{
			newMapping("a", "x/1", "", "replaced", 1), newMapping("a", "x/1", "", "one", 30), newMapping("a", "x/2", "slack", "two", 20),
			newMapping("a", "x/3", "", "old", 5), newMapping("a", "y/1", "", "deleted", 40), newMapping("b", "x/1", "slack", "other room", 50),
		}})
		d.commitChange(change{Records: []record{newMapping("a", "y/1", "", "", 0)}})
		assert.ElementsMatch(d, []string{"one", "two", "old"}, d.listDocs(storage.ThreadMappings, storage.Match{Room: "a"}))
		assert.ElementsMatch(d, []string{"two", "other room"}, d.listDocs(storage.ThreadMappings, storage.Match{Tags: []string{"slack", "teams"}}))
		assert.Empty(d, d.listDocs(storage.ThreadMappings, storage.Match{IDs: []string{}}))

		recent, err := d.ListRecentRecords(d.Context(), storage.ThreadMappings, "a", "x/", time.Unix(10, 0))
		require.NoError(d, err)
		require.Len(d, recent, 2)
		assert.Equal(d, []string{"x/1", "x/2"}, []string{recent[0].ID, recent[1].ID})
	})
}

func TestBacklogListsRoomsWithInputsOrTasks(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		d.commitChange(newInputChange("a"))
		d.commitChange(newInputChange("b"))
		d.commitChange(change{Handled: []string{"a"}, Records: []record{{Table: storage.Tasks, Room: "help", ID: "t", Doc: []byte("{}")}}})
		backlog, err := d.CountBacklog(d.Context())
		require.NoError(d, err)
		assert.Equal(d, map[string]int{"launch": 1, "help": 0}, backlog)
	})
}

func TestValuesAreUpdatedAtomicallyAndExpire(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		setValue := func(key string, ttl time.Duration, value []byte) {
			require.NoError(d, d.UpdateValue(d.Context(), key, ttl, func([]byte) ([]byte, error) { return value, nil }))
		}
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				assert.NoError(d, d.UpdateValue(d.Context(), "a/count", 0, func(old []byte) ([]byte, error) { return append(old, '|'), nil }))
			})
		}
		group.Wait()
		setValue("a/expired", -time.Second, []byte("gone"))
		setValue("a/renewed", -time.Second, []byte("gone"))
		setValue("a/renewed", time.Hour, []byte("back"))
		setValue("a/empty", 0, []byte{})
		setValue("a/deleted", 0, []byte{})
		setValue("a/deleted", 0, nil)
		setValue("b/other", 0, []byte("elsewhere"))
		values, err := d.ListByPrefix(d.Context(), "a/")
		require.NoError(d, err)
		assert.Equal(d, map[string][]byte{"a/count": []byte("||||||||||||||||||||"), "a/renewed": []byte("back"), "a/empty": {}}, values)
	})
}

func TestProcessesThatStartTogetherMigrateOnce(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		var group sync.WaitGroup
		for i := range 6 {
			group.Go(func() {
				opened, err := store.Open(t.Context(), dsn, store.Options{})
				if assert.NoError(t, err) {
					assert.NoError(t, opened.Commit(t.Context(), new(newInputChange(fmt.Sprint(i)))))
					assert.NoError(t, opened.Close())
				}
			})
		}
		group.Wait()
		assert.Len(t, openStore(t, dsn, store.Options{}).listUnhandledKeys("launch"), 6)
	})
}

func TestASchemaThatIsTooNewIsRefused(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		d.execSQL("INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)")
		_, err := store.Open(d.Context(), d.dsn, store.Options{})
		assert.ErrorContains(d, err, "version 999")
		assert.ErrorContains(d, err, "upgrade roomgate")
	})
}

func TestAnErrorNeverQuotesThePassword(t *testing.T) {
	for _, dsn := range []string{"postgres://me:hunter2@127.0.0.1:1/team", "postgres://me:hunter2%zz@127.0.0.1:1/team"} {
		_, err := store.Open(t.Context(), dsn, store.Options{})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOneGatewayAtATimeUsesASQLiteFileThatOnlyItsOwnerReads(t *testing.T) {
	t.Parallel()
	first := openStore(t, storetest.SQLite(t), store.Options{Gateway: true})
	_, err := store.Open(t.Context(), first.dsn, store.Options{Gateway: true})
	assert.ErrorContains(t, err, "another gateway")
	info, err := os.Stat(first.dsn)
	require.NoError(t, err)
	assert.Zero(t, info.Mode().Perm()&0o077)

	token := first.acquireLease()
	assert.Equal(t, []int{3}, first.claimShards(token, 3))
	require.NoError(t, first.Close())
	second := openStore(t, first.dsn, store.Options{Gateway: true})
	assert.Equal(t, []int{3}, second.claimShards(second.acquireLease(), 3), "a restart waits for no lease")
}

func TestAnotherProcessNotifiesAListener(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		isGateway, command := openStore(t, dsn, store.Options{Gateway: true}), openStore(t, dsn, store.Options{})
		ctx, stop := context.WithCancel(t.Context())
		notifications := make(chan storage.Notification, 4000)
		var listening sync.WaitGroup
		listening.Go(func() {
			isGateway.ListenForNotifications(ctx, func(notification storage.Notification) { notifications <- notification })
		})
		defer listening.Wait()
		defer stop()
		require.Equal(t, storage.NotifyAll, (<-notifications).Kind, "it may have missed some before it listened")

		// Far more than one notification holds.
		var many change
		for i := range 2000 {
			many.Notifications = append(many.Notifications, storage.Notification{Kind: storage.NotifyInputs, Subject: fmt.Sprint("room", i)})
		}
		command.commitChange(many)
		for _, sent := range many.Notifications {
			actual := <-notifications
			if actual.Kind == storage.NotifyAll {
				return
			}
			require.Equal(t, sent, actual)
		}
	})
}

func TestRejectedChangeFailsAloneInItsBatch(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		d.commitChange(change{Entries: []*entry{{Room: "room-7", Seq: 1}}})
		errs := make([]error, 50)
		var commits sync.WaitGroup
		for i := range errs {
			commits.Go(func() {
				errs[i] = d.Commit(d.Context(), &change{Entries: []*entry{{Room: "room-" + strconv.Itoa(i), Seq: 1}}})
			})
		}
		commits.Wait()
		for i, err := range errs {
			assert.Equal(d, i == 7, err != nil, "change %d: %v", i, err)
			assert.NotErrorIs(d, err, storage.ErrOutcomeUnknown)
		}
	})
}
