package pagetest

import (
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

func TestOpenPagesDropTextThatForgetErased(t *testing.T) {
	g := startGateway(t, nil)
	g.JoinRoom("bob", "launch").PostMessage("launch", "tangerine")
	g.JoinRoom("vera", "helpdesk").PostMessage("helpdesk", "apricot")
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("alice")), "launch")
	page.ClickElement(".thread-root .text", "tangerine")
	page.WaitForText(".thread", "tangerine")
	page.InsertText("my draft")
	g.ForgetPerson("bob")
	page.WaitForText(".thread", "was removed")
	assert.NotContains(t, page.GetText("body"), "tangerine")
	assert.Equal(t, "my draft", page.EvalScript(`() => document.activeElement.value`))

	page.ClickElement("nav a", "helpdesk")
	page.WaitForText(".thread-root", "apricot")
	reconnect := g.DisconnectClients()
	page.WaitForText(".banner", "Reconnecting")
	g.ForgetPerson("vera")
	reconnect()
	page.WaitForText(".thread-root", "was removed")
	assert.NotContains(t, page.GetText("body"), "apricot")
}

func TestOpenPagesDropADiscardedAnswer(t *testing.T) {
	g := startGateway(t, nil)
	client := g.JoinRoom("bob", "launch")
	threadPage := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	threadPage.SendMessage(roomInputLabel, "private: echo tangerine")
	threadPage.WaitForText(".thread", "heard tangerine")
	searchPage := threadPage.NewTab(g.PageURL)
	searchPage.ClickElement("input[type=search]", "")
	searchPage.InsertText("heard")
	searchPage.PressKeys(input.Enter)
	searchPage.WaitForText(".cards", "heard tangerine")
	client.PressLabel(client.WaitForEvent(wire.EventCard, "heard tangerine"), "Discard")
	for _, page := range []*browser.Page{threadPage, searchPage} {
		page.WaitForText(".outcome", "Discarded")
		assert.NotContains(t, page.GetText("body"), "heard tangerine")
	}
}

func TestDiscardDropsTheFullChangeOfAProposal(t *testing.T) {
	g := startGateway(t, nil)
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	page.SendMessage(roomInputLabel, "private: bump")
	g.Agent.SendReplies(g.WaitForForward("bump"), agent.Reply{Text: "Done.", Diff: diff})
	page.ClickElement(".proposal button", "Full change")
	page.WaitForText(".notice .diff", "const Version")
	page.ClickElement(".proposal button", "Discard")
	page.WaitForText(".outcome", "Discarded")
	assert.NotContains(t, page.GetText("body"), "const Version")
}
