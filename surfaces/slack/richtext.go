package slack

import (
	"cmp"
	"slices"
	"strings"
)

// element is a block of a user's message, or any of its descendants.
type element struct {
	Type    string `json:"type"`
	BlockID string `json:"block_id"`
	Text    string `json:"text"`
	UserID  string `json:"user_id"`
	URL     string `json:"url"`
	Emoji   string `json:"name"`
	Style   struct {
		Code bool `json:"code"`
	} `json:"style"`
	Elements []element   `json:"elements"`
	Rows     [][]element `json:"rows"`
}

func decodeElements(blocks []byte) []element {
	var elements []element
	if decodeLeniently(blocks, &elements) != nil {
		return nil
	}
	return elements
}

// containsMention reports whether elements mention user outside code.
func containsMention(elements []element, user string) bool {
	return slices.ContainsFunc(elements, func(e element) bool {
		return e.Type != "rich_text_preformatted" && !e.Style.Code && (e.Type == "user" && e.UserID == user || containsMention(e.Elements, user))
	})
}

var escapeCell = strings.NewReplacer("|", `\|`, "\n", " ").Replace

// formatTables converts pasted tables, which Slack omits from a message's text, to Markdown.
func formatTables(blocks []byte) string {
	var out strings.Builder
	for _, block := range decodeElements(blocks) {
		for i, row := range block.Rows {
			if i == 0 {
				out.WriteString("\n")
			}
			out.WriteString("\n|")
			for _, cell := range row {
				out.WriteString(" ")
				cell.writeText(&out)
				out.WriteString(" |")
			}
			if i == 0 {
				out.WriteString("\n|" + strings.Repeat("---|", len(row)))
			}
		}
	}
	return out.String()
}

func (e *element) writeText(out *strings.Builder) {
	switch e.Type {
	case "user":
		out.WriteString("@" + e.UserID)
	case "emoji":
		out.WriteString(":" + e.Emoji + ":")
	default:
		out.WriteString(escapeCell(cmp.Or(e.Text, e.URL)))
	}
	for i := range e.Elements {
		e.Elements[i].writeText(out)
	}
}
