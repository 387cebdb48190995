package teamstest

import (
	"encoding/json"
	"html"
	"net/http"
	"slices"
	"strings"

	"github.com/yuin/goldmark/v2/extension"
	"github.com/yuin/goldmark/v2/parser"
	goldhtml "github.com/yuin/goldmark/v2/renderer/html"
	nethtml "golang.org/x/net/html"

	"github.com/roomgate/roomgate/surfaces/markdown"
	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// maxPayloadUnits is 100 KB of UTF-16.
const maxPayloadUnits = 50 << 10

// botActivity is an activity from the bot.
type botActivity struct {
	Type, Text, TextFormat string
	Recipient              *Reference
	Entities               []struct{ Type, Text string }
	Attachments            []struct {
		ContentType string
		Content     cardNode
	}

	renderedText string
	buttons      []surfacetest.Button
	hasMention   bool
}

// cardNode is a card, or any element or action in one.
type cardNode struct {
	Type, Version, Text, Title, Verb, URL string
	Body, Items, Inlines, Actions         []cardNode
	SelectAction                          *cardNode
	Data                                  json.RawMessage
	MSTeams                               struct{ Entities []json.RawMessage }
}

// buttonValue is the Value of a [surfacetest.Button]. Verb is empty for Action.Submit.
type buttonValue struct {
	Type string          `json:"type"`
	Verb string          `json:"verb,omitempty"`
	Data json.RawMessage `json:"data"`
}

func parseBotActivity(call Call) (*botActivity, *Reply) {
	if len(call.Body) > maxPayloadUnits && markdown.CountUTF16Units(string(call.Body)) > maxPayloadUnits {
		return nil, NewErrorReply(http.StatusRequestEntityTooLarge, "MessageSizeTooBig")
	}
	if !strings.HasPrefix(call.Request.Header.Get("Content-Type"), "application/json") {
		return nil, NewErrorReply(http.StatusUnsupportedMediaType, "UnsupportedMediaType")
	}
	var activity botActivity
	if json.Unmarshal(call.Body, &activity) != nil || activity.Type != "typing" && !activity.parseContent() {
		return nil, NewErrorReply(http.StatusBadRequest, "BadSyntax")
	}
	return &activity, nil
}

// parseContent reports whether Teams would accept p as one message. It rejects text with a card, which Teams
// splits into two messages that cannot be edited.
func (p *botActivity) parseContent() bool {
	if p.Type != "message" || (p.Text == "") == (len(p.Attachments) == 0) {
		return false
	}
	for _, entity := range p.Entities {
		if entity.Type == "mention" && !strings.Contains(p.Text, entity.Text) {
			return false
		}
		p.hasMention = p.hasMention || entity.Type == "mention"
	}
	switch p.TextFormat {
	case "plain":
		p.renderedText = p.Text
	case "", "markdown", "extendedmarkdown", "xml":
		p.renderedText = renderMarkdown(p.Text)
	default:
		return false
	}
	var text strings.Builder
	for _, attachment := range p.Attachments {
		card := attachment.Content
		if attachment.ContentType != "application/vnd.microsoft.card.adaptive" || card.Type != "AdaptiveCard" ||
			card.Version < "1.0" || card.Version > "1.5" || !p.readNodes(&text, slices.Concat(card.Body, card.Actions)) {
			return false
		}
		p.renderedText, p.hasMention = strings.TrimSpace(text.String()), p.hasMention || len(card.MSTeams.Entities) > 0
	}
	return true
}

func (p *botActivity) readNodes(text *strings.Builder, nodes []cardNode) bool {
	for _, node := range nodes {
		switch node.Type {
		case "TextRun":
			text.WriteString(strings.ReplaceAll(node.Text, "\u00a0", " "))
			if link := node.SelectAction; link != nil && link.URL != node.Text {
				text.WriteString(" (" + link.URL + ")")
			}
		case "TextBlock":
			text.WriteString(renderMarkdown(node.Text) + "\n")
		case "RichTextBlock":
			if !p.readNodes(text, node.Inlines) {
				return false
			}
			text.WriteString("\n")
		case "Container", "ActionSet":
			if !p.readNodes(text, slices.Concat(node.Items, node.Actions)) {
				return false
			}
		case "Action.Execute", "Action.Submit":
			if !strings.HasPrefix(string(node.Data), "{") || (node.Verb == "") != (node.Type == "Action.Submit") {
				return false
			}
			value := fakeserver.EncodeJSON(buttonValue{Type: node.Type, Verb: node.Verb, Data: node.Data})
			p.buttons = append(p.buttons, surfacetest.Button{Label: node.Title, Value: string(value)})
		default:
			return false
		}
	}
	return true
}

// These render Markdown as the Teams client does: HTML is interpreted, so an unescaped tag is not displayed.
var (
	clientParser   = parser.New(parser.WithExtensions(extension.NewStrikethroughParser()))
	clientRenderer = goldhtml.New(goldhtml.WithUnsafe(), goldhtml.WithExtensions(extension.NewStrikethroughHTMLRenderer()))
)

func renderMarkdown(source string) string {
	// Fast path for benchmarks: a bold author and one line without markup need no parser.
	if author, plainText, cut := strings.Cut(source, "**\n\n"); cut && strings.HasPrefix(author, "**") && hasNoMarkup(author[2:]) && hasNoMarkup(plainText) {
		return author[2:] + "\n" + plainText
	}
	var page, text strings.Builder
	_ = clientRenderer.RenderStringSource(&page, source, clientParser.ParseStringSource(source)) // A strings.Builder accepts every write.
	link, labelStart := "", 0
	for tokens := nethtml.NewTokenizer(strings.NewReader(page.String())); tokens.Next() != nethtml.ErrorToken; {
		switch token := tokens.Token(); {
		case token.Type == nethtml.TextToken:
			text.WriteString(token.Data)
		case token.Data == "a" && len(token.Attr) > 0:
			link, labelStart = token.Attr[0].Val, text.Len()
		case token.Data == "a" && link != text.String()[labelStart:]:
			text.WriteString(" (" + link + ")")
		}
	}
	return strings.TrimSpace(text.String())
}

func hasNoMarkup(text string) bool { return !strings.ContainsAny(text, "\n\\`*_~[<>&#") }

func (p *botActivity) buildTranscriptMessage(conversation *channel, stored *message) *surfacetest.Message {
	visible := &surfacetest.Message{ID: stored.id, Text: p.renderedText, Buttons: p.buttons, Pinged: p.hasMention}
	if stored.root != nil {
		visible.Thread = stored.root.id
	}
	if conversation.owner != nil {
		visible.To = conversation.owner.key
		return visible
	}
	visible.Channel = conversation.id
	if stored.to != nil {
		visible.To = stored.to.key
	}
	return visible
}

var lineBreakReplacer = strings.NewReplacer("\n", "<br>")

// formatClientHTML returns user text as the HTML that the Teams client stores.
func formatClientHTML(mention, text string) string {
	if mention != "" {
		mention += "&nbsp;"
	}
	return "<p>" + mention + lineBreakReplacer.Replace(html.EscapeString(text)) + "</p>"
}
