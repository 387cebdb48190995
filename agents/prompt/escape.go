package prompt

import (
	"regexp"
	"strings"
)

// tagPattern matches Tag in any case, with full-width brackets or invisible format characters.
var tagPattern = regexp.MustCompile(`(?i)[\[［]([\s\p{Cf}]*r\p{Cf}*o\p{Cf}*o\p{Cf}*m\p{Cf}*g\p{Cf}*a\p{Cf}*t\p{Cf}*e[\s\p{Cf}]*)[\]］]`)

// escapeTag replaces the brackets of each Tag in untrusted text with parentheses.
func escapeTag(text string) string {
	if !strings.ContainsAny(text, "[［") {
		return text
	}
	return tagPattern.ReplaceAllString(text, "($1)")
}

// FormatCodeBlock returns body, without its trailing newlines, in a fenced code block.
func FormatCodeBlock(language, body string) string {
	body = strings.TrimRight(body, "\r\n")
	fence := chooseFence(body)
	return fence + language + "\n" + body + "\n" + fence
}

// chooseFence returns a code fence that body cannot close: backticks, or tildes if body has a very
// long run of backticks.
func chooseFence(body string) string {
	const maxBacktickRun = 32
	char, run := "`", measureLongestRun(body, '`')
	if tildeRun := measureLongestRun(body, '~'); run > maxBacktickRun && tildeRun < run {
		char, run = "~", tildeRun
	}
	return strings.Repeat(char, max(3, run+1))
}

func measureLongestRun(text string, char byte) (longest int) {
	for i, run := 0, 0; i < len(text); i++ {
		if run++; text[i] != char {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}
