// Package slack shows rooms in Slack channels, over Socket Mode or the signed Events API.
package slack

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// Kind selects Slack in the config.
var Kind = surfaces.Kind{
	Type:          "slack",
	NewSettings:   func() surfaces.Settings { return &Settings{APIURL: slackapi.APIURL, Sockets: 2} },
	ParseChannel:  parseChannelID,
	ParseUser:     parseUserID,
	BuildManifest: buildManifest,
	EraseAccount:  eraseAccount,
}

// maxSockets is Slack's limit on an app's open sockets, across all processes.
const maxSockets = 10

// Settings is a Slack app's entry in the config.
type Settings struct {
	BotToken      string `yaml:"bot_token" required:"true" doc:"The Bot User OAuth Token, which starts with xoxb-."`
	AppToken      string `yaml:"app_token" doc:"The app-level token, which starts with xapp-. It selects Socket Mode."`
	SigningSecret string `yaml:"signing_secret" doc:"The signing secret. It selects events over HTTP."`
	APIURL        string `yaml:"api_url" doc:"Where Slack's Web API is."`
	Sockets       int    `yaml:"sockets" doc:"Sockets that each process keeps open. Slack allows an app 10 in all."`
}

const (
	botTokenHint = "copy the Bot User OAuth Token from OAuth & Permissions in the Slack app's settings"
	appTokenHint = "create a token with the scope connections:write under Basic Information, App-Level Tokens"
)

// Check implements [surfaces.Settings].
func (s *Settings) Check() []settings.FieldError {
	var fieldErrors []settings.FieldError
	addError := func(key, message, hint string) {
		fieldErrors = append(fieldErrors, settings.FieldError{Key: key, Message: message, Hint: hint})
	}
	s.normalizeValues()
	if strings.HasPrefix(s.BotToken, "xapp-") && strings.HasPrefix(s.AppToken, "xoxb-") {
		addError("bot_token", "bot_token and app_token are swapped", "give bot_token the xoxb- token and app_token the xapp- token")
		return fieldErrors
	}
	switch {
	case s.BotToken == "":
		addError("bot_token", "bot_token is missing", botTokenHint)
	case strings.HasPrefix(s.BotToken, "xoxe."):
		addError("bot_token", "bot_token is a rotating token, which expires after 12 hours", "use an app without token rotation, as `roomgate manifest` makes")
	case !strings.HasPrefix(s.BotToken, "xoxb-"):
		addError("bot_token", "bot_token does not start with xoxb-", botTokenHint)
	}
	switch {
	case s.AppToken == "" && s.SigningSecret == "":
		addError("app_token", "app_token or signing_secret is needed to receive events", "for Socket Mode, "+appTokenHint)
	case s.AppToken != "" && !strings.HasPrefix(s.AppToken, "xapp-"):
		addError("app_token", "app_token does not start with xapp-", appTokenHint)
	}
	if !apiutil.IsSecureURL(s.APIURL, "http") {
		addError("api_url", "api_url must be an https address, or http on this machine", "leave it out to use "+slackapi.APIURL)
	}
	if s.Sockets < 1 || s.Sockets > maxSockets {
		addError("sockets", fmt.Sprintf("sockets must be from 1 to %d", maxSockets), "leave it out to use 2")
	}
	return fieldErrors
}

// normalizeValues trims white space from pasted values, and adds the trailing slash that slack-go needs in
// APIURL.
func (s *Settings) normalizeValues() {
	for _, value := range []*string{&s.BotToken, &s.AppToken, &s.SigningSecret, &s.APIURL} {
		*value = strings.TrimSpace(*value)
	}
	s.APIURL = strings.TrimRight(s.APIURL, "/") + "/"
}

var (
	channelPattern = regexp.MustCompile(`^[CG][A-Z0-9]{1,30}$`)
	userPattern    = regexp.MustCompile(`^[UW][A-Z0-9]{1,30}$`)
)

func parseChannelID(input string) (string, error) {
	if id := findID(input, "#", channelPattern); id != "" {
		return id, nil
	}
	return "", fmt.Errorf("%q is not a Slack channel's id, such as C0123ABCD: right-click the channel, choose Copy link and paste that", input)
}

func parseUserID(input string) (string, error) {
	if id := findID(input, "@", userPattern); id != "" {
		return id, nil
	}
	return "", fmt.Errorf("%q is not a Slack member's id, such as U0123ABCD: open their profile and choose Copy member ID", input)
}

// findID extracts an id from input: a plain id, a mention such as <#C1|name>, or a Slack link.
func findID(input, sigil string, pattern *regexp.Regexp) string {
	input = strings.TrimSpace(input)
	if link, err := url.Parse(input); err == nil && link.Host != "" {
		if link.Scheme != "slack" && !isSlackHost(link.Hostname()) {
			return ""
		}
		for _, segment := range append(strings.Split(link.Path, "/"), link.Query().Get("id"), link.Query().Get("channel")) {
			if pattern.MatchString(segment) {
				return segment
			}
		}
		return ""
	}
	if inner, isMention := strings.CutPrefix(input, "<"+sigil); isMention {
		input, _, _ = strings.Cut(strings.TrimSuffix(inner, ">"), "|")
	}
	// Lower-case input is an id only if its second character is a digit, which excludes names such as
	// "general".
	id := strings.ToUpper(input)
	if !pattern.MatchString(id) || id != input && (id[1] < '0' || id[1] > '9') {
		return ""
	}
	return id
}

func isSlackHost(host string) bool {
	host = "." + strings.ToLower(host)
	return strings.HasSuffix(host, ".slack.com") || strings.HasSuffix(host, ".slack-gov.com")
}
