package teams_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

type teamsApp interface {
	surfaces.App
	surfaces.Router
	surfaces.Doctor
	chat.Surface
	chat.Splitter
	chat.Editor
	chat.Acknowledger
	chat.FileReader
	chat.HistoryReader
}

// appFixture connects the app to a fake server and an engineRecorder. alice and bob are members of one private
// team.
type appFixture struct {
	testing.TB
	teamsApp
	server              *teamstest.Server
	engine              *engineRecorder
	settings            *teams.Settings
	transport           http.RoundTripper
	alice, bob, channel string
}

func decodeSettings(t testing.TB, server *teamstest.Server) *teams.Settings {
	text, err := yaml.Marshal(server.GetSettings())
	require.NoError(t, err)
	settings := teams.NewDefaultSettings()
	require.NoError(t, yaml.Unmarshal(text, settings))
	return settings
}

func newAppFixture(t testing.TB, options teamstest.Options, changes ...func(*teams.Settings)) *appFixture {
	fixture := &appFixture{TB: t, server: teamstest.NewInMemory(t, options), engine: &engineRecorder{values: map[string][]byte{}}}
	fixture.transport = fixture.server.GetTransport()
	fixture.alice, fixture.bob = fixture.server.AddUser("alice", identity.Member), fixture.server.AddUser("bob", identity.Member)
	fixture.channel = fixture.server.AddChannel("launch", true, fixture.alice, fixture.bob)
	fixture.settings = decodeSettings(t, fixture.server)
	for _, change := range changes {
		change(fixture.settings)
	}
	fixture.restartApp()
	return fixture
}

// restartApp replaces the app with a new instance that shares only the stored values.
func (fixture *appFixture) restartApp() {
	opened, err := fixture.settings.Open(surfaces.Env{
		Name: "teams", Team: "acme", PublicURL: "https://rooms.acme.example", Transport: fixture.transport,
		Log: slog.New(slog.DiscardHandler), Engine: fixture.engine, Views: fixture.engine, Values: fixture.engine,
	})
	require.NoError(fixture, err)
	fixture.teamsApp = opened.(teamsApp)
	mux := http.NewServeMux()
	fixture.RegisterRoutes(mux)
	gateway := httptest.NewTestServer(fixture, mux)
	fixture.server.ConnectGateway(surfacetest.Gateway{URL: "http://gateway.invalid", App: "teams", Transport: gateway.Client().Transport})
}

func (fixture *appFixture) newMessageActivity(input surfacetest.UserMessage) *teamstest.Activity {
	activity, err := fixture.server.NewMessageActivity(input)
	require.NoError(fixture, err)
	return activity
}

func (fixture *appFixture) newMentionActivity(text string) *teamstest.Activity {
	return fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: fixture.channel, Text: text, Mention: true})
}

func (fixture *appFixture) deliverActivity(activity *teamstest.Activity) teamstest.EndpointResponse {
	response, err := fixture.server.DeliverActivity(fixture.Context(), activity.EncodeJSON())
	require.NoError(fixture, err)
	return response
}

// receiveMessage delivers activity and returns the single message that the engine received.
func (fixture *appFixture) receiveMessage(activity *teamstest.Activity) chat.Message {
	fixture.Helper()
	require.Equal(fixture, http.StatusOK, fixture.deliverActivity(activity).Status)
	messages := fixture.drainMessages()
	require.Len(fixture, messages, 1)
	return messages[0]
}

func (fixture *appFixture) drainMessages() []chat.Message {
	return drainCalls(fixture.engine, &fixture.engine.messages)
}
func (fixture *appFixture) drainPresses() []chat.Press {
	return drainCalls(fixture.engine, &fixture.engine.presses)
}
func (fixture *appFixture) drainRechecks() []string {
	return drainCalls(fixture.engine, &fixture.engine.rechecks)
}

func (fixture *appFixture) sendPost(post chat.Post) chat.Receipt {
	fixture.Helper()
	parts := fixture.SplitPost(post)
	require.Len(fixture, parts, 1)
	receipt, err := fixture.SendPost(fixture.Context(), parts[0])
	require.NoError(fixture, err)
	return receipt
}

func (fixture *appFixture) getLastMessage(user string) surfacetest.Message {
	fixture.Helper()
	visible := fixture.server.ListVisibleMessages(user)
	require.NotEmpty(fixture, visible)
	return visible[len(visible)-1]
}

// runInBubble runs test in parallel with other tests, on the fake clock of package synctest.
func runInBubble(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

func newAccount(user string) identity.Account { return identity.NewAccount("teams", user) }

func requireErrorCode(t testing.TB, expected chat.ErrorCode, err error) {
	t.Helper()
	require.ErrorAs(t, err, new(*chat.Error))
	actual, _ := chat.ClassifyError(err)
	require.Equal(t, expected.String(), actual.String(), "%v", err)
}

// newReplyHook returns a hook that responds with reply to every call whose Name is in names.
func newReplyHook(reply *teamstest.Reply, names ...string) func(teamstest.Call) *teamstest.Reply {
	return func(call teamstest.Call) *teamstest.Reply {
		if slices.Contains(names, call.Name) {
			return reply
		}
		return nil
	}
}

const buttonTarget = "01234567-89ab-cdef-0123-456789abcdef"

var confirmButtons = []chat.Button{
	{Action: chat.Confirm, Target: buttonTarget, Label: "Confirm", Primary: true},
	{Action: chat.Cancel, Target: buttonTarget, Label: "Cancel"},
}
