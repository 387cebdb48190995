package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"strings"
	"text/template"

	"github.com/pressly/goose/v3"
)

// Each migration has one template for both dialects.
//
//go:embed migrations
var migrationTemplates embed.FS

// dialectKeywords maps each placeholder of the templates to its SQL in each dialect.
var dialectKeywords = map[string]struct{ sqlite, postgres string }{
	// text compares bytewise. localizedText uses the database's locale, which case folding needs.
	"text":             {"TEXT", `text COLLATE "C"`},
	"localizedText":    {"TEXT", "text"},
	"integer":          {"INTEGER", "bigint"},
	"bytes":            {"BLOB", "bytea"},
	"serialPrimaryKey": {"INTEGER PRIMARY KEY AUTOINCREMENT", "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"},
	"withoutRowID":     {"WITHOUT ROWID", ""},
}

var errOlderGatewayRunning = errors.New("cannot upgrade it to format 2 while an older gateway is using it: " +
	"stop every older gateway, then run this command again")

// migrationStep is a part of a migration. The steps of one migration share a transaction.
type migrationStep func(ctx context.Context, tx *sql.Tx) error

// migrateSchema applies the pending migrations. The caller holds a lock that excludes other migrations.
// excludeGateways must fail if a gateway is running, and keep one from starting until tx ends.
func migrateSchema(ctx context.Context, db *sql.DB, sqlDialect goose.Dialect, excludeGateways migrationStep, options Options) error {
	provider, err := goose.NewProvider(sqlDialect, db, nil, goose.WithDisableGlobalRegistry(true), goose.WithGoMigrations(
		newMigration(1, newTemplateStep(sqlDialect, "00001_schema.sql.tmpl")),
		newMigration(2, excludeGateways, newTemplateStep(sqlDialect, "00002_format_2.sql.tmpl"), convertDocumentsToFormat2),
	))
	if err != nil {
		return err
	}
	storedVersion, latestVersion, err := provider.GetVersions(ctx)
	if err != nil || storedVersion == latestVersion {
		return err
	}
	if storedVersion > latestVersion {
		return fmt.Errorf("its schema is version %d, but this roomgate supports only up to %d: "+
			"upgrade roomgate, or restore a backup made by this version", storedVersion, latestVersion)
	}
	if storedVersion > 0 && options.BeforeUpgrade != nil {
		if err := options.BeforeUpgrade(storedVersion, latestVersion); err != nil {
			return err
		}
	}
	_, err = provider.Up(ctx)
	if partial, ok := errors.AsType[*goose.PartialError](err); ok && errors.Is(partial.Err, errOlderGatewayRunning) {
		return partial.Err
	}
	return err
}

func newMigration(version int64, steps ...migrationStep) *goose.Migration {
	return goose.NewGoMigration(version, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
		for _, step := range steps {
			if err := step(ctx, tx); err != nil {
				return err
			}
		}
		return nil
	}}, nil)
}

// newTemplateStep returns the step that renders the template fileName for sqlDialect and executes it.
func newTemplateStep(sqlDialect goose.Dialect, fileName string) migrationStep {
	return func(ctx context.Context, tx *sql.Tx) error {
		isPostgres := sqlDialect == goose.DialectPostgres
		functions := template.FuncMap{
			"isPostgres": func() bool { return isPostgres },
			"list":       func(values ...string) []string { return values },
		}
		for placeholder, keywords := range dialectKeywords {
			keyword := keywords.sqlite
			if isPostgres {
				keyword = keywords.postgres
			}
			functions[placeholder] = func() string { return keyword }
		}
		parsed, err := template.New(fileName).Funcs(functions).ParseFS(migrationTemplates, "migrations/"+fileName)
		if err != nil {
			return err
		}
		var script strings.Builder
		if err := parsed.Execute(&script, nil); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, script.String())
		return err
	}
}
