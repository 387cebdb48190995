package pagetest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const (
	hostSecret   = "0123456789abcdef0123456789abcdef"
	findElement  = `document.querySelector("roomgate-room")`
	findFrame    = `() => ` + findElement + `?.shadowRoot?.querySelector("iframe")`
	isFrameEmpty = `() => !(` + findFrame + `)()`
)

// startHost serves, at hostURL/SUBJECT, a page that embeds "helpdesk" for SUBJECT. The subject
// "staff" is a full member, and "anonymous" gets an empty token.
func startHost(t *testing.T) (g *webfixture.Gateway, hostURL string) {
	t.Helper()
	mux := http.NewServeMux()
	host := httptest.NewUnstartedServer(mux)
	t.Cleanup(host.Close)
	hostURL = "http://" + host.Listener.Addr().String()
	g = startGateway(t, func(s *web.Settings) {
		s.EmbedOrigins, s.HostTokens = []string{hostURL}, &web.HostTokens{Secret: hostSecret, TrustMember: true}
	})
	mux.HandleFunc("GET /{subject}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<!doctype html><script type="module" src="%sembed.js"></script><roomgate-room room="helpdesk" token-url="/token/%s"></roomgate-room>`,
			g.PageURL, r.PathValue("subject"))
	})
	mux.HandleFunc("POST /token/{subject}", func(w http.ResponseWriter, r *http.Request) {
		if subject := r.PathValue("subject"); subject != "anonymous" {
			token, err := webtest.SignToken(hostSecret, subject, map[string]any{"name": subject, "rooms": []string{"helpdesk"}, "member": subject == "staff"})
			assert.NoError(t, err)
			_, _ = io.WriteString(w, token)
		}
	})
	host.Start()
	return g, hostURL
}

func TestVisitorsSeeOnlyTheirOwnConversations(t *testing.T) {
	g, hostURL := startHost(t)
	bob := g.JoinRoom("bob", "helpdesk")
	bob.PostMessage("helpdesk", "echo internal")
	bob.WaitForText("heard internal")
	firstPage, secondPage := browser.OpenPage(t, hostURL+"/first"), browser.OpenPage(t, hostURL+"/second")
	first, second := firstPage.FindFrame(findFrame), secondPage.FindFrame(findFrame)
	first.WaitForText(".welcome", "helpdesk")
	second.WaitForText(".welcome", "helpdesk")
	first.SendMessage(roomInputLabel, "echo tangerine")
	first.WaitForText(".thread", "heard tangerine")
	second.SendMessage(roomInputLabel, "echo apricot")
	second.WaitForText(".thread", "heard apricot")
	visibleText := second.GetText("body")
	second.ClickElement("a", "Waiting for you")
	second.WaitForText(".empty", "Nothing is waiting")
	visibleText = strings.ToLower(visibleText + second.GetText("body"))
	for _, term := range []string{"release", "held", "only you", "privately", "the room can", "editor"} {
		assert.NotContains(t, strings.ReplaceAll(visibleText, "release notes", ""), term)
	}
	second.ClickElement("input[type=search]", "")
	second.InsertText("heard")
	second.PressKeys(input.Enter)
	second.WaitForText(".cards .entry", "heard apricot")

	require.Contains(t, secondPage.GetFrames(), "apricot")
	assert.NotContains(t, secondPage.GetFrames(), "tangerine")
	assert.NotContains(t, secondPage.GetFrames(), "internal")
	assert.NotContains(t, bob.GetTranscript(), "tangerine")
}

func TestChangingTheRoomAttributeStaysWithinTheRoomsClaim(t *testing.T) {
	g, hostURL := startHost(t)
	g.Configure(func(setup *conversation.Setup) {
		setup.Policy.Rooms["launch"] = identity.Access{TeamRole: identity.Editor}
	})
	g.JoinRoom("bob", "launch").PostMessage("launch", "echo internal")
	page := browser.OpenPage(t, hostURL+"/staff")
	room := page.FindFrame(findFrame)
	room.WaitForText(".welcome", "helpdesk")
	page.EvalScript(`() => ` + findElement + `.setAttribute("room", "launch")`)
	room.WaitForText(".empty", "has not given you access")
	assert.NotContains(t, page.GetFrames(), "launch")
}

func TestChangingTheTokenSourceResetsTheElement(t *testing.T) {
	g, hostURL := startHost(t)
	page := browser.OpenPage(t, hostURL+"/staff")
	sendAs := func(subject string) {
		room := page.FindFrame(findFrame)
		room.WaitForText(".welcome", "helpdesk")
		room.WaitForNoText(".thread", "")
		room.SendMessage(roomInputLabel, "private: echo "+subject)
		room.WaitForText(".thread", "heard "+subject)
		assert.Equal(t, subject, room.GetText(".thread-root .byline b"), "only this account's thread is listed")
	}
	waitForSessionCount := func(expected int) {
		testutil.WaitUntil(t, fmt.Sprint(expected, " sessions"), func() bool {
			sessions, err := g.Store.ListByPrefix(t.Context(), "web/web/session/")
			return err == nil && len(sessions) == expected
		})
	}
	sendAs("staff")
	page.EvalScript(`() => ` + findElement + `.setAttribute("token-url", "/token/second")`)
	sendAs("second")
	page.EvalScript(`() => { ` + findElement + `.getToken = async () => (await fetch("/token/third", { method: "POST" })).text() }`)
	sendAs("third")
	waitForSessionCount(1)

	page.EvalScript(`() => ` + findElement + `.signOut()`)
	page.EvalScript(`() => ` + findElement + `.setAttribute("mode", "dark")`)
	assert.Equal(t, "true", page.EvalScript(isFrameEmpty))
	waitForSessionCount(0)

	page.EvalScript(`() => { ` + findElement + `.setAttribute("token-url", "/token/anonymous"); ` + findElement + `.getToken = undefined }`)
	page.FindFrame(findFrame).WaitForText(".error", "could not sign you in")
	page.EvalScript(`() => ` + findElement + `.removeAttribute("token-url")`)
	assert.Equal(t, "true", page.EvalScript(isFrameEmpty))
}

func TestTokenInTheURLSignsInForOneHour(t *testing.T) {
	g := startGateway(t, func(s *web.Settings) {
		s.HostTokens = &web.HostTokens{Secret: hostSecret, TrustMember: true}
	})
	token, err := webtest.SignToken(hostSecret, "42", map[string]any{"rooms": []string{"helpdesk"}, "member": true})
	require.NoError(t, err)
	page := browser.OpenPage(t, g.PageURL+"#token="+token)
	page.WaitForText(".welcome", "helpdesk")
	page.WaitForNoText("nav a", "Direct messages")
	cookies, err := page.Rod.Cookies(nil)
	require.NoError(t, err)
	require.Len(t, cookies, 1)
	assert.WithinDuration(t, time.Now().Add(time.Hour), cookies[0].Expires.Time(), 5*time.Minute)

	g.AgeSessions(59 * time.Minute)
	page.SendMessage(roomInputLabel, "echo valid")
	page.WaitForText(".thread", "heard valid")
	g.AgeSessions(time.Minute)
	forceReconnect(g)
	page.WaitForText(".error", "Your sign-in has ended")
}
