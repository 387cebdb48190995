package teams_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func (fixture *appFixture) deliverWithAuthorization(authorization string, activity *teamstest.Activity) int {
	response, err := fixture.server.DeliverWithAuthorization(fixture.Context(), authorization, activity.EncodeJSON())
	require.NoError(fixture, err)
	return response.Status
}

// signTokenWithClaim signs valid claims with claim set to value, or removed if value is nil.
func (fixture *appFixture) signTokenWithClaim(claim string, value any) string {
	claims := fixture.server.NewClaims()
	if claims[claim] = value; value == nil {
		delete(claims, claim)
	}
	return "Bearer " + fixture.server.SignClaims(claims)
}

func (fixture *appFixture) signTokenWithKey(algorithm jose.SignatureAlgorithm, key any, keyID string) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: key, KeyID: keyID}}, nil)
	require.NoError(fixture, err)
	claims, _ := json.Marshal(fixture.server.NewClaims())
	signed, err := signer.Sign(claims)
	require.NoError(fixture, err)
	token, err := signed.CompactSerialize()
	require.NoError(fixture, err)
	return "Bearer " + token
}

func TestInvalidTokensAreRejected(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		now := time.Now()
		ownKey, err := rsa.GenerateKey(rand.Reader, 2048)
		require.NoError(t, err)
		validParts := strings.Split(fixture.signTokenWithClaim("", nil), ".")
		otherClaims := strings.Split(fixture.signTokenWithClaim("exp", now.Add(time.Minute).Unix()), ".")[1]
		unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none","kid":"key-1"}`))

		for name, authorization := range map[string]string{
			"no header":                 "",
			"no token":                  "Bearer",
			"another scheme":            strings.Replace(fixture.signTokenWithClaim("", nil), "Bearer", "Basic", 1),
			"not a JWT":                 "Bearer junk",
			"too long":                  fixture.signTokenWithClaim("padding", strings.Repeat("x", 9000)),
			"unsigned":                  "Bearer " + unsigned + "." + validParts[1] + ".",
			"signature removed":         validParts[0] + "." + validParts[1] + ".",
			"claims changed":            validParts[0] + "." + otherClaims + "." + validParts[2],
			"HS256":                     fixture.signTokenWithKey(jose.HS256, make([]byte, 32), "key-1"),
			"PS256":                     fixture.signTokenWithKey(jose.PS256, ownKey, "key-1"),
			"another key, known id":     fixture.signTokenWithKey(jose.RS256, ownKey, "key-1"),
			"another key, unknown id":   fixture.signTokenWithKey(jose.RS256, ownKey, "mine"),
			"another key, no id":        fixture.signTokenWithKey(jose.RS256, ownKey, ""),
			"Entra's issuer":            fixture.signTokenWithClaim("iss", "https://sts.windows.net/"+teamstest.TenantID+"/"),
			"issuer with a suffix":      fixture.signTokenWithClaim("iss", "https://api.botframework.com.example"),
			"no issuer":                 fixture.signTokenWithClaim("iss", nil),
			"another bot's":             fixture.signTokenWithClaim("aud", "22222222-2222-3333-4444-555555555555"),
			"other bots'":               fixture.signTokenWithClaim("aud", []string{"a", "b"}),
			"no audience":               fixture.signTokenWithClaim("aud", nil),
			"expired":                   fixture.signTokenWithClaim("exp", now.Add(-6*time.Minute).Unix()),
			"no expiry":                 fixture.signTokenWithClaim("exp", nil),
			"not yet valid":             fixture.signTokenWithClaim("nbf", now.Add(6*time.Minute).Unix()),
			"no service URL":            fixture.signTokenWithClaim("serviceurl", nil),
			"another service URL":       fixture.signTokenWithClaim("serviceurl", fixture.server.URL+"/emea/"),
			"service URL of wrong type": fixture.signTokenWithClaim("serviceurl", 7),
		} {
			for range 2 { // The second request exercises the token cache.
				assert.Equal(t, http.StatusUnauthorized, fixture.deliverWithAuthorization(authorization, fixture.newMentionActivity("hi")), name)
			}
		}
		assert.Empty(t, fixture.drainMessages())
		assert.Zero(t, fixture.engine.writeCount)

		for name, authorization := range map[string]string{
			"only the five real claims": fixture.signTokenWithClaim("", nil),
			"lower-case scheme":         strings.Replace(fixture.signTokenWithClaim("", nil), "Bearer", "bearer", 1),
			"audience as a list":        fixture.signTokenWithClaim("aud", []string{teamstest.AppID}),
			"expired within the skew":   fixture.signTokenWithClaim("exp", now.Add(-4*time.Minute).Unix()),
			"early within the skew":     fixture.signTokenWithClaim("nbf", now.Add(4*time.Minute).Unix()),
			"service URL without slash": fixture.signTokenWithClaim("serviceurl", strings.TrimSuffix(fixture.server.GetServiceURL(), "/")),
		} {
			assert.Equal(t, http.StatusOK, fixture.deliverWithAuthorization(authorization, fixture.newMentionActivity("hi")), name)
			assert.Len(t, fixture.drainMessages(), 1, name)
		}
	})
}

func TestValidTokenRequiresTeamsChannelAndConfiguredTenant(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		for name, change := range map[string]func(*teamstest.Activity){
			"Web Chat":       func(a *teamstest.Activity) { a.ChannelID = "webchat" },
			"no channel":     func(a *teamstest.Activity) { a.ChannelID = "" },
			"another tenant": func(a *teamstest.Activity) { a.ChannelData.Tenant.ID = "other" },
			"no tenant":      func(a *teamstest.Activity) { a.ChannelData.Tenant.ID, a.Conversation.TenantID = "", "" },
			"unlisted host":  func(a *teamstest.Activity) { a.ServiceURL = "http://connector.invalid/" },
		} {
			activity := fixture.newMentionActivity("hi")
			change(activity)
			assert.Equal(t, http.StatusForbidden, fixture.deliverWithAuthorization(fixture.signTokenWithClaim("serviceurl", activity.ServiceURL), activity), name)
		}
		fixture.server.RotateKey("webchat")
		fixture.restartApp()
		assert.Equal(t, http.StatusForbidden, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status, "a key that is not endorsed for Teams")
		assert.Empty(t, fixture.drainMessages())
		assert.Zero(t, fixture.engine.writeCount)
	})
}

func TestAccessTokenIsSentOnlyToTrustedOrigins(t *testing.T) {
	t.Parallel()
	settings := teams.NewDefaultSettings()
	for address, trusted := range map[string]bool{
		"https://smba.trafficmanager.net/amer/tenant/":      true,
		"https://smba.infra.gcc.teams.microsoft.com/teams":  true,
		"https://smba.onyx.prod.teams.trafficmanager.net":   true,
		"http://smba.trafficmanager.net/amer/":              false,
		"https://smba2.trafficmanager.net/amer/":            false,
		"https://smba.trafficmanager.net.example/":          false,
		"https://smba.trafficmanager.net@example.invalid/":  false,
		"https://smba.trafficmanager.net:8443/":             false,
		"https://example.invalid/smba.trafficmanager.net/x": false,
		"": false,
	} {
		assert.Equal(t, trusted, settings.IsTrustedURL(address), address)
	}
	settings.ServiceURL = "https://connector.example/teams"
	assert.True(t, settings.IsTrustedURL("https://connector.example/amer/"))
	assert.False(t, settings.IsTrustedURL("https://smba.trafficmanager.net/amer/"))
}

func TestLargeKeySetIsFetchedOnce(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{KeysPadding: 1_200_000})
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				assert.Equal(t, http.StatusOK, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status)
			})
		}
		group.Wait()
		assert.Equal(t, 1, fixture.server.GetCallCount("keys"))
	})
}

func TestKeyRotation(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var isUnavailable atomic.Bool
		fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply {
			if isUnavailable.Load() && call.Name == "keys" {
				return &teamstest.Reply{Status: http.StatusBadGateway}
			}
			return nil
		}})
		isUnavailable.Store(true)
		assert.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status, "with no keys, status 503 requests a redelivery")
		isUnavailable.Store(false)
		time.Sleep(time.Second)
		shortLivedToken, longLivedToken := fixture.signTokenWithClaim("", nil), fixture.signTokenWithClaim("exp", time.Now().AddDate(1, 0, 0).Unix())
		assert.Equal(t, http.StatusOK, fixture.deliverWithAuthorization(shortLivedToken, fixture.newMentionActivity("hi")))
		assert.Equal(t, http.StatusOK, fixture.deliverWithAuthorization(longLivedToken, fixture.newMentionActivity("hi")))

		time.Sleep(2 * time.Hour)
		assert.Equal(t, http.StatusUnauthorized, fixture.deliverWithAuthorization(shortLivedToken, fixture.newMentionActivity("hi")), "a verified token still expires")
		fixture.server.RotateKey("msteams")
		assert.Equal(t, http.StatusOK, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status, "a new key is fetched at once")

		time.Sleep(time.Minute)
		fetches := fixture.server.GetCallCount("keys")
		for i := range 10 {
			header := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256","kid":"unknown-` + strconv.Itoa(i) + `"}`))
			assert.Equal(t, http.StatusUnauthorized, fixture.deliverWithAuthorization("Bearer "+header+".e30.AAAA", fixture.newMentionActivity("hi")))
		}
		assert.Equal(t, fetches+1, fixture.server.GetCallCount("keys"), "unknown key ids cause one fetch")

		fixture.server.RemoveOldKeys()
		isUnavailable.Store(true)
		time.Sleep(25 * time.Hour)
		assert.Equal(t, http.StatusOK, fixture.deliverActivity(fixture.newMentionActivity("hi")).Status, "cached keys are used after a failed fetch")
		isUnavailable.Store(false)
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusUnauthorized, fixture.deliverWithAuthorization(longLivedToken, fixture.newMentionActivity("hi")), "removing a key invalidates its cached tokens")
	})
}
