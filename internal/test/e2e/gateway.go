package e2e

import (
	"cmp"
	"io"
	"net/http"
	"strings"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// Gateway is a running `roomgate serve`.
type Gateway struct {
	*Process
	// URL is different after each start, unless the config fixes the port.
	URL     string
	fixture *Fixture
}

// StartGateway writes the config, starts a gateway, connects the platforms to it and waits until it
// is ready. The log level must be info or debug.
func (f *Fixture) StartGateway() *Gateway {
	f.t.Helper()
	f.WriteConfig()
	g := &Gateway{Process: StartProcess(f.t, f.NewCommand(append([]string{"serve"}, f.Flags...)...)), fixture: f}
	g.URL = g.WaitForOutput(`listening.*url\W+(http://[^\s"]+)[\s"]`)
	for _, surface := range f.Surfaces {
		surface.Platform.ConnectGateway(surfacetest.Gateway{URL: cmp.Or(f.LoadBalancerURL, g.URL), App: surface.App, SignInLink: f.CreateSignInLink})
	}
	g.WaitUntilReady()
	return g
}

// CreateSignInLink runs `roomgate login` for account.
func (f *Fixture) CreateSignInLink(account identity.Account) (string, error) {
	link, err := f.RunCommand("login", string(account))
	return strings.TrimSpace(link), err
}

// WaitUntilReady waits until /readyz returns 200.
func (g *Gateway) WaitUntilReady() {
	g.t.Helper()
	g.WaitForReadiness(http.StatusOK)
}

// WaitForReadiness waits until /readyz returns expectedStatus.
func (g *Gateway) WaitForReadiness(expectedStatus int) {
	g.t.Helper()
	testutil.WaitUntil(g.t, "/readyz to return "+http.StatusText(expectedStatus), func() bool {
		status, _ := FetchURL(g.t, g.URL+"/readyz")
		return status == expectedStatus
	})
}

// Restart kills the gateway, if it is running, and replaces it with a new one.
func (g *Gateway) Restart() {
	g.t.Helper()
	g.Kill()
	*g = *g.fixture.StartGateway()
}

// ReloadConfig writes the fixture's config and waits until the gateway has reloaded it.
func (g *Gateway) ReloadConfig() {
	g.t.Helper()
	const line = "config reloaded"
	reloadCount := strings.Count(g.GetOutput(), line)
	g.fixture.WriteConfig()
	testutil.WaitUntil(g.t, line, func() bool { return strings.Count(g.GetOutput(), line) > reloadCount })
}

// GetMetrics returns the page served at metrics.listen.
func (g *Gateway) GetMetrics() string {
	g.t.Helper()
	_, body := FetchURL(g.t, g.WaitForOutput(`serving metrics.*?(http://[^\s"]+)[\s"]`))
	return body
}

// GetProfilesURL returns the base URL of the profiles. [Fixture.Flags] must contain --pprof.
func (g *Gateway) GetProfilesURL() string {
	g.t.Helper()
	return g.WaitForOutput(`Profiles are at (\S+)\n`)
}

// FetchURL sends a GET request, and fails the test if no complete response arrives.
func FetchURL(t T, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	RequireNoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	RequireNoError(t, err)
	return response.StatusCode, string(content)
}
