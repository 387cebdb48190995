package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
)

// databaseEntryPattern matches a top-level `database` key and its indented continuation lines.
var databaseEntryPattern = regexp.MustCompile(`(?mi)^["']?database["']? *:.*(\n +\S.*)*`)

// ParsePartial is Parse for a command that needs only the database. It returns the Config whenever Database is
// unambiguous, even with an error. Its other fields are then incomplete, and its apps must not be opened.
func (s Source) ParsePartial(kinds []surfaces.Kind) (*Config, error) {
	cfg, err := s.Parse(kinds)
	if err == nil {
		return cfg, nil
	}
	r := &reader{path: s.Path, getenv: s.Getenv, kinds: kinds, isPartial: true}
	r.readDotEnv(s.DotEnv)
	root := r.parseYAML(s.YAML)
	if root == nil {
		lines := strings.Join(databaseEntryPattern.FindAllString(r.content, -1), "\n")
		if lines == "" && r.content != "" && !databaseKeyPattern.MatchString(r.content) {
			lines = "database: " + defaultDatabase
		}
		if root = r.parseYAML([]byte(lines)); root == nil {
			return nil, err
		}
	}
	var file document
	r.decodeNode(root, &file, "the file")
	validator := &reader{path: s.Path}
	validator.parseDatabase(file.Database)
	if file.Database.isInvalid || len(validator.validationErrors) > 0 || len(findValues(root, "database")) > 1 ||
		!file.Database.isSet() && databaseKeyPattern.MatchString(r.content) {
		return nil, err
	}
	return r.buildConfig(&file), err
}

// databaseKeyPattern matches a `database` key at any depth outside a comment. If one exists and was
// not read, the default would be the wrong database.
var databaseKeyPattern = regexp.MustCompile(`(?mi)^[^#\n]*\bdatabase["']?\s*[:=]`)

// removeConflictingIDs removes each account and email that is listed for two people, so that `forget` with an
// invalid config cannot erase the wrong person.
func (b *builder) removeConflictingIDs(conflictingIDs map[string]bool) {
	for key, person := range b.Policy.People {
		person.Accounts = slices.DeleteFunc(person.Accounts, func(account identity.Account) bool { return conflictingIDs[string(account)] })
		if conflictingIDs[person.Email] {
			person.Email = ""
		}
		b.Policy.People[key] = person
	}
}
