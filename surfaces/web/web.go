// Package web is the surface that shows rooms in a browser, on its own page or inside another site.
//
// Each person has their own view, so the engine posts nothing here: the app reads the feed and
// sends each connection what its person may see.
package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// Kind is the `web` type of app.
var Kind = surfaces.Kind{
	Type:         "web",
	IsPull:       true,
	NewSettings:  func() surfaces.Settings { return DefaultSettings() },
	ParseUser:    parseUser,
	EraseAccount: eraseAccount,
}

// App serves the page and its connections.
type App struct {
	env      surfaces.Env
	settings *Settings
	// origin is the scheme and host of the public URL.
	origin        string
	embedOrigins  []string
	signInLimiter *signInLimiter
	provider      *provider
	hub           *hub
}

var (
	_ surfaces.App    = (*App)(nil)
	_ surfaces.Router = (*App)(nil)
	_ surfaces.Doctor = (*App)(nil)
)

// Open creates the app.
func (s *Settings) Open(env surfaces.Env) (surfaces.App, error) {
	public, err := url.Parse(env.PublicURL)
	if err != nil {
		return nil, fmt.Errorf("public_url: %w", err)
	}
	var proxies []netip.Prefix
	for _, cidr := range s.TrustedProxies {
		proxy, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, fmt.Errorf("trusted_proxies: %w", err)
		}
		proxies = append(proxies, proxy)
	}
	app := &App{
		env: env, settings: s,
		origin:        normalizeOrigin(public.Scheme + "://" + public.Host),
		signInLimiter: newSignInLimiter(s.Limits.FailedSignInsPerMinute, proxies),
		hub:           newHub(env, s.Limits),
	}
	for _, origin := range s.EmbedOrigins {
		app.embedOrigins = append(app.embedOrigins, normalizeOrigin(origin))
	}
	if s.OIDC != nil {
		httpClient := &http.Client{Transport: httpclient.NewTransport(env.Transport), Timeout: providerTimeout}
		app.provider = &provider{settings: s.OIDC, redirectURL: app.getPageURL() + "oidc/callback", httpClient: httpClient}
	}
	return app, nil
}

// Run keeps connections up to date until ctx ends, then closes them so that they resume elsewhere.
func (a *App) Run(ctx context.Context) error {
	a.env.Engine.MarkConnected(a.env.Name)
	a.hub.runRecheckLoop(ctx)
	return nil
}

// Diagnose checks that people can reach the page safely and sign in.
func (a *App) Diagnose(ctx context.Context, _ []string) []settings.Diagnostic {
	page := settings.Diagnostic{Subject: "page", Detail: "served at " + a.getPageURL()}
	if !isSecureURL(a.origin) {
		page.Hint = "Set public_url to an https address: over http, anyone on the network can read a session."
		page.Optional = true
	}
	diagnostics := []settings.Diagnostic{page}
	if a.provider != nil {
		diagnostic := settings.Diagnostic{Subject: "OIDC", Detail: "the provider answers; it must allow the redirect URL " + a.provider.redirectURL}
		discovered, err := a.provider.discoverEndpoints(ctx)
		if err != nil {
			diagnostic.Detail, diagnostic.Hint = err.Error(), "Check oidc.issuer: it must equal the issuer in the provider's discovery document."
		}
		diagnostics = append(diagnostics, diagnostic)
		if err == nil && a.provider.lacksOfflineScope(discovered) {
			diagnostics = append(diagnostics, settings.Diagnostic{
				Subject: "OIDC sessions", Detail: "if the provider issues no refresh token, people must sign in again every hour",
				Hint: "Add offline_access to oidc.scopes, and allow the refresh token grant at the provider.", Optional: true,
			})
		}
		if oidc := a.settings.OIDC; !oidc.TeamEveryone && len(oidc.TeamDomains)+len(oidc.TeamGroups) == 0 {
			diagnostics = append(diagnostics, settings.Diagnostic{
				Subject: "OIDC members", Detail: "everyone who signs in is a guest, whose email joins them to nobody",
				Hint: "Set oidc.team_domains or oidc.team_groups.", Optional: true,
			})
		}
	}
	return diagnostics
}

func (a *App) getPageURL() string { return a.env.PublicURL + "/" + a.env.Name + "/" }

const valueKeyPrefix = "web/"

// formatValueKey returns the key of one of this app's stored values.
func (a *App) formatValueKey(parts ...string) string {
	return valueKeyPrefix + a.env.Name + "/" + strings.Join(parts, "/")
}

func (a *App) getTheme() wire.Theme {
	theme := a.settings.Theme
	return wire.Theme{Title: cmp.Or(theme.Title, a.env.Team, "Roomgate"), Accent: theme.Accent, Mode: strings.ToLower(theme.Mode)}
}
