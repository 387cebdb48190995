// Package teams connects rooms to Microsoft Teams. It receives activities on the Bot Framework messaging endpoint,
// posts through the Connector, and reads team visibility and message history from Microsoft Graph.
package teams

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// Kind is the `teams` type of app.
var Kind = surfaces.Kind{
	Type:          "teams",
	NewSettings:   func() surfaces.Settings { return newDefaultSettings() },
	ParseChannel:  parseChannelID,
	ParseUser:     parseUserID,
	BuildManifest: buildPackage,
	EraseAccount:  eraseAccount,
}

const (
	globalServiceURL = "https://smba.trafficmanager.net/teams/"

	formatMarkdown = "markdown"
	formatExtended = "extendedmarkdown"

	noticesInThread = "thread"
	noticesInChat   = "chat"
)

// microsoftHosts are matched exactly, as anyone can register a name under trafficmanager.net.
var microsoftHosts = []string{"smba.trafficmanager.net", "smba.onyx.prod.teams.trafficmanager.net", "smba.infra.gcc.teams.microsoft.com"}

// Settings is a `teams` entry under `surfaces:`.
type Settings struct {
	AppID       string `yaml:"app_id" required:"true" doc:"The Azure Bot's Microsoft App ID."`
	AppSecret   string `yaml:"app_secret" required:"true" doc:"The value of a client secret of the bot's app registration."`
	TenantID    string `yaml:"tenant_id" required:"true" doc:"The Directory (tenant) ID of the organisation whose people may use the bot."`
	BotTenantID string `yaml:"bot_tenant_id" doc:"The tenant in which the bot is registered, if that is not tenant_id; botframework.com for an old multi-tenant bot."`
	TextFormat  string `yaml:"text_format" enum:"markdown,extendedmarkdown" doc:"markdown, or extendedmarkdown for headings, lists and highlighted code where the tenant has it."`
	Notices     string `yaml:"notices" enum:"thread,chat" doc:"Where a notice for one person goes: thread (a targeted message) or chat (their 1:1 chat with the bot)."`
	ServiceURL  string `yaml:"service_url" doc:"The Connector's address until Teams names a regional one. A host that is not Microsoft's becomes the only one trusted."`
	LoginURL    string `yaml:"login_url" doc:"The address of the token service."`
	KeysURL     string `yaml:"keys_url" doc:"The address of the keys that sign Teams' requests."`
	GraphURL    string `yaml:"graph_url" doc:"The address of Microsoft Graph."`
}

// newDefaultSettings returns settings in which only AppID, AppSecret and TenantID are unset.
func newDefaultSettings() *Settings {
	return &Settings{
		TextFormat: formatMarkdown,
		Notices:    noticesInThread,
		ServiceURL: globalServiceURL,
		LoginURL:   "https://login.microsoftonline.com/",
		KeysURL:    "https://login.botframework.com/v1/.well-known/keys",
		GraphURL:   "https://graph.microsoft.com/v1.0/",
	}
}

// normalizeValues returns s in the canonical form that Microsoft's tokens and activities use.
func (s Settings) normalizeValues() Settings {
	for _, field := range []*string{&s.AppID, &s.TenantID, &s.BotTenantID, &s.TextFormat, &s.Notices} {
		*field = normalizeID(*field)
	}
	for _, base := range []*string{&s.ServiceURL, &s.LoginURL, &s.GraphURL} {
		*base = addTrailingSlash(strings.TrimSpace(*base))
	}
	s.AppSecret, s.KeysURL = strings.TrimSpace(s.AppSecret), strings.TrimSpace(s.KeysURL)
	s.BotTenantID = cmp.Or(s.BotTenantID, s.TenantID)
	return s
}

// Check implements [surfaces.Settings].
func (s *Settings) Check() []settings.FieldError {
	normalized := s.normalizeValues()
	var fieldErrors []settings.FieldError
	checkField := func(ok bool, key, message, hint string) {
		if !ok {
			fieldErrors = append(fieldErrors, settings.FieldError{Key: key, Message: message, Hint: hint})
		}
	}
	const secretHint = "Copy the Value of a client secret from the app registration's Certificates & secrets page."
	checkField(guidPattern.MatchString(normalized.AppID), "app_id", "is missing or is not a GUID",
		"Copy the Microsoft App ID from the Azure Bot's Configuration page.")
	checkField(normalized.AppSecret != "", "app_secret", "is missing", secretHint)
	checkField(!guidPattern.MatchString(normalizeID(normalized.AppSecret)), "app_secret", "is a secret's ID, not its value", secretHint)
	checkField(guidPattern.MatchString(normalized.TenantID), "tenant_id", "is missing or is not a GUID",
		"Copy the Directory (tenant) ID from the app registration's Overview page.")
	checkField(normalized.BotTenantID == normalized.TenantID || normalized.BotTenantID == "botframework.com" || guidPattern.MatchString(normalized.BotTenantID),
		"bot_tenant_id", "is neither a GUID nor botframework.com", "Omit it unless the bot is registered in another tenant.")
	checkField(normalized.TextFormat == formatMarkdown || normalized.TextFormat == formatExtended,
		"text_format", "is not a supported text format", "Use markdown or extendedmarkdown.")
	checkField(normalized.Notices == noticesInThread || normalized.Notices == noticesInChat,
		"notices", "is not a supported notice destination", "Use thread or chat.")
	for _, address := range [][2]string{
		{"service_url", normalized.ServiceURL}, {"login_url", normalized.LoginURL}, {"keys_url", normalized.KeysURL}, {"graph_url", normalized.GraphURL},
	} {
		checkField(apiutil.IsSecureURL(address[1], "http"), address[0], "is not an https address", "Omit it, or use https (http only on loopback).")
	}
	return fieldErrors
}

// listTrustedOrigins returns the origins to which the Connector token may be sent, each ending in a slash.
func (s Settings) listTrustedOrigins() []string {
	var origins []string
	for _, host := range microsoftHosts {
		origins = append(origins, "https://"+host+"/")
	}
	serviceURL, err := url.Parse(s.ServiceURL)
	if err != nil {
		return nil
	}
	if origin := serviceURL.Scheme + "://" + serviceURL.Host + "/"; !slices.Contains(origins, origin) {
		return []string{origin}
	}
	return origins
}

var (
	guidPattern    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	channelPattern = regexp.MustCompile(`^(19:[\w-]+)((?i)@thread\.(?:tacv2|skype))$`)
)

func normalizeID(input string) string {
	return strings.ToLower(strings.Trim(input, "{} \t\r\n"))
}

func addTrailingSlash(base string) string { return strings.TrimRight(base, "/") + "/" }

// parseChannelID accepts a channel id, or a link to the channel, to its team or to a message in it.
func parseChannelID(input string) (string, error) {
	input = strings.TrimSpace(input)
	candidates := []string{input}
	if link, err := url.Parse(input); err == nil && link.Host != "" {
		// The web client has its route in the fragment, and an older client has the id in the threadId parameter.
		candidates = strings.FieldsFunc(link.Path+"/"+link.Fragment+"/"+link.Query().Get("threadId"),
			func(r rune) bool { return strings.ContainsRune("/?&=", r) })
	}
	for _, candidate := range candidates {
		if unescaped, err := url.PathUnescape(candidate); err == nil {
			candidate = unescaped
		}
		candidate, _, _ = strings.Cut(candidate, threadSuffix)
		if parts := channelPattern.FindStringSubmatch(candidate); parts != nil {
			return parts[1] + strings.ToLower(parts[2]), nil
		}
		if strings.HasSuffix(candidate, "@thread.v2") {
			return "", errors.New("this is a group chat or a meeting: a room needs a channel of a team")
		}
	}
	return "", fmt.Errorf("%q is not a Teams channel: paste the channel's link (Copy link in its menu), or its id, like 19:abc@thread.tacv2", input)
}

func parseUserID(input string) (string, error) {
	if id := strings.TrimPrefix(normalizeID(input), "8:orgid:"); guidPattern.MatchString(id) {
		return id, nil
	}
	return "", fmt.Errorf("%q is not a Teams account: use the Object ID from the person's page in Microsoft Entra, or list their email instead", input)
}
