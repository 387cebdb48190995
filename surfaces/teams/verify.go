package teams

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roomgate/roomgate/surfaces"
)

const (
	tokenIssuer        = "https://api.botframework.com"
	maxClockSkew       = 5 * time.Minute
	maxTokenBytes      = 8 << 10
	tokenCacheCapacity = 256
)

// tokenClaims holds the claims of a token whose signature, issuer and audience are valid.
type tokenClaims struct {
	keyID                string
	key                  signingKey
	serviceURL           string
	notBefore, expiresAt time.Time
}

// tokenVerifier verifies the tokens of incoming activities. It caches signature checks, because Teams reuses a
// token for many activities.
type tokenVerifier struct {
	appID          string
	keys           *signingKeySet
	serverClock    *surfaces.ServerClock
	verifiedTokens *lru.Cache[string, tokenClaims]
}

func newTokenVerifier(appID string, keys *signingKeySet, serverClock *surfaces.ServerClock) *tokenVerifier {
	verified, _ := lru.New[string, tokenClaims](tokenCacheCapacity) // lru.New fails only for a capacity below 1.
	return &tokenVerifier{appID: appID, keys: keys, serverClock: serverClock, verifiedTokens: verified}
}

func (v *tokenVerifier) verifyToken(ctx context.Context, authorization string) (tokenClaims, error) {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") || len(token) > maxTokenBytes {
		return tokenClaims{}, errors.New("the Authorization header has no bearer token, or one over 8 KiB")
	}
	claims, isCached := v.verifiedTokens.Get(token)
	if isCached {
		// The cached result is invalid once its signing key is removed from the set.
		key, found, isFresh := v.keys.getCachedKey(claims.keyID)
		isCached = found && isFresh && key.publicKey == claims.key.publicKey
	}
	if !isCached {
		var err error
		if claims, err = v.checkSignature(ctx, token); err != nil {
			return tokenClaims{}, err
		}
		v.verifiedTokens.Add(token, claims)
	}
	switch now := v.serverClock.GetPlatformTime(); {
	case now.After(claims.expiresAt.Add(maxClockSkew)):
		return tokenClaims{}, errors.New("the token has expired or has no expiry")
	case now.Before(claims.notBefore.Add(-maxClockSkew)):
		return tokenClaims{}, errors.New("the token is not valid yet")
	}
	return claims, nil
}

func (v *tokenVerifier) checkSignature(ctx context.Context, token string) (tokenClaims, error) {
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return tokenClaims{}, errors.New("the token is not a JWT signed with RS256")
	}
	keyID := signed.Signatures[0].Header.KeyID
	key, err := v.keys.findKey(ctx, keyID)
	if err != nil {
		return tokenClaims{}, err
	}
	// go-oidc allows no clock skew on the expiry, so verifyToken checks exp and nbf.
	verified, err := oidc.NewVerifier(tokenIssuer, &oidc.StaticKeySet{PublicKeys: []crypto.PublicKey{key.publicKey}},
		&oidc.Config{ClientID: v.appID, SkipExpiryCheck: true}).Verify(ctx, token)
	if err != nil {
		return tokenClaims{}, err
	}
	var claims struct {
		ServiceURL string  `json:"serviceurl"`
		NotBefore  float64 `json:"nbf"`
	}
	if err := verified.Claims(&claims); err != nil {
		return tokenClaims{}, fmt.Errorf("decoding the token's claims: %w", err)
	}
	return tokenClaims{
		keyID: keyID, key: key, serviceURL: claims.ServiceURL,
		notBefore: time.Unix(int64(claims.NotBefore), 0), expiresAt: verified.Expiry,
	}, nil
}
