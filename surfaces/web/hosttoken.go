package web

import (
	"context"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// TokenAudience is the `aud` claim of a host product's token.
	TokenAudience    = "roomgate"
	maxTokenLifetime = 5 * time.Minute
	tokenLeeway      = 30 * time.Second
	// hostSessionLifetime is short because the host product can't end a session that it started. The
	// embedded page asks it for a new token afterwards.
	hostSessionLifetime = time.Hour
)

// redeemHostToken verifies a single-use token from the host product, and admits its account as a
// visitor to the rooms in its rooms claim.
func (a *App) redeemHostToken(ctx context.Context, raw string) (signInResult, error) {
	if a.settings.HostTokens == nil {
		return signInResult{}, newSignInError("This gateway takes no tokens: host_tokens is not in its config.")
	}
	token, err := jwt.ParseSigned(raw, []jose.SignatureAlgorithm{jose.HS256})
	if err != nil {
		return signInResult{}, newSignInError("The token is not a JWT signed with HS256.")
	}
	var standardClaims jwt.Claims
	var userClaims claims
	if token.Claims([]byte(a.settings.HostTokens.Secret), &standardClaims, &userClaims) != nil {
		return signInResult{}, newSignInError("The token is not signed with host_tokens.secret, or a claim has the wrong type.")
	}
	now := time.Now()
	if standardClaims.ID == "" || standardClaims.Expiry == nil || standardClaims.Expiry.Time().After(now.Add(maxTokenLifetime+tokenLeeway)) {
		return signInResult{}, newSignInError("The token needs a unique jti, and an exp at most five minutes away.")
	}
	if err := standardClaims.ValidateWithLeeway(jwt.Expected{AnyAudience: jwt.Audience{TokenAudience}, Time: now}, tokenLeeway); err != nil {
		return signInResult{}, newSignInError("The token has expired, is not valid yet, or its aud is not %q.", TokenAudience)
	}
	rooms, err := a.parseRoomsClaim(token)
	if err != nil {
		return signInResult{}, err
	}
	used, err := a.swapValue(ctx, a.formatValueKey("token", computeDigest(standardClaims.ID)), 2*maxTokenLifetime, []byte("used"))
	if err != nil {
		return signInResult{}, err
	}
	if used != nil {
		return signInResult{}, newSignInError("The token has been used. Sign a new one for each sign-in.")
	}
	account, err := a.saveProfile(ctx, hostUserPrefix, standardClaims.Subject, userClaims)
	if err != nil {
		return signInResult{}, err
	}
	return signInResult{account: account, method: methodHostToken, rooms: rooms}, a.env.Views.AdmitVisitor(ctx, account, rooms)
}

// parseRoomsClaim returns the rooms in token's rooms claim that this app serves: at least one.
func (a *App) parseRoomsClaim(token *jwt.JSONWebToken) ([]string, error) {
	var claim struct {
		// jwt.Audience decodes a string or an array of strings.
		Rooms jwt.Audience `json:"rooms"`
	}
	if token.Claims([]byte(a.settings.HostTokens.Secret), &claim) != nil || len(claim.Rooms) == 0 {
		return nil, newSignInError(`The token needs a rooms claim that lists the rooms which the session may access, such as "rooms": ["helpdesk"].`)
	}
	rooms := slices.DeleteFunc(slices.Clone(claim.Rooms), func(room string) bool { return !a.env.Engine.IsChannelServed(a.env.Name, room) })
	if len(rooms) == 0 {
		return nil, newSignInError("No room in the token's rooms claim %q has %q among its channels.", []string(claim.Rooms), a.env.Name)
	}
	return rooms, nil
}
