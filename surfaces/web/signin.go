package web

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/roomgate/roomgate/identity"
)

const maxSignInBytes = 16 << 10

// signInError is a sign-in failure that the client caused. Its text is shown to the user.
type signInError string

func (r signInError) Error() string { return string(r) }

func newSignInError(format string, args ...any) error {
	return signInError(fmt.Sprintf(format, args...))
}

const (
	errLinkInvalid     = signInError("This link has been used or has expired. Ask for a new one.")
	errTooManyAttempts = signInError("Too many sign-ins from your address have failed. Try again in a minute.")
)

// SignInLink creates a single-use link that signs in as account. It needs no running server.
//
// The secret is in the URL fragment, so it reaches no log or link preview, and it is consumed only when
// the user presses the page's button.
func (a *App) SignInLink(ctx context.Context, account identity.Account) (string, error) {
	secret := rand.Text()
	link := session{Account: account, Expires: time.Now().Add(a.settings.LinkLifetime), IssuerFingerprint: a.computeIssuerFingerprint(account)}
	if err := a.saveJSON(ctx, a.formatValueKey("link", computeDigest(secret)), a.settings.LinkLifetime, link); err != nil {
		return "", fmt.Errorf("saving a sign-in link: %w", err)
	}
	return a.getPageURL() + "#link=" + secret, nil
}

func (a *App) resolveLink(ctx context.Context, secret string, shouldConsume bool) (identity.Account, error) {
	key := a.formatValueKey("link", computeDigest(secret))
	link, err := a.loadSession(ctx, key)
	if err != nil {
		return "", err
	}
	if link == nil {
		return "", errLinkInvalid
	}
	if shouldConsume {
		if old, err := a.swapValue(ctx, key, 0, nil); err != nil {
			return "", err
		} else if old == nil {
			return "", errLinkInvalid
		}
	}
	return link.Account, nil
}

type signInRequest struct {
	Link  string `json:"link"`
	Token string `json:"token"`
	// Peek requests the link's account without consuming the link.
	Peek bool `json:"peek"`
	// Bearer requests the session in the response body instead of in a cookie.
	Bearer bool `json:"bearer"`
}

type signInResponse struct {
	Name    string `json:"name"`
	Scope   string `json:"scope"`
	Session string `json:"session,omitempty"`
}

type errorResponse struct {
	Error string `json:"error"`
}

func (a *App) signIn(w http.ResponseWriter, r *http.Request) {
	response, err := a.trySignIn(w, r)
	if err != nil {
		status, message := a.handleSignInError(w, r, err)
		writeJSON(w, status, errorResponse{message})
		return
	}
	writeJSON(w, http.StatusOK, response)
}

func (a *App) trySignIn(w http.ResponseWriter, r *http.Request) (response signInResponse, err error) {
	if !a.signInLimiter.isAllowed(r) {
		return response, errTooManyAttempts
	}
	var request signInRequest
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxSignInBytes)).Decode(&request); err != nil {
		return response, newSignInError("Send a JSON object of at most %d KiB that holds a link or a token.", maxSignInBytes>>10)
	}
	result := signInResult{method: methodLink}
	if request.Token != "" {
		result, err = a.redeemHostToken(r.Context(), request.Token)
	} else {
		result.account, err = a.resolveLink(r.Context(), request.Link, !request.Peek)
	}
	if err != nil {
		return response, err
	}
	response = signInResponse{Name: a.env.Views.GetPerson(r.Context(), result.account).Name, Scope: computeScope(result.account)}
	switch {
	case request.Peek && request.Token == "":
	case request.Bearer:
		response.Session, err = a.startSession(r.Context(), result)
	default:
		err = a.startCookieSession(w, r, result)
	}
	return response, err
}

// handleSignInError returns the status and message for err, and counts a [signInError] against the
// client's address.
func (a *App) handleSignInError(w http.ResponseWriter, r *http.Request, err error) (status int, message string) {
	if errors.Is(err, errTooManyAttempts) {
		w.Header().Set("Retry-After", "60")
		return http.StatusTooManyRequests, err.Error()
	}
	if rejection, ok := errors.AsType[signInError](err); ok {
		a.signInLimiter.recordFailure(r)
		return http.StatusUnauthorized, string(rejection)
	}
	a.env.Log.Error("web sign-in failed", "error", err)
	return http.StatusServiceUnavailable, "Signing in is not possible just now. Try again in a moment."
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has disconnected.
}
