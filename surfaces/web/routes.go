package web

import (
	"bytes"
	"cmp"
	"embed"
	"net/http"
	"strings"
	"time"

	"github.com/roomgate/roomgate/surfaces/web/wire"
)

//go:embed static
var static embed.FS

// RegisterRoutes serves the page under the app's name, and redirects "/" to it if that name is "web".
func (a *App) RegisterRoutes(mux *http.ServeMux) {
	base := "/" + a.env.Name + "/"
	sameOrigin := http.NewCrossOriginProtection()
	_ = sameOrigin.AddTrustedOrigin(a.origin) // The origin is needed only behind a proxy that rewrites Host.
	addRoute := func(method, path string, handler http.HandlerFunc) {
		mux.Handle(method+" "+base+path, sameOrigin.Handler(a.addSecurityHeaders(handler)))
	}
	addRoute("GET", "{$}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "index.html") })
	addRoute("GET", "embed", a.serveEmbedded)
	addRoute("GET", "embed.js", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		serveFile(w, r, "embed.js")
	})
	addRoute("GET", "static/{file...}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, r.PathValue("file")) })
	addRoute("GET", "site", a.serveSiteInfo)
	addRoute("GET", "socket", a.handleSocket)
	addRoute("POST", "sign-in", a.signIn)
	addRoute("POST", "sign-out", a.signOut)
	if a.provider != nil {
		addRoute("GET", "oidc/start", a.startOIDC)
		addRoute("GET", "oidc/callback", a.finishOIDC)
	}
	if a.env.Name == Kind.Type {
		mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
			// Relative, so that it works behind a proxy that adds a path prefix.
			w.Header().Set("Location", a.env.Name+"/")
			w.WriteHeader(http.StatusFound)
		})
	}
}

// buildContentPolicy returns a CSP that blocks other origins, including images in an agent's reply, and
// allows markup only through the page's Trusted Types policy.
func (a *App) buildContentPolicy(frameAncestors string) string {
	return "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self' ws" + strings.TrimPrefix(a.origin, "http") + "; base-uri 'none'; form-action 'none'; " +
		"require-trusted-types-for 'script'; trusted-types roomgate; frame-ancestors " + cmp.Or(frameAncestors, "'none'")
}

func (a *App) addSecurityHeaders(next http.HandlerFunc) http.HandlerFunc {
	policy := a.buildContentPolicy("")
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-DNS-Prefetch-Control", "off")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		next(w, r)
	}
}

func (a *App) serveEmbedded(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", a.buildContentPolicy(strings.Join(a.embedOrigins, " ")))
	serveFile(w, r, "index.html")
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := static.ReadFile("static/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", `"`+computeDigest(string(content))[:16]+`"`)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// serveSiteInfo returns the theme and the OIDC provider's label for the sign-in page.
func (a *App) serveSiteInfo(w http.ResponseWriter, _ *http.Request) {
	site := struct {
		Theme    wire.Theme `json:"theme"`
		Provider string     `json:"provider,omitempty"`
	}{Theme: a.getTheme()}
	if a.provider != nil {
		site.Provider = cmp.Or(a.settings.OIDC.Label, "single sign-on")
	}
	writeJSON(w, http.StatusOK, site)
}
