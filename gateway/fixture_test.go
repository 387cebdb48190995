package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// fakeApp is an app that fails while fixture.isRevoked is set. No room uses it.
type fakeApp struct {
	chat.Surface `yaml:"-"`
	Token        string `yaml:"token"`
	Route        string `yaml:"route"`
	env          surfaces.Env
	fixture      *fixture
}

func (*fakeApp) Check() []settings.FieldError { return nil }

func (a *fakeApp) Open(env surfaces.Env) (surfaces.App, error) {
	opened := *a
	opened.env = env
	return &opened, nil
}

func (a *fakeApp) Run(ctx context.Context) error {
	a.fixture.runCount.Add(1)
	if a.fixture.isRevoked.Load() {
		return fmt.Errorf("GET /?token=%s: refused", a.Token)
	}
	a.env.Engine.MarkConnected(a.env.Name)
	<-ctx.Done()
	return nil
}

func (a *fakeApp) RegisterRoutes(mux *http.ServeMux) {
	mux.HandleFunc(a.Route, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		}
	})
}

type fixture struct {
	*gateway.Gateway
	t         *testing.T
	sandbox   *sandbox.Sandbox
	key, path string
	options   gateway.Options
	client    *http.Client
	log       testutil.LockedBuffer
	runCount  atomic.Int64
	isRevoked atomic.Bool
}

// newFixture prepares a gateway that listens on loopback, with an in-memory Jaibber.
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, sandbox: sandbox.New(sandbox.Options{NoLimits: true}), client: http.DefaultClient, path: filepath.Join(t.TempDir(), "roomgate.yaml")}
	f.key = f.sandbox.MustAddAgent(sandbox.AgentSpec{Handle: "room-agent"}).Key
	f.options = gateway.Options{Log: &f.log, Transport: httptest.NewTestServer(t, f.sandbox).Client().Transport}
	t.Cleanup(f.sandbox.Close)
	f.writeFile(f.path, f.formatYAML())
	f.writeFile(config.GetDotEnvPath(f.path), "PROBE_TOKEN=first-probe-token")
	return f
}

// runInBubble runs test in a synctest bubble, with a gateway that has no listener.
func runInBubble(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.options.NoListener, f.options.NoNotifications = true, true
		f.client = httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { f.ServeHTTP(w, request) })).Client()
		test(t, f)
	})
}

func (f *fixture) formatYAML(oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`team: acme
listen: 0
jaibber: {url: "http://127.0.0.1:0", key: %s}
surfaces:
  probe: {token: ${PROBE_TOKEN}}
  web: {}
rooms:
  launch: {visibility: team, agents: writer, channels: web}
`, f.key))
}

func (f *fixture) writeFile(path, content string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(f.t, os.WriteFile(path, []byte(content), 0o600))
}

func (f *fixture) listKinds() []surfaces.Kind {
	return gateway.ListKinds(surfaces.Kind{Type: "probe", NewSettings: func() surfaces.Settings { return &fakeApp{fixture: f, Route: "POST /probe/in"} }})
}

func (f *fixture) parseConfig(oldNew ...string) *config.Config {
	source, err := config.ReadSource(f.path)
	require.NoError(f.t, err)
	source.YAML = []byte(f.formatYAML(oldNew...))
	cfg, err := source.Parse(f.listKinds())
	require.NoError(f.t, err)
	return cfg
}

func (f *fixture) startGateway(oldNew ...string) {
	var err error
	f.Gateway, err = gateway.Start(f.t.Context(), f.parseConfig(oldNew...), f.options)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, f.Close()) })
}

func (f *fixture) startWatching() {
	source, err := config.ReadSource(f.path)
	require.NoError(f.t, err)
	var watching sync.WaitGroup
	watching.Go(func() { f.WatchConfig(f.t.Context(), source, f.listKinds(), nil) })
	f.t.Cleanup(watching.Wait)
}

func (f *fixture) waitForLog(text string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, "the log to contain "+text, func() bool { return strings.Contains(f.log.String(), text) })
}

func (f *fixture) sendRequest(method, path string, body io.Reader, header ...string) (int, string) {
	f.t.Helper()
	request, err := http.NewRequest(method, f.GetURL()+path, body)
	require.NoError(f.t, err)
	if len(header) == 2 {
		request.Header.Set(header[0], header[1])
	}
	response, err := f.client.Do(request)
	require.NoError(f.t, err)
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

func (f *fixture) getStatusCode(method, path string, body io.Reader, header ...string) int {
	f.t.Helper()
	status, _ := f.sendRequest(method, path, body, header...)
	return status
}
