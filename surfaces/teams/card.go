package teams

import (
	"strings"
	"unicode/utf8"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

const (
	adaptiveCardType = "application/vnd.microsoft.card.adaptive"
	// A client truncates labels to fit a row. These widths, in characters, fit a phone screen.
	rowWidth      = 40
	buttonPadding = 7
)

type cardAttachment struct {
	ContentType string `json:"contentType"`
	Content     card   `json:"content"`
}

type card struct {
	Type    string        `json:"type"`
	Version string        `json:"version"`
	Body    []cardElement `json:"body"`
	MSTeams struct {
		Width string `json:"width"`
	} `json:"msteams"`
}

// cardElement is a Container, a RichTextBlock or an ActionSet. TextBlock is unused, because Teams parses its text
// as Markdown.
type cardElement struct {
	Type    string        `json:"type"`
	ID      string        `json:"id,omitempty"`
	Style   string        `json:"style,omitempty"`
	Spacing string        `json:"spacing,omitempty"`
	Items   []cardElement `json:"items,omitempty"`
	Inlines []textRun     `json:"inlines,omitempty"`
	Actions []cardAction  `json:"actions,omitempty"`
}

type textRun struct {
	Type          string      `json:"type"`
	Text          string      `json:"text"`
	Weight        string      `json:"weight,omitempty"`
	Color         string      `json:"color,omitempty"`
	FontType      string      `json:"fontType,omitempty"`
	Italic        bool        `json:"italic,omitempty"`
	Strikethrough bool        `json:"strikethrough,omitempty"`
	IsSubtle      bool        `json:"isSubtle,omitempty"`
	SelectAction  *cardAction `json:"selectAction,omitempty"`
}

type cardAction struct {
	Type     string      `json:"type"`
	Title    string      `json:"title,omitempty"`
	Style    string      `json:"style,omitempty"`
	URL      string      `json:"url,omitempty"`
	Verb     string      `json:"verb,omitempty"`
	Data     *buttonData `json:"data,omitempty"`
	Fallback *cardAction `json:"fallback,omitempty"`
}

func buildCard(post chat.Post) card {
	var textBlocks []cardElement
	switch {
	case post.Text == "":
	case post.Plain:
		textBlocks = []cardElement{buildTextBlock(textRun{Text: post.Text})}
	default:
		textBlocks = convertMarkdownToBlocks(post.Text)
	}
	var codeBlocks []cardElement
	switch {
	case post.Code == "":
	case post.FileName != "":
		codeBlocks = []cardElement{buildCodeBlock(textRun{Text: post.Code})}
	default:
		codeBlocks = []cardElement{buildCodeBlock(buildDiffRuns(post.Code)...)}
	}
	styledCard := assembleCard(post, textBlocks, codeBlocks)
	if encoded, _ := encodeJSON(styledCard); markdown.CountUTF16Units(string(encoded)) <= cardLimit {
		return styledCard
	}
	// Each style change adds a text run, and the card exceeds cardLimit, so remove the styles.
	if textBlocks != nil {
		textBlocks = []cardElement{buildTextBlock(textRun{Text: extractPlainText(textBlocks)})}
	}
	if codeBlocks != nil {
		codeBlocks = []cardElement{buildCodeBlock(textRun{Text: strings.TrimSuffix(post.Code, "\n")})}
	}
	return assembleCard(post, textBlocks, codeBlocks)
}

func assembleCard(post chat.Post, textBlocks, codeBlocks []cardElement) card {
	result := card{Type: "AdaptiveCard", Version: "1.5"}
	result.MSTeams.Width = "Full"
	if post.SystemText != "" {
		result.Body = append(result.Body, buildBanner(post.SystemText))
	}
	if post.Author != "" {
		result.Body = append(result.Body, buildTextBlock(textRun{Text: post.Author, Weight: "Bolder"}))
	}
	result.Body = append(append(result.Body, textBlocks...), codeBlocks...)
	if post.Outcome != "" {
		result.Body = append(result.Body, buildBanner(post.Outcome))
	}
	remainingWidth := 0
	for _, button := range post.Buttons {
		width := utf8.RuneCountInString(button.Label) + buttonPadding
		if remainingWidth -= width; remainingWidth < 0 {
			result.Body, remainingWidth = append(result.Body, cardElement{Type: "ActionSet"}), rowWidth-width
		}
		row := &result.Body[len(result.Body)-1]
		row.Actions = append(row.Actions, buildAction(button))
	}
	if post.Key != "" && len(result.Body) > 0 {
		result.Body[0].ID = cardKeyPrefix + post.Key
	}
	return result
}

// buildBanner returns the element for gateway text. No other element uses the accent style or color.
func buildBanner(line string) cardElement {
	return cardElement{Type: "Container", Style: "accent", Items: []cardElement{
		buildTextBlock(textRun{Text: gatewayName + " · ", Weight: "Bolder", Color: "Accent"}, textRun{Text: line}),
	}}
}

// buildAction falls back on Action.Submit for clients that predate Action.Execute.
func buildAction(button chat.Button) cardAction {
	submit := cardAction{
		Type: "Action.Submit", Title: button.Label,
		Data: &buttonData{Action: string(button.Action), ID: button.Target},
	}
	if button.Primary {
		submit.Style = "positive"
	}
	execute := submit
	execute.Type, execute.Verb, execute.Fallback = "Action.Execute", string(button.Action), &submit
	return execute
}

func buildTextBlock(runs ...textRun) cardElement {
	for i := range runs {
		// DATE and TIME are the only functions that a card evaluates in a text run.
		runs[i].Type, runs[i].Text = "TextRun", markdown.BreakKeywords(runs[i].Text, "{{DATE(", "{{TIME(")
	}
	return cardElement{Type: "RichTextBlock", Inlines: runs}
}

func buildCodeBlock(runs ...textRun) cardElement {
	for i := range runs {
		runs[i].FontType, runs[i].Text = "Monospace", preserveIndentation(runs[i].Text)
	}
	return cardElement{Type: "Container", Style: "emphasis", Items: []cardElement{buildTextBlock(runs...)}}
}

var indentationReplacer = strings.NewReplacer("\t", "\u00a0\u00a0", "\n ", "\n\u00a0", "  ", "\u00a0\u00a0")

// preserveIndentation replaces the whitespace that a card would collapse with no-break spaces.
func preserveIndentation(code string) string { return indentationReplacer.Replace("\n" + code)[1:] }

func buildDiffRuns(diff string) []textRun {
	diff = strings.TrimSuffix(diff, "\n")
	colors := map[byte]string{'+': "Good", '-': "Attention"}
	runs := []textRun{{}}
	start, end := 0, 0
	for line := range strings.Lines(diff) {
		if color := colors[line[0]]; end == 0 {
			runs[0].Color = color
		} else if color != runs[len(runs)-1].Color {
			runs, start = append(runs, textRun{Color: color}), end
		}
		end += len(line)
		runs[len(runs)-1].Text = diff[start:end]
	}
	if diff == "" {
		runs[0].Text = " "
	}
	return runs
}

// extractPlainText returns the text of blocks, with each link's URL after its label.
func extractPlainText(blocks []cardElement) string {
	var lines []string
	for _, block := range blocks {
		var line strings.Builder
		line.WriteString(extractPlainText(block.Items))
		for _, run := range block.Inlines {
			line.WriteString(run.Text)
			if link := run.SelectAction; link != nil && link.URL != run.Text {
				line.WriteString(" (" + link.URL + ")")
			}
		}
		lines = append(lines, line.String())
	}
	return strings.Join(lines, "\n")
}
