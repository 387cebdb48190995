package slack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/roomgate/roomgate/surfaces"
)

// scope is a permission of the bot token. The manifest requests each, and Diagnose checks each.
type scope struct {
	name string
	// impact describes the effect if the scope is missing.
	impact   string
	optional bool
}

var scopes = []scope{
	{"channels:history", "messages in public channels are not received", false},
	{"channels:read", "a public channel's audience can't be checked", false},
	{"chat:write", "nothing can be posted", false},
	{"groups:history", "messages in private channels are not received", false},
	{"groups:read", "a private channel's audience can't be checked", false},
	{"users:read", "members cannot be distinguished from guests", false},
	{"files:read", "attached files are named but not read", true},
	{"files:write", "long diffs are posted as text", true},
	{"im:history", "direct messages are not received, and a sent one may be duplicated after a crash", true},
	{"im:write", "direct messages are not backfilled, and a sent one may be duplicated after a crash", true},
	{"reactions:write", "requests get no reaction on receipt", true},
	{"users:read.email", "accounts are not linked by email", true},
}

// messageEvents deliver users' messages. app_mention would only duplicate them.
var messageEvents = []string{"message.channels", "message.groups", "message.im"}

const eventsPath = "/events"

const defaultBotName = "Roomgate"

// invalidBotNameCharacters matches what Slack cannot convert to a username.
var invalidBotNameCharacters = regexp.MustCompile(`[^A-Za-z0-9 ._-]`)

// formatBotUserName returns appName without diacritics and invalidBotNameCharacters, or
// defaultBotName if no letter remains.
func formatBotUserName(appName string) string {
	name := strings.Join(strings.Fields(invalidBotNameCharacters.ReplaceAllString(norm.NFKD.String(appName), "")), " ")
	if !strings.ContainsFunc(name, unicode.IsLetter) {
		return defaultBotName
	}
	return name
}

func buildManifest(request surfaces.ManifestRequest) (surfaces.Manifest, error) {
	type object = map[string]any
	name := cmp.Or(strings.TrimSpace(request.BotName), defaultBotName)
	if len([]rune(name)) > 35 {
		return surfaces.Manifest{}, fmt.Errorf("the name %q is too long: Slack allows 35 characters", name)
	}
	botUserName := formatBotUserName(name)
	var names []string
	for _, s := range scopes {
		names = append(names, s.name)
	}
	events := append([]string{userChanged, channelIDChanged, tokensRevoked, appUninstalled}, messageEvents...)
	content, err := json.MarshalIndent(object{
		"display_information": object{"name": name, "description": "Work with your team's agents"},
		"features": object{
			"bot_user": object{"display_name": botUserName, "always_online": true},
			"app_home": object{"messages_tab_enabled": true, "messages_tab_read_only_enabled": false},
		},
		"oauth_config": object{"scopes": object{"bot": names}},
		"settings": object{
			"event_subscriptions": object{"bot_events": append(events, audienceEvents...)},
			"interactivity":       object{"is_enabled": true},
			"socket_mode_enabled": true, "token_rotation_enabled": false, "org_deploy_enabled": false,
		},
	}, "", "  ")
	if err != nil {
		return surfaces.Manifest{}, err
	}
	instructions := fmt.Sprintf(`1. Open this link, choose your workspace and create the app:
   https://api.slack.com/apps?new_app=1&manifest_json=%s
2. Under Basic Information, App-Level Tokens, create a token with the scope connections:write.
   That is app_token (xapp-...).
3. Under Install App, install it. The Bot User OAuth Token is bot_token (xoxb-...).
4. Under Event Subscriptions, enable Delayed Events.
5. In each room's channel, type /invite @%s

For events over HTTP, set signing_secret in place of app_token and start the gateway. Then disable
Socket Mode, and give both Event Subscriptions and Interactivity this Request URL:
   %s/%s%s`, url.QueryEscape(encodeJSON(json.RawMessage(content))), botUserName, cmp.Or(request.PublicURL, "PUBLIC_URL"), cmp.Or(request.AppName, "slack"), eventsPath)
	if botUserName != name {
		instructions += fmt.Sprintf("\n\nThe app is named %q. Its bot user is named %q, because Slack requires an ASCII name there.", name, botUserName)
	}
	return surfaces.Manifest{Instructions: instructions, FileName: "slack-manifest.json", Content: append(content, '\n')}, nil
}
