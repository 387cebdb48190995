package teams

import (
	"strconv"
	"strings"

	"golang.org/x/net/html"

	"github.com/roomgate/roomgate/surfaces/markdown"
)

// cardTextBuilder converts the HTML from package markdown to styled text runs. Adaptive Card Markdown supports
// neither code nor reliable escaping.
type cardTextBuilder struct {
	blocks []cardElement
	runs   []textRun
	// openTagCounts counts the open elements by tag name.
	openTagCounts map[string]int
	link          string
	// listNumbers holds the next number of each open list, or -1 for an unordered list.
	listNumbers []int
	marker      string
}

func convertMarkdownToBlocks(source string) []cardElement {
	c := cardTextBuilder{openTagCounts: map[string]int{}}
	for tokens := html.NewTokenizer(strings.NewReader(markdown.RenderHTML(source))); tokens.Next() != html.ErrorToken; {
		switch token := tokens.Token(); token.Type {
		case html.TextToken:
			c.appendText(token.Data)
		case html.StartTagToken:
			c.openTag(token)
		case html.EndTagToken:
			c.closeTag(token.Data)
		}
	}
	c.endBlock()
	return c.blocks
}

func (c *cardTextBuilder) appendText(text string) {
	tagCounts := c.openTagCounts
	if tagCounts["pre"] > 0 {
		c.blocks = append(c.blocks, buildCodeBlock(textRun{Text: strings.TrimSuffix(text, "\n")}))
		return
	}
	// Outside code, newlines in the HTML are insignificant whitespace.
	if text = strings.Trim(text, "\n"); text == "" {
		return
	}
	if len(c.runs) == 0 {
		if linePrefix := strings.Repeat("│ ", tagCounts["blockquote"]) + c.marker; linePrefix != "" {
			c.runs, c.marker = append(c.runs, textRun{Text: linePrefix, IsSubtle: true}), ""
		}
	}
	run := textRun{Text: text, Italic: tagCounts["em"] > 0, Strikethrough: tagCounts["del"] > 0}
	if tagCounts["strong"]+tagCounts["h1"]+tagCounts["h2"]+tagCounts["h3"] > 0 {
		run.Weight = "Bolder"
	}
	if tagCounts["code"] > 0 {
		run.FontType = "Monospace"
	}
	if c.link != "" {
		run.SelectAction = &cardAction{Type: "Action.OpenUrl", URL: c.link}
	}
	c.runs = append(c.runs, run)
}

func (c *cardTextBuilder) openTag(tag html.Token) {
	c.openTagCounts[tag.Data]++
	// The only attributes that matter, a link's href and a list's start, come first.
	var attribute string
	if len(tag.Attr) > 0 {
		attribute = tag.Attr[0].Val
	}
	switch tag.Data {
	case "a":
		c.link = attribute
	case "br", "pre", "blockquote":
		c.endBlock()
	case "ul":
		c.endBlock()
		c.listNumbers = append(c.listNumbers, -1)
	case "ol":
		c.endBlock()
		start, err := strconv.Atoi(attribute)
		if err != nil {
			start = 1
		}
		c.listNumbers = append(c.listNumbers, start)
	case "li":
		depth := len(c.listNumbers) - 1
		marker := "• "
		if c.listNumbers[depth] >= 0 {
			marker = strconv.Itoa(c.listNumbers[depth]) + ". "
			c.listNumbers[depth]++
		}
		c.marker = strings.Repeat("\u00a0\u00a0\u00a0", depth) + marker
	}
}

func (c *cardTextBuilder) closeTag(name string) {
	c.openTagCounts[name]--
	switch name {
	case "a":
		c.link = ""
	case "ul", "ol":
		c.listNumbers, c.marker = c.listNumbers[:len(c.listNumbers)-1], ""
	case "p", "li", "tr", "h1", "h2", "h3":
		c.endBlock()
	}
}

func (c *cardTextBuilder) endBlock() {
	if len(c.runs) > 0 {
		block := buildTextBlock(c.runs...)
		block.Spacing = "Small"
		c.blocks, c.runs = append(c.blocks, block), nil
	}
}
