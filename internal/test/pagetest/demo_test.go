package pagetest

import (
	"os/exec"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/internal/test/e2e"
)

const unformattedGo = "```go\nfunc total(prices []int)int{\nsum:=0\nfor _,p:=range prices{\nsum+=p }\nreturn sum}\n```"

// Its screenshot, "demo", is docs/images/demo.png.
func TestTheDemo(t *testing.T) {
	browser.SkipIfUnavailable(t)
	t.Parallel()
	cmd := exec.Command(e2e.BuildBinary(t), "demo")
	cmd.Dir = t.TempDir()
	demo := e2e.StartProcess(t, cmd)
	signInAs := func(role string) *browser.Page {
		return signInAndOpenRoom(browser.OpenPage(t, demo.WaitForOutput(role+` +(http\S+)\n`)), "demo")
	}
	owner, editor, viewer := signInAs("owner"), signInAs("editor"), signInAs("viewer")

	editor.ClickElement(".suggestions button", "Try @rota")
	editor.PressKeys(input.Enter)
	editor.ClickElement(".question button", "1 week")
	editor.ClickElement(".confirmation button", "Confirm")
	editor.WaitForText(".confirmation .outcome", "")
	editor.PressKeys(input.Escape)

	editor.SendMessage(roomInputLabel, "private: var hushed=[]int{1,2}")
	editor.WaitForText(".thread .private .diff .added", "var hushed = []int{1, 2}")
	editor.SendMessage(roomInputLabel, "Tidy this up, please.\n"+unformattedGo)
	editor.WaitForText(".thread .diff .added", "sum := 0")
	editor.WaitForText(".diff .hljs-keyword", "return")
	editor.SaveScreenshot("demo")

	viewer.ClickElement(".thread-root .text", "Tidy this up")
	viewer.WaitForText(".proposal button:disabled", "Accept")
	viewer.WaitForNoText("textarea", "")
	viewer.SaveScreenshot("demo-viewer")
	// The disabled button is not access control: the gateway must reject the press itself.
	viewer.EvalScript(`() => { document.querySelector(".proposal button:disabled").disabled = false }`)
	viewer.ClickElement(".proposal button", "Accept")
	viewer.WaitForText(".thread .notice", "editor")
	assert.Empty(t, viewer.GetText(".proposal .outcome"))

	editor.ClickElement(".proposal button", "Accept")
	viewer.WaitForText(".proposal .outcome", "Eddie Editor")

	owner.EvalScript(`() => location.reload()`)
	owner.WaitForText(".thread-root", "Tidy this up")
	owner.ClickElement("a", "Status and audit")
	owner.WaitForText(".audit tr", "Held work")
	owner.WaitForText(".audit tr", "accepted")
	owner.ClickElement("a", "Back to room")
	require.Contains(t, owner.GetFrames(), "Tidy this up")
	assert.NotContains(t, owner.GetFrames()+viewer.GetFrames(), "hushed")

	editor.ClickElement("nav a:has(.badge)", "Waiting for you")
	editor.ClickElement(".sheet button", "Release")
	owner.WaitForText(".thread-root .diff .added", "var hushed = []int{1, 2}")
	owner.SaveScreenshot("demo-released")

	editor.ClickElement("nav a", "demo")
	editor.ClickElement(".suggestions button", "Try @redactor")
	editor.PressKeys(input.Enter)
	editor.WaitForText(".thread .private.answer", "Refund [email] on card [number]")
	editor.ClickElement(".thread button", "Discard")
	editor.WaitForText(".thread .outcome", "")
	editor.SendMessage(roomInputLabel, "help")
	editor.WaitForText(".notice", "private: TEXT")
	editor.SaveScreenshot("demo-help")
	assert.NotContains(t, owner.GetFrames(), "[email]")
	demo.Stop()
	owner.WaitForText(".banner", "Reconnecting")
}
