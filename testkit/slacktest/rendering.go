package slacktest

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

var (
	escapeText   = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	unescapeText = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">").Replace
	mentionToken = regexp.MustCompile(`<(?:@[UW]|!(?:here|channel|everyone|subteam))[^<>]*>`)
	bareMention  = regexp.MustCompile(`\B@(?:here|channel|everyone)\b`)
)

// Button is a button on a message.
type Button struct {
	ActionID, Value, Label string
}

func (m Message) parseBlocks() []node {
	if m.parsed != nil {
		return m.parsed
	}
	var blocks []node
	_ = json.Unmarshal(m.Blocks, &blocks) // checked when the message was posted
	return blocks
}

// GetVisibleText returns the displayed text, with formatting delimiters and without button labels. Blocks
// take precedence over the top-level text.
func (m Message) GetVisibleText() string {
	if m.Blocks == nil || m.BotID != BotID {
		return unescapeText(m.Text)
	}
	return m.GetBlockText("section", "context", "header", "markdown", "rich_text")
}

// GetBlockText returns the text of the blocks whose type is in types, one line per text element.
func (m Message) GetBlockText(types ...string) string {
	var lines []string
	for _, block := range m.parseBlocks() {
		if slices.Contains(types, block.Type) {
			block.visitNodes(func(n *node) {
				if n.Type == "text" {
					lines = append(lines, n.Text.value)
				} else if n.Text.value != "" {
					lines = append(lines, unescapeText(n.Text.value))
				}
			})
		}
	}
	return strings.Join(lines, "\n")
}

// styledSpans matches each kind of mrkdwn span. Slack requires whitespace, a zero-width space or
// ASCII punctuation outside both delimiters.
var styledSpans = func() (patterns []*regexp.Regexp) {
	const boundary = `[\s\x{200b}[:punct:]]`
	for _, mark := range []string{`\*`, "_", "~", "`"} {
		patterns = append(patterns, regexp.MustCompile(`(^|`+boundary+`)`+mark+`([^\n`+mark+`]+)`+mark+`($|`+boundary+`)`))
	}
	return patterns
}()

// RenderText returns [Message.GetVisibleText] without zero-width spaces and without the inline delimiters
// that Slack turns into formatting. A delimiter that remains is visible to the reader.
func (m Message) RenderText() string {
	text := m.GetVisibleText()
	// Adjacent spans share one boundary character, so a single pass skips every second span.
	for range 2 {
		for _, pattern := range styledSpans {
			text = pattern.ReplaceAllString(text, "$1$2$3")
		}
	}
	return strings.ReplaceAll(text, "\u200b", "")
}

// ListButtons lists the message's buttons.
func (m Message) ListButtons() []Button {
	var buttons []Button
	for _, block := range m.parseBlocks() {
		block.visitNodes(func(n *node) {
			if n.Type == "button" {
				buttons = append(buttons, Button{ActionID: n.ActionID, Value: n.Value, Label: unescapeText(n.Text.object.Text.value)})
			}
		})
	}
	return buttons
}

// ListPings lists the mentions in the message that would notify someone.
func (m Message) ListPings() []string {
	var pings []string
	collectMentions := func(text string, linksNames bool) {
		if strings.Contains(text, "<") {
			pings = append(pings, mentionToken.FindAllString(text, -1)...)
		}
		if linksNames && strings.Contains(text, "@") {
			pings = append(pings, bareMention.FindAllString(text, -1)...)
		}
	}
	collectMentions(m.Text, m.linkNames)
	for _, block := range m.parseBlocks() {
		block.visitNodes(func(n *node) {
			switch n.Type {
			case "mrkdwn", "markdown":
				collectMentions(n.Text.value, n.Verbatim == nil || !*n.Verbatim)
			case "broadcast", "user", "usergroup":
				pings = append(pings, n.Type)
			}
		})
	}
	return pings
}

// HasLinkPreview reports whether Slack would fetch a link in the message.
func (m Message) HasLinkPreview() bool {
	return m.unfurls && strings.Contains(m.Text+string(m.Blocks), "://")
}
