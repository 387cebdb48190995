package web

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// signInMethod is the credential that started a session.
type signInMethod string

const (
	methodLink      signInMethod = "link"
	methodOIDC      signInMethod = "oidc"
	methodHostToken signInMethod = "host_token"
)

// session identifies an account. It grants no access: permissions are computed on each use.
type session struct {
	Account identity.Account `json:"account"`
	Expires time.Time        `json:"expires"`
	// IssuerFingerprint is a hash of the provider or key that the sign-in used and of its trust settings, so
	// that changing either in the config ends the session.
	IssuerFingerprint string       `json:"voucher,omitempty"`
	Method            signInMethod `json:"method,omitempty"`

	// Rooms is the host token's rooms claim. It is never empty for methodHostToken.
	Rooms []string `json:"rooms,omitempty"`

	// The remaining fields are set only for methodOIDC, and only if the provider issued a refresh token.

	EncryptedRefreshToken []byte    `json:"encrypted_refresh_token,omitempty"`
	VerifiedUntil         time.Time `json:"verified_until,omitzero"`
	RefreshLeaseUntil     time.Time `json:"refresh_lease_until,omitzero"`
	// HasRefreshFailed reports that the holder of the lease has finished without success.
	HasRefreshFailed bool `json:"refresh_failed,omitempty"`
}

// getDeadline returns the time at which the session ends unless it is refreshed.
func (s *session) getDeadline() time.Time {
	if !s.VerifiedUntil.IsZero() && s.VerifiedUntil.Before(s.Expires) {
		return s.VerifiedUntil
	}
	return s.Expires
}

func (s *session) isRefreshDue(now time.Time) bool {
	return s.EncryptedRefreshToken != nil && !now.Before(s.VerifiedUntil.Add(-refreshMargin))
}

// signInResult is a verified credential, from which a session can be started.
type signInResult struct {
	account      identity.Account
	method       signInMethod
	rooms        []string
	refreshToken string
}

func (a *App) computeIssuerFingerprint(account identity.Account) string {
	if account.App() != a.env.Name {
		return ""
	}
	switch oidc, host := a.settings.OIDC, a.settings.HostTokens; {
	case strings.HasPrefix(account.User(), oidcUserPrefix) && oidc != nil:
		return computeDigest(fmt.Sprintln(oidc.Issuer, oidc.ClientID, oidc.TeamEveryone, oidc.TeamDomains, oidc.TeamGroups))[:8]
	case strings.HasPrefix(account.User(), hostUserPrefix) && host != nil:
		return computeDigest(fmt.Sprintln(host.Secret, host.TrustEmail, host.TrustMember))[:8]
	}
	return ""
}

func (a *App) formatSessionKey(secret string) string {
	return a.formatValueKey("session", computeDigest(secret))
}

func (a *App) getSessionLifetime(result signInResult) time.Duration {
	switch {
	case result.method == methodHostToken:
		return min(a.settings.SessionLifetime, hostSessionLifetime)
	case result.method == methodOIDC && result.refreshToken == "":
		return min(a.settings.SessionLifetime, verificationLifetime)
	}
	return a.settings.SessionLifetime
}

func (a *App) startSession(ctx context.Context, result signInResult) (secret string, err error) {
	secret = rand.Text()
	now, lifetime := time.Now(), a.getSessionLifetime(result)
	started := session{Account: result.account, Expires: now.Add(lifetime), IssuerFingerprint: a.computeIssuerFingerprint(result.account), Method: result.method, Rooms: result.rooms}
	if result.refreshToken != "" {
		started.EncryptedRefreshToken, started.VerifiedUntil = encryptRefreshToken(secret, result.refreshToken), now.Add(verificationLifetime)
	}
	return secret, a.saveJSON(ctx, a.formatSessionKey(secret), lifetime, started)
}

// loadSession returns the session or sign-in link at key, or nil if it is missing, has expired or has an
// outdated IssuerFingerprint.
func (a *App) loadSession(ctx context.Context, key string) (*session, error) {
	var stored session
	found, err := a.loadJSON(ctx, key, &stored)
	if err != nil || !found || !time.Now().Before(stored.Expires) || stored.IssuerFingerprint != a.computeIssuerFingerprint(stored.Account) {
		return nil, err
	}
	return &stored, nil
}

// authenticateSession returns the valid session with secret, or nil. It refreshes an OIDC session when due.
func (a *App) authenticateSession(ctx context.Context, secret string) (*session, error) {
	stored, err := a.loadSession(ctx, a.formatSessionKey(secret))
	// Without a Method, an oidc/ or host/ account's session has neither a rooms claim nor a one-hour limit.
	if stored == nil || stored.Method == "" && stored.Account.App() == a.env.Name {
		return nil, err
	}
	if stored.isRefreshDue(time.Now()) {
		stored, err = a.refreshSession(ctx, secret)
	}
	if err != nil || stored == nil || !time.Now().Before(stored.getDeadline()) {
		return nil, err
	}
	return stored, nil
}

// computeScope returns a short prefix that is unique to account. It namespaces client-chosen IDs, and the
// cookies of several accounts in one browser.
func computeScope(account identity.Account) string { return computeDigest(string(account))[:16] + "-" }

func (a *App) formatCookieName(suffix string) string {
	name := "roomgate-" + a.env.Name + "-" + suffix
	if a.isHTTPS() {
		return "__Host-" + name
	}
	return name
}

func (a *App) isHTTPS() bool { return strings.HasPrefix(a.origin, "https:") }

// setCookie sets a cookie, or with a negative lifetime deletes it.
func (a *App) setCookie(w http.ResponseWriter, name, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		HttpOnly: true, Secure: a.isHTTPS(), SameSite: http.SameSiteLaxMode,
	})
}

func (a *App) startCookieSession(w http.ResponseWriter, r *http.Request, result signInResult) error {
	secret, err := a.startSession(r.Context(), result)
	if err == nil {
		a.setCookie(w, a.formatCookieName("session-"+computeScope(result.account)), secret, a.getSessionLifetime(result))
	}
	return err
}

// listSessionCookies returns the session cookies whose scope has the prefix scope, oldest first.
func (a *App) listSessionCookies(r *http.Request, scope string) []*http.Cookie {
	const maxAccounts = 16
	prefix := a.formatCookieName("session-" + scope)
	cookies := slices.DeleteFunc(r.Cookies(), func(cookie *http.Cookie) bool { return !strings.HasPrefix(cookie.Name, prefix) })
	return cookies[max(0, len(cookies)-maxAccounts):]
}

func getBearerSecret(r *http.Request) string {
	if secret, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); found {
		return secret
	}
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if secret, found := strings.CutPrefix(strings.TrimSpace(protocol), wire.BearerProtocol); found {
			return secret
		}
	}
	return ""
}

// getSessionSecret returns the bearer secret of r, or else the value of the newest session cookie that
// matches the "as" query parameter.
func (a *App) getSessionSecret(r *http.Request) string {
	if secret := getBearerSecret(r); secret != "" {
		return secret
	}
	if cookies := a.listSessionCookies(r, r.URL.Query().Get("as")); len(cookies) > 0 {
		return cookies[len(cookies)-1].Value
	}
	return ""
}

// signOut ends every session that the request holds, so that none stays on a shared computer.
func (a *App) signOut(w http.ResponseWriter, r *http.Request) {
	var secrets []string
	if secret := getBearerSecret(r); secret != "" {
		secrets = append(secrets, secret)
	}
	cookies := a.listSessionCookies(r, "")
	for _, cookie := range cookies {
		secrets = append(secrets, cookie.Value)
	}
	for _, secret := range secrets {
		key := a.formatSessionKey(secret)
		stored, err := a.env.Values.GetValue(r.Context(), key)
		if stored != nil {
			_, err = a.swapValue(r.Context(), key, 0, nil)
			a.hub.endSession(key)
		}
		if err != nil {
			a.env.Log.Error("web sign-out failed", "error", err)
			writeJSON(w, http.StatusServiceUnavailable, errorResponse{"Signing out failed. Try again in a moment."})
			return
		}
	}
	for _, cookie := range cookies {
		a.setCookie(w, cookie.Name, "", -time.Second)
	}
	writeJSON(w, http.StatusOK, struct{}{})
}
