package teamstest

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	botScope   = "https://api.botframework.com/.default"
	graphScope = "https://graph.microsoft.com/.default"
)

// getInitialKey is shared by all servers, because RSA key generation takes longer than most tests.
var getInitialKey = sync.OnceValue(newKey)

func newKey() *rsa.PrivateKey { return mustSucceed(rsa.GenerateKey(rand.Reader, 2048)) }

// mustSucceed returns value, and panics if err is not nil.
func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type signingKey struct {
	id           string
	privateKey   *rsa.PrivateKey
	endorsements []string
}

// signer holds the published keys, of which the last one signs.
type signer struct {
	mu      sync.Mutex
	keys    []signingKey
	token   string
	renewAt time.Time
}

func (k signingKey) signClaims(claims map[string]any) string {
	joseSigner := mustSucceed(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{Key: k.privateKey, KeyID: k.id}}, nil))
	return mustSucceed(mustSucceed(joseSigner.Sign(fakeserver.EncodeJSON(claims))).CompactSerialize())
}

// NewClaims returns the claims of a valid token. A real token has no others.
func (s *Server) NewClaims() map[string]any {
	now := s.getPlatformTime()
	return object{
		"iss": "https://api.botframework.com", "aud": AppID, "serviceurl": s.GetServiceURL(),
		"nbf": now.Unix(), "exp": now.Add(time.Hour).Unix(),
	}
}

// SignClaims returns a JWT of claims, signed with the newest published key.
func (s *Server) SignClaims(claims map[string]any) string {
	s.signer.mu.Lock()
	defer s.signer.mu.Unlock()
	return s.signer.keys[len(s.signer.keys)-1].signClaims(claims)
}

// getActivityToken reuses a token for half of its lifetime, because Teams also reuses tokens.
func (s *Server) getActivityToken() string {
	s.signer.mu.Lock()
	defer s.signer.mu.Unlock()
	if now := time.Now(); !now.Before(s.signer.renewAt) {
		s.signer.token, s.signer.renewAt = s.signer.keys[len(s.signer.keys)-1].signClaims(s.NewClaims()), now.Add(30*time.Minute)
	}
	return s.signer.token
}

// RotateKey publishes a new signing key. endorsements are the Bot Framework channels for which it is valid.
func (s *Server) RotateKey(endorsements ...string) {
	s.signer.mu.Lock()
	defer s.signer.mu.Unlock()
	s.signer.keys = append(s.signer.keys, signingKey{id: rand.Text(), privateKey: newKey(), endorsements: endorsements})
	s.signer.renewAt = time.Time{}
}

// RemoveOldKeys stops publishing every key but the newest.
func (s *Server) RemoveOldKeys() {
	s.signer.mu.Lock()
	defer s.signer.mu.Unlock()
	s.signer.keys = s.signer.keys[len(s.signer.keys)-1:]
}

func (s *Server) publishKeys(Call) *Reply {
	s.signer.mu.Lock()
	defer s.signer.mu.Unlock()
	describeKey := func(k signingKey) object {
		return object{
			"kty": "RSA", "use": "sig", "kid": k.id, "endorsements": k.endorsements,
			"n": base64.RawURLEncoding.EncodeToString(k.privateKey.N.Bytes()), "e": "AQAB",
		}
	}
	var published []object
	const paddingKeyBytes = 4000
	for i := range s.options.KeysPadding / paddingKeyBytes {
		published = append(published, describeKey(signingKey{"other-" + strconv.Itoa(i), getInitialKey(), []string{strings.Repeat("x", paddingKeyBytes)}}))
	}
	for _, k := range s.signer.keys {
		published = append(published, describeKey(k))
	}
	return newOKReply(object{"keys": published})
}

func (s *Server) issueToken(call Call) *Reply {
	newTokenError := func(status int, code, description string) *Reply {
		return &Reply{Status: status, Body: object{"error": code, "error_description": description + "\r\nTrace ID: fake"}}
	}
	form, _ := url.ParseQuery(string(call.Body))
	scope := form.Get("scope")
	switch {
	case form.Get("grant_type") != "client_credentials":
		return newTokenError(http.StatusBadRequest, "unsupported_grant_type", "AADSTS70003: The grant type is not supported.")
	case call.Request.PathValue("tenant") != TenantID || form.Get("client_id") != AppID:
		return newTokenError(http.StatusBadRequest, "unauthorized_client", "AADSTS700016: The application was not found in the directory.")
	case form.Get("client_secret") != AppSecret:
		return newTokenError(http.StatusUnauthorized, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
	case scope != botScope && scope != graphScope:
		return newTokenError(http.StatusBadRequest, "invalid_scope", "AADSTS70011: The scope is not valid.")
	}
	token := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accessTokens["Bearer "+token] = scope
	return newOKReply(object{"token_type": "Bearer", "expires_in": 3599, "access_token": token})
}

// RevokeTokens makes every issued access token fail with status 401.
func (s *Server) RevokeTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.accessTokens)
}
