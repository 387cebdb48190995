package config_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/identity"
)

func newSource(yaml, env string) config.Source {
	return config.Source{Path: "roomgate.yaml", YAML: []byte(yaml), DotEnv: []byte(env)}
}

func listBlockedAccounts(cfg *config.Config) (blocked []string) {
	directory := identity.NewDirectory()
	directory.SetPolicy(cfg.Policy)
	directory.SetProfile(identity.Profile{Account: "chat:U0EVE", Status: identity.Member, Email: "eve@acme.example"})
	accounts := map[string]identity.Account{"alice": "chat:U0ALICE", "bob": "chat:80351110224678912", "eve": "chat:U0EVE"}
	for _, name := range slices.Sorted(maps.Keys(accounts)) {
		if directory.GetPerson(accounts[name]).Blocked {
			blocked = append(blocked, name)
		}
	}
	return blocked
}

func TestApplyBlocksFromInvalidConfig(t *testing.T) {
	t.Parallel()
	active, err := parseConfig(validYAML, validEnv)
	require.NoError(t, err)
	for name, c := range map[string]struct{ yaml, expected string }{
		"unrelated typo":        {editConfig(t, "bob: {", "bob: {blocked: true, ", "rooms:", "roms:"), "bob"},
		"misspelled key":        {editConfig(t, "bob: {", "Bob: {blockd: yes, ", "people:", "peple:"), "bob"},
		"misspelled value":      {editConfig(t, "bob: {", "bob: {blocked: ture, "), "bob"},
		"false":                 {editConfig(t, "bob: {", "bob: {blocked: No, "), ""},
		"repeated person":       {editConfig(t, "rooms:", "  bob: {blocked: true}\nrooms:"), "bob"},
		"repeated section":      {validYAML + "people: {bob: {blocked: true}}", "bob"},
		"second document":       {validYAML + "---\npeople: {bob: {blocked: true}}", "bob"},
		"list of people":        {"people:\n- bob: {blocked: true}", "bob"},
		"merged anchor":         {"x-gone: &gone {blocked: true}\npeople: {bob: {<<: *gone}}", "bob"},
		"new person by account": {"people: {eve: {blocked: true, Chat: [U0EVE]}}", "eve"},
		"new person by email":   {"people: {eve: {blocked: true, email: Eve@acme.example}}", "eve"},
		"renamed, same account": {"people: {ng: {blocked: true, chat: U0ALICE}}", "alice"},
		"renamed, same email":   {"people: {ng: {blocked: true, email: alice@acme.example}}", "alice"},
	} {
		t.Run(name, func(t *testing.T) {
			updated, isValidYAML := active.ApplyBlocks(newSource(c.yaml, ""))
			require.True(t, isValidYAML)
			assert.Equal(t, c.expected, strings.Join(listBlockedAccounts(updated), " "))
			assert.Equal(t, active.Policy.Rooms, updated.Policy.Rooms)
			assert.Empty(t, listBlockedAccounts(active))

			for _, laterFile := range []string{"people: {bob: {blocked: false}}", "people: ["} {
				later, _ := updated.ApplyBlocks(newSource(laterFile, ""))
				assert.Equal(t, listBlockedAccounts(updated), listBlockedAccounts(later))
			}
		})
	}
}

func TestParsePartialRequiresOnlyAnUnambiguousDatabase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ yaml, env, expected string }{
		"unset tokens":          {"database: team.db\n" + validYAML, "", "team.db"},
		"default":               {validYAML, "", "roomgate.db"},
		"misspelled key":        {"databse: team.db\n" + validYAML, "", "team.db"},
		"invalid YAML":          {"rooms: [\nDatabase: ${DB} # comment\n\tteam: x", "DB=team.db", "team.db"},
		"invalid YAML, default": {"# database: old.db\nrooms: [", "", "roomgate.db"},
		"unset variable":        {"database: ${DB}\n" + validYAML, validEnv, ""},
		"ambiguous variable":    {"database: ${DB}\n" + validYAML, "DB=a.db\nDB=b.db", ""},
		"repeated key":          {"database: a.db\n" + validYAML + "database: b.db", validEnv, ""},
		"indented key":          {validYAML + "  database: team.db", validEnv, ""},
		"invalid value":         {"database: mysql://db/x\n" + validYAML, validEnv, ""},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := newSource(c.yaml, c.env).ParsePartial(kinds)
			require.Error(t, err)
			if c.expected == "" {
				assert.Nil(t, cfg)
				return
			}
			require.NotNil(t, cfg)
			assert.Equal(t, c.expected, cfg.Database)
		})
	}
}

func TestParsePartialDropsAnAccountThatTwoPeopleClaim(t *testing.T) {
	t.Parallel()
	cfg, err := newSource(editConfig(t, `"80351110224678912"`, "U0ALICE"), validEnv).ParsePartial(kinds)
	require.Error(t, err)
	assert.Empty(t, cfg.Policy.People["alice"].Accounts)
	assert.Empty(t, cfg.Policy.People["bob"].Accounts)
}
