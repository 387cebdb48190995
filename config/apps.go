package config

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

var (
	appNamePattern = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)
	// An app's name is also a key under each person, a prefix of links and accounts, and a route.
	reservedAppNames = []string{"name", "email", "blocked", "person", "http", "https", "jaibber", "healthz", "readyz", "metrics"}
)

func (b *builder) buildApps(entries orderedMap[*yaml.Node]) {
	if len(entries) == 0 {
		b.reportError(1, "there are no surfaces", "add `surfaces:` with an entry for "+formatAlternatives(ListTypes(b.kinds)))
	}
	for _, entry := range entries {
		name := entry.key.toLower()
		if !appNamePattern.MatchString(name) || slices.Contains(reservedAppNames, name) {
			b.rejectValue(entry.key, entry.key.String()+" is not a valid app name",
				"use up to 32 letters, digits, - and _, and none of "+strings.Join(reservedAppNames, ", "))
		}
		app := b.buildApp(name, entry.key, entry.value)
		if b.apps[name] = app; app != nil {
			b.Apps = append(b.Apps, *app)
		}
	}
}

// ListTypes returns the Type of each of kinds.
func ListTypes(kinds []surfaces.Kind) []string {
	types := make([]string, len(kinds))
	for i, kind := range kinds {
		types[i] = kind.Type
	}
	return types
}

func (b *builder) buildApp(name string, key scalar, node *yaml.Node) *App {
	if node.Tag != tagNull && !b.expectKind(node, yaml.MappingNode, name) {
		return nil
	}
	raw, settings := key, &yaml.Node{Kind: yaml.MappingNode, Line: key.line}
	for key, value := range iteratePairs(node) {
		if foldKey(key.Value) == "type" {
			b.decodeNode(value, &raw, "type")
		} else {
			settings.Content = append(settings.Content, key, value)
		}
	}
	kindIndex := slices.IndexFunc(b.kinds, func(kind surfaces.Kind) bool { return strings.EqualFold(kind.Type, raw.value) })
	if kindIndex < 0 {
		suggestion := b.suggestCandidate(raw.value, ListTypes(b.kinds))
		b.rejectValue(raw, raw.String()+" is not an app type", formatSuggestion(suggestion, "set `type:` to "+formatAlternatives(ListTypes(b.kinds))))
		if _, exists := b.apps[suggestion]; suggestion != "" && !exists {
			b.apps[suggestion] = nil
		}
		return nil
	}
	app := &App{Name: name, Kind: b.kinds[kindIndex], Settings: b.kinds[kindIndex].NewSettings()}
	b.decodeNode(settings, app.Settings, name)
	for _, validationErr := range app.Settings.Check() {
		b.rejectValue(locateKey(settings, validationErr.Key), name+": "+formatFieldError(validationErr), validationErr.Hint)
	}
	digest := sha256.New()
	digest.Write([]byte(app.Kind.Type))
	hashNode(digest, settings)
	digest.Sum(app.Fingerprint[:0])
	return app
}

func formatFieldError(validationErr settings.FieldError) string {
	if strings.Contains(validationErr.Message, validationErr.Key) {
		return validationErr.Message
	}
	return validationErr.Key + ": " + validationErr.Message
}

// locateKey returns the position of the dotted keyPath in node, or of its deepest existing ancestor.
func locateKey(node *yaml.Node, keyPath string) scalar {
	for name := range strings.SplitSeq(keyPath, ".") {
		child := findValue(node, name)
		if child == nil {
			// The key may appear to be missing because of an unset variable, which is already reported.
			return scalar{line: node.Line, isInvalid: slices.ContainsFunc(node.Content, isInvalidNode)}
		}
		node = child
	}
	return scalar{line: node.Line, isInvalid: slices.ContainsFunc(listItems(node), isInvalidNode)}
}

func isInvalidNode(node *yaml.Node) bool { return node.Tag == tagInvalid }

func hashNode(digest hash.Hash, node *yaml.Node) {
	fmt.Fprintf(digest, "%d %q", len(node.Content), node.Value)
	for _, child := range node.Content {
		hashNode(digest, child)
	}
}
