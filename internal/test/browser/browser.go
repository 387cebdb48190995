// Package browser drives Chromium for tests. It uses the one that ROOMGATE_TEST_BROWSER names, and
// never downloads one.
package browser

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const timeout = 45 * time.Second

var shared struct {
	once     sync.Once
	launcher *launcher.Launcher
	browser  *rod.Browser
	err      error
}

// RunTests runs a package's tests, then ends the browser that they shared.
func RunTests(m *testing.M) {
	m.Run()
	if shared.browser != nil {
		shared.launcher.Kill()
		shared.launcher.Cleanup()
	}
}

// SkipIfUnavailable skips a test when there is no browser to use.
func SkipIfUnavailable(t *testing.T) {
	t.Helper()
	if os.Getenv("ROOMGATE_TEST_BROWSER") == "" {
		t.Skip("set ROOMGATE_TEST_BROWSER to a Chromium binary, such as chromium, to run the browser tests")
	}
}

func launchBrowser() error {
	path, err := exec.LookPath(os.Getenv("ROOMGATE_TEST_BROWSER"))
	if err != nil {
		return err
	}
	shared.launcher = launcher.New().Bin(path).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-background-networking").Set("disable-component-update").Set("disable-sync").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost").
		// Headless, it would otherwise report no mouse.
		Set("blink-settings", "primaryPointerType=4,availablePointerTypes=4")
	control, err := shared.launcher.Launch()
	if err != nil {
		return err
	}
	shared.browser = rod.New().ControlURL(control).NoDefaultDevice()
	return shared.browser.Connect()
}

// Page is a tab, or a frame in one. A failed action, an uncaught exception or a CSP violation fails the
// test.
type Page struct {
	Rod *rod.Page

	t       *testing.T
	profile *rod.Browser
	events  *eventLog
}

type eventLog struct {
	mu                           sync.Mutex
	frames, requests, pageErrors []string
}

func (t *eventLog) appendLine(list *[]string, line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*list = append(*list, line)
}

func (t *eventLog) copyLines(list *[]string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(*list)
}

// OpenPage shows a URL in a new profile, which shares no cookies with any other.
func OpenPage(t *testing.T, url string) *Page {
	t.Helper()
	SkipIfUnavailable(t)
	shared.once.Do(func() { shared.err = launchBrowser() })
	require.NoError(t, shared.err)
	profile, err := shared.browser.Incognito()
	require.NoError(t, err)
	t.Cleanup(func() { _ = profile.Close() })
	return (&Page{t: t, profile: profile}).NewTab(url)
}

// NewTab shows a URL in the same profile.
func (p *Page) NewTab(url string) *Page {
	t := p.t
	t.Helper()
	tab, err := p.profile.Page(proto.TargetCreateTarget{NewWindow: true})
	require.NoError(t, err)
	events := &eventLog{}
	go tab.Context(t.Context()).EachEvent(
		func(e *proto.NetworkWebSocketFrameReceived) {
			events.appendLine(&events.frames, e.Response.PayloadData)
		},
		func(e *proto.NetworkRequestWillBeSent) { events.appendLine(&events.requests, e.Request.URL) },
		func(e *proto.RuntimeExceptionThrown) {
			events.appendLine(&events.pageErrors, e.ExceptionDetails.Exception.Description)
		},
		func(e *proto.LogEntryAdded) {
			if e.Entry.Source == proto.LogLogEntrySourceSecurity && !strings.Contains(e.Entry.Text, "frame-ancestors") {
				events.appendLine(&events.pageErrors, e.Entry.Text)
			}
		},
	)()
	page := &Page{Rod: tab, t: t, profile: p.profile, events: events}
	t.Cleanup(func() { assert.Empty(t, events.copyLines(&events.pageErrors), "the page reported errors") })
	require.NoError(t, proto.EmulationSetFocusEmulationEnabled{Enabled: true}.Call(tab))
	page.SetViewport(1280, 800)
	page.NavigateTo(url)
	return page
}

// NavigateTo navigates to a URL.
func (p *Page) NavigateTo(url string) { require.NoError(p.t, p.Rod.Timeout(timeout).Navigate(url)) }

// GetFrames returns every WebSocket frame that the tab has received.
func (p *Page) GetFrames() string { return strings.Join(p.events.copyLines(&p.events.frames), "\n") }

// ListRequests returns every URL that the tab has tried to fetch.
func (p *Page) ListRequests() []string { return p.events.copyLines(&p.events.requests) }

// SetViewport sets the size of the window.
func (p *Page) SetViewport(width, height int) {
	require.NoError(p.t, p.Rod.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}

// SetColorScheme sets the system's colour scheme: "light" or "dark".
func (p *Page) SetColorScheme(scheme string) {
	require.NoError(p.t, proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}.Call(p.Rod))
}

// SaveScreenshot saves a screenshot in the directory that ROOMGATE_TEST_SCREENSHOTS names, if it is set.
func (p *Page) SaveScreenshot(name string) {
	directory := os.Getenv("ROOMGATE_TEST_SCREENSHOTS")
	if directory == "" {
		return
	}
	image, err := p.Rod.Timeout(timeout).Screenshot(false, nil)
	require.NoError(p.t, err)
	require.NoError(p.t, os.WriteFile(filepath.Join(directory, name+".png"), image, 0o600))
}

// LoadAxe returns the source of axe-core, and skips the test if npm has not installed it.
func LoadAxe(t *testing.T) string {
	t.Helper()
	_, sourcePath, _, _ := runtime.Caller(0)
	source, err := os.ReadFile(filepath.Join(filepath.Dir(sourcePath), "../../../surfaces/web/node_modules/axe-core/axe.min.js"))
	if err != nil {
		t.Skip("run `npm ci --prefix surfaces/web` to install axe-core for this test")
	}
	return string(source)
}

// FindViolations runs axe-core, and returns its serious and critical findings.
func (p *Page) FindViolations(axe string) string {
	if p.EvalScript(`() => typeof axe`) == "undefined" {
		_, err := proto.RuntimeEvaluate{Expression: axe}.Call(p.Rod)
		require.NoError(p.t, err)
	}
	return p.EvalScript(`async () => (await axe.run({ preload: false, resultTypes: ["violations"] })).violations
		.filter((found) => ["serious", "critical"].includes(found.impact))
		.flatMap((found) => found.nodes.map((node) => found.id + " " + node.target + ": " + node.failureSummary)).join("\n")`)
}
