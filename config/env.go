package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	variableNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	referencePattern    = regexp.MustCompile(`\$?\$\{[^}]*\}?`)
	unbracedPattern     = regexp.MustCompile(`^(?:\$|%|\$\(|\{\{? ?)([A-Z][A-Z0-9]*_[A-Z0-9_]+)(?:%|\)| ?\}\}?)?$`)
	newlineNormalizer   = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// decodeText decodes data, which is UTF-8 or has a byte order mark, and normalizes line endings to "\n".
func (r *reader) decodeText(file string, data []byte) (string, bool) {
	if len(data) > maxFileBytes {
		r.reportFileError(file, 1, fmt.Sprintf("the file is larger than %d MiB", maxFileBytes>>20), "check that this is the right file")
		return "", false
	}
	// On error, decoded ends before the first invalid byte.
	decoded, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	content := newlineNormalizer.Replace(string(decoded))
	if err != nil {
		r.reportFileError(file, strings.Count(content, "\n")+1, "this line is not UTF-8 text", "save the file as UTF-8")
		return "", false
	}
	return content, true
}

// readDotEnv parses line by line, because the library's errors give no line and quote secrets.
func (r *reader) readDotEnv(data []byte) {
	file := GetDotEnvPath(r.path)
	content, _ := r.decodeText(file, data)
	r.dotEnv = map[string]string{}
	definitionLines := map[string]int{}
	var ambiguousNames []string
	lineNumber := 0
	for line := range strings.Lines(content) {
		lineNumber++
		// "$" is masked, because the library would expand part of a password such as "pa$SWORD".
		values, err := godotenv.Unmarshal(strings.ReplaceAll(trimSpace(line), "$", maskedDollar))
		if _, hasEmptyName := values[""]; err != nil || hasEmptyName {
			r.reportFileError(file, lineNumber, "this line cannot be parsed", "write NAME=value on one line, close any quote, and start a comment with #")
			continue
		}
		for name, value := range values {
			value = trimSpace(strings.ReplaceAll(value, maskedDollar, "$"))
			switch previousValue := r.dotEnv[name]; {
			case previousValue == "":
				r.dotEnv[name], definitionLines[name] = value, lineNumber
			case value != "" && value != previousValue:
				r.reportFileError(file, lineNumber, fmt.Sprintf("%s has another value on line %d", name, definitionLines[name]), "keep one of the two")
				ambiguousNames = append(ambiguousNames, name)
			}
		}
	}
	if r.isPartial {
		for _, name := range ambiguousNames {
			r.dotEnv[name] = ""
		}
	}
}

// expandVariables replaces each ${NAME} in a value.
func (r *reader) expandVariables(value string, line int) (expanded string, ok bool) {
	if value != "" && strings.IndexByte("$%{", value[0]) >= 0 {
		if match := unbracedPattern.FindStringSubmatch(value); match != nil {
			r.reportError(line, match[0]+" would be used literally", "write ${"+match[1]+"} to use the variable")
			return "", false
		}
	}
	if !strings.Contains(value, "${") {
		return value, true
	}
	ok = true
	size := 0
	expanded = referencePattern.ReplaceAllStringFunc(value, func(raw string) string {
		if strings.HasPrefix(raw, "$$") {
			return raw[1:]
		}
		name, closed := strings.CutSuffix(raw[2:], "}")
		if name = trimSpace(name); !closed || !variableNamePattern.MatchString(name) {
			r.reportError(line, "a ${...} on this line is not a valid variable reference", "write ${NAME}, with no default; for the characters themselves, write $${")
			ok = false
			return ""
		}
		found := r.getVariable(name, line)
		if size += len(found); size > maxFileBytes {
			r.reportError(line, fmt.Sprintf("this value expands to over %d MiB", maxFileBytes>>20), "check the variables that it uses")
			found = ""
		}
		ok = ok && found != ""
		return found
	})
	return expanded, ok
}

func (r *reader) getVariable(name string, line int) string {
	if r.getenv != nil {
		if value := trimSpace(r.getenv(name)); value != "" {
			return value
		}
	}
	value, listed := r.dotEnv[name]
	switch {
	case !listed:
		r.reportError(line, "${"+name+"} is not set",
			formatSuggestion(r.suggestVariable(name), fmt.Sprintf("add %s=... to %s, or set it in the environment", name, GetDotEnvPath(r.path))))
	case value == "":
		r.reportError(line, "${"+name+"} is empty", "fill in its value in "+GetDotEnvPath(r.path))
	case strings.Contains(value, "${"):
		r.reportError(line, "${"+name+"} refers to another variable", "write out its value in "+GetDotEnvPath(r.path)+", or join the two here")
		return ""
	}
	return value
}

// suggestVariable excludes names that the file already references, since those hold other secrets.
func (r *reader) suggestVariable(name string) string {
	if suggestion := r.suggestKey(name, r.dotEnv); !strings.Contains(r.content, "${"+suggestion+"}") {
		return suggestion
	}
	return ""
}

// trimSpace also removes the invisible characters that copying a token from a web page can add.
func trimSpace(value string) string {
	return strings.Trim(value, " \t\r\n\u00a0\u200b\u200e\u200f\u2060\u3000\ufeff")
}
