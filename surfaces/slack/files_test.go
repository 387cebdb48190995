package slack_test

import (
	"path"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestUpload_PollsUntilShared(t *testing.T) {
	t.Parallel()
	for method, withoutScopes := range map[string][]string{"files.info": nil, "conversations.history": {"files:read"}} {
		t.Run(method, func(t *testing.T) {
			runWithFixture(t, slacktest.Options{ShareDelay: time.Second, NoRetries: true, WithoutScopes: withoutScopes}, func(t *testing.T, f *fixture) {
				receipt := f.sendPost(chat.Post{Key: "k", Destination: newDestination(""), Code: longDiff})
				id := f.getLastMessage(launch, "").TS
				assert.Equal(t, chat.Receipt{ID: id, Channel: launch, Thread: id}, receipt)
				assert.Positive(t, f.slack.CountCalls(method))
				assert.Empty(t, f.values)
			})
		})
	}
}

func TestUpload_IsNotRepeatedWhileShareIsPending(t *testing.T) {
	runWithFixture(t, slacktest.Options{ShareDelay: time.Minute, NoRetries: true}, func(t *testing.T, f *fixture) {
		post, since := chat.Post{Key: "k", Destination: newDestination(""), Code: longDiff, File: true}, time.Now()
		f.slack.InjectFault(slacktest.Fault{Method: "files.completeUploadExternal", Applied: true})
		_, err := f.app.SendPost(t.Context(), post)
		requireErrorCode(t, chat.OutcomeUnknown, err)

		otherProcess := f.openApp()
		_, _, err = otherProcess.FindPost(t.Context(), post, since)
		requireErrorCode(t, chat.Throttled, err)
		_, err = otherProcess.SendPost(t.Context(), post)
		requireErrorCode(t, chat.OutcomeUnknown, err)

		synctest.Sleep(time.Minute)
		f.requireWhenIdle("the share", func() bool { return len(f.slack.ListPosts(launch)) == 1 })
		receipt, _, err := otherProcess.FindPost(t.Context(), post, since)
		require.NoError(t, err)
		assert.Equal(t, f.getLastMessage(launch, "").TS, receipt.ID)
		assert.Equal(t, 1, f.slack.CountCalls("files.completeUploadExternal"))
	})
}

func TestUpload_FallsBackWhenNeverShared(t *testing.T) {
	runWithFixture(t, slacktest.Options{ShareDelay: -1}, func(t *testing.T, f *fixture) {
		post, since := chat.Post{Key: "k", Destination: newDestination(""), Code: longDiff, File: true}, time.Now()
		_, err := f.app.SendPost(t.Context(), post)
		requireErrorCode(t, chat.OutcomeUnknown, err)
		synctest.Sleep(2 * time.Minute)
		_, found, err := f.app.FindPost(t.Context(), post, since)
		require.NoError(t, err)
		assert.False(t, found)
		_, err = f.app.SendPost(t.Context(), post)
		requireErrorCode(t, chat.ContentRejected, err)
	})
}

func TestUpload_LimitsAttemptsWithUnknownOutcome(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.slack.InjectFault(slacktest.Fault{Method: "files.completeUploadExternal", Code: "internal_error", Times: -1})
		for _, expected := range []chat.ErrorCode{chat.OutcomeUnknown, chat.OutcomeUnknown, chat.OutcomeUnknown, chat.ContentRejected} {
			_, err := f.app.SendPost(t.Context(), chat.Post{Key: "k", Destination: newDestination(""), Code: longDiff, File: true})
			requireErrorCode(t, expected, err)
		}
	})
}

func TestUpload_UsesFileNameExtension(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		post := chat.Post{Key: "k", Destination: newDestination(""), Author: "Writer", Code: longDiff, FileName: "answer.md"}
		f.sendPost(post)
		file := f.getLastMessage(launch, "").Files[0]
		assert.Equal(t, []string{"answer-k.md", "Full text from Writer", ""}, []string{file.Name, file.Title, file.SnippetType})
		_, found, err := f.app.FindPost(t.Context(), post, time.Now())
		require.NoError(t, err)
		assert.True(t, found)
	})
}

func TestReadFile_ClassifiesDownloadErrors(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		file := f.sendFile()
		for status, expected := range map[int]chat.ErrorCode{
			401: chat.DestinationNotFound, 403: chat.DestinationNotFound, 404: chat.DestinationNotFound, 410: chat.DestinationNotFound,
			429: chat.Throttled, 503: chat.Unavailable,
		} {
			f.slack.InjectFault(slacktest.Fault{Method: slacktest.Download, Status: status})
			_, err := f.app.ReadFile(t.Context(), file, 100)
			synctest.Sleep(requireErrorCode(t, expected, err, status))
		}
		_, err := f.app.ReadFile(t.Context(), chat.File{Ref: otherOrigin + "/files/" + path.Base(file.Ref)}, 100)
		requireErrorCode(t, chat.DestinationNotFound, err, "a URL on another host")
	})
}

func TestReadFile_RejectsSignInPage(t *testing.T) {
	// The app has not read its scopes, so it sends the request and is redirected.
	runWithFixture(t, slacktest.Options{WithoutScopes: []string{"files:read"}}, func(t *testing.T, f *fixture) {
		_, err := f.app.ReadFile(t.Context(), f.sendFile(), 100)
		requireErrorCode(t, chat.DestinationNotFound, err)
		assert.ErrorContains(t, err, "sign-in page")
	})
}

func (f *fixture) sendFile() chat.File {
	f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Files: []slacktest.File{{Name: "a.txt", Content: []byte("x")}}})
	return chat.File{Ref: f.getLastMessage(launch, "").Files[0].URL}
}
