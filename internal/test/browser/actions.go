package browser

import (
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/require"
)

const findVisible = `(selector, text) => [...document.querySelectorAll(selector)]
	.find((element) => element.checkVisibility() && (element.innerText + " " + (element.ariaLabel ?? "")).includes(text)) ?? null`

// EvalScript calls a JavaScript function in the page, and returns its result as text.
func (p *Page) EvalScript(function string, args ...any) string {
	p.t.Helper()
	result, err := p.Rod.Timeout(timeout).Eval(function, args...)
	require.NoError(p.t, err)
	return result.Value.String()
}

// WaitUntil polls a JavaScript function, across navigations, until it returns a truthy value.
func (p *Page) WaitUntil(function string, args ...any) {
	p.t.Helper()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		result, err := p.Rod.Timeout(timeout).Eval(`(...args) => Boolean((`+function+`)(...args))`, args...)
		if err == nil && result.Value.Bool() {
			return
		}
	}
	p.SaveScreenshot("failed-" + p.t.Name())
	require.FailNow(p.t, "timed out waiting for the page", "%s %q\nPage text:\n%.3000s", function, args, p.GetText("body"))
}

// WaitForText waits for a visible element whose text or label holds text.
func (p *Page) WaitForText(selector, text string) {
	p.t.Helper()
	p.WaitUntil(findVisible, selector, text)
}

// WaitForNoText waits until there is no such element.
func (p *Page) WaitForNoText(selector, text string) {
	p.t.Helper()
	p.WaitUntil(`(...args) => !(`+findVisible+`)(...args)`, selector, text)
}

// GetText returns the visible text of all that a selector matches, a line each.
func (p *Page) GetText(selector string) string {
	p.t.Helper()
	return p.EvalScript(`(selector) => [...document.querySelectorAll(selector)].map((element) => element.innerText).join("\n")`, selector)
}

// ClickElement clicks the visible element that matches selector and text, once nothing covers it.
func (p *Page) ClickElement(selector, text string) {
	p.t.Helper()
	var err error
	// A live page can redraw the element between finding it and clicking.
	for range 5 {
		// A card's buttons ignore clicks while data-suspended is set.
		p.WaitUntil(`(...args) => (`+findVisible+`)(...args)?.closest("[data-suspended]") === null`, selector, text)
		var element *rod.Element
		if element, err = p.Rod.Timeout(timeout / 5).ElementByJS(rod.Eval(findVisible, selector, text)); err == nil {
			if err = element.Click(proto.InputMouseButtonLeft, 1); err == nil {
				return
			}
		}
	}
	require.NoError(p.t, err, "clicking %s %q", selector, text)
}

// InsertText inserts text into the focused element.
func (p *Page) InsertText(text string) { require.NoError(p.t, p.Rod.InsertText(text)) }

// PressKeys presses keys one after another.
func (p *Page) PressKeys(keys ...input.Key) { require.NoError(p.t, p.Rod.Keyboard.Type(keys...)) }

// SendMessage types text into the textarea with label, and presses Enter.
func (p *Page) SendMessage(label, text string) {
	p.t.Helper()
	p.ClickElement("textarea", label)
	p.InsertText(text)
	p.PressKeys(input.Enter)
}

// FindFrame returns the page inside the frame that a JavaScript function finds.
func (p *Page) FindFrame(function string) *Page {
	p.t.Helper()
	p.WaitUntil(function)
	element, err := p.Rod.ElementByJS(rod.Eval(function))
	require.NoError(p.t, err)
	inner := *p
	inner.Rod, err = element.Frame()
	require.NoError(p.t, err)
	return &inner
}
