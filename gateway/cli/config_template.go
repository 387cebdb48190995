package cli

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/roomgate/roomgate/config"
)

// setting is a value that `init` prompts for. A secret or empty value is written to .env.
type setting struct {
	key, variable, question string
	isSecret                bool
	value                   string
}

const keyVariable = "JAIBBER_API_KEY"

var defaultAppSettings = map[string][]setting{
	"slack": {
		{key: "bot_token", variable: "SLACK_BOT_TOKEN", question: "Bot token, xoxb-..., from OAuth & Permissions", isSecret: true},
		{key: "app_token", variable: "SLACK_APP_TOKEN", question: "App-level token, xapp-..., from Basic Information", isSecret: true},
	},
	"discord": {
		{key: "token", variable: "DISCORD_TOKEN", question: "Bot token, from the application's Bot page", isSecret: true},
		{key: "guild", variable: "DISCORD_GUILD", question: "Server id"},
		{key: "team_roles", variable: "DISCORD_TEAM_ROLE", question: "The role that your team's members have"},
	},
	"teams": {
		{key: "app_id", variable: "TEAMS_APP_ID", question: "The Azure Bot's Microsoft App ID"},
		{key: "app_secret", variable: "TEAMS_APP_SECRET", question: "The value of its client secret", isSecret: true},
		{key: "tenant_id", variable: "TEAMS_TENANT_ID", question: "Directory (tenant) ID"},
	},
}

// configTemplate holds the values of the config that `init` writes.
type configTemplate struct {
	team, owner, room, app string
	listen                 string
	publicURL, jaibberURL  string
	channel, agent, key    setting
	settings               []setting
	hasChannels            bool
	// visibility is "team", "private" or empty, which also means private.
	visibility string
}

// applyOverrides sets the app's keys from the --set values.
func (s *configTemplate) applyOverrides(values map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		index := slices.IndexFunc(s.settings, func(known setting) bool { return known.key == key })
		if index < 0 {
			index = len(s.settings)
			s.settings = append(s.settings, setting{key: key, variable: formatVariableName(s.app, key), isSecret: config.IsSecretKey(key)})
		}
		s.settings[index].value = values[key]
	}
}

var (
	plainScalarPattern = regexp.MustCompile(`^[A-Za-z0-9]([\w:/.-]*[\w/])?$`)
	nonWordPattern     = regexp.MustCompile(`\W`)
)

func formatVariableName(app, key string) string {
	return strings.ToUpper(nonWordPattern.ReplaceAllString(app+"_"+key, "_"))
}

func formatScalar(value string) string {
	if plainScalarPattern.MatchString(value) && !strings.EqualFold(value, "null") {
		return value
	}
	return strconv.Quote(strings.ReplaceAll(value, "${", "$${"))
}

func (s setting) isInDotEnv() bool { return s.isSecret || s.value == "" }

func (s setting) formatYAML(prefix string) string {
	switch {
	case !s.isInDotEnv():
		return formatScalar(prefix + strings.TrimPrefix(s.value, prefix))
	case prefix == "":
		return "${" + s.variable + "}"
	}
	return strconv.Quote(prefix + "${" + s.variable + "}")
}

func (s *configTemplate) formatYAML() []byte {
	var file strings.Builder
	line := func(format string, values ...any) { fmt.Fprintf(&file, format+"\n", values...) }
	line("# Roomgate's config. `roomgate check` validates it, and a running gateway reloads it on save.")
	line("# Each ${NAME} comes from the environment, or from the .env in this directory.")
	line("team: %s", formatScalar(s.team))
	if s.listen == "" {
		line("# listen: %s", config.DefaultListen)
	} else {
		line("listen: %s", formatScalar(s.listen))
	}
	if s.publicURL == "" {
		line("# public_url: https://rooms.example.com   # for sign-in links, Teams and webhooks")
	} else {
		line("public_url: %s", formatScalar(s.publicURL))
	}
	line("# database: roomgate.db   # or postgres://..., which several gateways can share")
	line("# retention: 90d          # everything is kept unless this is set")
	line("\njaibber:")
	if s.jaibberURL != "" {
		line("  url: %s", formatScalar(s.jaibberURL))
	}
	line("  key: %s   # the room agent, which sends your rooms' requests", s.key.formatYAML(""))
	line("\nsurfaces:\n  %s:", s.app)
	for _, setting := range s.settings {
		line("    %s: %s", formatScalar(setting.key), setting.formatYAML(""))
	}
	channels := "web"
	if s.app != "web" {
		line("  web: {}   # the page that `roomgate login` signs people in to")
		channels = s.app + ", web"
	}
	if s.hasChannels {
		channels = s.channel.formatYAML(s.app+":") + ", web"
	}
	line("\n# Members of private rooms are listed here, each with their accounts, as in `slack: U0123ABCD`.")
	line("people:\n  %s: {name: %s}", formatScalar(strings.ToLower(s.owner)), formatScalar(s.owner))
	line("\nrooms:\n  %s:", formatScalar(s.room))
	switch {
	case s.visibility == "team":
		line("    # Every full member of your team may ask here, so the room works only in public channels.")
		line("    visibility: team")
	case s.hasChannels:
		line("    # The members of this private channel may ask here. For a public channel, replace this key")
		line("    # with `visibility: team`.")
		line("    members_from: %s", s.channel.formatYAML(s.app+":"))
	}
	line("    members: {%s: owner}   # viewer reads, editor asks and decides, owner also audits", formatScalar(strings.ToLower(s.owner)))
	line("    agents:   # handles on Jaibber; the first answers unless a request names another")
	line("      - %s", s.agent.formatYAML(""))
	line("    channels: [%s]", channels)
	return []byte(file.String())
}

func (s *configTemplate) listVariables() []setting {
	all := slices.Concat([]setting{s.key, s.agent}, s.settings)
	if s.hasChannels {
		all = append(all, s.channel)
	}
	return slices.DeleteFunc(all, func(variable setting) bool { return !variable.isInDotEnv() })
}

func (s *configTemplate) formatDotEnv() []byte {
	var file strings.Builder
	file.WriteString("# Roomgate's secrets. Keep this file out of version control.\n")
	for _, setting := range s.listVariables() {
		if setting.question != "" {
			fmt.Fprintf(&file, "\n# %s\n", setting.question)
		}
		fmt.Fprintf(&file, "%s=%s\n", setting.variable, quoteForEnv(setting.value))
	}
	return []byte(file.String())
}

func quoteForEnv(value string) string {
	switch {
	case strings.ContainsAny(value, `'\`):
		// godotenv does not recognize a closing quote directly after an escape. The config parser trims the
		// added space.
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + ` "`
	case strings.ContainsAny(value, `$#" `):
		return "'" + value + "'"
	}
	return value
}
