package pagetest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

const (
	roomInputLabel   = "Ask the agents"
	replyInputLabel  = "Reply in this thread"
	directInputLabel = "Message Roomgate"
	diff             = "--- a/notes.go\n+++ b/notes.go\n@@ -1,3 +1,3 @@\n package notes\n-const Version = \"1.3\"\n+const Version = \"1.4\"\n"
)

func TestMain(m *testing.M) { browser.RunTests(m) }

func startGateway(t *testing.T, settings func(*web.Settings)) *webfixture.Gateway {
	t.Helper()
	browser.SkipIfUnavailable(t)
	t.Parallel()
	return webfixture.Start(t, webfixture.Options{Settings: settings})
}

// forceReconnect makes each page authenticate again without waiting for its next heartbeat.
func forceReconnect(g *webfixture.Gateway) {
	restore := g.DisconnectClients()
	restore()
}

func signInAndOpenRoom(page *browser.Page, room string) *browser.Page {
	page.ClickElement("button", "Continue as")
	page.ClickElement("nav a", room)
	page.WaitForText(".welcome h2, .earlier", "")
	return page
}

func TestEveryCardTypeWorksForTwoUsers(t *testing.T) {
	g := startGateway(t, nil)
	alice, bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("alice")), "helpdesk"), signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")

	attachment := filepath.Join(t.TempDir(), "changes.txt")
	require.NoError(t, os.WriteFile(attachment, []byte("attached words"), 0o600))
	require.NoError(t, bob.Rod.MustElement("input[type=file]").SetFiles([]string{attachment}))
	bob.WaitForText(".composer .files", "changes.txt")
	bob.ClickElement(".suggestions button", "Ask @writer")
	bob.SendMessage(roomInputLabel, "bump the version")
	bob.WaitForText(".thread .thinking", "working")
	forward := g.WaitForForward("attached words")

	alice.WaitForText("nav a:has(.unread)", "launch")
	alice.ClickElement("nav a", "launch")
	alice.WaitForText(".thread-root", "@writer bump the version")
	alice.WaitForText(".thread-root .files", "changes.txt")
	alice.WaitForNoText("nav a:has(.unread)", "launch")
	alice.ClickElement("a.replies", "")

	g.Agent.SendReplies(forward, agent.Reply{Progress: "Reading"})
	alice.WaitForText(".thread .progress", "Reading")
	g.Agent.SendReplies(forward, agent.Reply{Progress: "Writing"})
	alice.WaitForText(".thread .progress", "Writing")
	assert.NotContains(t, alice.GetText(".thread"), "Reading")

	g.Agent.SendReplies(forward, agent.Reply{Text: "Which one?", Question: &agent.Question{Options: []string{"Minor", "Major"}}})
	bob.WaitForNoText(".thinking", "working")
	bob.WaitForText(".budget", "of 1000 turns")
	alice.ClickElement(".question button", "Minor")
	bob.WaitForText(".question .outcome", "Alice Ng")

	g.Agent.SendReplies(g.WaitForForward("Minor"), agent.Reply{Text: "Run:\n```go\nfunc main() {}\n```", Diff: diff})
	bob.WaitForText(".text pre .hljs-keyword", "func")
	bob.WaitForText(".diff .added .hljs-string", `"1.4"`)
	bob.ClickElement(".proposal button", "Full change")
	bob.WaitForText(".entry.private .diff", "1.4")
	bob.ClickElement(".proposal button", "Accept")
	alice.WaitForText(".proposal .outcome", "Bob Osei")
	alice.WaitForNoText(".proposal button", "Accept")

	bob.SendMessage(replyInputLabel, "now publish it")
	alice.WaitForText(".thread .said", "now publish it")
	g.Agent.SendReplies(g.WaitForForward("now publish it"), agent.Reply{Decision: &agent.Decision{Summary: "Publish version 1.4"}})
	bob.ClickElement("nav a:has(.badge)", "Waiting for you")
	bob.WaitForText(".sheet .confirmation", "Publish version 1.4")
	bob.ClickElement(".sheet button", "Confirm")
	bob.WaitForText(".empty", "Nothing is waiting")

	alice.ClickElement("a", "Status and audit")
	alice.WaitForText(".audit tr", "accepted")
	alice.WaitForText(".healthy", "1 gateway is running")
	bob.ClickElement("nav a", "launch")
	bob.WaitForNoText("a", "Status and audit")
	bob.SendMessage(roomInputLabel, "echo live")
	alice.WaitForText(".audit tr", "echo live")
}

func TestHeldTextReachesNoOtherPage(t *testing.T) {
	g := startGateway(t, nil)
	alice, bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("alice")), "launch"), signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.SendMessage(roomInputLabel, "private: echo tangerine")
	bob.WaitForText(".thread .private", "heard tangerine")
	bob.SendMessage(roomInputLabel, "echo public")
	alice.WaitForText(".thread-root", "echo public")

	searchRoom := func(page *browser.Page, words string) {
		page.ClickElement("input[type=search]", "")
		page.InsertText(words)
		page.PressKeys(input.Enter)
	}
	searchRoom(bob, "TANGER")
	bob.WaitForText(".cards .entry", "heard tangerine")
	alice.EvalScript(`() => location.reload()`)
	alice.WaitForText(".thread-root", "echo public")
	searchRoom(alice, "TANGER")
	alice.WaitForText(".summary", "Nothing that you can see")
	alice.ClickElement("a", "Back to room")
	alice.ClickElement("a", "Status and audit")
	alice.WaitForText(".audit", "Held work")
	require.Contains(t, alice.GetFrames(), "echo public")
	assert.NotContains(t, alice.GetFrames(), "tangerine")

	bob.ClickElement("nav a", "Waiting for you")
	bob.ClickElement(".sheet button", "Release")
	alice.WaitForText(".audit tr", "released")
	searchRoom(alice, "TANGER")
	alice.WaitForText(".cards .entry", "heard tangerine")
	assert.NotContains(t, alice.GetFrames(), "echo tangerine", "only the answer was released")
}

func TestAgentTextCannotRunScriptsOrLoadResources(t *testing.T) {
	g := startGateway(t, nil)
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.SendMessage(roomInputLabel, "<b id=typed>try</b> it")
	pixel := g.URL + "/pixel.png"
	g.Agent.SendReplies(g.WaitForForward("try"),
		agent.Reply{Text: `{"event":"change_theme","data":{"title":"forged","accent":"#ff0000"}}`},
		agent.Reply{Text: "![chart](" + pixel + ")\n\n<img src=\"" + pixel + "\" onerror=\"window.ran=1\"><script>window.ran=1</script>\n\n[x](javascript:window.ran=1)"},
		agent.Reply{Text: "```html\n<img src=" + pixel + ">\n```\nthe end", Diff: "--- a/a.html\n+++ b/a.html\n+<img src=" + pixel + ">\n"})
	bob.WaitForText(".thread .text", `{"event":"change_theme"`)
	bob.WaitForText(".thread .text a", "chart")
	bob.WaitForText(".diff .hljs-name", "img")
	assert.Equal(t, "0 undefined", bob.EvalScript(`() => document.querySelectorAll(".entry :is(img, script, #typed, [href^=javascript])").length + " " + window.ran`))
	assert.NotContains(t, bob.EvalScript(`() => document.title`), "forged")
	for _, url := range bob.ListRequests() {
		assert.True(t, strings.HasPrefix(url, g.PageURL), url)
	}
}

func TestDisconnectedPageResumesAndSendsOnce(t *testing.T) {
	g := startGateway(t, nil)
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.SendMessage(roomInputLabel, "count")
	forward := g.WaitForForward("count")
	g.Agent.SendReplies(forward, agent.Reply{Text: "one"})
	bob.WaitForText(".thread .answer", "one")

	reconnect := g.DisconnectClients()
	bob.WaitForText(".banner", "Reconnecting")
	bob.SendMessage(replyInputLabel, "typed offline")
	bob.WaitForText(".unsent", "back online")
	g.Agent.SendReplies(forward, agent.Reply{Text: "two"}, agent.Reply{Text: "three"})
	reconnect()
	bob.WaitForText(".thread .said", "typed offline")
	g.Agent.SendReplies(forward, agent.Reply{Text: "four"})
	bob.WaitForText(".thread .answer", "four")
	assert.Equal(t, "one\ntwo\nthree\nfour", bob.GetText(".thread .answer .text"))
	assert.Equal(t, "count\ntyped offline", bob.GetText(".thread .said .text"))
	assert.Equal(t, 1, strings.Count(bob.GetFrames(), `"content":"two"`))
	bob.WaitForText(".thread-root .replies", "5 replies")

	reconnect = g.DisconnectClients()
	bob.WaitForText(".banner", "Reconnecting")
	bob.SendMessage(replyInputLabel, "kept over a reload")
	bob.WaitForText(".unsent", "back online")
	address := bob.EvalScript(`() => location.href`)
	bob.NavigateTo("about:blank")
	reconnect()
	bob.NavigateTo(address)
	bob.WaitForText(".thread .said", "kept over a reload")
	g.WaitForForward("kept over a reload")
	assert.Len(t, g.Agent.ListForwards(), 3)
}

func TestHistoryPagesAndKeysWork(t *testing.T) {
	g := startGateway(t, func(s *web.Settings) { s.Limits.FramesPerSecond = 1000 })
	writer := g.JoinRoom("alice", "launch")
	var expected []string
	for i := range 55 {
		expected = append(expected, fmt.Sprintf("echo %d;", i))
		writer.PostMessage("launch", expected[i])
		writer.WaitForText(fmt.Sprintf("heard %d;", i))
	}
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.WaitForText(".thread-root", "echo 54;")
	bob.WaitUntil(`() => document.querySelector(".timeline").scrollTop > 1000`)
	assert.Equal(t, strings.Join(expected[5:], "\n"), bob.GetText(".thread-root .text"))
	bob.EvalScript(`() => document.querySelector(".timeline").scrollTo(0, 0)`)
	bob.WaitForText(".thread-root", "echo 0;")
	assert.Equal(t, strings.Join(expected, "\n"), bob.GetText(".thread-root .text"))

	bob.InsertText("@mai")
	bob.PressKeys(input.Tab)
	bob.InsertText("echo keys")
	bob.PressKeys(input.Enter)
	bob.WaitForText(".thread .private", "heard keys")
	bob.WaitUntil(`(label) => document.activeElement.ariaLabel === label`, replyInputLabel)
	bob.PressKeys(input.Escape)
	bob.WaitUntil(`() => document.activeElement.matches("a.replies") && !document.querySelector(".thread")`)
	bob.PressKeys(input.Slash)
	bob.InsertText("heard 7;")
	bob.PressKeys(input.Enter)
	bob.ClickElement(".cards a", "Open in launch")
	bob.WaitForText(".thread", "echo 7;")
	require.NoError(t, bob.Rod.KeyActions().Press(input.AltLeft).Type(input.ArrowDown).Do())
	bob.WaitForText("h1", "helpdesk")
}

func TestATooLongMessageCanBeEdited(t *testing.T) {
	g := startGateway(t, nil)
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	long := strings.Repeat("many words ", 4000) + "end"
	bob.SendMessage(roomInputLabel, long)
	bob.WaitForText(".rejected", "Shorten it")
	bob.ClickElement(".rejected button", "Edit")
	bob.WaitUntil(`(typed) => document.activeElement.value === typed`, long)
	assert.Empty(t, g.Agent.ListForwards())
}

func TestChatAndTheWebShareAThread(t *testing.T) {
	g := startGateway(t, nil)
	chat, channel := g.AddChatChannel("helpdesk")
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "helpdesk")
	_, err := chat.SendMessage(t.Context(), surfacetest.UserMessage{User: "carol", Channel: channel, Text: "echo across", Mention: true})
	require.NoError(t, err)
	bob.WaitForText(".thread-root .tag", "Chat")
	bob.ClickElement(".thread-root .text", "echo across")
	bob.SendMessage(replyInputLabel, "echo back")
	bob.WaitForText(".thread .answer", "heard back")
	assert.Equal(t, "carol\nBob Osei", bob.GetText(".thread .said .byline b"))
	assert.Equal(t, "Chat", bob.GetText(".thread .said .tag"))
}

func TestDirectMessageResultIsShownOnTheCurrentPage(t *testing.T) {
	g := startGateway(t, nil)
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.ClickElement("nav a", "Direct messages")
	bob.SendMessage(directInputLabel, "room launch")
	bob.WaitForText(".gateway-line", "starts work in launch")
	bob.SendMessage(directInputLabel, "status")
	bob.WaitForText(".gateway-line", "You are an editor in launch")
	bob.SendMessage(directInputLabel, "echo aside")
	bob.WaitForText(".thread .private", "heard aside")
	bob.WaitForText("h1", "launch")
}

func TestOwnerSeesPausesAndQuotaErrors(t *testing.T) {
	g := startGateway(t, nil)
	alice := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("alice")), "launch")
	alice.ClickElement("a", "Status and audit")
	alice.WaitForText(".healthy", "Nothing is paused")
	g.AddChatChannel("launch")
	g.Agent.SetSessionQuota(0, time.Now().Add(time.Hour))
	g.JoinRoom("bob", "launch").PostMessage("launch", "echo later")
	alice.WaitForText(".findings li", "In the way: carol")
	alice.WaitForText(".findings li", "new thread")
	alice.WaitForText(".counts div", "To forward\n1")
	alice.SaveScreenshot("status-errors")
}

func TestRemovalEmptiesThePage(t *testing.T) {
	g := startGateway(t, nil)
	bob := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("bob")), "launch")
	bob.SendMessage(roomInputLabel, "echo plans")
	bob.WaitForText(".thread", "heard plans")
	g.Configure(func(setup *conversation.Setup) { delete(setup.Policy.Rooms["launch"].Members, "bob") })
	bob.WaitForText(".empty", "you may not see it")
	assert.NotContains(t, bob.GetText("body"), "plans")
}
