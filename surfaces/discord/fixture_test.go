package discord_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/testutil"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

type (
	Message     = discordtest.Message
	Member      = discordtest.Member
	Channel     = discordtest.Channel
	Fault       = discordtest.Fault
	Options     = discordtest.Options
	Destination = chat.Destination
	Post        = chat.Post
)

type app interface {
	surfaces.App
	surfaces.Doctor
	chat.Surface
	chat.Splitter
	chat.Finder
	chat.Editor
	chat.Acknowledger
	chat.FileReader
	chat.HistoryReader
	chat.PlatformClock
}

// fixture is a fake server with a private channel for alice and bob, and an app that is not running
// yet. connectApp runs the app against a spy, and startEngine against the real engine.
type fixture struct {
	testing.TB
	*discordtest.Server
	platform            *discordtest.Platform
	alice, bob, channel string

	transport   http.RoundTripper
	settings    *discord.Settings
	getDatabase func() *storetest.Store
	access      identity.Access
	agent       *agenttest.Backend
	log         testutil.LockedBuffer

	app  app
	spy  *spy
	stop func()
}

// runInBubble runs test in a synctest bubble, in parallel with other tests.
func runInBubble(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

// newFixture must be called in a synctest bubble, unless t is a benchmark.
func newFixture(t testing.TB, options Options) *fixture {
	p := newPlatform(t, options)
	f := &fixture{TB: t, Server: p.Server, platform: p, transport: p.GetTransport(), agent: agenttest.NewBackend("room-agent")}
	f.alice, f.bob = p.AddUser("Alice", identity.Member), p.AddUser("Bob", identity.Member)
	f.channel = p.AddChannel("launch", true, f.alice, f.bob)
	f.access = identity.Access{Members: map[string]identity.Role{"alice": identity.Editor, "bob": identity.Editor}}
	f.settings = &discord.Settings{Token: discordtest.Token, Guild: f.Guild, TeamRoles: []string{"Staff"}, APIURL: f.URL, RequestsPerSecond: 1e9}
	f.getDatabase = sync.OnceValue(func() *storetest.Store {
		return storetest.OpenWith(t, storetest.SQLite(t), store.Options{Gateway: true})
	})
	t.Cleanup(func() {
		assert.NotRegexp(t, discordtest.Token+"|secret-of-", f.log.String(), "a secret was logged")
		if t.Failed() {
			t.Log(f.log.String())
		}
	})
	f.openApp(nil, nil)
	return f
}

// openApp replaces the app with a new one, which simulates a restart.
func (f *fixture) openApp(engine *conversation.Engine, values storage.KeyValueStore) {
	f.spy = &spy{engine: engine, channels: []string{f.channel}}
	opened, err := f.settings.Open(surfaces.Env{
		Name: "discord", Engine: f.spy, Values: values, Transport: f.transport, Log: slog.New(slog.NewTextHandler(&f.log, nil)),
	})
	require.NoError(f, err)
	f.app = opened.(app)
}

// runApp starts the app and returns a channel that receives the result of Run.
func (f *fixture) runApp(afterStop func()) <-chan error {
	ctx, cancel := context.WithCancel(context.Background())
	ended, running := make(chan error, 1), f.app
	var group sync.WaitGroup
	group.Go(func() { ended <- running.Run(ctx) })
	f.stop = sync.OnceFunc(func() {
		cancel()
		group.Wait()
		afterStop()
	})
	f.Cleanup(f.stop)
	return ended
}

func (f *fixture) startApp() <-chan error {
	f.openApp(nil, f.getDatabase())
	return f.runApp(func() {})
}

func (f *fixture) connectApp() {
	f.startApp()
	f.waitForConnection(1)
}

func (f *fixture) startEngine() {
	engine := conversation.New(conversation.Options{Store: f.getDatabase(), Log: slog.New(slog.NewTextHandler(&f.log, nil))})
	f.openApp(engine, f.getDatabase())
	engine.Configure(conversation.Setup{
		Policy: identity.Policy{
			People: map[string]identity.PersonConfig{"alice": {Accounts: []identity.Account{newAccount(f.alice)}}, "bob": {Accounts: []identity.Account{newAccount(f.bob)}}},
			Rooms:  map[string]identity.Access{"launch": f.access},
		},
		Rooms: []conversation.Room{{
			Name: "launch", Agents: []agent.RoomAgent{{Handle: "writer"}}, Backend: f.agent,
			Surfaces: []chat.SurfaceKey{chat.NewSurfaceKey("discord", f.channel)},
		}},
		Surfaces: map[string]chat.Surface{"discord": f.app},
	})
	require.NoError(f, engine.Start(f.Context()))
	f.runApp(engine.Stop)
	f.waitForConnection(1)
}

func newAccount(user string) identity.Account { return identity.NewAccount("discord", user) }

// waitUntil advances the clock only if condition is false when every other goroutine is blocked.
func (f *fixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	if _, isBenchmark := f.TB.(*testing.B); !isBenchmark {
		synctest.Wait()
	}
	testutil.WaitUntil(f, description, condition)
}

func (f *fixture) waitForConnection(count int) {
	f.Helper()
	f.waitUntil("the app to connect", func() bool { return f.spy.getRecord().connectionCount >= count })
}

func (f *fixture) sendMention(text string) string {
	return f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: f.FormatMention() + " " + text})
}

// createThread sends a mention, starts a thread on it and returns the thread ID.
func (f *fixture) createThread() string {
	id := f.sendMention("start")
	f.StartThread(f.channel, id)
	return id
}

// waitForMessage waits until the app has passed message id to the engine.
func (f *fixture) waitForMessage(id string) chat.Message {
	f.Helper()
	var found []chat.Message
	f.waitUntil("message "+id, func() bool {
		found = slices.DeleteFunc(f.spy.getRecord().messages, func(m chat.Message) bool { return m.ID != id })
		return len(found) > 0
	})
	return found[0]
}

// flushEvents waits until the app has read every event and reported every access change.
func (f *fixture) flushEvents() {
	f.Helper()
	f.waitForMessage(f.SendMessage(Message{Channel: f.channel, Author: f.bob, Content: "flush"}))
}

func (f *fixture) listForwards(text string) []agenttest.Forward {
	return slices.DeleteFunc(f.agent.ListForwards(), func(forward agenttest.Forward) bool { return !strings.Contains(forward.Text, text) })
}

func (f *fixture) waitForForward(text string) agenttest.Forward {
	f.Helper()
	f.waitUntil("the agent to get "+text, func() bool { return len(f.listForwards(text)) > 0 })
	return f.listForwards(text)[0]
}

// listPosts returns the bot's messages in channel that contain text.
func (f *fixture) listPosts(channel, text string) []Message {
	return slices.DeleteFunc(f.ListMessages(channel), func(m Message) bool {
		return m.Author != f.Bot || !strings.Contains(discordtest.RenderVisibleText(m.Content), text)
	})
}

func (f *fixture) waitForPost(channel, text string) Message {
	f.Helper()
	f.waitUntil("the bot to post "+text, func() bool { return len(f.listPosts(channel, text)) > 0 })
	return f.listPosts(channel, text)[0]
}

func (f *fixture) pressButton(user string, message Message, label string) string {
	f.Helper()
	index := slices.IndexFunc(message.Buttons, func(b discordtest.Button) bool { return b.Label == label })
	require.GreaterOrEqual(f, index, 0, "no button %q", label)
	return f.ClickButton(user, message.Channel, message.ID, message.Buttons[index].CustomID)
}

// splitPost splits a post and gives each part a key, as the engine does.
func (f *fixture) splitPost(post Post) []Post {
	parts := f.app.SplitPost(post)
	for i := range parts {
		parts[i].Key = uuid.NewString()
	}
	return parts
}

func (f *fixture) buildPart(destination Destination, text string) Post {
	return f.splitPost(Post{Destination: destination, Author: "@writer", Text: text})[0]
}

// sendPost sends every part of a post, and returns the last one's receipt.
func (f *fixture) sendPost(post Post) (receipt chat.Receipt) {
	f.Helper()
	for _, part := range f.splitPost(post) {
		var err error
		receipt, err = f.app.SendPost(f.Context(), part)
		require.NoError(f, err)
	}
	return receipt
}

func assertErrorCode(t testing.TB, expected chat.ErrorCode, err error) {
	t.Helper()
	var classified *chat.Error
	if assert.ErrorAs(t, err, &classified) {
		assert.Equal(t, expected.String(), classified.Code.String(), "%v", err)
	}
}

func (f *fixture) hasLogged(text string) bool { return strings.Contains(f.log.String(), text) }
