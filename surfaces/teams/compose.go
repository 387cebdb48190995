package teams

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	gatewayName  = "Roomgate"
	summaryLimit = 100
)

// outgoingActivity is an activity that the app sends. It has text or a card, never both: Teams would split that
// into two messages that cannot be edited.
type outgoingActivity struct {
	Type       string `json:"type"`
	Text       string `json:"text,omitempty"`
	TextFormat string `json:"textFormat,omitempty"`
	// Summary is the notification text of a card.
	Summary     string           `json:"summary,omitempty"`
	Attachments []cardAttachment `json:"attachments,omitempty"`
	Recipient   *reference       `json:"recipient,omitempty"`
}

// SplitPost implements [chat.Splitter].
func (a *app) SplitPost(post chat.Post) []chat.Post { return a.layout.SplitPost(post) }

// composeActivity converts one part of a post. Gateway text appears only in a card's banner, which Markdown cannot
// produce. The activity has no mention entity, so it notifies no user.
func (a *app) composeActivity(post chat.Post) outgoingActivity {
	switch {
	case len(post.Buttons) > 0, !post.Plain && (post.SystemText != "" || post.Outcome != ""):
		return outgoingActivity{
			Type:        "message",
			Summary:     a.layout.Plain.TruncateText(cmp.Or(post.SystemText, post.Outcome, post.Author), summaryLimit),
			Attachments: []cardAttachment{{ContentType: adaptiveCardType, Content: buildCard(post)}},
		}
	case post.Plain:
		return outgoingActivity{Type: "message", TextFormat: "plain", Text: formatPlainText(post)}
	}
	dialect := a.layout.Dialect
	var author, code string
	if name := strings.Join(strings.Fields(post.Author), " "); name != "" {
		author = dialect.Bold + dialect.FormatLiteral(name) + dialect.Bold
	}
	switch {
	case post.Code == "":
	case post.FileName != "":
		code = dialect.FormatCodeBlock(post.Code, "")
	default:
		code = dialect.FormatCodeBlock(post.Code, "diff")
	}
	return outgoingActivity{Type: "message", TextFormat: a.settings.TextFormat, Text: joinParagraphs(author, post.Text, code)}
}

var linePrefixReplacer = strings.NewReplacer("\r\n", "\n│ ", "\n", "\n│ ", "\r", "\n│ ", "\v", " ", "\f", " ", "\u0085", " ", "\u2028", " ", "\u2029", " ")

// formatPlainText starts every line of user or agent text with "│", to distinguish it from gateway text.
func formatPlainText(post chat.Post) string {
	addPrefix := func(prefix, text string) string {
		if text == "" {
			return ""
		}
		return prefix + text
	}
	var quotedText string
	if post.Author != "" || post.Text != "" || post.Code != "" {
		quotedText = linePrefixReplacer.Replace(joinParagraphs(post.Author, post.Text, strings.TrimSuffix(post.Code, "\n")))
	}
	return joinParagraphs(addPrefix(gatewayName+": ", post.SystemText), addPrefix("│ ", quotedText), addPrefix(gatewayName+": ", post.Outcome))
}

// joinParagraphs joins the non-empty texts. It returns "…" if there are none, because Teams rejects an empty
// message.
func joinParagraphs(texts ...string) string {
	return cmp.Or(strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n"), "…")
}
