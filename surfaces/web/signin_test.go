package web_test

import (
	"encoding/base64"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const hostSecret = "0123456789abcdef0123456789abcdef"

type httpResponse struct {
	status  int
	header  http.Header
	cookies []*http.Cookie
	body    string
}

func sendHTTP(t *testing.T, g *webfixture.Gateway, method, url, body string, header http.Header) httpResponse {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	if header != nil {
		request.Header = header
	}
	response, err := g.Transport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return httpResponse{response.StatusCode, response.Header, response.Cookies(), string(read)}
}

func buildLinkBody(link string) string {
	_, secret, _ := strings.Cut(link, "#link=")
	return `{"link":"` + secret + `"}`
}

func TestALinkWorksOnceAndSurvivesPreviews(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		g := webfixture.Start(t, webfixture.Options{Database: dsn})
		link := g.CreateLink("bob")
		assert.Equal(t, http.StatusOK, sendHTTP(t, g, http.MethodGet, link, "", nil).status)
		peek := strings.Replace(buildLinkBody(link), "{", `{"peek":true,`, 1)
		peeked := sendHTTP(t, g, http.MethodPost, g.PageURL+"sign-in", peek, nil)
		assert.Contains(t, peeked.body, "Bob Osei")
		assert.Empty(t, peeked.cookies)

		var group sync.WaitGroup
		var successCount atomic.Int32
		for range 8 {
			group.Go(func() {
				if _, err := g.Web.SignIn(t.Context(), link); err == nil {
					successCount.Add(1)
				}
			})
		}
		group.Wait()
		assert.EqualValues(t, 1, successCount.Load())
	})
}

func TestTheDatabaseHoldsNoSecret(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		_, link, _ := strings.Cut(g.CreateLink("bob"), "#link=")
		session := g.SignIn("bob")
		values, err := g.Store.ListByPrefix(t.Context(), "web/")
		require.NoError(t, err)
		require.Len(t, values, 2)
		for key, value := range values {
			assert.NotContains(t, key+string(value), link)
			assert.NotContains(t, key+string(value), session.Secret)
		}
	})
}

func TestLinksAndSessionsExpire(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.LinkLifetime, s.SessionLifetime = time.Minute, 2*time.Minute }})
		link, bob := g.CreateLink("bob"), g.JoinRoom("bob", "launch")
		time.Sleep(time.Minute)
		_, err := g.Web.SignIn(t.Context(), link)
		require.ErrorContains(t, err, "expired")
		bob.WaitForEvent(wire.EventHeartbeat, "")
		bob.RequireResponse(newCommand(wire.CommandHistory, "launch"))
		time.Sleep(time.Minute)
		assert.EqualValues(t, wire.CloseSignedOut, bob.WaitForClose())
	})
}

func TestSigningOutEndsTheSessionsConnections(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob, otherBrowser := g.JoinRoom("bob", "launch"), g.JoinRoom("bob", "launch")
		assert.Equal(t, http.StatusOK, sendHTTP(t, g, http.MethodPost, g.PageURL+"sign-out", "", http.Header{"Authorization": {"Bearer " + bob.Session.Secret}}).status)
		assert.EqualValues(t, wire.CloseSignedOut, bob.WaitForClose())
		_, err := bob.Session.Dial(t.Context(), nil)
		assert.EqualValues(t, wire.CloseSignedOut, websocket.CloseStatus(err))
		otherBrowser.RequireResponse(newCommand(wire.CommandHistory, "launch"))
	})
}

func TestOtherSitesCannotUseACookie(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const public, embedder = "https://rooms.acme.example", "https://app.acme.example"
		g := webfixture.Start(t, webfixture.Options{InMemory: true, PublicURL: public, Settings: func(s *web.Settings) { s.EmbedOrigins = []string{"https://App.acme.example:443/"} }})
		body := buildLinkBody(g.CreateLink("bob"))
		assert.Equal(t, http.StatusForbidden, sendHTTP(t, g, http.MethodPost, g.PageURL+"sign-in", body, http.Header{"Origin": {embedder}}).status)
		signedIn := sendHTTP(t, g, http.MethodPost, g.PageURL+"sign-in", body, http.Header{"Origin": {public}})
		require.Len(t, signedIn.cookies, 1)
		cookie := signedIn.cookies[0]
		assert.True(t, strings.HasPrefix(cookie.Name, "__Host-") && cookie.HttpOnly && cookie.Secure && cookie.SameSite == http.SameSiteLaxMode, cookie.Raw)
		assert.NotContains(t, signedIn.body, cookie.Value)

		canConnect := func(origin, name, value string) bool {
			socket, _, err := websocket.Dial(t.Context(), g.PageURL+"socket", &websocket.DialOptions{HTTPClient: &http.Client{Transport: g.Transport}, HTTPHeader: http.Header{"Origin": {origin}, name: {value}}}) //nolint:bodyclose // Dial closes the body.
			if err != nil {
				return false
			}
			defer func() { _ = socket.CloseNow() }()
			_, _, err = socket.Read(t.Context())
			return err == nil
		}
		for origin, expected := range map[string][2]bool{
			public: {true, true}, embedder: {false, true}, "https://other.example": {}, "http://rooms.acme.example": {}, "null": {},
		} {
			assert.Equal(t, expected, [2]bool{canConnect(origin, "Cookie", cookie.Name+"="+cookie.Value), canConnect(origin, "Authorization", "Bearer "+cookie.Value)}, origin)
		}

		getPolicy := func(path string) string {
			return sendHTTP(t, g, http.MethodGet, g.PageURL+path, "", nil).header.Get("Content-Security-Policy")
		}
		assert.Contains(t, getPolicy(""), "default-src 'none'")
		assert.True(t, strings.HasSuffix(getPolicy(""), "frame-ancestors 'none'"))
		assert.True(t, strings.HasSuffix(getPolicy("embed"), "frame-ancestors "+embedder))
	})
}

func TestFailedSignInsAreLimitedByAddress(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.Limits.FailedSignInsPerMinute = 3 }})
		trySignIn := func(forwardedFor, body string) int {
			return sendHTTP(t, g, http.MethodPost, g.PageURL+"sign-in", body, http.Header{"X-Forwarded-For": {forwardedFor}}).status
		}
		for _, body := range []string{`{"link":"guess"}`, `{`, `{"link":"` + strings.Repeat("x", 20000) + `"}`} {
			assert.Equal(t, http.StatusUnauthorized, trySignIn("192.0.2.1", body))
		}
		good := buildLinkBody(g.CreateLink("bob"))
		assert.Equal(t, http.StatusTooManyRequests, trySignIn("192.0.2.1", good))
		assert.Equal(t, http.StatusTooManyRequests, trySignIn("192.0.2.9, 192.0.2.1", good), "only the address that the trusted proxy appended is used")
		for range 5 {
			assert.Equal(t, http.StatusOK, trySignIn("192.0.2.2", buildLinkBody(g.CreateLink("bob"))))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusOK, trySignIn("192.0.2.1", good))
	})
}

func signInWithHostToken(t *testing.T, g *webfixture.Gateway, subject string, claims map[string]any) (webtest.Session, error) {
	t.Helper()
	allClaims := map[string]any{"rooms": []string{"helpdesk", "launch", "secret"}}
	maps.Copy(allClaims, claims)
	token, err := webtest.SignToken(hostSecret, subject, allClaims)
	require.NoError(t, err)
	return g.Web.SignInWithToken(t.Context(), g.PageURL, token)
}

func TestHostTokenClaimsFollowTheTrustSettings(t *testing.T) {
	t.Parallel()
	member := map[string]any{"name": "Hana", "member": true}
	asAlice := map[string]any{"email": "alice@acme.example", "email_verified": true, "member": true}
	for name, test := range map[string]struct {
		trust  web.HostTokens
		claims map[string]any
		rooms  []string
	}{
		"nothing by default":  {web.HostTokens{}, asAlice, nil},
		"a trusted member":    {web.HostTokens{TrustMember: true}, member, []string{"helpdesk"}},
		"no member claim":     {web.HostTokens{TrustMember: true}, nil, nil},
		"an untrusted email":  {web.HostTokens{TrustMember: true}, asAlice, []string{"helpdesk"}},
		"a trusted email":     {web.HostTokens{TrustMember: true, TrustEmail: true}, asAlice, []string{"helpdesk", "launch", "secret"}},
		"an unverified email": {web.HostTokens{TrustEmail: true}, map[string]any{"email": "alice@acme.example"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.trust.Secret = hostSecret
			g := webfixture.Start(t, webfixture.Options{Settings: func(s *web.Settings) { s.HostTokens = &test.trust }})
			session, err := signInWithHostToken(t, g, "42", test.claims)
			require.NoError(t, err)
			hello := g.Dial(session).Hello
			assert.Equal(t, "web:host/42", hello.Account)
			hello.Rooms = slices.DeleteFunc(hello.Rooms, func(room wire.Room) bool { return room.Visitor })
			assert.ElementsMatch(t, test.rooms, listRoomNames(hello), "rooms in which the account has a role")
		})
	}
}

func TestReducingHostTrustEndsItsSessions(t *testing.T) {
	t.Parallel()
	database := storetest.SQLite(t)
	start := func(trusted bool) *webfixture.Gateway {
		return webfixture.Start(t, webfixture.Options{Database: database, Settings: func(s *web.Settings) {
			s.HostTokens = &web.HostTokens{Secret: hostSecret, TrustMember: trusted}
		}})
	}
	g := start(true)
	session, err := signInWithHostToken(t, g, "42", map[string]any{"member": true})
	require.NoError(t, err)
	for _, trusted := range []bool{true, false} {
		g.Stop()
		g.Engine.Stop()
		require.NoError(t, g.Store.Close())
		g = start(trusted)
		session.PageURL = g.PageURL
		socket, err := session.OpenSocket(t.Context())
		require.NoError(t, err)
		_, _, err = socket.Read(t.Context())
		assert.Equal(t, !trusted, websocket.CloseStatus(err) == wire.CloseSignedOut, err)
		_ = socket.CloseNow()
	}
}

func TestInvalidHostTokensAreRejected(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.HostTokens = &web.HostTokens{Secret: hostSecret} }})
		_, err := signInWithHostToken(t, g, "42", map[string]any{"jti": "once"})
		require.NoError(t, err)
		for expected, claims := range map[string]map[string]any{
			"has been used":                 {"jti": "once"},
			"unique jti":                    {"jti": ""},
			"an exp":                        {"exp": nil},
			"five minutes":                  {"exp": time.Now().Add(time.Hour).Unix()},
			"expired":                       {"exp": time.Now().Add(-time.Minute).Unix()},
			"aud":                           {"aud": "another-product"},
			"subject":                       {"sub": ""},
			"needs a rooms claim":           {"rooms": nil},
			"lists the rooms":               {"rooms": []string{}},
			`such as "rooms": ["helpdesk"]`: {"rooms": 7},
			`rooms claim ["helpdsk"]`:       {"rooms": "helpdsk"},
			"255 bytes":                     {"name": strings.Repeat("x", 300)},
		} {
			_, err := signInWithHostToken(t, g, "42", claims)
			assert.ErrorContains(t, err, expected)
		}
		wrongKey, err := webtest.SignToken(strings.ToUpper(hostSecret), "42", nil)
		require.NoError(t, err)
		unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(wrongKey, ".")[1] + "."
		for expected, token := range map[string]string{"not signed with": wrongKey, "HS256": unsigned} {
			_, err := g.Web.SignInWithToken(t.Context(), g.PageURL, token)
			assert.ErrorContains(t, err, expected)
		}
	})
}

func TestReplacingTheHostSecretEndsItsSessions(t *testing.T) {
	t.Parallel()
	dsn := storetest.SQLite(t)
	startWithSecret := func(t *testing.T, secret string) *webfixture.Gateway {
		return webfixture.Start(t, webfixture.Options{Database: dsn, Settings: func(s *web.Settings) { s.HostTokens = &web.HostTokens{Secret: secret} }})
	}
	var session webtest.Session
	t.Run("before", func(t *testing.T) {
		var err error
		session, err = signInWithHostToken(t, startWithSecret(t, hostSecret), "42", nil)
		require.NoError(t, err)
	})
	session.PageURL = startWithSecret(t, hostSecret+"-new").PageURL
	_, err := session.Dial(t.Context(), nil)
	assert.EqualValues(t, wire.CloseSignedOut, websocket.CloseStatus(err))
}
