// Package discord shows rooms in the channels of one Discord server (a guild, in the API).
//
// It uses bwmarrin/discordgo v0.28.1 for REST calls, payload types and constants. It implements the
// gateway connection itself, because discordgo's sends unlimited Identifies, hides close codes and can
// deadlock in the handshake.
package discord

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	defaultAPIURL = "https://discord.com/api/v10"
	// defaultRequestsPerSecond is Discord's default global rate limit for a bot.
	defaultRequestsPerSecond = 50
)

// Kind is the `discord` entry under `surfaces:`.
var Kind = surfaces.Kind{
	Type: "discord",
	NewSettings: func() surfaces.Settings {
		return &Settings{APIURL: defaultAPIURL, RequestsPerSecond: defaultRequestsPerSecond}
	},
	ParseChannel:  parseChannelID,
	ParseUser:     parseUserID,
	BuildManifest: buildManifest,
}

// Settings is the app's entry in the config.
type Settings struct {
	Token             string   `yaml:"token" required:"true" doc:"The bot's token, from the Bot page of the developer portal."`
	Guild             string   `yaml:"guild" required:"true" doc:"The server's id, or a link to any of its channels."`
	TeamRoles         []string `yaml:"team_roles" required:"true" doc:"The roles, by name or id, whose holders are full members. \"@everyone\" trusts all who join."`
	AdminsMaySee      bool     `yaml:"admins_may_see" doc:"Whether a room may post where the server's owner and administrators can see it although they are not its members."`
	RequestsPerSecond int      `yaml:"requests_per_second" doc:"The bot's global rate limit, which all processes share."`
	APIURL            string   `yaml:"api_url" doc:"The REST API's address. Change it only for a fake server or a proxy."`
}

// Check implements [surfaces.Settings].
func (s *Settings) Check() []settings.FieldError {
	var fieldErrors []settings.FieldError
	addError := func(key, message, hint string) {
		fieldErrors = append(fieldErrors, settings.FieldError{Key: key, Message: message, Hint: hint})
	}
	if token := s.normalizeToken(); token == "" {
		addError("token", "the bot's token is missing", tokenHint)
	} else if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		addError("token", "the token contains whitespace or a character outside printable ASCII", tokenHint)
	}
	if _, err := parseGuildID(s.Guild); err != nil {
		addError("guild", err.Error(), "with Developer Mode on, right-click the server's icon and choose Copy Server ID")
	}
	if len(s.TeamRoles) == 0 || slices.ContainsFunc(s.TeamRoles, func(role string) bool { return normalizeRoleName(role) == "" }) {
		addError("team_roles", "it must name the roles that make someone part of the team, as anyone may join a server",
			`write team_roles: [Staff], or ["@everyone"] to trust all who join`)
	}
	if s.RequestsPerSecond < 1 {
		addError("requests_per_second", "it must be at least 1", fmt.Sprintf("leave it out for Discord's usual %d", defaultRequestsPerSecond))
	}
	if !apiutil.IsSecureURL(s.APIURL, "http") {
		addError("api_url", "it must be an https address, or http on this machine", "leave it out for "+defaultAPIURL)
	}
	return fieldErrors
}

const tokenHint = "choose Reset Token on the Bot page of https://discord.com/developers/applications, and set token to the new one"

// normalizeToken returns Token without whitespace or the "Bot " prefix that other programs require.
func (s *Settings) normalizeToken() string {
	token := strings.TrimSpace(s.Token)
	if scheme, rest, found := strings.Cut(token, " "); found && strings.EqualFold(scheme, "bot") {
		return strings.TrimSpace(rest)
	}
	return token
}

const linkPattern = `<?(?:https?://)?(?:(?:www|ptb|canary)\.)?discord(?:app)?\.com/`

var (
	parseGuildID   = newIDParser("server", linkPattern+`channels/(\d+)(?:/\d+){0,2}`)
	parseChannelID = newIDParser("channel", `<#(\d+)>|`+linkPattern+`channels/\d+/(\d+)(?:/\d+)?`)
	parseUserID    = newIDParser("user", `<@!?(\d+)>|`+linkPattern+`users/(\d+)`)
)

// newIDParser returns a parser that accepts a bare ID or a match of the regular expression forms.
func newIDParser(entityName, forms string) func(input string) (string, error) {
	pattern := regexp.MustCompile(`(?i)^(?:(\d+)|` + forms + `/?(?:[?#]\S*)?>?)$`)
	return func(input string) (string, error) {
		if match := pattern.FindStringSubmatch(strings.TrimSpace(input)); match != nil {
			if id := strings.Join(match[1:], ""); isSnowflake(id) {
				return id, nil
			}
		}
		return "", fmt.Errorf("%q is not a Discord %s: write its id, a number of 17 to 20 digits, or paste its link", input, entityName)
	}
}

// normalizeRoleName reduces "@Staff" and "<@&300>" to the name or id.
func normalizeRoleName(input string) string {
	input = strings.TrimSpace(input)
	if id, found := strings.CutPrefix(input, "<@&"); found {
		return strings.TrimSuffix(id, ">")
	}
	return strings.TrimPrefix(input, "@")
}
