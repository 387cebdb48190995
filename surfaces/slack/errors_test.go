package slack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestAccessErrors_AllowFallback(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		upload := chat.Post{Key: "k", Destination: newDestination(""), Code: longDiff, File: true}
		for _, code := range []string{"app_access_restricted", "no_permission", "access_denied", "channel_is_limited_access", "restricted_action"} {
			f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Code: code})
			_, err := f.app.SendPost(t.Context(), chat.Post{Destination: chat.Destination{User: alice}, Text: "held"})
			requireErrorCode(t, chat.DestinationNotFound, err, code)

			f.slack.InjectFault(slacktest.Fault{Method: "chat.update", Code: code})
			err = f.app.EditPost(t.Context(), chat.Receipt{ID: "1.000001", Channel: launch}, chat.Post{Text: "x"})
			requireErrorCode(t, chat.DestinationNotFound, err, code)

			f.slack.InjectFault(slacktest.Fault{Method: "conversations.history", Code: code})
			_, _, err = f.app.FindPost(t.Context(), chat.Post{Key: "k", Destination: newDestination("")}, time.Now())
			requireErrorCode(t, chat.DestinationNotFound, err, code)
		}
		for _, method := range []string{"files.getUploadURLExternal", "files.completeUploadExternal"} {
			for _, code := range []string{"posting_to_channel_denied", "invalid_channel", "unknown_snippet_type", "no_permission", "access_denied", "file_not_found"} {
				f.slack.InjectFault(slacktest.Fault{Method: method, Code: code})
				_, err := f.app.SendPost(t.Context(), upload)
				requireErrorCode(t, chat.ContentRejected, err, "%s: %s", method, code)
			}
		}
		f.slack.LeaveChannel(launch, slacktest.BotUser)
		_, err := f.app.SendPost(t.Context(), upload)
		requireErrorCode(t, chat.ChannelUnavailable, err)
		_, _, err = f.app.FindPost(t.Context(), upload, time.Now())
		requireErrorCode(t, chat.ChannelUnavailable, err, "the post may exist, and can be found once the bot is invited again")
	})
}

func TestHistory_RejectedRequestIsNotAnEmptyResult(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.slack.InjectFault(slacktest.Fault{Method: "conversations.history", Code: "invalid_arguments"})
		_, err := f.app.ListMessages(t.Context(), newDestination(""), time.Now())
		requireErrorCode(t, chat.Unrecognized, err)
	})
}

func TestHistory_StopsWaitingForRateLimit(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.slack.InjectFault(slacktest.Fault{Method: "conversations.history", RetryAfter: 4 * time.Minute, Times: -1})
		_, err := f.app.ListMessages(t.Context(), newDestination(""), time.Time{})
		requireErrorCode(t, chat.Throttled, err)
	})
}

func TestRun_StopsAfterRepeatedRejection(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"auth.test", "apps.connections.open"} {
		t.Run(method, func(t *testing.T) {
			runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
				f.settings.Sockets = 1
				f.slack.InjectFault(slacktest.Fault{Method: method, Code: "service_unavailable", Times: 12})
				f.slack.InjectFault(slacktest.Fault{Method: method, Code: "forbidden_team", Times: -1})
				assert.ErrorContains(t, f.openApp().Run(t.Context()), "forbidden_team")
				assert.Equal(t, 22, f.slack.CountCalls(method), "only rejections count towards the limit")
			})
		})
	}
}
