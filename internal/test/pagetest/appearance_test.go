package pagetest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/surfaces/web"
)

func TestEveryViewIsAccessibleWithoutOverflow(t *testing.T) {
	g := startGateway(t, nil)
	axe := browser.LoadAxe(t)
	page := browser.OpenPage(t, g.CreateLink("alice"))
	checkView := func(view string) {
		for _, viewport := range []struct {
			name, scheme  string
			width, height int
		}{{"phone-light", "light", 375, 740}, {"phone-dark", "dark", 375, 740}, {"dark", "dark", 1280, 800}, {"light", "light", 1280, 800}} {
			page.SetViewport(viewport.width, viewport.height)
			page.SetColorScheme(viewport.scheme)
			assert.Empty(t, page.FindViolations(axe), "%s, %s", view, viewport.name)
			assert.Empty(t, page.EvalScript(`() => [...document.querySelectorAll("html, main, .bar, .timeline, .sheet")]
				.filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.className || part.tagName).join()`), "%s, %s scrolls sideways", view, viewport.name)
			page.SaveScreenshot(view + "-" + viewport.name)
		}
	}
	page.WaitForText("button", "Continue as")
	checkView("sign-in")
	signInAndOpenRoom(page, "launch")
	page.WaitForText(".suggestions button", "Help")
	checkView("empty")

	bob := g.JoinRoom("bob", "launch")
	bob.PostMessage("launch", "Summarise what changed since **1.3** for the release notes.")
	g.Agent.SendReplies(g.WaitForForward("Summarise"), agent.Reply{Text: "Three things changed."})
	page.SendMessage(roomInputLabel, "@mail-reader what did legal say about the date?")
	g.Agent.SendReplies(g.WaitForForward("legal"), agent.Reply{Text: "Legal cleared **14 March**, provided that the notice goes out a week before."})
	page.WaitForText(".thread button", "Release")
	page.SendMessage(roomInputLabel, "Bump the version and check the notes")
	g.Agent.SendReplies(g.WaitForForward("Bump"),
		agent.Reply{Text: "| Part | State |\n|---|---|\n| Notes | [ready](https://acme.example/notes) |\n\n```go\n// Check is run by CI.\nfunc Check(n int) error { return fmt.Errorf(\"the notes have %d lines that are much too long for a phone\", n) }\n```"},
		agent.Reply{Text: "Which channel?", Question: &agent.Question{Options: []string{"Stable", "Beta"}}},
		agent.Reply{Text: "This bumps the version.", Diff: diff})
	page.WaitForText(".diff .hljs-string", "1.4")
	checkView("thread")

	for _, view := range []struct{ name, address, selector, text string }{
		{"room", "#room=launch", ".thread-root", "Summarise"},
		{"waiting", "#view=waiting", ".sheet button", "Release"},
		{"search", "#room=launch&view=search&q=the", ".summary", "Results"},
		{"status", "#room=launch&view=status", ".audit tr", "asked"},
	} {
		page.NavigateTo(g.PageURL + view.address)
		page.WaitForText(view.selector, view.text)
		checkView(view.name)
	}
	page.ClickElement("nav a", "Direct messages")
	page.SendMessage(directInputLabel, "link")
	page.WaitForText(".gateway-line code", "link ")
	checkView("direct")

	page.SetViewport(375, 740)
	page.ClickElement("button", "Rooms")
	page.WaitForText("nav a", "helpdesk")
	assert.Empty(t, page.FindViolations(axe), "the menu")
	page.SaveScreenshot("menu-phone-light")
	page.ClickElement("nav a", "helpdesk")
	page.WaitForNoText("nav a", "helpdesk")
}

func TestTheThemeComesFromTheConfigThenThePerson(t *testing.T) {
	g := startGateway(t, func(s *web.Settings) { s.Theme = web.Theme{Title: "Acme Rooms", Accent: "#ffd000", Mode: "Dark"} })
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	const colours = `() => { const style = getComputedStyle(document.querySelector(".primary")); return [style.colorScheme, style.backgroundColor, style.color].join(" ") }`
	page.WaitForText(".brand", "Acme Rooms")
	assert.Equal(t, "dark rgb(255, 208, 0) rgb(0, 0, 0)", page.EvalScript(colours))
	page.ClickElement("button", "light and dark")
	secondTab := page.NewTab(g.PageURL)
	secondTab.WaitForText(".composer", "")
	assert.Equal(t, "light rgb(255, 208, 0) rgb(0, 0, 0)", secondTab.EvalScript(colours))
}
