package web_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

func TestInvalidFramesReturnSpecificErrors(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		socket, err := g.SignIn("bob").OpenSocket(t.Context())
		require.NoError(t, err)
		defer func() { _ = socket.CloseNow() }()
		for sent, expected := range map[string]string{
			`not json`:                           "JSON object",
			`[]`:                                 "JSON object",
			`{"content":"x"}`:                    "message_type",
			`{"message_type":"1"}`:               "message_type",
			strings.Repeat("[", 100000):          "JSON object",
			`{"message_type":2,"room":"launch"}`: "types 1, 3, 4 and 5",
			`{"message_type":1,"room":"launch","content":"x"}`:                                       "needs an id",
			`{"message_type":1,"room":"launch","id":"a b","content":"x"}`:                            "at most 64",
			`{"message_type":1,"room":"launch","id":"a","content":" "}`:                              "empty",
			`{"message_type":1,"room":"launch","id":"a","files":[{}]}`:                               "needs a name",
			`{"message_type":1,"room":"launch","id":"a","files":[{},{},{},{},{},{},{},{},{},{},{}]}`: "at most 10 files",
			`{"message_type":3,"room":"launch","seq":-1}`:                                            "negative",
			`{"message_type":4,"room":"launch","content":"dance"}`:                                   "The commands are",
			`{"message_type":4,"room":"launch","content":"search"}`:                                  "what to search",
			`{"message_type":5,"room":"launch","thread":"\u0000"}`:                                   "NUL",
		} {
			require.NoError(t, socket.Write(t.Context(), websocket.MessageText, []byte(sent)))
			for {
				_, response, err := socket.Read(t.Context())
				require.NoError(t, err)
				if strings.Contains(string(response), `\"warn\"`) {
					assert.Contains(t, string(response), expected, "%.80s", sent)
					break
				}
			}
		}
		assert.Empty(t, g.Agent.ListForwards())
	})
}

func TestAnOversizedFrameEndsTheConnection(t *testing.T) {
	t.Parallel()
	bob := webfixture.Start(t, webfixture.Options{}).JoinRoom("bob", "launch")
	require.Error(t, bob.SendMessage(bob.NewContext(), "launch", "", strings.Repeat("x", wire.MaxFrameBytes)))
	assert.Equal(t, websocket.StatusMessageTooBig, bob.WaitForClose())
}

func TestTheLargestMessageIsSentAndALargerOneIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.JoinRoom("bob", "launch")
		largest := strings.Repeat("x", 32<<10-1000)
		for _, request := range []wire.Frame{{Content: largest + "x"}, {Content: largest, Files: []wire.File{{Name: "a"}}}} {
			request.Type, request.Room = wire.User, "launch"
			assert.Contains(t, bob.RequireError(request).Note, "Shorten it")
		}
		bob.PostMessage("launch", largest)
		g.WaitForForward(largest)
		assert.Len(t, g.Agent.ListForwards(), 1)
	})
}

func TestFloodIsRateLimitedThenDisconnected(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.Limits.FramesPerSecond = 2 }})
		bob, history := g.Dial(g.SignIn("bob")), newCommand(wire.CommandHistory, "launch")
		for range 6 {
			bob.RequireResponse(history)
		}
		assert.Equal(t, wire.ErrorPayload{Note: "A connection may send 2 frames a second.", Retry: true}, bob.RequireError(history))
		g.JoinRoom("alice", "launch")
		time.Sleep(time.Second / 2)
		bob.RequireResponse(history)
		for range 101 {
			_, _ = bob.SendRequest(bob.NewContext(), history)
		}
		assert.Equal(t, websocket.StatusPolicyViolation, bob.WaitForClose())
	})
}

func TestConnectionsOfAnAccountShareOneRateLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.Limits.FramesPerSecond = 2 }})
		session := g.SignIn("bob")
		first, second := g.Dial(session), g.Dial(session)
		large := wire.Frame{Type: wire.User, Room: "launch", Content: strings.Repeat("x", 200<<10)}
		first.RequireError(large)
		result := make(chan error, 1)
		go func() {
			_, err := second.SendRequest(t.Context(), large)
			result <- err
		}()
		alice := g.JoinRoom("alice", "launch")
		alice.PostMessage("launch", "echo unhindered")
		alice.WaitForText("heard unhindered")
		synctest.Wait()
		assert.Empty(t, result)
		assert.ErrorContains(t, <-result, "Shorten it")
	})
}

func TestConnectionsAreLimited(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) { s.Limits.Connections, s.Limits.ConnectionsPerAccount = 3, 2 }})
		bob, alice := g.SignIn("bob"), g.SignIn("alice")
		first := g.Dial(bob)
		g.Dial(bob)
		_, err := bob.Dial(t.Context(), nil)
		assert.EqualValues(t, wire.CloseTooMany, websocket.CloseStatus(err))
		g.Dial(alice)
		_, err = alice.Dial(t.Context(), nil)
		assert.Equal(t, websocket.StatusTryAgainLater, websocket.CloseStatus(err))

		first.Close()
		synctest.Wait()
		g.Dial(alice)
	})
}

func TestSlowReaderIsDisconnectedWithoutBlockingOthers(t *testing.T) {
	t.Parallel()
	g := webfixture.Start(t, webfixture.Options{})
	bob, session := g.JoinRoom("bob", "launch"), g.SignIn("vera")
	stalled := make(chan struct{})
	var actual []wire.Frame
	slow, err := session.Dial(t.Context(), func(frame wire.Frame) {
		if actual = append(actual, frame); frame.Entry != nil {
			<-stalled
		}
	})
	require.NoError(t, err)
	require.NoError(t, slow.ResumeRoom(t.Context(), "launch", 0))
	bob.PostMessage("launch", "talk")
	forward, filler := g.WaitForForward("talk"), strings.Repeat("word ", 6000)
	const answerCount = 400
	for i := range answerCount {
		g.Agent.SendReplies(forward, agent.Reply{Text: fmt.Sprintf("#%d; %s", i, filler)})
		if i%50 == 49 {
			bob.WaitForFrame(func(frame wire.Frame) bool { return strings.HasPrefix(frame.Content, fmt.Sprintf("#%d;", i)) })
		}
	}

	close(stalled)
	require.Error(t, slow.Err())
	before := listTexts(actual)
	require.Less(t, len(before), answerCount)
	var cursor int64
	for _, frame := range actual {
		cursor = max(cursor, frame.Seq)
	}
	vera := g.Dial(session)
	require.NoError(t, vera.ResumeRoom(vera.NewContext(), "launch", cursor))
	assert.Len(t, listTexts(vera.ListFrames()), 1+answerCount-len(before))
}
