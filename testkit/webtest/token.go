package webtest

import (
	"crypto/rand"
	"maps"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/roomgate/roomgate/surfaces/web"
)

// SignToken returns a host token for subject that expires in one minute. The entries of claims extend or
// replace the standard claims, and must include "rooms".
func SignToken(secret, subject string, claims map[string]any) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(secret)}, nil)
	if err != nil {
		return "", err
	}
	all := map[string]any{"sub": subject, "aud": web.TokenAudience, "jti": rand.Text(), "exp": time.Now().Add(time.Minute).Unix()}
	maps.Copy(all, claims)
	return jwt.Signed(signer).Claims(all).Serialize()
}
