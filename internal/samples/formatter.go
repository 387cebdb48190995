package samples

import (
	"context"
	"go/format"
	"regexp"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/roomgate/roomgate/agents/prompt"
)

var pastedBlock = regexp.MustCompile("(?s)```(?:[A-Za-z]*[ \t]*\n)?(.*?)```")

func formatGo(_ context.Context, r request) response {
	source := strings.ReplaceAll(extractUserText(r.text), "\r\n", "\n")
	if source == "" {
		return response{text: "Noted. Paste more Go whenever you like."}
	}
	if block := pastedBlock.FindStringSubmatch(source); block != nil {
		source = block[1]
	}
	source = strings.TrimSpace(source) + "\n"
	formatted, err := format.Source([]byte(source))
	switch {
	case err != nil:
		return response{isError: true, text: "I'm a sample agent that only formats Go, and that doesn't parse: " + err.Error() + ". Paste some Go, alone or in a code block."}
	case string(formatted) == source:
		return response{text: "gofmt leaves that as it is."}
	}
	return response{text: "gofmt would make this change.\n\n" + prompt.FormatCodeBlock("diff", udiff.Unified("a/pasted.go", "b/pasted.go", source, string(formatted)))}
}
