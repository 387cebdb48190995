package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
)

func requireValidationErrors(t *testing.T, yaml, env string) config.ValidationErrors {
	t.Helper()
	_, err := parseConfig(yaml, env)
	var validationErrors config.ValidationErrors
	require.ErrorAs(t, err, &validationErrors)
	assert.NotContains(t, err.Error(), "0123456789", "a secret is quoted")
	return validationErrors
}

func TestEachErrorIsReportedOnceWithLineAndHint(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		old, new      string
		line          int
		message, hint string
	}{
		{"rooms:", "roms:", 13, `"roms" is not a key`, `did you mean "rooms"`},
		{"bot_token", "bot_tokn", 6, `"bot_tokn" is not a key of chat`, `did you mean "bot_token"`},
		{"held: true", "hold: true", 16, `"hold" is not a key`, `did you mean "held"`},
		{"held: true", "held: ", 16, "neither true nor false", "true or false"},
		{"    bot_token: ${BOT_TOKEN}\n", "", 5, "bot_token is missing", "app's page"},
		{"    guild", "    proxy:\n      host: nowhere\n    guild", 8, "proxy.host: no such host", "name a host"},
		{"    guild", "    timeout: soon\n    guild", 7, "wrong type", "30s"},
		{"    guild", "    retries: ${BOT_TOKEN}\n    guild", 7, "wrong type", "a number"},
		{"    guild", "    Bot-Token: again\n    guild", 7, "twice, first on line 6", "keep one"},
		{"  web: {}", "  wbe: {}", 9, "not an app type", `did you mean "web"`},
		{"  web: {}", "  web: {}\n  person: {type: web}", 10, "is not a valid app name", "none of"},
		{"  helpdesk:", "  Launch:", 18, "twice, first on line 14", "keep one"},
		{"  helpdesk:", "  help line:", 18, "is not a valid room name", "no spaces"},
		{"C0HELP", "C0LAUNCH", 21, `in two rooms, "launch" (line 17) and "helpdesk"`, "one room"},
		{"chat:C0HELP", "chta:C0HELP", 21, "does not start with an app", `did you mean "chat"`},
		{"chat:C0HELP", "chat:#help", 21, "not a channel of chat", "copy the channel's link"},
		{"chat:C0HELP", "chat:${BOT_TOKEN}", 21, "the variable's value", "copy the channel's link"},
		{"chat:C0HELP", "https://other.example/1", 21, "no app under surfaces recognizes", "app:id"},
		{"chat:C0HELP", "web:other", 21, "no channels of its own", "just web"},
		{` ["chat:C0HELP"]`, "\n      - #help", 22, "empty entry", "# starts a comment"},
		{"    channels: []\n", "", 22, "no channels", "channels: []"},
		{"bob: editor", "bobb: editor", 15, "not under people", `did you mean "bob"`},
		{"bob: editor", "bob: edtior", 15, "not a role", `did you mean "editor"`},
		{"bob: editor", "bob", 15, "has no role", "viewer, editor or owner"},
		{"visibility: team", "visibility: team\n    members: [alice]", 20, "needs a role for each", "alice: owner"},
		{"visibility: team", "visibility: public", 19, "not a visibility", "private or team"},
		{"visibility: team", "team_role: viewer", 19, "is private", "visibility: team"},
		{"    visibility: team\n", "", 18, "private and has no members", "members_from"},
		{"members_from: chat:C0HIRING", "members_from: web", 23, "no channels to take members from", "private channel"},
		{"[support]", "[]", 18, "no agents", "handles"},
		{"[support]", "support, writer", 20, "not an agent's handle", "[writer, reviewer]"},
		{"[support]", "[support, {handle: Support, held: true}]", 20, "listed twice", "keep one"},
		{"[support]", "[jb_0123456789abc]", 20, "not an agent's handle", "letters"},
		{"[support]", "[support]\n    hire_key: ${JAIBBER_KEY}", 21, "also the key on line 3", "register another"},
		{`"80351110224678912"`, "U0ALICE", 12, `belongs to both "alice" (line 11) and "bob"`, "one person"},
		{"bob: {", "bob: {blockd: true, ", 12, "neither a key of a person", `did you mean "blocked"`},
		{"alice@acme.example", "alice", 11, "not an email", "one address"},
		{"${BOT_TOKEN}", "${BOT_TOKN}", 6, "${BOT_TOKN} is not set", `did you mean "BOT_TOKEN"`},
		{"[support]", "[${NO_AGENT}]", 20, "${NO_AGENT} is not set", "add NO_AGENT"},
		{"[support]", "${NO_AGENTS}", 20, "${NO_AGENTS} is not set", "add NO_AGENTS"},
		{`["chat:C0HELP"]`, "${NO_CHANNEL}", 21, "${NO_CHANNEL} is not set", "add NO_CHANNEL"},
		{"U0ALICE", "${NO_ID}", 11, "${NO_ID} is not set", "add NO_ID"},
		{"${BOT_TOKEN}", "$BOT_TOKEN", 6, "used literally", "${BOT_TOKEN}"},
		{"${BOT_TOKEN}", "${BOT_TOKEN:-none}", 6, "variable reference", "no default"},
		{"${BOT_TOKEN}", "!env BOT_TOKEN", 6, "tag", "${NAME}"},
		{"${JAIBBER_KEY}", "Bearer ${JAIBBER_KEY}", 3, "has a space", "paste it again"},
		{"jaibber:\n  key: ${JAIBBER_KEY}\n", "", 12, "no Jaibber key", "roomgate init"},
		{"jaibber:\n", "jaibber:\n  url: http://jaibber.example\n", 3, "unencrypted", "https"},
		{"team: acme\n", "", 1, "team is missing", "team: acme"},
		{"team: acme", "team: acme\nlisten: http://localhost:80", 2, "not a host and port", "127.0.0.1:8080"},
		{"team: acme", "team: acme\nmetrics: {listen: nowhere}", 2, "metrics.listen is not a host and port", "127.0.0.1"},
		{"team: acme", "team: acme\nmetrics: {listen: 8080}", 2, "same address as listen", "another port"},
		{"team: acme", "team: acme\npublic_url: rooms.example", 2, "not an http or https URL", "https://"},
		{"team: acme", "team: acme\ndatabase: mysql://u:0123456789@db/x", 2, "neither a file", "postgres://"},
		{"team: acme", "team: acme\ndatabase: postgres://u:01234567890/x@db/x", 2, "not a valid URL", "percent-encode"},
		{"team: acme", "team: acme\nretention: 6m", 2, "not a valid duration", "90d"},
		{"team: acme", "team: acme\nretention: 0d", 2, "between a day", "forever"},
		{"    agents: [support]", "\tagents: [support]", 20, "tab", "spaces"},
		{"visibility: team", "visibility:\u00a0team", 19, "no-break space follows", "ordinary spaces"},
		{validYAML, "```yaml\n" + validYAML + "```\n", 1, "code fence", "remove the lines"},
		{"[support]", "*helpers", 20, "no anchor", "above its first use"},
		{"[support]", "&loop [*loop]", 20, "inside its own anchor", "remove"},
		{"[support]", "[support", 21, "starts on line 20", "close brackets"},
		{"[support]", strings.Repeat("[", 40) + strings.Repeat("]", 40), 20, "nested over 32", "brackets"},
		{"rooms:", "---\nrooms:", 13, "second YAML document", "---"},
		{"Alice Ng", "Jos\xe9", 11, "not UTF-8", "save the file"},
		{"Alice Ng", "A\x00", 11, "control character", "UTF-8"},
		{validYAML, "# nothing\n", 1, "empty", "roomgate init"},
	} {
		t.Run(c.message, func(t *testing.T) {
			validationErrors := requireValidationErrors(t, editConfig(t, c.old, c.new), validEnv)
			require.Len(t, validationErrors, 1)
			assert.Equal(t, c.line, validationErrors[0].Line)
			assert.Contains(t, validationErrors[0].Message, c.message)
			assert.Contains(t, validationErrors[0].Hint, c.hint)
		})
	}
}

func TestDotEnvErrorsHaveLineAndNoValue(t *testing.T) {
	t.Parallel()
	for extra, expected := range map[string]string{
		"OTHER=\"0123456789":   ".env:3: this line cannot be parsed",
		"xoxb-0123456789":      ".env:3: this line cannot be parsed",
		"BOT_TOKEN=0123456789": ".env:3: BOT_TOKEN has another value on line 2",
	} {
		validationErrors := requireValidationErrors(t, validYAML, validEnv+extra)
		require.Len(t, validationErrors, 1)
		assert.Contains(t, validationErrors.Error(), expected)
	}
	assert.NotContains(t, requireValidationErrors(t, editConfig(t, "${JAIBBER_KEY}", "${BOT_TOKEN2}"), validEnv).Error(), "did you mean")
	assert.Equal(t, "roomgate.yaml:6: ${BOT_TOKEN} is empty\n    fill in its value in .env",
		requireValidationErrors(t, validYAML, "BOT_TOKEN=\nJAIBBER_KEY=jb_1").Error())
}

func TestAllErrorsAreReportedInLineOrder(t *testing.T) {
	t.Parallel()
	var lines []int
	for _, validationErr := range requireValidationErrors(t, editConfig(t, "rooms:", "room:", "bob: editor", "bo: boss", "guild", "gild", "C0HELP", "C0LAUNCH"), "BOT_TOKEN=x") {
		lines = append(lines, validationErr.Line)
	}
	assert.Equal(t, []int{3, 7, 13, 15, 15, 21}, lines)
}

func TestParseEnforcesLimits(t *testing.T) {
	t.Parallel()
	bomb := "x-0: &a0 [lol, lol]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	assert.Contains(t, requireValidationErrors(t, bomb+editConfig(t, "[support]", "*a11"), validEnv).Error(), "over 64 MiB")
	assert.Contains(t, requireValidationErrors(t, validYAML+strings.Repeat("#", 16<<20), validEnv).Error(), "larger than 16 MiB")

	var invalidLines strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&invalidLines, "key%d: x\n", i)
	}
	validationErrors := requireValidationErrors(t, validYAML+invalidLines.String(), validEnv)
	assert.Len(t, validationErrors, 1001)
	assert.Contains(t, validationErrors.Error(), "over 1000 errors")
}
