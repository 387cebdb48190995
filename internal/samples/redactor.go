package samples

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/roomgate/roomgate/agents/prompt"
)

var sensitivePatterns = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"email", regexp.MustCompile(`[\w.+-]+@[\w-]+(\.[\w-]+)+`)},
	{"key", regexp.MustCompile(`\b(?:jb|sk|ghp|whsec|xox[a-z])[_-][\w-]{8,}`)},
	{"number", regexp.MustCompile(`\+?\b\d(?:[ -]?\d){8,}\b`)},
}

func redactText(_ context.Context, r request) response {
	text := extractUserText(r.text)
	if text == "" {
		return response{}
	}
	var counts []string
	for _, kind := range sensitivePatterns {
		counts = append(counts, fmt.Sprintf("%ss: %d", kind.name, len(kind.pattern.FindAllStringIndex(text, -1))))
		text = kind.pattern.ReplaceAllLiteralString(text, "["+kind.name+"]")
	}
	return response{text: "Masked " + strings.Join(counts, ", ") + ". I'm a sample that only matches patterns, so read it before you release it.\n\n" + prompt.FormatCodeBlock("text", text)}
}
