package textutil

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func FuzzTruncateToSingleLine(f *testing.F) {
	f.Add("a name\r\nwith\u2028line breaks and a \u202e bidi override, past the limit")
	f.Fuzz(func(t *testing.T, text string) {
		line := TruncateToSingleLine(text, 20)
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 20)
		assert.False(t, strings.ContainsAny(line, "\r\n\u2028\u202e"))
	})
}
