package config

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/identity"
)

// ApplyBlocks returns a copy of c in which everyone whom source blocks is also blocked, even if source has
// other errors. It removes no block. The second result is false if source is not valid YAML.
func (c *Config) ApplyBlocks(source Source) (*Config, bool) {
	r := &reader{path: source.Path, getenv: source.Getenv, isPartial: true}
	r.readDotEnv(source.DotEnv)
	root := r.parseYAML(source.YAML)
	if root == nil {
		return c, false
	}
	updated := *c
	updated.Policy.People = map[string]identity.PersonConfig{}
	maps.Copy(updated.Policy.People, c.Policy.People)
	for _, section := range findValues(root, "people") {
		for _, mapping := range listItems(section) {
			for key, entry := range iteratePairs(mapping) {
				if fields := c.readPersonFields(entry); slices.ContainsFunc(fields["blocked"], isNotFalse) {
					updated.blockPerson(normalizePersonKey(key.Value), fields)
				}
			}
		}
	}
	return &updated, true
}

// isNotFalse fails closed: a misspelled value of `blocked` blocks.
func isNotFalse(node *yaml.Node) bool {
	value, valid := parseBool(node.Value)
	return value || !valid
}

// blockPerson blocks key, the email and accounts in fields, and anyone whom c lists with one of them.
func (c *Config) blockPerson(key string, fields map[string][]*yaml.Node) {
	var emails []string
	for _, node := range fields["email"] {
		if email, err := parseEmail(node.Value); err == nil {
			emails = append(emails, email)
		}
	}
	var accounts []identity.Account
	for _, app := range c.Apps {
		for _, user := range fields[app.Name] {
			if account, err := app.parseAccount(user.Value); err == nil && user.Value != "" && !isInvalidNode(user) {
				accounts = append(accounts, account)
			}
		}
	}
	for otherKey, other := range c.Policy.People {
		previousCount := len(emails) + len(accounts)
		emails = slices.DeleteFunc(emails, func(email string) bool { return email == other.Email })
		accounts = slices.DeleteFunc(accounts, func(account identity.Account) bool { return slices.Contains(other.Accounts, account) })
		if len(emails)+len(accounts) < previousCount {
			other.Blocked = true
			c.Policy.People[otherKey] = other
		}
	}
	person := c.Policy.People[key]
	person.Blocked = true
	person.Accounts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(person.Accounts, accounts))))
	c.Policy.People[key] = person
	// An entry holds one email, so each new email needs a separate entry.
	for _, email := range emails {
		byEmail := c.Policy.People[email]
		byEmail.Email, byEmail.Blocked = email, true
		c.Policy.People[email] = byEmail
	}
}

// readPersonFields groups the values in entry by the field or app name nearest to their key.
func (c *Config) readPersonFields(entry *yaml.Node) map[string][]*yaml.Node {
	names := slices.Clone(personFields)
	for _, app := range c.Apps {
		names = append(names, app.Name)
	}
	fields := map[string][]*yaml.Node{}
	for _, mapping := range listItems(entry) {
		for key, value := range iteratePairs(mapping) {
			name := findNearest(key.Value, names)
			fields[name] = append(fields[name], listItems(value)...)
		}
	}
	return fields
}

// findValues returns the value of each key in mapping that is name or a probable misspelling of it.
func findValues(mapping *yaml.Node, name string) (values []*yaml.Node) {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	for key, value := range iteratePairs(mapping) {
		if findNearest(key.Value, []string{name}) != "" {
			values = append(values, value)
		}
	}
	return values
}
