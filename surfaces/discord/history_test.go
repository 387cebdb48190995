package discord_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestListMessages_ReturnsAllPagesInOrder(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		for _, count := range []int{0, 99, 100, 101, 250} {
			destination := Destination{Channel: f.channel, Thread: f.createThread()}
			synctest.Sleep(time.Second)
			since := time.Now()
			synctest.Sleep(time.Second)
			for i := range count {
				f.SendMessage(Message{Channel: destination.Thread, Author: f.bob, Content: strconv.Itoa(i)})
			}
			recent, err := f.app.ListMessages(t.Context(), destination, since)
			require.NoError(t, err)
			require.Len(t, recent, count)
			for i, message := range recent {
				require.Equal(t, strconv.Itoa(i), message.Text)
			}
			all, err := f.app.ListMessages(t.Context(), destination, time.Time{})
			require.NoError(t, err)
			require.Len(t, all, count+1)
			assert.Equal(t, destination.Thread, all[0].ID, "the first message is in the parent channel")
		}
	})
}

func TestListMessages_FailsForUnreadableHistory(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		destination := Destination{Channel: f.channel, Thread: f.sendMention("no thread yet")}
		f.InjectFault(discordtest.RouteHistory, 1, Fault{Status: http.StatusTooManyRequests, RetryAfter: time.Millisecond})
		messages, err := f.app.ListMessages(t.Context(), destination, time.Time{})
		require.NoError(t, err)
		assert.Len(t, messages, 1)

		f.InjectFault(discordtest.RouteHistory, 1, Fault{Status: http.StatusBadGateway})
		_, err = f.app.ListMessages(t.Context(), destination, time.Time{})
		require.Error(t, err)

		f.ChangeChannel(f.channel, func(c *Channel) { c.Overwrites[1].Deny = discordtest.ReadHistory })
		_, err = f.app.ListMessages(t.Context(), Destination{Channel: f.channel}, time.Time{})
		assertErrorCode(t, chat.ChannelUnavailable, err)
	})
}

func TestListUpdatedThreads_FindsActiveAndArchivedThreads(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		createThread := func(settings Channel) string {
			synctest.Sleep(time.Second)
			archived := settings.Archived
			settings.Archived = false
			id := f.PutChannel(settings)
			f.SendMessage(Message{Channel: id, Author: f.alice, Content: "hi"})
			f.ChangeChannel(id, func(c *Channel) { c.Archived = archived })
			return id
		}
		active, archived := Channel{Type: discordtest.PublicThread, Parent: f.channel}, Channel{Type: discordtest.PublicThread, Parent: f.channel, Archived: true}
		unchangedIDs := []string{createThread(active)}
		for range 300 {
			unchangedIDs = append(unchangedIDs, createThread(archived))
		}
		since := time.Now().Add(time.Millisecond)
		expected := []string{createThread(active)}
		for range 120 {
			expected = append(expected, createThread(archived))
		}
		unknown := createThread(active)
		other := f.PutChannel(Channel{Name: "other"})
		otherThread := createThread(Channel{Type: discordtest.PublicThread, Parent: other})
		createThread(Channel{Type: discordtest.PrivateThread, Parent: f.channel, Members: []string{f.Bot}})
		f.connectApp()

		updatedIDs, err := f.app.ListUpdatedThreads(t.Context(), f.channel, append(unchangedIDs, expected...), since)
		require.NoError(t, err)
		assert.Equal(t, append(expected, unknown), updatedIDs)
		assert.Equal(t, 2, f.GetCallCounts()["GET /channels/{channel_id}/threads/archived/public"])

		updatedIDs, err = f.app.ListUpdatedThreads(t.Context(), other, nil, since)
		require.NoError(t, err)
		assert.Equal(t, []string{otherThread}, updatedIDs)
		assert.Equal(t, 1, f.GetCallCounts()[discordtest.RouteActiveThreads], "one list serves every channel")

		f.SendMessage(Message{Channel: unchangedIDs[0], Author: f.alice, Content: "hi", Missed: true})
		f.Disconnect(4009)
		f.waitForConnection(2)
		updatedIDs, err = f.app.ListUpdatedThreads(t.Context(), f.channel, nil, since)
		require.NoError(t, err)
		assert.Contains(t, updatedIDs, unchangedIDs[0], "a new session invalidates the cached list")
	})
}

func TestHistoryShowsHandledRequests(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		acknowledged, answered := f.sendMention("one"), f.sendMention("two")
		unhandled := f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: "three", Extra: `"reactions":[{"me":false,"emoji":{"name":"👀"}}]`})
		require.NoError(t, f.app.AcknowledgeMessage(t.Context(), Destination{Channel: f.channel}, acknowledged))
		f.SendMessage(Message{Channel: f.channel, Author: f.Bot, Type: 18, Content: "thread created"})
		f.SendMessage(Message{Channel: f.channel, Author: f.PutMember(Member{Name: "Monitor", Bot: true}), Content: "alert"})

		for _, destination := range []Destination{{Channel: f.channel}, {Channel: f.channel, Thread: answered}, {User: f.alice}} {
			receipt := f.sendPost(Post{Destination: destination, Text: "answer"})
			messages, err := f.app.ListMessages(t.Context(), destination, time.Time{})
			require.NoError(t, err)
			require.NotEmpty(t, messages)
			actual := messages[len(messages)-1]
			assert.WithinDuration(t, time.Now(), actual.At, time.Minute)
			assert.Equal(t, chat.Message{App: "discord", Channel: destination.Channel, Thread: destination.Thread, ID: receipt.ID, At: actual.At, OwnPost: true}, actual)
		}

		messages, err := f.app.ListMessages(t.Context(), Destination{Channel: f.channel}, time.Time{})
		require.NoError(t, err)
		require.Len(t, messages, 4)
		for index, id := range []string{acknowledged, answered, unhandled} {
			assert.Equal(t, id, messages[index].ID)
			assert.Equal(t, id == acknowledged, messages[index].Acknowledged)
			assert.Equal(t, id == answered, messages[index].HasReplies)
		}
	})
}

func TestHistoryAndFindUsePlatformTime(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{ClockSkew: skew})
				f.connectApp()
				assert.WithinDuration(t, time.Now().Add(skew), f.app.GetPlatformTime(), time.Minute)

				since, destination := f.app.GetPlatformTime(), Destination{Channel: f.channel}
				mention, post := f.sendMention("go"), f.buildPart(destination, "answer")
				expected, err := f.app.SendPost(t.Context(), post)
				require.NoError(t, err)
				actual, _, err := f.app.FindPost(t.Context(), post, since)
				require.NoError(t, err)
				assert.Equal(t, expected, actual)
				messages, err := f.app.ListMessages(t.Context(), destination, since)
				require.NoError(t, err)
				require.Len(t, messages, 2)
				assert.Equal(t, mention, messages[0].ID)
			})
		})
	}
}
