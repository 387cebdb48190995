package pagetest

import (
	"net/http"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/surfaces/web"
)

func TestEachTabKeepsItsOwnAccount(t *testing.T) {
	g := startGateway(t, nil)
	link := g.CreateLink("alice")
	alice := signInAndOpenRoom(browser.OpenPage(t, link), "launch")
	bob := signInAndOpenRoom(alice.NewTab(g.CreateLink("bob")), "launch")
	alice.NavigateTo("about:blank")
	alice.NavigateTo(g.URL)
	alice.WaitForText(".me", "Alice Ng")
	bob.WaitForText(".me", "Bob Osei")
	assert.Empty(t, alice.EvalScript(`() => document.cookie`))

	alice.ClickElement("button", "Sign out")
	alice.WaitForText("h1", "Sign in")
	bob.WaitForText(".error", "Your sign-in has ended")
	alice.NavigateTo(link)
	alice.WaitForText(".error", "has been used")
}

func TestOIDCReturnsToTheRoom(t *testing.T) {
	provider, err := mockoidc.Run()
	require.NoError(t, err)
	t.Cleanup(func() { _ = provider.Shutdown() })
	provider.QueueUser(&mockoidc.MockUser{Subject: "s1", Email: "alice@acme.example", EmailVerified: true})
	g := startGateway(t, func(s *web.Settings) {
		s.OIDC = &web.OIDC{Issuer: provider.Issuer(), ClientID: provider.ClientID, ClientSecret: provider.ClientSecret, Label: "Acme ID", TeamDomains: []string{"acme.example"}}
	})
	page := browser.OpenPage(t, g.PageURL+"#room=secret")
	page.ClickElement("a", "Continue with Acme ID")
	page.WaitForText(".me", "Alice Ng")
	page.WaitForText("h1", "secret")
	page.SendMessage(roomInputLabel, "echo welcome")
	page.WaitForText(".thread", "heard welcome")
}

func TestAccountDisabledAtTheProviderIsSignedOutWithinAnHour(t *testing.T) {
	provider, err := mockoidc.Run()
	require.NoError(t, err)
	t.Cleanup(func() { _ = provider.Shutdown() })
	g := startGateway(t, func(s *web.Settings) {
		s.OIDC = &web.OIDC{Issuer: provider.Issuer(), ClientID: provider.ClientID, ClientSecret: provider.ClientSecret, TeamEveryone: true}
	})
	page := browser.OpenPage(t, g.PageURL)
	page.ClickElement("a", "Continue with")
	page.WaitForText(".welcome", "helpdesk")
	g.AgeSessions(50 * time.Minute)
	page.SendMessage(roomInputLabel, "echo due")
	page.WaitForText(".thread", "heard due")
	g.AgeSessions(20 * time.Minute)
	page.SendMessage(roomInputLabel, "echo refreshed")
	page.WaitForText(".thread", "heard refreshed")
	page.InsertText("unsent draft")

	// The OAuth 2 client tries two ways to send its credentials.
	provider.QueueError(&mockoidc.ServerError{Code: http.StatusBadRequest, Error: mockoidc.InvalidGrant})
	provider.QueueError(&mockoidc.ServerError{Code: http.StatusBadRequest, Error: mockoidc.InvalidGrant})
	g.AgeSessions(40 * time.Minute)
	forceReconnect(g)
	page.WaitForText(".error", "Your sign-in has ended")
	assert.NotContains(t, page.GetText("body"), "refreshed")

	page.ClickElement("a", "Continue with")
	page.WaitUntil(`() => document.querySelector(".thread textarea")?.value === "unsent draft"`)
}
