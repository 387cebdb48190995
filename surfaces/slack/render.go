package slack

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	slackapi "github.com/slack-go/slack"
	"golang.org/x/text/width"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

const (
	// gatewayPrefix and authorPrefix start a context block, which message text cannot produce. An author
	// name follows authorPrefix on a single line, so it cannot imitate the gateway either.
	gatewayPrefix = "🔷 *Roomgate*  "
	authorPrefix  = "💬 "
	// A plain post has no blocks, so each line of user or agent text starts with plainLinePrefix.
	plainGatewayPrefix = "Roomgate: "
	plainLinePrefix    = "| "

	maxObjectChars = 3000
	maxLabelChars  = 75
	maxPlainChars  = 40_000
	// previewBytes limits the fallback text of a post with blocks, which notifications show.
	previewBytes = 1000
)

var (
	broadcastMentions = []string{"@here", "@channel", "@everyone"}

	mrkdwn = markdown.Dialect{
		Escape: escapeText, EscapeCode: escapeText, MentionKeywords: broadcastMentions, Length: markdown.CountUTF16Units,
		Bold: "*", Italic: "_", Strike: "~", Code: true, Quote: "&gt; ", Bullet: "• ", Indent: "    ",
		MarkBoundary: formatMarkBoundary,
		Link: func(label, url string) string {
			if label == "" {
				return "<" + escapeText(url) + ">"
			}
			return "<" + escapeText(url) + "|" + label + ">"
		},
	}
	// plainText measures bytes, as chat.update does, including each plainLinePrefix.
	plainText = markdown.Dialect{
		Escape: escapeText, MentionKeywords: broadcastMentions, Quote: "&gt; ",
		Length: func(text string) int { return len(text) + len(plainLinePrefix)*strings.Count(text, "\n") },
	}
	// labelText has no Pings, because Slack does not parse mentions in a label.
	labelText = markdown.Dialect{Escape: escapeText, Length: markdown.CountUTF16Units}
	layout    = markdown.Layout{Dialect: mrkdwn, Plain: &plainText, Limit: maxObjectChars - 100, OutcomeLimit: 500, FileAfter: 1}

	urlPattern = regexp.MustCompile(`https?://[^\s|]*[^\s|.,:;!?)]`)
)

// formatMarkBoundary returns the separator that Slack needs between a formatting delimiter and
// neighbor: it formats only at a word boundary. East Asian text gets a space, the separator that is
// reported to work there. Other text gets a zero-width space, which keeps the word visually whole.
func formatMarkBoundary(neighbor rune) string {
	switch kind := width.LookupRune(neighbor).Kind(); {
	case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
		return " "
	case strings.ContainsRune(`.,:;!?()"-`, neighbor):
		return ""
	}
	return "\u200b"
}

// SplitPost implements [chat.Splitter].
func (a *App) SplitPost(post chat.Post) []chat.Post { return layout.SplitPost(post) }

// content is one part of a post, in Slack's format.
type content struct {
	text   string
	blocks []slackapi.Block
}

// buildArguments returns the API arguments for c, with parsing and link previews disabled. It always sets
// blocks, because chat.update otherwise keeps the old ones.
func (c content) buildArguments(channel, thread string) url.Values {
	arguments := url.Values{
		"channel": {channel}, "text": {c.text}, "blocks": {"[]"},
		"mrkdwn": {"false"}, "unfurl_links": {"false"}, "unfurl_media": {"false"},
	}
	if len(c.blocks) > 0 {
		arguments.Set("blocks", encodeJSON(c.blocks))
	}
	if thread != "" {
		arguments.Set("thread_ts", thread)
	}
	return arguments
}

// setBlockID stores key in the first block, because Slack can silently drop metadata.
func (c content) setBlockID(key string) {
	if len(c.blocks) == 0 {
		return
	}
	switch first := c.blocks[0].(type) {
	case *slackapi.ContextBlock:
		first.BlockID = key
	case *slackapi.SectionBlock:
		first.BlockID = key
	case *slackapi.RichTextBlock:
		first.BlockID = key
	case *slackapi.ActionBlock:
		first.BlockID = key
	}
}

func renderPost(post chat.Post) content {
	if post.Plain {
		return renderPlain(post)
	}
	var blocks []slackapi.Block
	if post.SystemText != "" {
		blocks = append(blocks, buildGatewayBlock(post.SystemText))
	}
	if post.Author != "" {
		blocks = append(blocks, slackapi.NewContextBlock("", newPlainObject(formatAuthorLine(post))))
	}
	if post.Text != "" {
		section := slackapi.NewSectionBlock(newMrkdwnObject(post.Text), nil, nil)
		section.Expand = true
		blocks = append(blocks, section)
	}
	if post.Code != "" {
		blocks = append(blocks, slackapi.NewRichTextBlock("", &slackapi.RichTextPreformatted{
			Type: slackapi.RTEPreformatted, Elements: []slackapi.RichTextSectionElement{slackapi.NewRichTextSectionTextElement(post.Code, nil)},
		}))
	}
	if post.Outcome != "" {
		blocks = append(blocks, buildGatewayBlock(post.Outcome))
	}
	return content{text: formatPreview(post), blocks: appendButtons(blocks, post.Buttons)}
}

// renderPlain uses blocks only if post has buttons.
func renderPlain(post chat.Post) content {
	var lines []string
	if post.SystemText != "" {
		lines = append(lines, plainGatewayPrefix+plainText.FormatLiteral(post.SystemText))
	}
	if post.Author != "" {
		lines = append(lines, formatAuthorLine(post))
	}
	for _, body := range []string{post.Text, plainText.FormatLiteral(post.Code)} {
		if body != "" {
			lines = append(lines, plainLinePrefix+strings.ReplaceAll(body, "\n", "\n"+plainLinePrefix))
		}
	}
	if post.Outcome != "" {
		lines = append(lines, plainGatewayPrefix+plainText.FormatLiteral(post.Outcome))
	}
	c := content{text: cmp.Or(strings.Join(lines, "\n"), formatPreview(post))}
	if len(post.Buttons) > 0 {
		c.blocks = appendButtons([]slackapi.Block{slackapi.NewSectionBlock(newPlainObject(c.text), nil, nil)}, post.Buttons)
	}
	return c
}

func buildGatewayBlock(line string) slackapi.Block {
	text := gatewayPrefix + mrkdwn.FormatLiteral(line)
	// Verbatim text has no automatic links, and a sign-in link has to be clickable.
	if linked := urlPattern.ReplaceAllString(text, "<$0>"); markdown.CountUTF16Units(linked) <= maxObjectChars {
		text = linked
	}
	return slackapi.NewContextBlock("", newMrkdwnObject(text))
}

func formatAuthorLine(post chat.Post) string {
	return authorPrefix + plainText.FormatLiteral(strings.Join(strings.Fields(post.Author), " "))
}

// formatPreview returns the notification text. Like the blocks, it starts with the author.
func formatPreview(post chat.Post) string {
	if post.Text == "" {
		return plainGatewayPrefix + plainText.FormatLiteral(plainText.TruncateText(cmp.Or(post.SystemText, post.Outcome, "open this message to see it."), previewBytes))
	}
	text := post.Text
	if len(text) > previewBytes {
		// Truncate the parsed text, so that no entity or link is split.
		text = plainText.FormatLiteral(plainText.TruncateText(parseText(text, "", "").text, previewBytes))
	}
	return formatAuthorLine(post) + ": " + text
}

func appendButtons(blocks []slackapi.Block, buttons []chat.Button) []slackapi.Block {
	if len(buttons) == 0 {
		return blocks
	}
	elements := make([]slackapi.BlockElement, len(buttons))
	for i, button := range buttons {
		label := labelText.FormatLiteral(labelText.TruncateText(button.Label, maxLabelChars))
		element := slackapi.NewButtonBlockElement(string(button.Action), button.Target, newPlainObject(label))
		if button.Primary {
			element.Style = slackapi.StylePrimary
		}
		elements[i] = element
	}
	return append(blocks, slackapi.NewActionBlock("", elements...))
}

// newMrkdwnObject is verbatim, or Slack would turn a bare @here into a mention.
func newMrkdwnObject(text string) *slackapi.TextBlockObject {
	return &slackapi.TextBlockObject{Type: slackapi.MarkdownType, Text: text, Verbatim: true}
}

func newPlainObject(text string) *slackapi.TextBlockObject {
	return &slackapi.TextBlockObject{Type: slackapi.PlainTextType, Text: text}
}
