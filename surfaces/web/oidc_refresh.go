package web

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	// verificationLifetime is how long a session is valid after the provider last confirmed its account.
	verificationLifetime = time.Hour
	// refreshMargin is how long before session.VerifiedUntil the refresh attempts start.
	refreshMargin = 15 * time.Minute
	// refreshLease excludes other refreshes of a session, since a provider that rotates refresh
	// tokens revokes one that is used twice. It is also the retry delay after a failure.
	refreshLease = 30 * time.Second
)

var errRefreshInProgress = errors.New("another request is refreshing the OIDC session")

// lacksOfflineScope reports whether the provider supports offline_access and oidc.scopes omits it.
// It is not requested by default, since a client that may not use it would fail every sign-in.
func (p *provider) lacksOfflineScope(discovered *oidc.Provider) bool {
	var metadata struct {
		Scopes []string `json:"scopes_supported"`
	}
	return discovered.Claims(&metadata) == nil && slices.Contains(metadata.Scopes, oidc.ScopeOfflineAccess) &&
		!slices.Contains(p.settings.Scopes, oidc.ScopeOfflineAccess)
}

// newTokenCipher derives its key from the session secret, which the database does not hold.
func newTokenCipher(sessionSecret string) cipher.AEAD {
	key := sha256.Sum256([]byte("refresh token " + sessionSecret))
	// Neither call fails for a 32-byte key.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func encryptRefreshToken(sessionSecret, refreshToken string) []byte {
	return newTokenCipher(sessionSecret).Seal(nil, nil, []byte(refreshToken), nil)
}

// refreshSession asks the provider to confirm the account of the session with secret, and returns
// the updated session. It returns nil if the session has ended or the provider rejects the token.
func (a *App) refreshSession(ctx context.Context, secret string) (*session, error) {
	// A rotated refresh token must be stored even if the client disconnects.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshLease)
	defer cancel()
	key, now := a.formatSessionKey(secret), time.Now()
	var hasLease bool
	leased, err := a.updateSession(ctx, key, func(stored *session) {
		if hasLease = stored.isRefreshDue(now) && !now.Before(stored.RefreshLeaseUntil); hasLease {
			stored.RefreshLeaseUntil, stored.HasRefreshFailed = now.Add(refreshLease), false
		}
	})
	switch {
	case err != nil || leased == nil:
		return nil, err
	case !hasLease && !leased.HasRefreshFailed && !now.Before(leased.VerifiedUntil):
		return nil, errRefreshInProgress
	case !hasLease:
		return leased, nil
	}

	tokens, err := a.verifyAccount(ctx, secret, leased)
	if err != nil {
		a.env.Log.Warn("OIDC session refresh failed", "account", leased.Account, "error", err)
	}
	if rejection, ok := errors.AsType[*tokenEndpointError](err); ok && rejection.isPermanent() {
		_, err := a.swapValue(ctx, key, 0, nil)
		return nil, err
	}
	isVerified := err == nil
	return a.updateSession(context.WithoutCancel(ctx), key, func(stored *session) {
		if tokens != nil {
			stored.EncryptedRefreshToken = encryptRefreshToken(secret, tokens.RefreshToken)
		}
		if stored.HasRefreshFailed = !isVerified; isVerified {
			stored.VerifiedUntil = now.Add(verificationLifetime)
		}
	})
}

// verifyAccount redeems the session's refresh token and records the account's current claims. If
// only the claims can't be read, it returns the new tokens together with the error.
func (a *App) verifyAccount(ctx context.Context, secret string, stored *session) (*oauth2.Token, error) {
	refreshToken, err := newTokenCipher(secret).Open(nil, nil, stored.EncryptedRefreshToken, nil)
	if err != nil {
		return nil, err
	}
	discovered, err := a.provider.discoverEndpoints(ctx)
	if err != nil {
		return nil, err
	}
	ctx = oidc.ClientContext(ctx, a.provider.httpClient)
	tokens, err := a.provider.buildOAuthConfig(discovered).TokenSource(ctx, &oauth2.Token{RefreshToken: string(refreshToken)}).Token()
	if err != nil {
		return nil, redactTokenError(err)
	}
	// OpenID Connect Core 12.2 makes the ID token optional in a refresh response.
	if rawIDToken, _ := tokens.Extra("id_token").(string); rawIDToken == "" {
		return tokens, nil
	}
	idToken, userClaims, err := a.provider.readClaims(ctx, discovered, tokens)
	if err != nil {
		return tokens, err
	}
	if idToken.Subject != strings.TrimPrefix(stored.Account.User(), oidcUserPrefix) {
		return tokens, errors.New("the refreshed ID token has a different subject")
	}
	_, err = a.saveProfile(ctx, oidcUserPrefix, idToken.Subject, userClaims)
	return tokens, err
}

// updateSession applies change atomically to the session at key. It returns nil if there is none.
func (a *App) updateSession(ctx context.Context, key string, change func(stored *session)) (updated *session, err error) {
	// The TTL only bounds storage: session.Expires ends the session.
	err = a.env.Values.UpdateValue(ctx, key, a.settings.SessionLifetime, func(old []byte) ([]byte, error) {
		if updated = nil; old == nil {
			return nil, nil
		}
		if err := json.Unmarshal(old, &updated); err != nil {
			return nil, err
		}
		change(updated)
		return json.Marshal(updated)
	})
	return updated, err
}

// tokenEndpointError omits the provider's description, which can quote a token or the client secret.
type tokenEndpointError struct {
	statusCode int
	errorCode  string
}

func (e *tokenEndpointError) Error() string {
	return fmt.Sprintf("the token endpoint returned %d %s", e.statusCode, e.errorCode)
}

func (e *tokenEndpointError) isPermanent() bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, e.statusCode)
}

func redactTokenError(err error) error {
	if response, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return &tokenEndpointError{response.Response.StatusCode, response.ErrorCode}
	}
	return err
}
