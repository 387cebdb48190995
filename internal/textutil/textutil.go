// Package textutil makes untrusted text safe to embed in the gateway's own text.
package textutil

import (
	"strings"
	"unicode"
)

// TruncateToSingleLine collapses whitespace and control characters, removes bidirectional controls,
// and truncates text to maxRunes.
func TruncateToSingleLine(text string, maxRunes int) string {
	var line []rune
	for _, r := range text {
		switch {
		case unicode.IsSpace(r) || unicode.IsControl(r):
			if len(line) > 0 && line[len(line)-1] != ' ' {
				line = append(line, ' ')
			}
		case unicode.Is(unicode.Bidi_Control, r):
		default:
			line = append(line, r)
		}
		if len(line) > maxRunes {
			return strings.TrimSpace(string(line[:maxRunes-1])) + "…"
		}
	}
	return strings.TrimSpace(string(line))
}
