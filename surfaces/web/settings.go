package web

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/settings"
)

// Settings is the web surface's entry in the config.
type Settings struct {
	Theme           Theme         `yaml:"theme" doc:"How the page looks."`
	Suggestions     []Suggestion  `yaml:"suggestions" doc:"Requests that the page offers to fill in."`
	LinkLifetime    time.Duration `yaml:"link_lifetime" doc:"How long an unused sign-in link works."`
	SessionLifetime time.Duration `yaml:"session_lifetime" doc:"How long a sign-in lasts."`
	OIDC            *OIDC         `yaml:"oidc" doc:"Sign-in through an OpenID Connect provider."`
	HostTokens      *HostTokens   `yaml:"host_tokens" doc:"Sign-in with tokens that your own product signs."`
	EmbedOrigins    []string      `yaml:"embed_origins" doc:"The sites that may embed a room, such as https://app.acme.example."`
	TrustedProxies  []string      `yaml:"trusted_proxies" doc:"Address ranges whose X-Forwarded-For header is believed."`
	Limits          Limits        `yaml:"limits" doc:"What one process allows."`
}

// Theme is how the page looks.
type Theme struct {
	Title  string `yaml:"title" doc:"The name at the top of the page. The default is the team's."`
	Accent string `yaml:"accent" doc:"The colour of buttons, as a quoted #rrggbb."`
	Mode   string `yaml:"mode" enum:"light,dark" doc:"light or dark. The default follows the person's system."`
}

// Suggestion is a request that the page offers.
type Suggestion struct {
	Label string `yaml:"label" doc:"What the suggestion's button says."`
	Text  string `yaml:"text" required:"true" doc:"What it puts in the message box."`
	Room  string `yaml:"room" doc:"The one room that offers it. The default is every room."`
}

// OIDC describes an OpenID Connect provider. A user who matches none of the team keys is a guest.
type OIDC struct {
	Issuer       string   `yaml:"issuer" required:"true" doc:"The provider's issuer URL."`
	ClientID     string   `yaml:"client_id" required:"true" doc:"The client's id at the provider."`
	ClientSecret string   `yaml:"client_secret" required:"true" doc:"The client's secret."`
	Label        string   `yaml:"label" doc:"The provider's name on the sign-in button."`
	Scopes       []string `yaml:"scopes" doc:"Scopes to ask for beside openid, profile and email."`
	TeamDomains  []string `yaml:"team_domains" doc:"A verified email at one of these domains makes a full member."`
	TeamGroups   []string `yaml:"team_groups" doc:"One of these in the groups claim makes a full member."`
	TeamEveryone bool     `yaml:"team_everyone" doc:"Makes a full member of everyone whom the provider signs in."`
}

// HostTokens describes the tokens that a host product's backend signs.
type HostTokens struct {
	Secret      string `yaml:"secret" required:"true" doc:"The HS256 key, of at least 32 characters."`
	TrustMember bool   `yaml:"trust_member" doc:"Lets a token's member claim make a full member."`
	TrustEmail  bool   `yaml:"trust_email" doc:"Lets a token's verified email sign in as the person listed with it."`
}

// Limits is what one process allows.
type Limits struct {
	Connections            int `yaml:"connections" doc:"Open connections."`
	ConnectionsPerAccount  int `yaml:"connections_per_account" doc:"Open connections of one account."`
	FramesPerSecond        int `yaml:"frames_per_second" doc:"Frames from one connection, which may save up three seconds' worth."`
	FailedSignInsPerMinute int `yaml:"failed_sign_ins_per_minute" doc:"Failed sign-ins from one address."`
}

// DefaultSettings returns the settings of `web: {}`.
func DefaultSettings() *Settings {
	return &Settings{
		LinkLifetime:    15 * time.Minute,
		SessionLifetime: 7 * 24 * time.Hour,
		TrustedProxies:  []string{"127.0.0.0/8", "::1/128"},
		Limits:          Limits{Connections: 10000, ConnectionsPerAccount: 32, FramesPerSecond: 20, FailedSignInsPerMinute: 30},
	}
}

const minSecretBytes = 32

var (
	colorPattern  = regexp.MustCompile(`^#[0-9a-fA-F]{6}$`)
	originPattern = regexp.MustCompile(`^https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]+)?$`)
)

// Check validates the settings without using the network.
func (s *Settings) Check() []settings.FieldError {
	var fieldErrors []settings.FieldError
	require := func(ok bool, key, message, hint string) {
		if !ok {
			fieldErrors = append(fieldErrors, settings.FieldError{Key: key, Message: message, Hint: hint})
		}
	}
	require(s.Theme.Accent == "" || colorPattern.MatchString(s.Theme.Accent), "theme.accent",
		fmt.Sprintf("%q is not a colour", s.Theme.Accent), `Write it like "#4f46e5", with the quotes.`)
	require(slices.Contains([]string{"", "light", "dark"}, strings.ToLower(s.Theme.Mode)), "theme.mode",
		fmt.Sprintf("%q is not a mode", s.Theme.Mode), "Use light or dark, or leave it out.")
	for i, suggestion := range s.Suggestions {
		require(strings.TrimSpace(suggestion.Text) != "", "suggestions", fmt.Sprintf("suggestion %d has no text", i+1), "Give it the text to put in the message box.")
	}
	require(s.LinkLifetime >= time.Minute, "link_lifetime", "a link must work for at least a minute", "Write a duration such as 15m.")
	require(s.SessionLifetime >= time.Minute, "session_lifetime", "a sign-in must last at least a minute", "Write a duration such as 168h.")
	for _, origin := range s.EmbedOrigins {
		require(originPattern.MatchString(normalizeOrigin(origin)), "embed_origins",
			fmt.Sprintf("%q is not an origin", origin), "Write each site like https://app.acme.example, with no path or wildcard.")
	}
	for _, proxy := range s.TrustedProxies {
		_, err := netip.ParsePrefix(proxy)
		require(err == nil, "trusted_proxies", fmt.Sprintf("%q is not an address range", proxy), "Write it like 10.0.0.0/8, or 10.1.2.3/32 for one address.")
	}
	requirePositive := func(key string, limit int) {
		require(limit > 0, "limits."+key, "a limit must be above zero", "Raise it, or leave it out for the default.")
	}
	requirePositive("connections", s.Limits.Connections)
	requirePositive("connections_per_account", s.Limits.ConnectionsPerAccount)
	requirePositive("frames_per_second", s.Limits.FramesPerSecond)
	requirePositive("failed_sign_ins_per_minute", s.Limits.FailedSignInsPerMinute)
	if s.OIDC != nil {
		require(isSecureURL(s.OIDC.Issuer), "oidc.issuer", "the issuer must be an https URL", "Copy it from your provider, like https://accounts.google.com.")
		require(s.OIDC.ClientID != "", "oidc.client_id", "the client id is missing", "Register a web application with your provider and copy its id.")
		require(s.OIDC.ClientSecret != "", "oidc.client_secret", "the client secret is missing", "Put it in .env and write ${OIDC_CLIENT_SECRET} here.")
	}
	if s.HostTokens != nil {
		require(len(s.HostTokens.Secret) >= minSecretBytes, "host_tokens.secret",
			fmt.Sprintf("the secret is shorter than %d characters", minSecretBytes), "Make one with `openssl rand -hex 32`.")
	}
	return fieldErrors
}

func isSecureURL(issuer string) bool {
	parsed, err := url.Parse(issuer)
	if err != nil || parsed.Host == "" {
		return false
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	return parsed.Scheme == "https" || parsed.Scheme == "http" && (address.IsLoopback() || parsed.Hostname() == "localhost")
}

// normalizeOrigin returns origin as browsers serialize it: in lower case and without a default port.
func normalizeOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(origin)), "/")
	if strings.HasPrefix(origin, "https:") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}
