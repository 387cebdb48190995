package slack_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

const (
	alice       = "U0ALICE"
	bob         = "U0BOB"
	launch      = "C0LAUNCH"
	mention     = "<@" + slacktest.BotUser + ">"
	recordedBot = "U00FAKEBOT01"
	// otherOrigin is a host other than the Web API's. It is only used with the in-memory transport.
	otherOrigin = "http://127.0.0.2:0"
)

// engineCalls records an app's calls to the engine.
type engineCalls struct {
	messages                      []chat.Message
	presses                       []chat.Press
	rechecks                      []string
	removedMembers                []string
	profiles                      []identity.Profile
	connectCount, disconnectCount int
}

// fakeEngine implements [surfaces.Engine] and the key-value store in memory.
type fakeEngine struct {
	mu     sync.Mutex
	calls  engineCalls
	values map[string][]byte
	// beforeCommit, if set, runs before a message is recorded.
	beforeCommit func() error
	// isNew is the result of Receive. While it is false, the app reports both of a mention's events.
	isNew atomic.Bool
	// accessChangeErr is the result of RecheckAudience, RemoveMember and UpdateProfile.
	accessChangeErr error
}

func (r *fakeEngine) runLocked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *fakeEngine) getCalls() (calls engineCalls) {
	r.runLocked(func() { calls = r.calls })
	return calls
}

func (r *fakeEngine) Receive(_ context.Context, m chat.Message) (bool, error) {
	var commit func() error
	r.runLocked(func() { commit = r.beforeCommit })
	if commit != nil {
		if err := commit(); err != nil {
			return false, err
		}
	}
	r.runLocked(func() { r.calls.messages = append(r.calls.messages, m) })
	return r.isNew.Load(), nil
}

func (r *fakeEngine) Press(_ context.Context, p chat.Press) (bool, error) {
	r.runLocked(func() { r.calls.presses = append(r.calls.presses, p) })
	return true, nil
}

func (r *fakeEngine) RecheckAudience(_ context.Context, _, channel string) (err error) {
	r.runLocked(func() { r.calls.rechecks, err = append(r.calls.rechecks, channel), r.accessChangeErr })
	return err
}

func (r *fakeEngine) RemoveMember(ctx context.Context, app, channel, user string) error {
	r.runLocked(func() { r.calls.removedMembers = append(r.calls.removedMembers, channel+"/"+user) })
	return r.RecheckAudience(ctx, app, channel)
}

func (*fakeEngine) IsPostRecorded(context.Context, string, string, string) (bool, error) {
	return false, nil
}

func (r *fakeEngine) UpdateProfile(_ context.Context, p identity.Profile) (err error) {
	r.runLocked(func() { r.calls.profiles, err = append(r.calls.profiles, p), r.accessChangeErr })
	return err
}

func (r *fakeEngine) MarkConnected(string)                   { r.runLocked(func() { r.calls.connectCount++ }) }
func (r *fakeEngine) MarkDisconnected(string)                { r.runLocked(func() { r.calls.disconnectCount++ }) }
func (r *fakeEngine) IsChannelServed(_, channel string) bool { return channel != "C0ELSEWHERE" }

func (r *fakeEngine) GetValue(_ context.Context, key string) (value []byte, _ error) {
	r.runLocked(func() { value = r.values[key] })
	return value, nil
}

func (r *fakeEngine) ListByPrefix(_ context.Context, prefix string) (map[string][]byte, error) {
	matches := map[string][]byte{}
	r.runLocked(func() {
		for key, value := range r.values {
			if strings.HasPrefix(key, prefix) {
				matches[key] = value
			}
		}
	})
	return matches, nil
}

func (r *fakeEngine) UpdateValue(_ context.Context, key string, _ time.Duration, change func([]byte) ([]byte, error)) (err error) {
	r.runLocked(func() {
		if r.values[key], err = change(r.values[key]); r.values[key] == nil {
			delete(r.values, key)
		}
	})
	return err
}

// fixture is an app and an in-memory workspace in a synctest bubble. Alice and Bob are in a private channel.
type fixture struct {
	*testing.T
	*fakeEngine
	slack    *slacktest.Server
	settings slack.Settings
	app      *slack.App
}

func runWithFixture(t *testing.T, options slacktest.Options, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, fakeEngine: &fakeEngine{values: map[string][]byte{}}, slack: slacktest.NewInMemory(t, options)}
		f.slack.PutUser(slacktest.User{ID: alice, Name: "Alice Ng", Email: "alice@acme.example"})
		f.slack.PutUser(slacktest.User{ID: bob})
		f.slack.CreateChannel(slacktest.Channel{ID: launch, Name: "launch", Private: true}, alice, bob)
		f.settings = slack.Settings{BotToken: slacktest.BotToken, AppToken: slacktest.AppToken, APIURL: f.slack.GetAPIURL(), Sockets: 2}
		f.app = f.openApp()
		test(t, f)
	})
}

// openApp returns a new app with f.settings, as another process would have.
func (f *fixture) openApp() *slack.App {
	app, err := f.settings.Open(surfaces.Env{
		Name: "slack", Log: slog.New(slog.DiscardHandler), Transport: f.slack.GetTransport(), Engine: f.fakeEngine, Values: f.fakeEngine,
	})
	require.NoError(f, err)
	return app.(*slack.App)
}

func (f *fixture) runApp() (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan error, 1)
	go func() { done <- f.app.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, <-done)
	})
	f.Cleanup(stop)
	f.requireWhenIdle("the connection", func() bool {
		return f.getCalls().connectCount > 0 && (f.settings.AppToken == "" || f.slack.CountSockets() == f.settings.Sockets)
	})
	return stop
}

// runOverHTTP returns the Request URL and a client that reaches it.
func (f *fixture) runOverHTTP() (string, *http.Client) {
	f.settings.AppToken, f.settings.SigningSecret = "", slacktest.SigningSecret
	f.app = f.openApp()
	mux := http.NewServeMux()
	f.app.RegisterRoutes(mux)
	client := httptest.NewTestServer(f.T, mux).Client()
	f.runApp()
	const requestURL = "http://127.0.0.1:0/slack/events"
	require.NoError(f, f.slack.SetRequestURL(f.Context(), requestURL, client.Transport))
	return requestURL, client
}

func runOnEachTransport(t *testing.T, options slacktest.Options, test func(f *fixture)) {
	t.Parallel()
	t.Run("socket", func(t *testing.T) {
		runWithFixture(t, options, func(_ *testing.T, f *fixture) {
			f.runApp()
			test(f)
		})
	})
	t.Run("http", func(t *testing.T) {
		runWithFixture(t, options, func(_ *testing.T, f *fixture) {
			f.runOverHTTP()
			test(f)
		})
	})
}

// requireWhenIdle checks condition once every other goroutine is blocked. It does not advance the clock.
func (f *fixture) requireWhenIdle(description string, condition func() bool) {
	f.Helper()
	synctest.Wait()
	require.True(f, condition(), "expected "+description)
}

// takeCalls requires that every event is acknowledged, then returns and clears the recorded calls.
// It keeps connectCount and disconnectCount.
func (f *fixture) takeCalls() (calls engineCalls) {
	f.Helper()
	f.requireWhenIdle("acknowledgements", func() bool { return f.slack.GetDeliveryStats().Pending == 0 })
	f.runLocked(func() {
		calls = f.calls
		f.calls = engineCalls{connectCount: calls.connectCount, disconnectCount: calls.disconnectCount}
	})
	return calls
}

func (f *fixture) sendMessage(thread, text string) string {
	return f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Thread: thread, Text: text})
}

// sendPost sends each part of a post, and returns the last one's receipt.
func (f *fixture) sendPost(post chat.Post) (receipt chat.Receipt) {
	f.Helper()
	for _, part := range f.app.SplitPost(post) {
		var err error
		receipt, err = f.app.SendPost(f.Context(), part)
		require.NoError(f, err)
	}
	return receipt
}

func (f *fixture) getLastMessage(channel, user string) slacktest.Message {
	f.Helper()
	messages := f.slack.ListMessages(channel, user)
	require.NotEmpty(f, messages)
	return messages[len(messages)-1]
}

func requireErrorCode(t require.TestingT, expected chat.ErrorCode, err error, msgAndArgs ...any) time.Duration {
	require.Error(t, err, msgAndArgs...)
	actual, delay := chat.ClassifyError(err)
	require.Equal(t, expected.String(), actual.String(), msgAndArgs...)
	return delay
}

func newDestination(thread string) chat.Destination {
	return chat.Destination{Channel: launch, Thread: thread}
}

func loadRecordedPayloads(t testing.TB) map[string]json.RawMessage {
	directory := os.Getenv("ROOMGATE_RECORDED")
	if directory == "" {
		t.Skip("set ROOMGATE_RECORDED to the directory that contains slack.json")
	}
	data, err := os.ReadFile(filepath.Join(directory, "slack.json"))
	require.NoError(t, err)
	var payloads map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &payloads))
	delete(payloads, "botUserId")
	return payloads
}
