package surfaces

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
)

// controlPattern matches what a terminal would interpret, or show as a line break.
var controlPattern = regexp.MustCompile(`[^\t\P{Cc}]|\p{Zl}|\p{Zp}`)

// FormatPlainText renders post for a platform with neither styles nor buttons. Each line has a
// prefix, so that no Text can imitate the gateway: "* " for the gateway's lines, "from " for the
// author, and "| " for Text and Code. Each button is a line for [ParseButtonCommand].
func FormatPlainText(post chat.Post) string {
	text := PrefixLines("* ", post.SystemText) + PrefixLines("from ", post.Author) + PrefixLines("| ", post.Text) +
		PrefixLines("| ", post.Code) + PrefixLines("* ", post.Outcome)
	for _, button := range post.Buttons {
		text += fmt.Sprintf("/press %s %s %q\n", button.Action, button.Target, button.Label)
	}
	return text
}

// PrefixLines puts prefix before each line of text and a newline after it. It removes control
// characters other than tab.
func PrefixLines(prefix, text string) string {
	var output strings.Builder
	for line := range strings.Lines(text) {
		output.WriteString(prefix + controlPattern.ReplaceAllString(line, "") + "\n")
	}
	return output.String()
}

// ParseButtonCommand parses a button's line from [FormatPlainText], with or without its label. It
// sets only the Action and Target of press.
func ParseButtonCommand(line string) (press chat.Press, isButtonCommand bool) {
	fields := strings.Fields(line)
	if len(fields) < 3 || !strings.EqualFold(fields[0], "/press") {
		return press, false
	}
	return chat.Press{Action: chat.Action(fields[1]), Target: fields[2]}, true
}
