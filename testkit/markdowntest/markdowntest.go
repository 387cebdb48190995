// Package markdowntest runs seeded property tests on a platform's dialect.
package markdowntest

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

// Rules describes how the platform parses a part.
type Rules struct {
	// HasMention reports whether a part would notify anyone. Nil means that no text can.
	HasMention func(part string) bool
	// ValidatePart, if not nil, returns any other error in part, such as a truncated entity.
	ValidatePart func(part string) error
}

// CheckLayout asserts on generated input that layout loses no text, keeps each part within its limit,
// balances fences and notifies nobody.
func CheckLayout(t *testing.T, layout markdown.Layout, rules Rules) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for iteration := range 120 {
		source := generateDocument(random, 1+iteration%12)
		checkSplit(t, source, layout.Dialect, markdown.MinLimit+random.IntN(400), rules)
	}
	for iteration := range 24 {
		post := chat.Post{
			SystemText: generateWords(random, random.IntN(3)*random.IntN(layout.Limit/8+1)),
			Author:     "@writer",
			Text:       generateDocument(random, random.IntN(3)*random.IntN(layout.Limit/100+2)),
			Code:       generateLines(random, random.IntN(3)*random.IntN(layout.Limit/40+2)),
			Buttons:    []chat.Button{{Action: chat.Accept, Label: "Accept"}},
			Plain:      iteration%4 == 0,
		}
		checkPostParts(t, layout, post, rules)
	}
}

// checkSplit checks one input. It detects lost text by comparing Greek letters and emoji, so source
// must have none in link destinations or on the first line of a fence.
func checkSplit(t *testing.T, source string, dialect markdown.Dialect, limit int, rules Rules) {
	t.Helper()
	parts := markdown.SplitText(source, dialect, limit)
	for _, part := range parts {
		require.NotEmpty(t, strings.TrimSpace(part), "a part is blank, from %q", source)
		require.LessOrEqual(t, dialect.MeasureLength(part), limit, "%q is too long, from %q", part, source)
		checkPart(t, part, dialect, rules)
	}
	require.Equal(t, extractMarkers(source), extractMarkers(strings.Join(parts, "")), "text was lost from %q", source)
}

func checkPart(t *testing.T, part string, dialect markdown.Dialect, rules Rules) {
	t.Helper()
	require.True(t, utf8.ValidString(part), "invalid UTF-8 in %q", part)
	if dialect.Code {
		require.Zero(t, strings.Count(part, "```")%2, "a fence is left open in %q", part)
	}
	if rules.HasMention != nil {
		require.False(t, rules.HasMention(part), "%q contains an active mention", part)
	}
	if rules.ValidatePart != nil {
		require.NoError(t, rules.ValidatePart(part), "in %q", part)
	}
}

func checkPostParts(t *testing.T, layout markdown.Layout, post chat.Post, rules Rules) {
	t.Helper()
	dialect := layout.GetDialect(post)
	parts := layout.SplitPost(post)
	var systemText, text, code string
	for i, part := range parts {
		rendered := []string{dialect.FormatLiteral(part.SystemText), dialect.FormatLiteral(part.Author), part.Text}
		if part.Code != "" && !part.File {
			rendered = append(rendered, dialect.FormatCodeBlock(part.Code, "diff"))
		}
		require.LessOrEqual(t, dialect.MeasureLength(strings.Join(rendered, "")), layout.Limit, "part %d is too long", i)
		for _, field := range rendered {
			checkPart(t, field, dialect, rules)
		}
		if part.Text != "" || part.Code != "" {
			require.Equal(t, post.Author, part.Author, "part %d has no Author", i)
		}
		require.Equal(t, i == len(parts)-1, len(part.Buttons) > 0, "buttons go on the last part")
		systemText, text, code = systemText+part.SystemText, text+part.Text, code+part.Code
	}
	require.Equal(t, post.SystemText, systemText)
	require.Equal(t, extractMarkers(post.Text), extractMarkers(text))
	require.Equal(t, post.Code, code)

	post.Buttons, post.Outcome = nil, "Accepted by Alice."
	last := &parts[len(parts)-1]
	last.Buttons, last.Outcome = nil, post.Outcome
	require.Equal(t, parts, layout.SplitPost(post), "closing a card changed its split points")
}

func extractMarkers(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Greek, r) || r == '🚀' {
			return r
		}
		return -1
	}, text)
}
