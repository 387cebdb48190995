// Package webfixture runs the web surface for tests: the real app, engine and store, with a scripted
// agent.
package webfixture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

// Options adjust a gateway. The zero value gives `web: {}` on a new SQLite database.
type Options struct {
	Settings func(*web.Settings)
	// Database and Agent are shared by gateways that serve one team.
	Database  string
	Agent     *agenttest.Backend
	PublicURL string
	// InMemory replaces the loopback port with an in-memory network, for use in a synctest bubble.
	InMemory bool
	// WrapViews, if set, replaces the engine's views with its result.
	WrapViews func(surfaces.Views) surfaces.Views
}

// Gateway is one running process. Its private room "launch" has the owner alice, the editor bob and
// the viewer vera. Its room "helpdesk" is open to the team, and "secret" is alice's alone.
type Gateway struct {
	URL     string
	PageURL string
	App     *web.App
	Engine  *conversation.Engine
	Store   *store.Store
	Agent   *agenttest.Backend
	// Mux serves the app. Tests may add handlers to it.
	Mux *http.ServeMux
	// Transport and Web connect to Mux.
	Transport http.RoundTripper
	Web       webtest.Client
	// Stop ends the app, as a shutdown or a reload does.
	Stop func()

	t       *testing.T
	network network
}

// Start runs a gateway until the test ends.
func Start(t *testing.T, options Options) *Gateway {
	t.Helper()
	mux := http.NewServeMux()
	server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if options.InMemory {
			r.RemoteAddr = "127.0.0.1:1" // As on a loopback port, the peer is in the default trusted_proxies.
		}
		mux.ServeHTTP(w, r)
	}))
	g := &Gateway{t: t, Mux: mux, Agent: options.Agent}
	if options.InMemory {
		// The in-memory transport sends requests for every host to server.
		g.Transport, g.URL = server.Client().Transport, "http://localhost"
	} else {
		server.Config.ConnState = g.network.trackConnection
		server.Start()
		g.Transport, g.URL = http.DefaultTransport, server.URL
	}
	g.PageURL, g.Web = g.URL+"/web/", webtest.Client{Transport: g.Transport}
	if g.Agent == nil {
		g.Agent = NewAgent()
	}
	if options.Database == "" {
		options.Database = storetest.SQLite(t)
	}
	var engineStore storage.Store
	if options.InMemory {
		opened := storetest.Open(t, options.Database)
		g.Store, engineStore = opened.Store, opened
	} else {
		opened, err := store.Open(t.Context(), options.Database, store.Options{Gateway: true})
		require.NoError(t, err)
		t.Cleanup(func() { opened.Close() })
		g.Store, engineStore = opened, opened
	}
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	g.Engine = conversation.New(conversation.Options{Store: engineStore, Log: log})

	settings := web.DefaultSettings()
	if options.Settings != nil {
		options.Settings(settings)
	}
	require.Empty(t, settings.Check())
	var views surfaces.Views = g.Engine
	if options.WrapViews != nil {
		views = options.WrapViews(views)
	}
	app, err := settings.Open(surfaces.Env{
		Name: "web", Team: "Acme", PublicURL: cmp.Or(options.PublicURL, g.URL), Log: log, Engine: g.Engine, Views: views, Values: g.Store,
		Transport: g.Transport,
	})
	require.NoError(t, err)
	g.App = app.(*web.App)
	g.Configure(func(*conversation.Setup) {})
	require.NoError(t, g.Engine.Start(context.Background()))
	t.Cleanup(g.Engine.Stop)

	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() { _ = g.App.Run(ctx) })
	g.Stop = func() {
		cancel()
		workers.Wait()
	}
	g.App.RegisterRoutes(mux)
	t.Cleanup(g.Stop)
	return g
}

// Configure applies the default setup as modified by change, as a config reload does.
func (g *Gateway) Configure(change func(*conversation.Setup)) {
	setup := conversation.Setup{
		Policy: identity.Policy{
			People: map[string]identity.PersonConfig{
				"alice": {Name: "Alice Ng", Email: "alice@acme.example"}, "bob": {Name: "Bob Osei"}, "vera": {Name: "Vera Lind"},
			},
			Rooms: map[string]identity.Access{
				"launch":   {Members: map[string]identity.Role{"alice": identity.Owner, "bob": identity.Editor, "vera": identity.Viewer}},
				"helpdesk": {TeamRole: identity.Editor},
				"secret":   {Members: map[string]identity.Role{"alice": identity.Owner}},
			},
		},
		Surfaces: map[string]chat.Surface{}, PullApps: []string{"web"},
	}
	agents := []agent.RoomAgent{
		{Handle: "writer", About: "Drafts and edits release notes."},
		{Handle: "mail-reader", About: "Searches your own mail.", Held: true},
	}
	for _, name := range []string{"launch", "helpdesk", "secret"} {
		setup.Rooms = append(setup.Rooms, conversation.Room{
			Name: name, Agents: agents, Backend: g.Agent, Surfaces: []chat.SurfaceKey{chat.NewSurfaceKey("web", name)},
		})
	}
	change(&setup)
	g.Engine.Configure(setup)
}

// AddChatChannel also shows a room in a channel of a chat platform, whose one member is carol. She is on the
// team, and a member of no private room. The channel is private unless room is "helpdesk".
func (g *Gateway) AddChatChannel(room string) (platform *surfacetest.InMemorySurface, channel string) {
	platform = surfacetest.NewInMemorySurface("chat")
	platform.AttachEngine(g.Engine)
	channel = platform.AddChannel("talk", room != "helpdesk", platform.AddUser("carol", identity.Member))
	g.Configure(func(setup *conversation.Setup) {
		setup.Surfaces["chat"] = platform
		shown := &setup.Rooms[slices.IndexFunc(setup.Rooms, func(each conversation.Room) bool { return each.Name == room })]
		shown.Surfaces = append(shown.Surfaces, chat.NewSurfaceKey("chat", channel))
	})
	return platform, channel
}

// CreateLink makes a sign-in link for a listed person.
func (g *Gateway) CreateLink(person string) string {
	link, err := g.App.SignInLink(g.t.Context(), identity.NewListedAccount(person))
	require.NoError(g.t, err)
	return link
}

// ForgetPerson erases a listed person as `roomgate forget` does.
func (g *Gateway) ForgetPerson(person string) {
	account := identity.NewListedAccount(person)
	for _, each := range g.Engine.GetPerson(g.t.Context(), account).Accounts {
		require.NoError(g.t, web.Kind.EraseAccount(g.t.Context(), g.Store, each))
	}
	require.NoError(g.t, g.Engine.ForgetPerson(g.t.Context(), account))
}

// WaitForForward waits until the agent has been sent a message that holds text.
func (g *Gateway) WaitForForward(text string) (found agenttest.Forward) {
	g.t.Helper()
	testutil.WaitUntil(g.t, "a forward that contains "+text, func() bool {
		for _, found = range g.Agent.ListForwards() {
			if strings.Contains(found.Text, text) {
				return true
			}
		}
		return false
	})
	return found
}

// NewAgent returns an agent that answers "echo WORD" with "heard WORD", and otherwise waits for
// the test to answer.
func NewAgent() *agenttest.Backend {
	backend := agenttest.NewBackend("room-agent")
	backend.SetScript(func(forward agenttest.Forward) []agent.Reply {
		index := strings.LastIndex(forward.Text, "echo ")
		if index < 0 {
			return nil
		}
		return []agent.Reply{{Text: "heard " + strings.Fields(forward.Text[index:])[1]}}
	})
	return backend
}

// AgeSessions moves the timestamps of every stored session into the past by age, without running the
// engine for that long. A connection detects the change at its next request or heartbeat.
func (g *Gateway) AgeSessions(age time.Duration) {
	g.t.Helper()
	sessions, err := g.Store.ListByPrefix(g.t.Context(), "web/web/session/")
	require.NoError(g.t, err)
	for key := range sessions {
		require.NoError(g.t, g.Store.UpdateValue(g.t.Context(), key, time.Hour, func(stored []byte) ([]byte, error) {
			var session map[string]any
			if err := json.Unmarshal(stored, &session); err != nil {
				return nil, err
			}
			for field, value := range session {
				if timestamp, err := time.Parse(time.RFC3339, fmt.Sprint(value)); err == nil {
					session[field] = timestamp.Add(-age)
				}
			}
			return json.Marshal(session)
		}))
	}
}
