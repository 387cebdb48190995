package wire_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/surfaces/web/wire"
)

func TestTypesKeepTheirNumbers(t *testing.T) {
	assert.Equal(t, [...]string{"EXTERNAL", "USER", "BOT_RESPONSE", "CONTINUE", "SUGGESTION", "CONTEXT_CHANGE"}, wire.MessageTypeNames)
}

func FuzzTextStaysText(f *testing.F) {
	const event = `{"event":"warn","data":{}}`
	for _, text := range []string{event, " \n" + event, "\ufeff\u00a0" + event, "\u2060" + event, "[a](b)", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		frame := wire.Frame{Type: wire.BotResponse, Content: wire.EscapeText(text), Entry: &wire.Entry{}}
		var object map[string]any
		trimmed := strings.TrimSpace(strings.ReplaceAll(frame.Content, "\ufeff", " "))
		assert.False(t, json.Unmarshal([]byte(trimmed), &object) == nil && object != nil)
		entry, _ := frame.ParseEntry()
		assert.Equal(t, text, entry.Text)
	})
}
