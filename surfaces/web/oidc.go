package web

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	providerTimeout = 10 * time.Second
	oidcLifetime    = 10 * time.Minute
)

// provider is an OpenID Connect provider, discovered at first use so that its outage can't stop
// the gateway from starting.
type provider struct {
	settings    *OIDC
	redirectURL string
	httpClient  *http.Client
	discovered  atomic.Pointer[oidc.Provider]
}

func (p *provider) discoverEndpoints(ctx context.Context) (*oidc.Provider, error) {
	if cached := p.discovered.Load(); cached != nil {
		return cached, nil
	}
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.httpClient), p.settings.Issuer)
	if err != nil {
		return nil, fmt.Errorf("discovering the OIDC provider: %w", err)
	}
	p.discovered.Store(found)
	return found, nil
}

func (p *provider) buildOAuthConfig(found *oidc.Provider) *oauth2.Config {
	return &oauth2.Config{
		ClientID: p.settings.ClientID, ClientSecret: p.settings.ClientSecret,
		Endpoint: found.Endpoint(), RedirectURL: p.redirectURL,
		Scopes: append([]string{oidc.ScopeOpenID, "profile", "email"}, p.settings.Scopes...),
	}
}

// startOIDC redirects the browser to the provider. The PKCE verifier is stored in a cookie and the state
// and nonce derive from it, so an unfinished sign-in stores nothing and any process can complete it.
func (a *App) startOIDC(w http.ResponseWriter, r *http.Request) {
	found, err := a.provider.discoverEndpoints(r.Context())
	if err != nil {
		a.failOIDC(w, r, err)
		return
	}
	verifier := oauth2.GenerateVerifier()
	a.setCookie(w, a.formatCookieName("oidc"), verifier, oidcLifetime)
	destination := a.provider.buildOAuthConfig(found).AuthCodeURL(computeDigest("state"+verifier),
		oidc.Nonce(computeDigest("nonce"+verifier)), oauth2.S256ChallengeOption(verifier))
	http.Redirect(w, r, destination, http.StatusSeeOther)
}

func (a *App) finishOIDC(w http.ResponseWriter, r *http.Request) {
	a.setCookie(w, a.formatCookieName("oidc"), "", -time.Second)
	result, err := a.redeemCallback(r)
	if err == nil {
		err = a.startCookieSession(w, r, result)
	}
	if err != nil {
		a.failOIDC(w, r, err)
		return
	}
	http.Redirect(w, r, a.getPageURL()+"#as="+computeScope(result.account), http.StatusSeeOther)
}

// failOIDC passes the page a status code and no text, since a URL can be forged.
func (a *App) failOIDC(w http.ResponseWriter, r *http.Request, err error) {
	status, _ := a.handleSignInError(w, r, err)
	http.Redirect(w, r, a.getPageURL()+"#"+url.Values{"failed": {fmt.Sprint(status)}}.Encode(), http.StatusSeeOther)
}

func (a *App) redeemCallback(r *http.Request) (signInResult, error) {
	if !a.signInLimiter.isAllowed(r) {
		return signInResult{}, errTooManyAttempts
	}
	query := r.URL.Query()
	cookie, err := r.Cookie(a.formatCookieName("oidc"))
	if err != nil || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(computeDigest("state"+cookie.Value))) != 1 {
		return signInResult{}, newSignInError("This browser did not start that sign-in.")
	}
	if query.Get("code") == "" {
		return signInResult{}, newSignInError("The provider did not sign you in.")
	}
	user, err := a.provider.redeemCode(oidc.ClientContext(r.Context(), a.provider.httpClient), query.Get("code"), cookie.Value)
	if err != nil {
		a.env.Log.Warn("OIDC sign-in refused", "error", err)
		return signInResult{}, newSignInError("The provider's answer was not accepted.")
	}
	account, err := a.saveProfile(r.Context(), oidcUserPrefix, user.subject, user.claims)
	return signInResult{account: account, method: methodOIDC, refreshToken: user.refreshToken}, err
}

// providerUser is the result of an authorization code exchange.
type providerUser struct {
	subject      string
	claims       claims
	refreshToken string
}

func (p *provider) redeemCode(ctx context.Context, code, verifier string) (providerUser, error) {
	discovered, err := p.discoverEndpoints(ctx)
	if err != nil {
		return providerUser{}, err
	}
	tokens, err := p.buildOAuthConfig(discovered).Exchange(ctx, code, oauth2.VerifierOption(verifier))
	if err != nil {
		return providerUser{}, redactTokenError(err)
	}
	idToken, userClaims, err := p.readClaims(ctx, discovered, tokens)
	if err != nil {
		return providerUser{}, err
	}
	if idToken.Nonce != computeDigest("nonce"+verifier) {
		return providerUser{}, errors.New("the ID token has the wrong nonce")
	}
	return providerUser{idToken.Subject, userClaims, tokens.RefreshToken}, nil
}

// readClaims verifies the ID token in tokens, except for its nonce, and returns it with its user's claims.
func (p *provider) readClaims(ctx context.Context, discovered *oidc.Provider, tokens *oauth2.Token) (*oidc.IDToken, claims, error) {
	rawIDToken, _ := tokens.Extra("id_token").(string)
	idToken, err := discovered.Verifier(&oidc.Config{ClientID: p.settings.ClientID}).Verify(ctx, rawIDToken)
	if err != nil {
		return nil, claims{}, err
	}
	var all struct {
		claims
		Username string `json:"preferred_username"`
	}
	if err := idToken.Claims(&all); err != nil {
		return nil, claims{}, err
	}
	// Some providers keep the email out of the ID token.
	if all.EmailVerified == nil && discovered.UserInfoEndpoint() != "" {
		info, err := discovered.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
		if err != nil {
			return nil, claims{}, err
		}
		if info.Subject == idToken.Subject {
			if err := info.Claims(&all); err != nil {
				return nil, claims{}, err
			}
		}
	}
	all.Name = cmp.Or(all.Name, all.Username, all.Email)
	all.Groups = slices.DeleteFunc(all.Groups, func(group string) bool { return !slices.Contains(p.settings.TeamGroups, group) })
	return idToken, all.claims, nil
}
