package teams_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// binaryFixture runs the real binary with one room, whose members alice and bob come from a private team. The
// test sends the agent's replies.
type binaryFixture struct {
	*testing.T
	server              *teamstest.Server
	jaibber             *e2e.Jaibber
	deployment          *e2e.Fixture
	gateway             *e2e.Gateway
	alice, bob, channel string
	writer              *e2e.ManualAgent
}

func newBinaryFixture(t *testing.T) *binaryFixture {
	fixture := &binaryFixture{T: t, server: teamstest.New(teamstest.Options{}), jaibber: e2e.NewJaibber(t, sandbox.Options{NoLimits: true})}
	t.Cleanup(fixture.server.Close)
	fixture.writer = fixture.jaibber.AddManualAgent()
	fixture.alice, fixture.bob = fixture.server.AddUser("alice", identity.Member), fixture.server.AddUser("bob", identity.Member)
	// The channel is not the team's first, so its team id is available only from an activity.
	fixture.channel = fixture.server.AddChannelTo(fixture.server.AddChannel("product", true, fixture.alice, fixture.bob), "launch", teamstest.Standard)
	fixture.deployment = e2e.NewFixture(t, storetest.SQLite(t), fixture.jaibber, fixture.server)
	fixture.deployment.SetRoom("launch", e2e.Map{"members_from": "teams:" + fixture.channel, "agents": []string{"writer"}, "channels": []string{"teams:" + fixture.channel}})
	fixture.gateway = fixture.deployment.StartGateway()
	return fixture
}

func (fixture *binaryFixture) newMessageActivity(user, thread, text string) *teamstest.Activity {
	activity, err := fixture.server.NewMessageActivity(surfacetest.UserMessage{User: user, Channel: fixture.channel, Thread: thread, Text: text, Mention: thread == ""})
	require.NoError(fixture, err)
	return activity
}

func (fixture *binaryFixture) deliverActivity(activity *teamstest.Activity) teamstest.EndpointResponse {
	fixture.Helper()
	response, err := fixture.server.DeliverActivity(fixture.Context(), activity.EncodeJSON())
	require.NoError(fixture, err)
	require.Equal(fixture, http.StatusOK, response.Status)
	return response
}

func (fixture *binaryFixture) sendMessage(user, thread, text string) string {
	fixture.Helper()
	activity := fixture.newMessageActivity(user, thread, text)
	fixture.deliverActivity(activity)
	return activity.ID
}

func (fixture *binaryFixture) waitForMessage(user, text string) surfacetest.Message {
	fixture.Helper()
	return e2e.WaitForMessage(fixture, fixture.server, user, text)
}

func countMessages(server *teamstest.Server, text string) int {
	return len(slices.DeleteFunc(server.ListAllMessages(), func(m surfacetest.Message) bool { return !strings.Contains(m.Text, text) }))
}

// drainThread completes one more request and reply in thread, after which all earlier posts in it have been sent.
func (fixture *binaryFixture) drainThread(thread string) {
	fixture.Helper()
	fixture.sendMessage(fixture.alice, thread, "anything else")
	fixture.writer.WaitForTurn("anything else").SendReply("nothing else")
	fixture.waitForMessage(fixture.alice, "nothing else")
}

func TestBinaryPreservesReplyThreadsAfterKill(t *testing.T) {
	t.Parallel()
	fixture := newBinaryFixture(t)
	first, second := fixture.sendMessage(fixture.alice, "", "the slow one"), fixture.sendMessage(fixture.bob, "", "the quick one")
	slowTurn := fixture.writer.WaitForTurn("the slow one")
	fixture.writer.WaitForTurn("the quick one").SendReply("quick answer")
	assert.Equal(t, second, fixture.waitForMessage(fixture.alice, "quick answer").Thread)

	fixture.gateway.Kill()
	slowTurn.SendReply("slow answer")
	fixture.newMessageActivity(fixture.bob, first, "said while it was down")
	fixture.gateway.Restart()
	fixture.sendMessage(fixture.bob, first, "said afterwards")
	assert.Equal(t, first, fixture.waitForMessage(fixture.alice, "slow answer").Thread)
	fixture.writer.WaitForTurn("said afterwards")
	var order []string
	for _, message := range slowTurn.ListMessages() {
		if _, text, found := strings.Cut(message.Text, "\nsaid "); found {
			order = append(order, text)
		}
	}
	assert.Equal(t, []string{"while it was down", "afterwards"}, order, "replies have no replyToId, and stay in one thread")
}

func TestBinaryDeduplicatesRedeliveries(t *testing.T) {
	t.Parallel()
	fixture := newBinaryFixture(t)
	request := fixture.newMessageActivity(fixture.alice, "", "draft the post")
	var group sync.WaitGroup
	for range 5 {
		group.Go(func() { fixture.deliverActivity(request) })
	}
	group.Wait()
	turn := fixture.writer.WaitForTurn("draft the post")
	fixture.deliverActivity(request)
	fixture.gateway.Restart()
	fixture.deliverActivity(request)
	turn.SendReply("a draft")
	fixture.waitForMessage(fixture.bob, "a draft")
	fixture.deliverActivity(request)
	for _, activityType := range []string{"messageUpdate", "messageReaction", "messageDelete"} {
		request.Type = activityType
		fixture.deliverActivity(request)
	}
	fixture.drainThread(request.ID)
	assert.Len(t, fixture.writer.ListTurns("draft the post"), 1)
	assert.Equal(t, 1, countMessages(fixture.server, "a draft"))
}

func TestBinaryAuthorizesPressesIndependentlyOfButtonData(t *testing.T) {
	t.Parallel()
	for name, submit := range map[string]bool{"Action.Execute": false, "Action.Submit": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newBinaryFixture(t)
			thread := fixture.sendMessage(fixture.alice, "", "ship it")
			fixture.writer.WaitForTurn("ship it").SendReply("```room\n" + `{"event":"decision","data":{"summary":"Deploy build 7"}}` + "\n```")
			card := fixture.waitForMessage(fixture.alice, "Deploy build 7")
			confirm, _ := card.FindButton("Confirm")
			pressButton := func(user string, card surfacetest.Message, old, replacement string) {
				activity, err := fixture.server.NewPressActivity(user, card, surfacetest.Button{Value: strings.ReplaceAll(confirm.Value, old, replacement)}, submit)
				require.NoError(t, err)
				assert.Equal(t, !submit, strings.Contains(fixture.deliverActivity(activity).Body, `"statusCode":200`))
			}

			pressButton(fixture.bob, surfacetest.Message{ID: thread, Channel: fixture.channel}, "", "")
			assert.Equal(t, fixture.bob, fixture.waitForMessage(fixture.bob, "for someone else").To)
			for i, verb := range []string{`"always"`, `"accept"`, `"release"`, `"option-0"`} {
				pressButton(fixture.alice, card, `"confirm"`, verb)
				testutil.WaitUntil(t, "the rejection of "+verb, func() bool { return countMessages(fixture.server, "no longer leads anywhere") == i+1 })
			}
			assert.Equal(t, card, fixture.waitForMessage(fixture.alice, "Deploy build 7"), "the card stays open")

			// The press is acknowledged and the card is closed while the agent back end is unavailable.
			clearFault := fixture.jaibber.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable, Route: sandbox.RouteSend})
			pressButton(fixture.alice, card, "", "")
			pressButton(fixture.alice, card, "", "")
			fixture.waitForMessage(fixture.alice, "settled already")
			testutil.WaitUntil(t, "the card to close", func() bool { return len(fixture.waitForMessage(fixture.alice, "Deploy build 7").Buttons) == 0 })
			assert.Empty(t, fixture.writer.ListTurns("confirmed the decision"))
			clearFault()
			fixture.drainThread(thread)
			fixture.writer.WaitForTurn("confirmed the decision")
			assert.Len(t, fixture.writer.ListTurns(""), 3, "the request, one confirmation and the last reply")
		})
	}
}

func TestBinaryForwardsMentionsQuotesAndFiles(t *testing.T) {
	t.Parallel()
	fixture := newBinaryFixture(t)
	request := fixture.newMessageActivity(fixture.alice, "", "")
	request.Text = `<quoted messageId="9"/><at>Room</at> <at>gate</at> ask <at>Pat</at> <at>Example</at> about List<T>`
	request.Entities = []any{newBotMention("Room"), newBotMention("gate"), newUserMention("Pat"), newUserMention("Example"), map[string]any{
		"type": "quotedReply", "quotedReply": map[string]string{"messageId": "9", "senderName": "Sam", "preview": "Ship Friday"},
	}}
	fixture.deliverActivity(request)
	text := fixture.writer.WaitForTurn("List<T>").Message.Text
	assert.Contains(t, text, "\nask @Pat Example about List<T>")
	assert.Contains(t, text, "quoted this:\n> Sam: Ship Friday")

	direct, err := fixture.server.NewMessageActivity(surfacetest.UserMessage{User: fixture.bob, Text: "read this"})
	require.NoError(t, err)
	direct.Attachments = append(direct.Attachments, teamstest.Attachment{
		ContentType: "application/vnd.microsoft.teams.file.download.info", Name: "notes.txt",
		Content: map[string]string{"downloadUrl": fixture.server.AddFile([]byte("what the file says"))},
	})
	fixture.deliverActivity(direct)
	assert.Contains(t, fixture.writer.WaitForTurn("read this").Message.Text, "what the file says")
}

func TestBinaryTracksTeamMembership(t *testing.T) {
	t.Parallel()
	fixture := newBinaryFixture(t)
	thread := fixture.sendMessage(fixture.alice, "", "plan the launch")
	turn := fixture.writer.WaitForTurn("plan the launch")
	nina, gus := fixture.server.AddUser("nina", identity.Member), fixture.server.AddUser("gus", identity.Guest)
	require.NoError(t, fixture.server.JoinChannel(fixture.channel, nina))
	require.NoError(t, fixture.server.JoinChannel(fixture.channel, gus))
	fixture.waitForMessage(fixture.alice, "I have paused here")
	turn.SendReply("the secret plan")
	report, err := fixture.deployment.RunCommand("doctor")
	require.Error(t, err)
	assert.Contains(t, report, "gus")
	assert.Zero(t, countMessages(fixture.server, "the secret plan"))

	require.NoError(t, fixture.server.LeaveChannel(fixture.channel, gus))
	assert.Equal(t, thread, fixture.waitForMessage(nina, "the secret plan").Thread)
	fixture.sendMessage(nina, thread, "I am new here")
	assert.Contains(t, fixture.writer.WaitForTurn("I am new here").Message.Text, "nina")
}

func TestBinaryRequiresPublicTeamForTeamRoom(t *testing.T) {
	t.Parallel()
	server, jaibber := teamstest.New(teamstest.Options{}), e2e.NewJaibber(t, sandbox.Options{NoLimits: true})
	t.Cleanup(server.Close)
	jaibber.MustAddAgent(sandbox.AgentSpec{Handle: "writer", Respond: func(_ context.Context, turn *sandbox.Turn) { turn.SendReply("a draft") }})
	deployment := e2e.NewFixture(t, storetest.SQLite(t), jaibber, server)
	users, channels := map[string]string{}, map[string]string{}
	for _, name := range []string{"public", "private"} {
		users[name] = server.AddUser(name, identity.Member)
		channels[name] = server.AddChannelTo(server.AddChannel(name, name == "private", users[name]), "helpdesk", teamstest.Standard)
		deployment.SetRoom(name, e2e.Map{"visibility": "team", "agents": []string{"writer"}, "channels": []string{"teams:" + channels[name]}})
	}
	deployment.StartGateway()
	for name, expected := range map[string]string{"public": "a draft", "private": "This channel is private"} {
		_, err := server.SendMessage(t.Context(), surfacetest.UserMessage{User: users[name], Channel: channels[name], Text: "draft the post", Mention: true})
		require.NoError(t, err)
		assert.Equal(t, channels[name], e2e.WaitForMessage(t, server, users[name], expected).Channel)
	}
	report, err := deployment.RunCommand("doctor")
	require.Error(t, err)
	assert.Contains(t, report, "members_from")
}
