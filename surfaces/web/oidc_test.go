package web_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/testkit/webtest"
)

func startWithProvider(t *testing.T, settings web.OIDC) (*webfixture.Gateway, *mockoidc.MockOIDC) {
	t.Helper()
	provider, err := mockoidc.Run()
	require.NoError(t, err)
	t.Cleanup(func() { _ = provider.Shutdown() })
	settings.Issuer, settings.ClientID, settings.ClientSecret = provider.Issuer(), provider.ClientID, provider.ClientSecret
	return webfixture.Start(t, webfixture.Options{Settings: func(s *web.Settings) { s.OIDC = &settings }}), provider
}

// beginOIDC returns the callback that the provider sends a browser to, and that browser's cookie.
func beginOIDC(t *testing.T, g *webfixture.Gateway) (callback string, cookie http.Header) {
	t.Helper()
	started := sendHTTP(t, g, http.MethodGet, g.PageURL+"oidc/start", "", nil)
	require.Len(t, started.cookies, 1)
	authorised := sendHTTP(t, g, http.MethodGet, started.header.Get("Location"), "", nil)
	require.Equal(t, http.StatusFound, authorised.status, authorised.body)
	return authorised.header.Get("Location"), http.Header{"Cookie": {started.cookies[0].Name + "=" + started.cookies[0].Value}}
}

func TestOIDCDecidesMembershipByConfig(t *testing.T) {
	t.Parallel()
	newVerifiedUser := func(email string) mockoidc.MockUser { return mockoidc.MockUser{Email: email, EmailVerified: true} }
	domain, team := web.OIDC{TeamDomains: []string{"@Acme.example"}}, []string{"helpdesk"}
	for name, test := range map[string]struct {
		settings web.OIDC
		user     mockoidc.MockUser
		rooms    []string
	}{
		"a guest by default":  {web.OIDC{}, newVerifiedUser("new@acme.example"), nil},
		"the team's domain":   {domain, newVerifiedUser("New@ACME.example"), team},
		"a look-alike domain": {domain, newVerifiedUser("new@notacme.example"), nil},
		"an unverified email": {domain, mockoidc.MockUser{Email: "alice@acme.example"}, nil},
		"a listed email":      {domain, newVerifiedUser("alice@acme.example"), []string{"helpdesk", "launch", "secret"}},
		"a team group":        {web.OIDC{Scopes: []string{"groups"}, TeamGroups: []string{"staff"}}, mockoidc.MockUser{Groups: []string{"x", "staff"}}, team},
		"everyone":            {web.OIDC{TeamEveryone: true}, mockoidc.MockUser{}, team},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, provider := startWithProvider(t, test.settings)
			test.user.Subject = "s1"
			provider.QueueUser(&test.user)
			callback, cookie := beginOIDC(t, g)
			finished := sendHTTP(t, g, http.MethodGet, callback, "", cookie)
			require.Len(t, finished.cookies, 2, finished.header.Get("Location"))
			hello := g.Dial(webtest.Session{Secret: finished.cookies[1].Value}).Hello
			assert.Equal(t, "web:oidc/s1", hello.Account)
			assert.ElementsMatch(t, test.rooms, listRoomNames(hello))
		})
	}
}

func TestOIDCRejectsAnotherBrowsersSignIn(t *testing.T) {
	t.Parallel()
	g, provider := startWithProvider(t, web.OIDC{TeamEveryone: true})
	mine, myCookie := beginOIDC(t, g)
	theirs, _ := beginOIDC(t, g)
	parseQuery := func(callback string) url.Values {
		parsed, err := url.Parse(callback)
		require.NoError(t, err)
		return parsed.Query()
	}
	theirCode := g.PageURL + "oidc/callback?" + url.Values{"state": parseQuery(mine)["state"], "code": parseQuery(theirs)["code"]}.Encode()
	for callback, cookie := range map[string]http.Header{mine: nil, theirs: myCookie, theirCode: myCookie} {
		assert.Equal(t, g.PageURL+"#failed=401", sendHTTP(t, g, http.MethodGet, callback, "", cookie).header.Get("Location"))
	}

	assert.Empty(t, g.App.Diagnose(t.Context(), nil)[1].Hint)
	require.NoError(t, provider.Shutdown())
	unreachable := webfixture.Start(t, webfixture.Options{Settings: func(s *web.Settings) {
		s.OIDC = &web.OIDC{Issuer: provider.Issuer(), ClientID: "id", ClientSecret: "secret"}
	}})
	assert.Contains(t, unreachable.App.Diagnose(t.Context(), nil)[1].Hint, "oidc.issuer")
}
