package pagetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

func TestDoubleClickDecidesOneCard(t *testing.T) {
	g := startGateway(t, nil)
	client := g.JoinRoom("bob", "launch")
	client.PostMessage("launch", "private: write")
	for i := range 5 {
		g.Agent.SendReplies(g.WaitForForward("write"), agent.Reply{Text: fmt.Sprintf("answer %d", i)})
	}
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	page.ClickElement("nav a", "Waiting for you")
	remainingCount := 5
	// A touch screen reports a click count of 1 for the second tap.
	for _, test := range []struct {
		label      string
		clickCount int
	}{{"Release", 1}, {"Discard", 1}, {"Release", 2}} {
		page.WaitUntil(`(count) => document.querySelectorAll(".sheet .buttons:not([data-suspended])").length === count`, remainingCount)
		remainingCount--
		// The page sends the second click as soon as the next card has moved up, whatever the machine's load.
		// A click count of 2 is sent after the suspension, as with a slow double-click setting.
		page.EvalScript(`(count, detail) => {
			window.secondClick = new Promise((resolve) => addEventListener("click", resolve, { once: true })).then(async ({ x, y }) => {
				const waitUntil = async (isDone) => { while (!isDone()) await new Promise((resolve) => setTimeout(resolve)) };
				await waitUntil(() => document.querySelectorAll(".sheet .buttons").length === count);
				await waitUntil(() => detail === 1 || !document.querySelector(".sheet [data-suspended]"));
				const button = document.elementFromPoint(x, y);
				button.dispatchEvent(new MouseEvent("click", { bubbles: true, detail }));
				return button.textContent;
			});
		}`, remainingCount, test.clickCount)
		page.ClickElement(".sheet button", test.label)
		assert.Equal(t, test.label, page.EvalScript(`() => window.secondClick`))
	}
	page.ClickElement("nav a", "launch")
	page.SendMessage(roomInputLabel, "echo done")
	client.WaitForText("heard done")
	settledCount := 0
	for _, frame := range client.ListFrames() {
		if event, _ := frame.ParseEvent(); event.Name == wire.EventSettled {
			settledCount++
		}
	}
	assert.Equal(t, 3, settledCount)
}

func TestQueuedMessageDoesNotMoveTheFocus(t *testing.T) {
	g := startGateway(t, nil)
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	page.SendMessage(roomInputLabel, "echo first")
	page.WaitForText(".thread", "heard first")
	reconnect := g.DisconnectClients()
	page.WaitForText(".banner", "Reconnecting")
	page.SendMessage(roomInputLabel, "echo queued")
	page.ClickElement("textarea", replyInputLabel)
	page.InsertText("the start")
	reconnect()
	page.WaitForText(".thread-root", "echo queued")
	page.InsertText(" and the end")
	page.PressKeys(input.Enter)
	page.WaitForText(".thread .said", "and the end")
	assert.Equal(t, "echo first\nthe start and the end", page.GetText(".thread .said .text"))
}

func TestRoleChangeKeepsTheFocusAndTheCaret(t *testing.T) {
	g := startGateway(t, nil)
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	page.SendMessage(roomInputLabel, "private: echo first")
	page.WaitForText(".thread", "heard first")
	page.ClickElement("textarea", roomInputLabel)
	page.InsertText("a draft for the room")
	page.ClickElement("textarea", replyInputLabel)
	page.InsertText("a reply")
	page.PressKeys(input.Home)
	g.Configure(func(setup *conversation.Setup) { setup.Policy.Rooms["launch"].Members["bob"] = identity.Owner })
	page.WaitForText("h1", "Owner")
	page.InsertText("still ")
	assert.Equal(t, "a draft for the room|still a reply", page.EvalScript(`() => [...document.querySelectorAll("textarea")].map((box) => box.value).join("|")`))
}

func TestWideTablesLoadInBoundedPages(t *testing.T) {
	g := startGateway(t, nil)
	client := g.JoinRoom("alice", "launch")
	table := strings.Repeat("|a", 60) + "|\n" + strings.Repeat("|-", 60) + "|\n" + strings.Repeat("|x\n", 10000)
	for i := range 9 {
		client.PostMessage("launch", fmt.Sprintf("table %d;\n\n%s", i, table))
	}
	client.WaitForText("table 8;")
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	page.WaitUntil(`() => document.querySelector(".thread-root:last-child")?.textContent.includes("table 8;")`)
	for frame := range strings.Lines(page.GetFrames()) {
		require.Less(t, len(frame), 1<<20)
	}
}
