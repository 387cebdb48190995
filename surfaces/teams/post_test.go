package teams_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestDelayedReplyIsPostedInItsThread(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var path atomic.Value
		fixture := newAppFixture(t, teamstest.Options{After: func(call teamstest.Call) *teamstest.Reply {
			path.Store(call.Request.URL.Path)
			return nil
		}})
		first, second := fixture.receiveMessage(fixture.newMentionActivity("one")).ID, fixture.receiveMessage(fixture.newMentionActivity("two")).ID
		for _, thread := range []string{second, first} {
			receipt := fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: thread}, Text: "answer"})
			assert.Equal(t, chat.Receipt{ID: fixture.getLastMessage(fixture.bob).ID, Channel: fixture.channel, Thread: thread}, receipt)
			assert.Equal(t, thread, fixture.getLastMessage(fixture.bob).Thread)
			assert.True(t, strings.HasPrefix(path.Load().(string), "/amer/"), "the request uses the activity's service URL")
			fixture.restartApp()
		}
	})
}

func TestTopLevelPostStartsThread(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		root := fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Author: "Alice (Slack)", Text: "draft it"})
		require.Equal(t, root.ID, root.Thread)
		fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: root.Thread}, Text: "working"})
		assert.Equal(t, root.ID, fixture.getLastMessage(fixture.bob).Thread)
	})
}

func TestEditPreservesPostVisibility(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		thread := fixture.receiveMessage(fixture.newMentionActivity("hi")).ID
		for _, destination := range []chat.Destination{
			{Channel: fixture.channel}, {Channel: fixture.channel, Thread: thread}, {Channel: fixture.channel, Thread: thread, User: fixture.alice}, {User: fixture.alice},
		} {
			receipt := fixture.sendPost(chat.Post{Destination: destination, SystemText: "Ship?", Buttons: confirmButtons})
			fixture.restartApp()
			require.NoError(t, fixture.EditPost(t.Context(), receipt, chat.Post{SystemText: "Ship?", Outcome: "Confirmed by Alice."}))
			card := fixture.getLastMessage(fixture.alice)
			assert.True(t, card.Edited)
			assert.Empty(t, card.Buttons)
			assert.Equal(t, "Roomgate · Ship?\nRoomgate · Confirmed by Alice.", card.Text)
			assert.Equal(t, destination.User, card.To)
		}
		assert.Len(t, fixture.server.ListVisibleMessages(fixture.bob), 2)
		requireErrorCode(t, chat.DestinationNotFound, fixture.EditPost(t.Context(), chat.Receipt{ID: "1", Channel: fixture.channel, Thread: thread}, chat.Post{Text: "x"}))
	})
}

func TestPrivatePostIsNeverShared(t *testing.T) {
	t.Parallel()
	const inThread, inChat, rejected = "thread", "chat", "none"
	systemPost, agentPost := chat.Post{SystemText: "You may only read here."}, chat.Post{Author: "@writer", Text: "the figure"}
	for name, testCase := range map[string]struct {
		post                                  chat.Post
		direct, blocked, untargeted, chatOnly bool
		expected                              string
	}{
		"a notice":                        {post: systemPost, expected: inThread},
		"a notice, no targeted messages":  {post: systemPost, untargeted: true, expected: inChat},
		"a notice, notices: chat":         {post: systemPost, chatOnly: true, expected: inChat},
		"a notice, notices: chat, closed": {post: systemPost, chatOnly: true, blocked: true, expected: rejected},
		"a notice, both unavailable":      {post: systemPost, untargeted: true, blocked: true, expected: rejected},
		"Show me":                         {post: agentPost, expected: inChat},
		"Show me, closed chat":            {post: agentPost, blocked: true, expected: inThread},
		"Show me, both unavailable":       {post: agentPost, untargeted: true, blocked: true, expected: rejected},
		"held":                            {post: agentPost, direct: true, expected: inChat},
		"held, closed chat":               {post: agentPost, direct: true, blocked: true, expected: rejected},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				fixture := newAppFixture(t, teamstest.Options{NoTargetedMessages: testCase.untargeted}, func(s *teams.Settings) {
					if testCase.chatOnly {
						s.Notices = "chat"
					}
				})
				testCase.post.Destination = chat.Destination{Channel: fixture.channel, Thread: fixture.receiveMessage(fixture.newMentionActivity("hi")).ID, User: fixture.alice}
				if testCase.direct {
					testCase.post.Destination = chat.Destination{User: fixture.alice}
				}
				if testCase.blocked {
					require.NoError(t, fixture.server.CloseDirectMessages(fixture.alice))
				}
				fixture.restartApp()
				receipt, err := fixture.SendPost(t.Context(), testCase.post)
				assert.Empty(t, fixture.server.ListVisibleMessages(fixture.bob))
				if testCase.expected == rejected {
					requireErrorCode(t, chat.DestinationNotFound, err)
					return
				}
				require.NoError(t, err)
				require.Len(t, fixture.server.ListVisibleMessages(fixture.alice), 1)
				assert.Equal(t, testCase.expected == inThread, fixture.getLastMessage(fixture.alice).Channel == fixture.channel)
				if !testCase.direct {
					assert.Equal(t, testCase.post.Destination.Thread, receipt.Thread, "receipt.Thread is unchanged")
				}
			})
		})
	}
}

func TestDirectPostWithoutStoredContact(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		externalUser, nonMember := fixture.server.AddUser("olga", identity.External), fixture.server.AddUser("sam", identity.Member)
		_, err := fixture.GetAudience(t.Context(), fixture.server.AddChannel("partners", true, fixture.bob, externalUser))
		require.NoError(t, err)
		fixture.sendPost(chat.Post{Destination: chat.Destination{User: fixture.bob}, Text: "for you"})
		assert.Equal(t, fixture.bob, fixture.getLastMessage(fixture.bob).To)
		for _, user := range []string{externalUser, nonMember} {
			_, err = fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{User: user}, Text: "for you"})
			requireErrorCode(t, chat.DestinationNotFound, err)
		}
	})
}

func TestSendErrorsAreClassifiedAndNotRetried(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const (
			unknownOutcome, unavailable, rejectedContent = chat.OutcomeUnknown, chat.Unavailable, chat.ContentRejected
			notFound, channelUnavailable                 = chat.DestinationNotFound, chat.ChannelUnavailable
			unrecognized                                 = chat.Unrecognized
		)
		var reply atomic.Pointer[teamstest.Reply]
		fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply { return newReplyHook(reply.Load(), "send")(call) }})
		thread := fixture.receiveMessage(fixture.newMentionActivity("hi")).ID
		for _, testCase := range []struct {
			reply                      *teamstest.Reply
			inThread, atTopLevel, inDM chat.ErrorCode
		}{
			{&teamstest.Reply{Drop: true}, unknownOutcome, unknownOutcome, unknownOutcome},
			{&teamstest.Reply{Status: http.StatusCreated, Body: []byte(`{"id`)}, unknownOutcome, unknownOutcome, unknownOutcome},
			{teamstest.NewErrorReply(408, ""), unknownOutcome, unknownOutcome, unknownOutcome},
			{teamstest.NewErrorReply(500, "ServiceError"), unknownOutcome, unknownOutcome, unknownOutcome},
			{&teamstest.Reply{Status: http.StatusBadGateway, Body: []byte("<html>")}, unknownOutcome, unknownOutcome, unknownOutcome},
			{teamstest.NewErrorReply(503, ""), unknownOutcome, unknownOutcome, unknownOutcome},
			{teamstest.NewErrorReply(504, ""), unknownOutcome, unknownOutcome, unknownOutcome},
			{teamstest.NewErrorReply(307, ""), unrecognized, unrecognized, unrecognized},
			{teamstest.NewErrorReply(422, ""), unrecognized, unrecognized, unrecognized},
			{teamstest.NewErrorReply(400, "UnlistedCode"), unrecognized, unrecognized, unrecognized},
			{teamstest.NewErrorReply(403, "UnlistedCode"), unrecognized, unrecognized, unrecognized},
			{teamstest.NewErrorReply(400, "Bad Argument"), rejectedContent, rejectedContent, rejectedContent},
			{teamstest.NewErrorReply(403, "InvalidBotApiHost"), unavailable, unavailable, unavailable},
			{teamstest.NewErrorReply(403, "NotEnoughPermissions"), notFound, notFound, notFound},
			{teamstest.NewErrorReply(403, "ForbiddenOperationException"), channelUnavailable, channelUnavailable, notFound},
			{teamstest.NewErrorReply(412, "PreconditionFailed"), unavailable, unavailable, unavailable},
			{teamstest.NewErrorReply(401, "BotNotRegistered"), unavailable, unavailable, unavailable},
			{teamstest.NewErrorReply(400, "BadSyntax"), rejectedContent, rejectedContent, rejectedContent},
			{teamstest.NewErrorReply(413, "MessageSizeTooBig"), rejectedContent, rejectedContent, rejectedContent},
			{teamstest.NewErrorReply(403, "BotNotInConversationRoster"), channelUnavailable, channelUnavailable, notFound},
			{teamstest.NewErrorReply(403, "ConversationBlockedByUser"), channelUnavailable, channelUnavailable, notFound},
			{teamstest.NewErrorReply(403, "BotDisabledByAdmin"), channelUnavailable, channelUnavailable, notFound},
			{teamstest.NewErrorReply(429, "Throttled"), chat.Throttled, chat.Throttled, chat.Throttled},
		} {
			for destination, expected := range map[chat.Destination]chat.ErrorCode{
				{Channel: fixture.channel, Thread: thread}: testCase.inThread, {Channel: fixture.channel}: testCase.atTopLevel, {User: fixture.alice}: testCase.inDM,
			} {
				reply.Store(nil)
				fixture.sendPost(chat.Post{Destination: destination, Text: "this leaves a connection to reuse"})
				reply.Store(testCase.reply)
				before := fixture.server.GetCallCount("send")
				_, err := fixture.SendPost(t.Context(), chat.Post{Destination: destination, Text: "the secret"})
				requireErrorCode(t, expected, err)
				assert.Equal(t, before+1, fixture.server.GetCallCount("send"), "%v", err)
				assert.NotContains(t, err.Error(), "secret")
			}
		}
	})
}

func TestAppWideErrorDoesNotChangeAccountStatus(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, code := range []string{"BotDisabledByAdmin", "InvalidBotApiHost"} {
			fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(teamstest.NewErrorReply(http.StatusForbidden, code), "member")})
			fixture.receiveMessage(fixture.newMentionActivity("hi"))
			_, err := fixture.GetProfile(t.Context(), fixture.alice)
			assert.ErrorContains(t, err, code)
		}
	})
}

func TestDownloadErrorsAreClassified(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for status, expected := range map[int]chat.ErrorCode{
			401: chat.DestinationNotFound, 403: chat.DestinationNotFound, 404: chat.DestinationNotFound, 410: chat.DestinationNotFound,
			422: chat.Unrecognized, 429: chat.Throttled, 503: chat.Unavailable,
		} {
			fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(teamstest.NewErrorReply(status, "anyCode"), "download")})
			_, err := fixture.ReadFile(t.Context(), chat.File{Ref: fixture.server.AddFile([]byte("text"))}, 100)
			requireErrorCode(t, expected, err)
		}
	})
}

func TestPostToDeletedThreadOrChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		thread := fixture.receiveMessage(fixture.newMentionActivity("hi")).ID
		require.NoError(t, fixture.server.DeleteThread(fixture.channel, thread))
		_, err := fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: thread}, Text: "x"})
		requireErrorCode(t, chat.DestinationNotFound, err)
		_, err = fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{Channel: "19:deleted@thread.tacv2"}, Text: "x"})
		requireErrorCode(t, chat.ChannelUnavailable, err)
		assert.ErrorContains(t, err, "404 ConversationNotFound (operation fake)")
	})
}

func TestFailureBeforeSendIsUnavailable(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		unreachable := newAppFixture(t, teamstest.Options{}, func(s *teams.Settings) { s.ServiceURL = "http://127.0.0.1/" })
		// Only the Connector's URL is http, so the token request still succeeds.
		transport := unreachable.transport.(*http.Transport).Clone()
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
		unreachable.transport = transport
		unreachable.restartApp()
		for name, fixture := range map[string]*appFixture{
			"wrong secret":       newAppFixture(t, teamstest.Options{}, func(s *teams.Settings) { s.AppSecret = "wrong~secret" }),
			"token service down": newAppFixture(t, teamstest.Options{Before: newReplyHook(&teamstest.Reply{Drop: true}, "token")}),
			"Connector down":     unreachable,
		} {
			_, err := fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Text: "x"})
			requireErrorCode(t, chat.Unavailable, err)
			assert.NotContains(t, err.Error(), "~secret", name)
		}
		fixture := newAppFixture(t, teamstest.Options{After: newReplyHook(&teamstest.Reply{Drop: true}, "open")})
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		_, err := fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{User: fixture.alice}, Text: "x"})
		requireErrorCode(t, chat.Unavailable, err)
	})
}

func TestCallReturnsOnContextCancellation(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for name, expected := range map[string]chat.ErrorCode{"token": chat.Unavailable, "send": chat.OutcomeUnknown} {
			ctx, cancel := context.WithCancel(t.Context())
			returned := make(chan struct{})
			fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply {
				if call.Name == name {
					cancel()
					<-returned
				}
				return nil
			}})
			_, err := fixture.SendPost(ctx, chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Text: "x"})
			close(returned)
			requireErrorCode(t, expected, err)
		}
	})
}

func TestConcurrentCallsShareOneTokenFetch(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		for attempt := 1; attempt <= 2; attempt++ {
			var group sync.WaitGroup
			for range 20 {
				group.Go(func() {
					_, err := fixture.SendPost(t.Context(), chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Text: "x"})
					assert.NoError(t, err)
				})
			}
			group.Wait()
			assert.Equal(t, attempt, fixture.server.GetCallCount("token"))
			assert.Len(t, fixture.server.ListVisibleMessages(fixture.bob), 20*attempt)
			fixture.server.RevokeTokens()
		}
	})
}

func TestThrottledErrorHasRetryAfter(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{RateLimits: true})
		post := chat.Post{Destination: chat.Destination{Channel: fixture.channel}, Text: "x"}
		start := time.Now()
		for postCount := 0; postCount < 61; {
			_, err := fixture.SendPost(t.Context(), post)
			if err == nil {
				postCount++
				continue
			}
			requireErrorCode(t, chat.Throttled, err)
			_, wait := chat.ClassifyError(err)
			time.Sleep(wait)
		}
		assert.Len(t, fixture.server.ListVisibleMessages(fixture.bob), 61)
		assert.Equal(t, 30*time.Second, time.Since(start))

		for header, expected := range map[string]time.Duration{"": 2 * time.Second, "soon": 2 * time.Second, "0.5": time.Second / 2, "1e30": time.Hour} {
			fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(&teamstest.Reply{Status: http.StatusTooManyRequests, RetryAfter: header}, "send")})
			_, err := fixture.SendPost(t.Context(), post)
			_, wait := chat.ClassifyError(err)
			assert.Equal(t, expected, wait, header)
		}
	})
}

func TestAcknowledge(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		request := fixture.receiveMessage(fixture.newMentionActivity("hi"))
		require.NoError(t, fixture.AcknowledgeMessage(t.Context(), chat.Destination{Channel: fixture.channel}, request.ID))
		request = fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "hi"}))
		require.NoError(t, fixture.AcknowledgeMessage(t.Context(), chat.Destination{User: fixture.alice}, request.ID))
		assert.Equal(t, []int{1, 1}, []int{fixture.server.GetCallCount("react"), fixture.server.GetCallCount("send")})
		assert.Empty(t, fixture.server.ListVisibleMessages(fixture.alice))
	})
}

// BenchmarkMentionAndAnswer measures the app and the fake server, without the engine.
func BenchmarkMentionAndAnswer(t *testing.B) {
	fixture := newAppFixture(t, teamstest.Options{})
	t.ReportAllocs()
	for t.Loop() {
		request := fixture.receiveMessage(fixture.newMentionActivity("draft the launch post"))
		fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: request.ID}, Author: "@writer", Text: "Here is a draft."})
	}
}
