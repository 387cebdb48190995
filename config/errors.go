package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/roomgate/roomgate/surfaces"
)

const (
	maxErrorCount = 1000
	// Each suggestion scans all candidates, so their number is limited.
	maxSuggestionCount = 100
)

// ValidationError is one error in a config or its .env.
type ValidationError struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"problem"`
	Hint    string `json:"remedy"`
}

func (m ValidationError) String() string {
	return fmt.Sprintf("%s:%d: %s\n    %s", m.File, m.Line, m.Message, m.Hint)
}

// ValidationErrors lists all errors in a config, in line order.
type ValidationErrors []ValidationError

func (m ValidationErrors) Error() string {
	lines := make([]string, len(m))
	for i, validationErr := range m {
		lines[i] = validationErr.String()
	}
	return strings.Join(lines, "\n")
}

// reader holds the state of one parse.
type reader struct {
	path    string
	content string
	kinds   []surfaces.Kind
	getenv  func(string) string
	dotEnv  map[string]string
	secrets []string
	// isPartial tolerates an invalid file: duplicate keys and additional documents are kept, and a variable
	// with two values is treated as empty.
	isPartial bool

	validationErrors map[ValidationError]int
	suggestionCount  int
}

func (r *reader) reportError(line int, message, hint string) {
	r.reportFileError(r.path, line, message, hint)
}

func (r *reader) reportFileError(file string, line int, message, hint string) {
	if r.validationErrors == nil {
		r.validationErrors = map[ValidationError]int{}
	}
	validationErr := ValidationError{File: file, Line: max(line, 1), Message: message, Hint: hint}
	if len(r.validationErrors) == maxErrorCount {
		validationErr.Message, validationErr.Hint = fmt.Sprintf("there are over %d errors", maxErrorCount), "fix the listed errors and run `roomgate check` again"
	}
	if _, isDuplicate := r.validationErrors[validationErr]; !isDuplicate && len(r.validationErrors) <= maxErrorCount {
		r.validationErrors[validationErr] = len(r.validationErrors)
	}
}

// rejectValue reports an error at value, unless value already has one.
func (r *reader) rejectValue(value scalar, message, hint string) {
	if !value.isInvalid {
		r.reportError(value.line, message, hint)
	}
}

func (r *reader) listSortedErrors() ValidationErrors {
	sorted := slices.SortedFunc(maps.Keys(r.validationErrors), func(a, b ValidationError) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, r.validationErrors[a]-r.validationErrors[b])
	})
	redactor := NewRedactor(r.secrets)
	for i := range sorted {
		sorted[i].Message, sorted[i].Hint = redactor.Replace(sorted[i].Message), redactor.Replace(sorted[i].Hint)
	}
	return sorted
}

func (r *reader) suggestCandidate(raw string, candidates []string) string {
	if r.suggestionCount++; r.suggestionCount > maxSuggestionCount {
		return ""
	}
	return findNearest(raw, candidates)
}

// suggestKey is suggestCandidate for the keys of candidates, which it sorts only while under the limit.
func (r *reader) suggestKey[V any](raw string, candidates map[string]V) string {
	if r.suggestionCount > maxSuggestionCount {
		return ""
	}
	return r.suggestCandidate(raw, listSortedKeys(candidates))
}

// findNearest returns the candidate of which raw is a probable misspelling, or "".
func findNearest(raw string, candidates []string) string {
	raw = strings.ToLower(raw)
	best, bestDistance := "", min(max(2, len(raw)/3), len(raw)-1, 4)+1
	for _, candidate := range candidates {
		if max(len(candidate)-len(raw), len(raw)-len(candidate)) >= bestDistance || len(candidate) > 100 {
			continue
		}
		if distance := levenshtein.ComputeDistance(raw, strings.ToLower(candidate)); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// PrependSuggestion prefixes hint with "did you mean" if raw is a probable misspelling of a candidate.
func PrependSuggestion(raw string, candidates []string, hint string) string {
	return formatSuggestion(findNearest(raw, candidates), hint)
}

func formatSuggestion(suggestion, hint string) string {
	if suggestion == "" {
		return hint
	}
	return fmt.Sprintf("did you mean %q? If not, %s", suggestion, hint)
}

func formatAlternatives(choices []string) string {
	if len(choices) < 2 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:len(choices)-1], ", ") + " or " + choices[len(choices)-1]
}

func listSortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
