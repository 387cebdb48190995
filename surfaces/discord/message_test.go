package discord_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

// receiveLiveAndFromHistory sends message and returns the received value, after asserting that
// ListMessages returns the same.
func (f *fixture) receiveLiveAndFromHistory(message Message) chat.Message {
	f.Helper()
	isLive := f.waitForMessage(f.SendMessage(message))
	destination := Destination{Channel: isLive.Channel, Thread: isLive.Thread}
	if isLive.Channel == "" {
		destination = Destination{User: message.Author}
	}
	history, err := f.app.ListMessages(f.Context(), destination, isLive.At.Add(-time.Nanosecond))
	require.NoError(f, err)
	assert.Equal(f, []chat.Message{isLive}, history)
	return isLive
}

func TestReceive_MentionsBotOnlyForBotOrManagedRole(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		shared := f.PutRole(discordtest.Role{Name: "Bots"})
		f.ChangeMember(f.Bot, func(m *Member) { m.Roles = append(m.Roles, shared) })
		others := f.PutRole(discordtest.Role{Name: "Roomgate", ManagedBy: f.PutMember(Member{Name: "Rival", Bot: true})})
		f.connectApp()
		for _, c := range []struct {
			input, text string
			mentionsBot bool
		}{
			{"<@&" + f.BotRole + "> status?", "status?", true},
			{"<@" + f.Bot + "> status?", "status?", true},
			{"<@!" + f.Bot + ">status?", "status?", true},
			{"what is <@&" + f.BotRole + "> the plan " + f.FormatMention(), "what is the plan", true},
			{f.FormatMention(), "", true},
			{"<@&" + shared + "> status?", "@Bots status?", false},
			{"<@&" + others + "> status?", "@Roomgate status?", false},
			{"<@&" + f.Guild + "> status?", "@everyone status?", false},
			{"@everyone @here status?", "@everyone @here status?", false},
		} {
			actual := f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: c.input})
			assert.Equal(t, c.text, actual.Text, c.input)
			assert.Equal(t, c.mentionsBot, actual.MentionsBot, c.input)
		}

		renewed := f.PutRole(discordtest.Role{Name: "Roomgate", ManagedBy: f.Bot})
		assert.True(t, f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: "<@&" + renewed + "> hi"}).MentionsBot)
	})
}

func TestReceive_ConvertsTokensToDisplayText(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		const unknownUser = "1000000000000000777"
		actual := f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: fmt.Sprintf(
			"%s ask <@%s> and <@%s> in <#%s> <:ship:123> <a:wave:4> `<@%s>`", f.FormatMention(), f.bob, unknownUser, f.channel, f.bob)})
		assert.Equal(t, "ask @Bob and @"+unknownUser+" in #launch :ship: :wave: `<@"+f.bob+">`", actual.Text)
		assert.Equal(t, []chat.Mention{{Text: "@Bob"}, {Text: "@" + unknownUser, Account: newAccount(unknownUser)}}, actual.Mentions)
	})
}

func TestReceive_IgnoresSystemAndBotMessages(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		thread := f.createThread()
		f.waitForMessage(thread)
		sendMessage := func(message Message) {
			message.Channel, message.Content = thread, f.FormatMention()+" Launch plan"
			f.SendMessage(message)
		}
		for kind := 1; kind < 70; kind++ {
			if kind != 19 {
				sendMessage(Message{Author: f.alice, Type: kind})
			}
		}
		sendMessage(Message{Author: f.Bot})
		sendMessage(Message{Author: f.PutMember(Member{Name: "Rival", Bot: true})})
		sendMessage(Message{Author: f.alice, Extra: `"webhook_id":"1"`})
		f.SendMessage(Message{Channel: thread, Author: f.alice, Extra: `"sticker_items":[{"id":"1"}]`})
		f.RedeliverMessage("MESSAGE_UPDATE", f.channel, thread)
		f.waitForMessage(f.SendMessage(Message{Channel: thread, Author: f.alice, Content: "go on"}))

		history, err := f.app.ListMessages(t.Context(), Destination{Channel: f.channel, Thread: thread}, time.Time{})
		require.NoError(t, err)
		require.Len(t, history, 3)
		assert.True(t, history[1].OwnPost)
		history[0].HasReplies = false
		assert.Equal(t, []chat.Message{history[0], history[2]}, f.spy.getRecord().messages)
	})
}

func TestReceive_ToleratesUnknownFieldsAndFrames(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		var ids []string
		for _, extra := range []string{
			`"components":[{"type":16}]`,
			`"components":[{"type":17,"components":[{"type":10,"content":"x"},{"type":999}]}],"flags":32768`,
			`"poll":{"answers":[1]},"nonce":12345,"interaction_metadata":{"type":99},"channel_type":99`,
			`"embeds":[{"type":"unknown_type","fields":null}],"referenced_message":{"components":[{"type":17}]}`,
		} {
			ids = append(ids, f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: f.FormatMention() + " odd", Extra: extra}))
		}
		// A field of an unexpected type must not fail its message or its page.
		ids = append(ids, f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: f.FormatMention() + " odd", Extra: `"embeds":[{"title":7}]`}))
		for _, frame := range []string{`not JSON`, `{"op":99}`, `{"op":0,"t":"NEW_EVENT","s":2,"d":[]}`, `{"op":0,"t":"MESSAGE_CREATE","s":2,"d":null}`, `{"op":0,"t":"INTERACTION_CREATE","s":2,"d":7}`} {
			f.SendFrame(frame)
		}
		ids = append(ids, f.sendMention("plain"))

		history, err := f.app.ListMessages(t.Context(), Destination{Channel: f.channel}, time.Time{})
		require.NoError(t, err)
		require.Len(t, history, len(ids))
		for i, id := range ids {
			assert.Equal(t, history[i], f.waitForMessage(id))
		}
		assert.Equal(t, 1, f.GetConnectionCounts().Opened)
	})
}

func TestReceive_ConvertsForwardsAndRepliesToQuotes(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		thread := f.createThread()

		forward := f.receiveLiveAndFromHistory(Message{Channel: thread, Author: f.alice, Forwarded: f.FormatMention() + " disk is full", Files: []discordtest.File{{Name: "df.txt", Content: []byte("100%")}}})
		assert.Empty(t, forward.Text)
		assert.False(t, forward.MentionsBot, "a forwarded mention is not the sender's")
		assert.Equal(t, []chat.Quote{{Text: "disk is full", Forwarded: true}}, forward.Quotes)
		content, err := f.app.ReadFile(t.Context(), forward.Files[0], 100)
		require.NoError(t, err)
		assert.Equal(t, "100%", string(content))

		direct := f.receiveLiveAndFromHistory(Message{Author: f.alice, Forwarded: "disk is full"})
		assert.Empty(t, direct.Thread, "a forward is not a reply")
		assert.Len(t, direct.Quotes, 1)
		assert.Equal(t, direct.ID, f.receiveLiveAndFromHistory(Message{Author: f.alice, Content: "and this", ReplyTo: direct.ID}).Thread)

		alert := f.SendMessage(Message{Channel: f.channel, Author: f.PutMember(Member{Name: "Pager", Bot: true}),
			Extra: `"embeds":[{"title":"Disk","description":"is full","fields":[{"name":"Host","value":"db1"}]}]`})
		reply := f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: f.FormatMention() + " why?", ReplyTo: alert})
		assert.Empty(t, reply.Thread, "a reply does not start a thread")
		assert.Equal(t, []chat.Quote{{Author: "Pager", Text: "Disk\nis full\nHost: db1"}}, reply.Quotes)

		own := f.sendPost(Post{Destination: Destination{Channel: f.channel}, Text: "hello"})
		mentioningReply := f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: "more", ReplyTo: own.ID, MentionsAuthor: true})
		assert.True(t, mentioningReply.MentionsBot)
		assert.Equal(t, "hello", mentioningReply.Quotes[0].Text)

		f.DeleteMessage(f.channel, alert)
		assert.Empty(t, f.receiveLiveAndFromHistory(Message{Channel: f.channel, Author: f.alice, Content: "gone", ReplyTo: alert}).Quotes)
	})
}

func TestReadFile_AppliesLimitAndRefreshesURL(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		message := f.waitForMessage(f.SendMessage(Message{Author: f.alice, Files: []discordtest.File{{Name: "my log.txt", Type: "text/plain; charset=utf-8", Content: []byte("0123456789")}}}))
		f.stop()
		file := message.Files[0]
		assert.Equal(t, chat.File{Name: "my log.txt", Type: "text/plain", Size: 10, Ref: file.Ref}, file)

		synctest.Sleep(25 * time.Hour)
		content, err := f.app.ReadFile(t.Context(), file, 4)
		require.NoError(t, err)
		assert.Equal(t, "01234", string(content))

		f.DeleteMessage(f.GetDirectChannel(f.alice), message.ID)
		_, err = f.app.ReadFile(t.Context(), file, 4)
		assertErrorCode(t, chat.DestinationNotFound, err)

		// The in-memory transport sends requests for every host to the fake server, which counts them.
		callCounts := f.GetCallCounts()
		file.Ref = "1 2 3 https://other.invalid/api/v10/users/@me"
		_, err = f.app.ReadFile(t.Context(), file, 4)
		assertErrorCode(t, chat.DestinationNotFound, err)
		assert.Equal(t, callCounts, f.GetCallCounts())
	})
}

func TestReceive_IgnoresOtherChannelsAndPrivateThreads(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		archived := f.PutChannel(Channel{Type: discordtest.PublicThread, Parent: f.channel, Archived: true})
		f.connectApp()
		other := f.PutChannel(Channel{Name: "other"})
		private := f.PutChannel(Channel{Type: discordtest.PrivateThread, Parent: f.channel, Members: []string{f.alice, f.Bot}})
		for _, channel := range []string{other, f.PutChannel(Channel{Type: discordtest.PublicThread, Parent: other}), private} {
			f.SendMessage(Message{Channel: channel, Author: f.alice, Content: f.FormatMention() + " hi"})
		}
		f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: f.FormatMention() + " hi", Extra: `"guild_id":"42"`})
		f.waitUntil("the lock reaction", func() bool { return len(f.ListMessages(private)[0].Reactions) == 1 })

		// The app receives no event for this thread, and the first lookup fails.
		f.SetEventLoss(true)
		f.ChangeChannel(archived, func(c *Channel) { c.Archived = false })
		f.SetEventLoss(false)
		f.InjectFault(discordtest.RouteChannel, 1, Fault{Status: http.StatusBadGateway})
		actual := f.waitForMessage(f.SendMessage(Message{Channel: archived, Author: f.alice, Content: "back again"}))
		assert.Equal(t, Destination{Channel: f.channel, Thread: archived}, Destination{Channel: actual.Channel, Thread: actual.Thread})
		f.stop()
		assert.Len(t, f.spy.getRecord().messages, 1)
	})
}

func TestReceive_PreservesThreadOrderAfterFailedCommits(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		var isFailing atomic.Bool
		isFailing.Store(true)
		f.spy.setCommitHook(func(_ context.Context, subject any) error {
			switch message, _ := subject.(chat.Message); {
			case message.Text == "start" && isFailing.Load():
				return errors.New("the disk is full")
			case message.Text == "invalid":
				return chat.ErrInvalid
			}
			return nil
		})
		expected := []string{f.createThread()}
		f.SendMessage(Message{Channel: expected[0], Author: f.alice, Content: "invalid"})
		for i := range 200 {
			expected = append(expected, f.SendMessage(Message{Channel: expected[0], Author: f.alice, Content: strings.Repeat("x", i+1)}))
		}
		f.flushEvents()
		f.waitUntil("MarkDisconnected", func() bool { return !f.spy.getRecord().isConnected })
		f.spy.clearRecord()
		isFailing.Store(false)
		f.waitForMessage(expected[len(expected)-1])

		var actual []string
		var last time.Time
		for _, message := range f.spy.getRecord().messages {
			assert.True(t, message.At.After(last))
			actual, last = append(actual, message.ID), message.At
		}
		assert.Equal(t, expected, actual)
		assert.True(t, f.spy.getRecord().isConnected)
	})
}

func TestRun_CommitsPendingMessagesAtShutdown(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		f.spy.setCommitHook(func(_ context.Context, subject any) error {
			for message, _ := subject.(chat.Message); message.Text == "first ever" && f.spy.getRecord().isConnected; {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		id := f.SendMessage(Message{Author: f.alice, Content: "first ever"})
		f.flushEvents()
		f.stop()
		assert.Equal(t, id, f.spy.getRecord().messages[1].ID)
	})
}
