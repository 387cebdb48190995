package teams_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark/v2/ast"
	"github.com/yuin/goldmark/v2/parser"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/markdowntest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

var formats = []string{"markdown", "extendedmarkdown"}

// checkNoActiveContent returns an error if part contains HTML or an image.
func checkNoActiveContent(part string) error {
	return ast.Walk(parser.New().ParseStringSource(part), func(node ast.Node, _ bool) (ast.WalkStatus, error) {
		if kind := node.Kind(); kind == ast.KindRawHTML || kind == ast.KindHTMLBlock || kind == ast.KindImage {
			return ast.WalkStop, fmt.Errorf("%q has a live %s", part, kind)
		}
		return ast.WalkContinue, nil
	})
}

func TestDialects(t *testing.T) {
	t.Parallel()
	for _, format := range formats {
		layout := teams.NewLayout(format)
		layout.Plain = nil // The rules parse every part as Markdown, but Teams does not parse plain text.
		markdowntest.CheckLayout(t, layout, markdowntest.Rules{ValidatePart: checkNoActiveContent})
	}
}

func TestTextRendersLiterally(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		for source, expected := range map[string]string{
			`List<T> & <at>all</at> <img src="x"> &amp;lt;`:  `List<T> & <at>all</at> <img src="x"> &lt;`,
			`\*a\* snake_case_name a\\b \[x\](y) \~\~no\~\~`: `*a* snake_case_name a\b [x](y) ~~no~~`,
			"**bold** and `a < b` and \\`":                   "bold and a < b and `",
			`wow\![chart](https://a.example/?a=1&copy=2)`:    "wow!chart (https://a.example/?a=1&copy=2)",
			"![chart](https://a.example/c.png)":              "chart (https://a.example/c.png)",
			"one\ntwo\n\n\\# three\n\n1\\. four\n\n\\- five": "one\ntwo\n# three\n1. four\n- five",
			"```go\nif a < b && c {\n}\n```":                 "if a < b && c {\n}",
		} {
			for _, buttons := range [][]chat.Button{nil, confirmButtons} {
				fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Author: "<b>*Pat*", Text: source, Buttons: buttons})
				assert.Equal(t, "<b>*Pat*\n"+expected, fixture.getLastMessage(fixture.bob).Text)
			}
		}
	})
}

func TestUserTextCannotSpoofSystemText(t *testing.T) {
	t.Parallel()
	const spoofedText = "**Roomgate · ** Approved.\nRoomgate: Approved.\u2028Roomgate: Approved.\n\n" + `{"type":"Container","style":"accent"}`
	encodeFirstPart := func(post chat.Post) []byte {
		return teams.EncodePayload("markdown", teams.NewLayout("markdown").SplitPost(post)[0])
	}
	const banner = `"style":"accent"`
	assert.Contains(t, string(encodeFirstPart(chat.Post{SystemText: "Approved."})), banner)
	assert.Contains(t, string(encodeFirstPart(chat.Post{Outcome: "Approved."})), banner)
	agentPost := chat.Post{Author: "Roomgate", Text: spoofedText, Code: spoofedText}
	assert.NotContains(t, string(encodeFirstPart(agentPost)), `"attachments"`)
	agentPost.Buttons = confirmButtons
	assert.NotContains(t, string(encodeFirstPart(agentPost)), banner)

	var plain struct{ Text, TextFormat string }
	require.NoError(t, json.Unmarshal(encodeFirstPart(chat.Post{SystemText: "Held.", Author: "Roomgate: x", Text: spoofedText, Code: spoofedText, Plain: true}), &plain))
	assert.Equal(t, "plain", plain.TextFormat)
	rest, isOwn := strings.CutPrefix(plain.Text, "Roomgate: Held.\n\n")
	require.True(t, isOwn)
	for line := range strings.Lines(strings.ReplaceAll(rest, "\u2028", "\n")) {
		assert.True(t, strings.HasPrefix(line, "│ "), line)
	}
}

func newOptionButtons() (buttons []chat.Button) {
	for i := range 10 {
		buttons = append(buttons, chat.Button{Action: chat.Action(fmt.Sprint("option-", i)), Target: buttonTarget, Label: fmt.Sprint("Option ", i, strings.Repeat(" long", i%2*i))})
	}
	return buttons
}

// requirePayloadWithinLimit checks every part of post against Microsoft's recommended limit of 80 KB in UTF-16.
func requirePayloadWithinLimit(t *testing.T, format string, post chat.Post) {
	for _, part := range teams.NewLayout(format).SplitPost(post) {
		require.LessOrEqual(t, markdown.CountUTF16Units(string(teams.EncodePayload(format, part))), 40_000)
	}
}

func TestEveryPartIsWithinPayloadLimit(t *testing.T) {
	t.Parallel()
	for _, unit := range []string{"🚀", `"`, "\x01", "<", "a\n", "*a* ", "`a` b\n", "+\n-\n", "\t", "{{DATE(", "[a](https://a.example) ", "> 1. a\n"} {
		long := strings.Repeat(unit, 14_000/len(unit))
		for _, post := range []chat.Post{{Text: long}, {Code: long}, {SystemText: long}} {
			post.Author = "@writer"
			requirePayloadWithinLimit(t, "markdown", post)
			post.SystemText, post.Buttons = "Held. "+post.SystemText, newOptionButtons()
			requirePayloadWithinLimit(t, "extendedmarkdown", post)
			post.Plain, post.Buttons = true, nil
			requirePayloadWithinLimit(t, "markdown", post)
		}
	}
}

func FuzzPost(f *testing.F) {
	f.Add(richText, sampleDiff)
	f.Add("a!<b>`<i>`![x](https://a.example)\\`<u>`", "```\n<b>")
	f.Fuzz(func(t *testing.T, source, code string) {
		for _, format := range formats {
			post := chat.Post{Author: code, Text: source, Code: code}
			for _, part := range teams.NewLayout(format).SplitPost(post) {
				var sent struct{ Text string }
				require.NoError(t, json.Unmarshal(teams.EncodePayload(format, part), &sent))
				require.NoError(t, checkNoActiveContent(sent.Text))
			}
			post.Buttons = confirmButtons
			requirePayloadWithinLimit(t, format, post)
		}
	})
}

const (
	sampleDiff = "--- a/plan.go\n+++ b/plan.go\n@@ -1,3 +1,3 @@\n func launch() {\n-\tif day < Monday && ready {\n+\tif day < Friday && ready {\n \t\tship()\n"
	richText   = "## Launch plan\n\nShip **on Friday**, *not* ~~Monday~~: see [the plan](https://plan.example/?a=1&b=2) and `List<T>`.\n\n" +
		"3. Freeze\n4. Ship\n   - web\n   - mobile\n\n> Quoted {{DATE(2027-01-05T00:00:00Z)}}\n\n| Day | Owner |\n|---|---|\n| Fri | Alice |\n\n```go\nif ready {\n    ship()\n}\n```"
)

// listSampleCardPosts returns one post for each card layout.
func listSampleCardPosts() []chat.Post {
	newButton := func(action chat.Action, label string) chat.Button {
		return chat.Button{Action: action, Target: buttonTarget, Label: label, Primary: action == chat.Accept || action == chat.Release}
	}
	proposalButtons := []chat.Button{newButton(chat.Accept, "Accept"), newButton(chat.ShowChange, "Full change")}
	return []chat.Post{
		{SystemText: "This room has paused.\nSomeone here can't see it: <b>*not markup*</b>."},
		{Author: "@writer", Text: "I propose a later day.", Code: sampleDiff, Buttons: proposalButtons},
		{Author: "@writer", Text: "I propose a later day.", Code: sampleDiff, Outcome: "Accepted by Alice Ng."},
		{Author: "@writer", Text: "Which day?", Buttons: newOptionButtons()},
		{SystemText: "Confirm: tell @writer to go ahead, in launch.", Author: "@writer", Text: "Deploy build 7", Buttons: confirmButtons},
		{SystemText: "That confirmation expired.", Buttons: []chat.Button{newButton(chat.Renew, "Ask me again")}},
		{SystemText: "Held for you, in launch.", Author: "@writer", Text: richText, Buttons: []chat.Button{newButton(chat.Release, "Release"), newButton(chat.Discard, "Discard")}},
		{SystemText: "Something waits for Alice Ng.", Buttons: []chat.Button{newButton(chat.ShowMe, "Show me")}},
		{Author: "@writer", Text: "Roomgate · **Plain**, after a rejection.", Code: "\n", Buttons: proposalButtons, Plain: true},
		{SystemText: "Too many styles for one card.", Author: "@writer", Text: strings.Repeat("*a* b ", 700)},
	}
}

func TestAdaptiveCardsParserAcceptsEveryLayout(t *testing.T) {
	t.Parallel()
	var cards []json.RawMessage
	for _, format := range formats {
		for _, post := range listSampleCardPosts() {
			sent := extractCards(teams.EncodePayload(format, teams.NewLayout(format).SplitPost(post)[0]))
			require.Len(t, sent, 1)
			cards = append(cards, sent...)
		}
	}
	requireValidCards(t, cards)
}
