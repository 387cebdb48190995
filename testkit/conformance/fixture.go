package conformance

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// RoomName is the name of a [Fixture]'s room.
const RoomName = "launch"

// Fixture is a gateway in the test's process, on SQLite, between a platform and a scripted back
// end. Its one room is private: Alice and Bob are editors, and Vera is a viewer.
type Fixture struct {
	*testing.T
	Platform         surfacetest.Platform
	Backend          *agenttest.Backend
	Alice, Bob, Vera *surfacetest.User
	Channel          string
	// App is the platform's app in the gateway that started last.
	App surfaces.App

	config   *config.Config
	options  gateway.Options
	endpoint surfacetest.Gateway
	// gateway is nil while it is stopped.
	gateway atomic.Pointer[gateway.Gateway]
}

// NewFixture starts a gateway that serves HTTP on a loopback port until the test ends.
func NewFixture(t *testing.T, platform surfacetest.Platform) *Fixture {
	f := newStoppedFixture(t, platform)
	server := httptest.NewTestServer(t, http.HandlerFunc(f.serveRequest))
	server.Start()
	f.endpoint.URL = server.URL
	f.configureAndStart()
	return f
}

// NewInMemoryFixture is [NewFixture] for a synctest bubble: it opens no socket. A platform whose
// app sends requests must implement [surfacetest.TransportProvider].
func NewInMemoryFixture(t *testing.T, platform surfacetest.Platform) *Fixture {
	f := newStoppedFixture(t, platform)
	server := httptest.NewTestServer(t, http.HandlerFunc(f.serveRequest))
	f.endpoint = surfacetest.Gateway{URL: "https://gateway.invalid", Transport: server.Client().Transport}
	// A file watcher blocks outside the bubble, which would stop the fake clock.
	f.options.NoNotifications = true
	if provider, ok := platform.(surfacetest.TransportProvider); ok {
		f.options.Transport = provider.GetTransport()
	}
	f.configureAndStart()
	return f
}

func newStoppedFixture(t *testing.T, platform surfacetest.Platform) *Fixture {
	f := &Fixture{T: t, Platform: platform, Backend: agenttest.NewBackend("room-agent")}
	f.options = gateway.Options{Log: t.Output(), NoListener: true, Backend: f.Backend}
	f.Alice, f.Bob, f.Vera = f.AddUser("alice", identity.Member), f.AddUser("bob", identity.Member), f.AddUser("vera", identity.Member)
	f.Channel = platform.AddChannel(RoomName, true, f.Alice.ID, f.Bob.ID, f.Vera.ID)
	f.Alice.Channel, f.Bob.Channel, f.Vera.Channel = f.Channel, f.Channel, f.Channel
	return f
}

// AddUser adds a user to the platform, but not to the channel or the config.
func (f *Fixture) AddUser(name string, status identity.AccountStatus) *surfacetest.User {
	return &surfacetest.User{T: f.T, Platform: f.Platform, ID: f.Platform.AddUser(name, status), Channel: f.Channel}
}

func (f *Fixture) serveRequest(w http.ResponseWriter, request *http.Request) {
	if running := f.gateway.Load(); running != nil {
		running.ServeHTTP(w, request)
	} else {
		http.Error(w, "the gateway is stopped", http.StatusServiceUnavailable)
	}
}

// configureAndStart passes the platform's settings through YAML, as for an admin's config file.
func (f *Fixture) configureAndStart() {
	kind := f.Platform.GetKind()
	surface := kind.Type
	if kind.ParseChannel != nil {
		surface += ":" + f.Channel
	}
	people := map[string]any{}
	for name, user := range map[string]*surfacetest.User{"alice": f.Alice, "bob": f.Bob, "vera": f.Vera} {
		people[name] = map[string]string{"name": name, kind.Type: user.ID}
	}
	text, err := yaml.Marshal(map[string]any{
		"team":       "acme",
		"public_url": f.endpoint.URL,
		"log":        map[string]string{"level": "warn"},
		"jaibber":    map[string]string{"url": "https://jaibber.invalid", "key": "never-used"},
		"surfaces":   map[string]any{kind.Type: f.Platform.GetSettings()},
		"people":     people,
		"rooms": map[string]any{RoomName: map[string]any{
			"members":  map[string]string{"alice": "editor", "bob": "editor", "vera": "viewer"},
			"agents":   []string{"writer"},
			"channels": []string{surface},
		}},
	})
	require.NoError(f, err)
	f.config, err = config.Source{Path: filepath.Join(f.TempDir(), "roomgate.yaml"), YAML: text}.Parse([]surfaces.Kind{kind})
	require.NoError(f, err)
	f.config.Apps[0].Settings = appRecorder{f.config.Apps[0].Settings, f}
	f.endpoint.App = kind.Type

	f.Cleanup(func() {
		if f.StopGateway(); f.Failed() {
			f.Logf("visible to alice: %+.300v\nforwarded: %+.300v", f.Alice.ListMessages(""), f.Backend.ListForwards())
		}
	})
	f.StartGateway()
}

// appRecorder stores the app that the gateway opens in [Fixture.App].
type appRecorder struct {
	surfaces.Settings
	fixture *Fixture
}

func (r appRecorder) Open(env surfaces.Env) (app surfaces.App, err error) {
	r.fixture.App, err = r.Settings.Open(env)
	return r.fixture.App, err
}

// StartGateway starts a gateway on the fixture's database, and waits until its app has connected.
func (f *Fixture) StartGateway() {
	f.Helper()
	started, err := gateway.Start(f.Context(), f.config, f.options)
	require.NoError(f, err)
	f.gateway.Store(started)
	testutil.WaitUntil(f, "the app to call MarkConnected", func() bool {
		require.NoError(f, getFailure(started))
		return started.CheckReadiness() == nil
	})
	endpoint := f.endpoint
	endpoint.SignInLink = func(account identity.Account) (string, error) { return started.CreateSignInLink(f.Context(), account) }
	f.Platform.ConnectGateway(endpoint)
}

// StopGateway stops the gateway if it is running.
func (f *Fixture) StopGateway() {
	if running := f.gateway.Swap(nil); running != nil {
		assert.NoError(f, getFailure(running), "Run returned before its context ended")
		assert.NoError(f, running.Close())
	}
}

func getFailure(running *gateway.Gateway) error {
	select {
	case err := <-running.GetFailureChannel():
		return err
	default:
		return nil
	}
}

// GetGateway returns the running gateway, or nil.
func (f *Fixture) GetGateway() *gateway.Gateway { return f.gateway.Load() }

// ListForwards returns the messages to the back end that contain text, oldest first.
func (f *Fixture) ListForwards(text string) []agenttest.Forward {
	return slices.DeleteFunc(f.Backend.ListForwards(), func(forward agenttest.Forward) bool { return !strings.Contains(forward.Text, text) })
}

// WaitForForward waits for a message to the back end that contains text, and returns the first.
func (f *Fixture) WaitForForward(text string) agenttest.Forward {
	f.Helper()
	testutil.WaitUntil(f, "the back end to receive "+text, func() bool { return len(f.ListForwards(text)) > 0 })
	return f.ListForwards(text)[0]
}

// StartWork mentions the bot as Alice, and returns the new thread and the resulting forward.
func (f *Fixture) StartWork(text string) (thread string, forward agenttest.Forward) {
	f.Helper()
	thread = f.Alice.SendMention(text)
	return thread, f.WaitForForward(strings.TrimPrefix(text, "private: "))
}

// CompleteRoundTrip has one more request answered, so that earlier events have had their effects.
func (f *Fixture) CompleteRoundTrip() {
	f.Helper()
	_, forward := f.StartWork("one more thing")
	f.Backend.SendReplies(forward, agent.Reply{Text: "all caught up"})
	f.Alice.WaitForMessage("all caught up")
}
