package slack_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

// simulateDowntime advances the clock, and returns a time between all earlier and all later messages.
func (f *fixture) simulateDowntime() time.Time {
	synctest.Sleep(time.Hour)
	return time.Now().Add(-time.Minute)
}

func (f *fixture) listMessageTexts(destination chat.Destination, since time.Time) (texts []string) {
	messages, err := f.app.ListMessages(f.Context(), destination, since)
	require.NoError(f, err)
	for _, m := range messages {
		assert.Equal(f, destination.Channel, m.Channel)
		if !m.OwnPost {
			texts = append(texts, m.Text)
		}
	}
	return texts
}

func TestListMessages_ReturnsMissedMessages(t *testing.T) {
	runWithFixture(t, slacktest.Options{PageSize: 2, NoRetries: true}, func(t *testing.T, f *fixture) {
		root, direct := f.sendMessage("", mention+" old"), f.slack.GetDirectChannel(alice)
		card := f.sendPost(chat.Post{Destination: chat.Destination{User: alice}, Text: "held"})
		since := f.simulateDowntime()
		for _, n := range []string{"1", "2", "3"} {
			f.sendMessage("", mention+" top "+n)
			f.sendMessage(root, "reply "+n)
			f.sendPost(chat.Post{Destination: newDestination(root), Text: "ours"})
			f.slack.SendMessage(slacktest.UserMessage{Channel: direct, User: alice, Text: "direct " + n, Thread: map[string]string{"2": card.ID}[n]})
		}
		f.slack.EditMessage(launch, f.sendMessage("", "tpo 4"), "top 4")
		f.app = f.openApp()

		assert.Equal(t, []string{"top 1", "top 2", "top 3", "top 4"}, f.listMessageTexts(newDestination(""), since))
		assert.Equal(t, []string{"reply 1", "reply 2", "reply 3"}, f.listMessageTexts(newDestination(root), since))
		assert.Equal(t, []string{"old", "reply 1", "reply 2", "reply 3"}, f.listMessageTexts(newDestination(root), time.Time{}))
		assert.Equal(t, []string{"direct 1", "direct 2", "direct 3"}, f.listMessageTexts(chat.Destination{User: alice}, since))
		assert.Empty(t, f.listMessageTexts(newDestination("1.000001"), since), "a deleted thread")
	})
}

func TestListMessages_ToleratesUnknownBlocks(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoRetries: true}, func(t *testing.T, f *fixture) {
		f.slack.PutUser(slacktest.User{ID: "U0OTHERBOT", Bot: true})
		root, since := f.sendMessage("", "root"), f.simulateDowntime()
		for _, block := range []string{
			`{"type":"actions","elements":[{"type":"new"}]}`, `{"type":"context","elements":[{"type":"new"}]}`, `{"type":"table","rows":[[{"type":"new"}]]}`,
		} {
			for _, thread := range []string{"", root} {
				f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: thread, User: "U0OTHERBOT", Text: "x", Blocks: []byte("[" + block + "]")})
			}
		}
		f.sendMessage("", "missed")
		post := chat.Post{Key: "k", Destination: newDestination(root), Text: "answer"}
		f.sendPost(post)
		assert.Equal(t, []string{"missed"}, f.listMessageTexts(newDestination(""), since))
		_, found, err := f.app.FindPost(t.Context(), post, since)
		require.NoError(t, err)
		assert.True(t, found)
	})
}

func TestListUpdatedThreads_ReadsOnlyTopLevelPages(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoRetries: true}, func(t *testing.T, f *fixture) {
		sendMessage := func(thread string) string {
			return f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Thread: thread, Text: "x", SkipEvent: true})
		}
		oldestRoot := sendMessage("")
		var known []string
		for range 3000 {
			known = append(known, sendMessage(""))
			sendMessage(known[len(known)-1])
		}
		slices.Reverse(known)
		untracked := sendMessage("")
		since := f.simulateDowntime()
		for _, thread := range []string{untracked, known[2000], known[7], oldestRoot} {
			sendMessage(thread)
		}
		updatedThreads, err := f.app.ListUpdatedThreads(t.Context(), launch, known, since)
		require.NoError(t, err)
		assert.Equal(t, []string{known[7], known[2000], untracked, oldestRoot}, updatedThreads)
		assert.Equal(t, 4, f.slack.CountCalls("conversations.history"))

		updatedThreads, err = f.app.ListUpdatedThreads(t.Context(), launch, nil, since)
		require.NoError(t, err)
		assert.Equal(t, []string{untracked, known[7], known[2000], oldestRoot}, updatedThreads, "old threads are found without being known")
	})
}

func TestListUpdatedThreads_LimitsPagesOfOldMessages(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoRetries: true, PageSize: 1}, func(t *testing.T, f *fixture) {
		var roots []string
		for range 60 {
			roots = append(roots, f.sendMessage("", "old"))
		}
		since := f.simulateDowntime()
		for range 5 {
			f.sendMessage("", "new")
		}
		f.sendMessage(roots[10], mention+" go")
		threads, err := f.app.ListUpdatedThreads(t.Context(), launch, []string{roots[30], roots[9]}, since)
		require.NoError(t, err)
		assert.Equal(t, []string{roots[9], roots[10]}, threads, "a known thread beyond the limit may have replies")
		assert.Equal(t, 55, f.slack.CountCalls("conversations.history"))
	})
}

func TestBackfill_AdaptsRateAndYieldsToLiveCalls(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		root := f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: "go", SkipEvent: true})
		since := f.simulateDowntime()
		f.slack.SetRateLimit("conversations.replies", 10, 20*time.Minute)
		readBackfill := func() error {
			// Each delay exceeds this deadline, so the app returns it and does not sleep.
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := f.app.ListMessages(ctx, newDestination(root), since)
			return err
		}
		findPost := func() error {
			_, _, err := f.app.FindPost(t.Context(), chat.Post{Key: "k", Destination: newDestination(root)}, since)
			return err
		}
		for range 10 {
			require.NoError(t, readBackfill())
		}
		assert.Equal(t, 20*time.Minute, requireErrorCode(t, chat.Throttled, readBackfill()))
		assert.Equal(t, 20*time.Minute, requireErrorCode(t, chat.Throttled, findPost()))
		delay := requireErrorCode(t, chat.Throttled, readBackfill())
		assert.Greater(t, delay, 20*time.Minute, "the live call has priority")

		synctest.Sleep(delay)
		require.NoError(t, readBackfill())
		assert.Equal(t, 150*time.Second, requireErrorCode(t, chat.Throttled, readBackfill()), "8 calls per window, of the 10 allowed")
		require.NoError(t, findPost(), "a live call is not delayed")
		assert.Equal(t, 13, f.slack.CountCalls("conversations.replies"))
	})
}

func TestHistory_MarksHandledRequests(t *testing.T) {
	runWithFixture(t, slacktest.Options{PageSize: 2}, func(t *testing.T, f *fixture) {
		acknowledged, answered, unhandled := f.sendMessage("", mention+" a"), f.sendMessage("", mention+" b"), f.sendMessage("", mention+" c")
		require.NoError(t, f.app.AcknowledgeMessage(t.Context(), newDestination(""), acknowledged))
		f.slack.AddReaction(launch, unhandled, bob, "eyes")
		f.slack.AddReaction(launch, unhandled, slacktest.BotUser, "tada")
		reply := f.sendPost(chat.Post{Key: "a", Destination: newDestination(answered), Text: "answer"})
		upload := f.sendPost(chat.Post{Key: "b", Destination: newDestination(answered), Code: longDiff})
		direct := f.sendPost(chat.Post{Key: "c", Destination: chat.Destination{User: alice}, Text: "held"})
		listMessages := func(destination chat.Destination) []chat.Message {
			messages, err := f.app.ListMessages(t.Context(), destination, time.Time{})
			require.NoError(t, err)
			return messages
		}

		var flags [][2]bool
		for _, message := range listMessages(newDestination("")) {
			flags = append(flags, [2]bool{message.Acknowledged, message.HasReplies})
		}
		assert.Equal(t, [][2]bool{{true, false}, {false, true}, {false, false}}, flags)

		ownPosts := slices.Concat(listMessages(newDestination(answered))[1:], listMessages(chat.Destination{User: alice}))
		for i := range ownPosts {
			assert.WithinDuration(t, time.Now(), ownPosts[i].At, time.Second)
			ownPosts[i].At = time.Time{}
		}
		assert.Equal(t, []chat.Message{
			{App: "slack", Channel: launch, ID: reply.ID, Thread: answered, OwnPost: true},
			{App: "slack", Channel: launch, ID: upload.ID, Thread: answered, OwnPost: true},
			{App: "slack", ID: direct.ID, OwnPost: true},
		}, ownPosts)
	})
}
