package store_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
)

// rawDatabase runs SQL on a database without migrating it.
type rawDatabase struct {
	*testing.T
	dsn string
}

func runOnFormat1(t *testing.T, test func(raw rawDatabase)) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		storetest.CreateReleasedSchema(t, dsn, 1)
		test(rawDatabase{t, dsn})
	})
}

func (r rawDatabase) execSQL(statement string, args ...any) {
	r.Helper()
	connection := storetest.OpenSQL(r, r.dsn)
	defer connection.Close()
	_, err := connection.Exec(statement, args...)
	require.NoError(r, err)
}

func (r rawDatabase) queryColumn(statement string) (values []string) {
	r.Helper()
	connection := storetest.OpenSQL(r, r.dsn)
	defer connection.Close()
	rows, err := connection.Query(statement)
	require.NoError(r, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(r, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(r, rows.Err())
	return values
}

func (r rawDatabase) migrateSchema() *store.Store {
	r.Helper()
	opened, err := store.Open(r.Context(), r.dsn, store.Options{})
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, opened.Close()) })
	return opened
}

// describeSchema returns the definitions of all schema objects, without whitespace and schema names.
func (r rawDatabase) describeSchema() []string {
	statement := "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL"
	if store.IsPostgres(r.dsn) {
		statement = `
			SELECT concat_ws('|', relname, reloptions, attnum, attname, atttypid, attcollation, attnotnull, attidentity, atthasdef)
				FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid WHERE relnamespace = current_schema()::regnamespace AND attnum > 0
			UNION ALL SELECT pg_get_indexdef(oid) FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'i'
			UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = current_schema()::regnamespace
			UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = current_schema()::regnamespace`
	}
	ignored := regexp.MustCompile(`\s+|roomgate_test_\w+`)
	definitions := r.queryColumn(statement)
	for i, definition := range definitions {
		definitions[i] = ignored.ReplaceAllString(definition, "")
	}
	return definitions
}

func TestMigration_NewAndUpgradedDatabasesHaveTheSameSchema(t *testing.T) {
	runOnFormat1(t, func(upgraded rawDatabase) {
		created := rawDatabase{upgraded.T, storetest.SQLite(upgraded)}
		if store.IsPostgres(upgraded.dsn) {
			created.dsn = storetest.PostgresSchema(upgraded)
		}
		upgraded.migrateSchema()
		created.migrateSchema()
		require.NotEmpty(upgraded, created.describeSchema())
		assert.ElementsMatch(upgraded, upgraded.describeSchema(), created.describeSchema())
	})
}

func TestMigration_IsRefusedWhileAnOlderGatewayRuns(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.execSQL("INSERT INTO holders (process, policy, client, expires) VALUES ('old', '', '', 4000000000000000000)")
		raw.execSQL("INSERT INTO leases (shard, term) VALUES (0, 1)")
		killGateway := func() { raw.execSQL("UPDATE holders SET expires = 1") }
		if !store.IsPostgres(raw.dsn) {
			lock := flock.New(raw.dsn + "-lock")
			require.NoError(raw, lock.Lock())
			killGateway = func() { require.NoError(raw, lock.Close()) }
		}
		expectedSchema := raw.describeSchema()
		for _, isGateway := range []bool{false, true} {
			_, err := store.Open(raw.Context(), raw.dsn, store.Options{Gateway: isGateway})
			require.Error(raw, err)
			assert.Regexp(raw, "(an older|another) gateway is using it: stop", err.Error())
		}
		assert.ElementsMatch(raw, expectedSchema, raw.describeSchema())

		killGateway()
		migrated := raw.migrateSchema()
		token, _, err := migrated.AcquireLease(raw.Context(), "new", "")
		require.NoError(raw, err)
		assert.EqualValues(raw, 2, token, "fencing tokens keep increasing")
		claimed, err := migrated.ClaimShards(raw.Context(), token, []int{0})
		require.NoError(raw, err)
		assert.Equal(raw, []int{0}, claimed)
		assert.Equal(raw, []string{"2"}, raw.queryColumn("SELECT version FROM holders"))
	})
}

func TestMigration_FeedKindColumnMatchesTheDocument(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		for i, doc := range []string{`{"kind":"said","note":"é\u0000"}`, `{"kind":"confirmation"}`, "\xff damaged"} {
			raw.execSQL("INSERT INTO feed VALUES ('launch', $1, 0, '', 0, '', '', 'chat:alice', '', $2)", i+1, []byte(doc))
		}
		migrated := raw.migrateSchema()
		require.NoError(raw, migrated.Commit(raw.Context(), &storage.Change{Entries: []*feed.Entry{{Room: "launch", Seq: 4, Kind: feed.KindAnswer}}}))
		const selectKinds = "SELECT kind FROM feed ORDER BY seq"
		assert.Equal(raw, []string{"said", "confirmation", "", "answer"}, raw.queryColumn(selectKinds))
		require.NoError(raw, migrated.EraseAccounts(raw.Context(), []identity.Account{"chat:alice"}))
		assert.Equal(raw, "note", raw.queryColumn(selectKinds)[0])
	})
}

func TestMigration_WritesStoreTheDocumentVersion(t *testing.T) {
	runOnFormat1(t, func(raw rawDatabase) {
		raw.execSQL("INSERT INTO routes VALUES ('launch', 'kept', '', 0, $1), ('launch', 'replaced', '', 0, $1)", []byte("{}"))
		migrated := raw.migrateSchema()
		require.NoError(raw, migrated.Commit(raw.Context(), &storage.Change{
			Inputs: []storage.Input{{Key: "key", Room: "launch", Doc: []byte("{}")}},
			Records: []storage.Record{
				{Table: storage.Routes, Room: "launch", ID: "replaced", Doc: []byte("{}")},
				{Table: storage.Routes, Room: "launch", ID: "inserted", Doc: []byte("{}")},
			},
		}))
		records, err := migrated.ListRecords(raw.Context(), storage.Routes, storage.Match{})
		require.NoError(raw, err)
		versions := map[string]int{}
		for _, stored := range records {
			versions[stored.ID] = stored.Version
		}
		assert.Equal(raw, map[string]int{"kept": 1, "replaced": storage.DocumentVersion, "inserted": storage.DocumentVersion}, versions)
		inputs, err := migrated.ListInputs(raw.Context(), "launch")
		require.NoError(raw, err)
		require.Len(raw, inputs, 1)
		assert.Equal(raw, storage.DocumentVersion, inputs[0].Version)
	})
}

func TestBackupSQLite_KeepsTheFormatOfTheOriginal(t *testing.T) {
	t.Parallel()
	original, backup := rawDatabase{t, storetest.SQLite(t)}, rawDatabase{t, storetest.SQLite(t)}
	require.ErrorContains(t, store.BackupSQLite(t.Context(), original.dsn, backup.dsn), original.dsn)
	assert.NoFileExists(t, original.dsn)
	assert.NoFileExists(t, backup.dsn)

	storetest.CreateReleasedSchema(t, original.dsn, 1)
	original.execSQL("INSERT INTO settings VALUES ('key', 'value', 0)")
	require.NoError(t, store.BackupSQLite(t.Context(), original.dsn, backup.dsn))
	assert.Equal(t, []string{"value"}, backup.queryColumn("SELECT value FROM settings"))
	assert.Equal(t, []string{"value"}, original.queryColumn("SELECT value FROM settings"))
	assert.ErrorIs(t, store.BackupSQLite(t.Context(), original.dsn, backup.dsn), os.ErrExist)
}
