package teams_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func (fixture *appFixture) getFinder() chat.Finder {
	require.Implements(fixture, (*chat.Finder)(nil), fixture.teamsApp)
	return fixture.teamsApp.(chat.Finder)
}

// findPost returns the zero receipt if post is not found.
func (fixture *appFixture) findPost(post chat.Post, since time.Time) chat.Receipt {
	fixture.Helper()
	part := fixture.SplitPost(post)[0]
	part.Key = post.Key
	receipt, found, err := fixture.getFinder().FindPost(fixture.Context(), part, since)
	require.NoError(fixture, err)
	require.Equal(fixture, receipt.ID != "", found)
	return receipt
}

func TestFindLocatesEachKindOfChannelPost(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const richText = "# Plan\n\n1. **a** < b & `c`\n   - [docs](https://docs.example/é?a=1&b=2) 🚀\n\n> snake_case *x* \\ !\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```go\nif a < b {}\n```"
		for _, format := range []string{"markdown", "extendedmarkdown"} {
			for _, omitCardIDs := range []bool{false, true} {
				fixture := newAppFixture(t, teamstest.Options{OmitCardIDs: omitCardIDs}, func(s *teams.Settings) { s.TextFormat = format })
				since := time.Now()
				for _, thread := range []string{"", fixture.receiveMessage(fixture.newMentionActivity("hi")).ID} {
					for index, post := range []chat.Post{
						{Author: "@writer", Text: richText},
						{Author: "@writer", Text: richText, Plain: true},
						{Author: "@writer", Code: "-a\n+b\n"},
						{Text: "+1"}, {Text: "-1"}, {Text: "👍"}, {Text: "👎"},
						{Text: "[docs](https://one.example/)"}, {Text: "[docs](https://two.example/)"},
						{SystemText: "Stopped."},
						{Author: "@writer", Text: richText, Buttons: confirmButtons},
					} {
						post.Key, post.Destination = fmt.Sprint("key-", thread, index), chat.Destination{Channel: fixture.channel, Thread: thread}
						require.Zero(t, fixture.findPost(post, since), "%+v", post)
						expected := fixture.sendPost(post)
						fixture.restartApp()
						require.Equal(t, expected, fixture.findPost(post, since), "%+v", post)
					}
				}
			}
		}
	})
}

func TestFindSkipsSimilarPosts(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		since, destination := time.Now(), chat.Destination{Channel: fixture.channel}
		for _, text := range []string{"+1", "👍", "[docs](https://one.example/)"} {
			fixture.sendPost(chat.Post{Key: "sent", Destination: destination, Text: text})
		}
		fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: fixture.channel, Text: "typed by a person"}))
		fixture.restartApp()
		for _, text := range []string{"-1", "👎", "[docs](https://two.example/)", "typed by a person"} {
			assert.Zero(t, fixture.findPost(chat.Post{Key: "unsent", Destination: destination, Text: text}, since), text)
		}
		assert.Zero(t, fixture.findPost(chat.Post{Key: "unsent", Destination: destination, Text: "+1"}, since.Add(time.Hour)), "the post predates since")
	})
}

func TestFindMatchesCardByKey(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		since := time.Now()
		card := chat.Post{Key: "first", Destination: chat.Destination{Channel: fixture.channel}, SystemText: "Ship?", Buttons: confirmButtons}
		expected := fixture.sendPost(card)
		fixture.restartApp()
		identical := card
		identical.Key = "second"
		assert.Zero(t, fixture.findPost(identical, since))
		card.Buttons, card.Outcome = nil, "Confirmed by Alice."
		assert.Equal(t, expected, fixture.findPost(card, since), "the card was closed after the attempt")
	})
}

func TestIdenticalPostsNeverClaimTheSameMessage(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		since := time.Now()
		newPost := func(key string) chat.Post {
			return chat.Post{Key: key, Destination: chat.Destination{Channel: fixture.channel}, Text: "Done."}
		}
		recorded := fixture.sendPost(newPost("recorded"))
		assert.Zero(t, fixture.findPost(newPost("other"), since), "the receipt is returned but not yet recorded")
		fixture.engine.recordedPosts.Store(fixture.channel+" "+recorded.ID, true)
		unrecorded := fixture.sendPost(newPost("key-0"))
		fixture.restartApp()

		var ownerKeys []string
		var mu sync.Mutex
		var group sync.WaitGroup
		for index := range 8 {
			group.Go(func() {
				key := fmt.Sprint("key-", index)
				if receipt := fixture.findPost(newPost(key), since); receipt.ID != "" {
					assert.Equal(t, unrecorded, receipt)
					mu.Lock()
					defer mu.Unlock()
					ownerKeys = append(ownerKeys, key)
				}
			})
		}
		group.Wait()
		require.Len(t, ownerKeys, 1)
		fixture.restartApp()
		assert.Zero(t, fixture.findPost(newPost("other"), since), "the claim survives a restart")
		assert.Equal(t, unrecorded, fixture.findPost(newPost(ownerKeys[0]), since))
	})
}

func TestFindWaitsForIdenticalPostInFlight(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		stored, respond := make(chan struct{}), make(chan struct{})
		fixture := newAppFixture(t, teamstest.Options{After: func(call teamstest.Call) *teamstest.Reply {
			if call.Name == "send" {
				close(stored)
				<-respond
			}
			return nil
		}})
		finder, since := fixture.getFinder(), time.Now()
		unresolved := chat.Post{Key: "unresolved", Destination: chat.Destination{Channel: fixture.channel}, Text: "Done"}
		var group sync.WaitGroup
		group.Go(func() {
			fixture.sendPost(chat.Post{Key: "in-flight", Destination: unresolved.Destination, Text: "Done"})
		})
		<-stored
		_, found, err := finder.FindPost(t.Context(), fixture.SplitPost(unresolved)[0], since)
		close(respond)
		group.Wait()
		assert.False(t, found)
		requireErrorCode(t, chat.Throttled, err)
		assert.Zero(t, fixture.findPost(unresolved, since))
	})
}

func TestConcurrentFindsShareGraphRequests(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const postCount = 40
		fixture := newAppFixture(t, teamstest.Options{Latency: 20 * time.Millisecond})
		since := time.Now()
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		posts, receipts := make([]chat.Post, postCount), make([]chat.Receipt, postCount)
		var group sync.WaitGroup
		for index := range posts {
			posts[index] = chat.Post{Key: fmt.Sprint("key-", index), Destination: chat.Destination{Channel: fixture.channel, Thread: fixture.newMentionActivity("hi").ID}, Text: "Done."}
			group.Go(func() { receipts[index] = fixture.sendPost(posts[index]) })
		}
		group.Wait()
		fixture.restartApp()
		for index, post := range posts {
			group.Go(func() { assert.Equal(t, receipts[index], fixture.findPost(post, since)) })
		}
		group.Wait()
		assert.Less(t, fixture.server.GetCallCount("graph-threads")+fixture.server.GetCallCount("graph-replies"), postCount/4)
	})
}

func TestFindResumesAfterItsTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var onRead atomic.Pointer[func()]
		fixture := newAppFixture(t, teamstest.Options{After: func(call teamstest.Call) *teamstest.Reply {
			if call.Name == "graph-threads" {
				if hook := onRead.Swap(nil); hook != nil {
					(*hook)()
				}
			}
			return nil
		}})
		finder, since := fixture.getFinder(), time.Now()
		post := chat.Post{Key: "late", Destination: chat.Destination{Channel: fixture.channel}, Text: "Done"}
		ctx, cancel := context.WithCancel(t.Context())
		respond := make(chan struct{})
		onRead.Store(new(func() {
			cancel()
			<-respond
		}))
		_, _, err := finder.FindPost(ctx, post, since)
		requireErrorCode(t, chat.Throttled, err)

		// The post arrives after Graph built the first response.
		expected := fixture.sendPost(post)
		for range 120 {
			fixture.newMentionActivity("a later thread")
		}
		time.Sleep(chat.CallTimeout)
		close(respond)
		_, _, err = finder.FindPost(t.Context(), post, since)
		requireErrorCode(t, chat.Throttled, err)
		assert.Equal(t, expected, fixture.findPost(post, since))
		assert.Equal(t, 1+3, fixture.server.GetCallCount("graph-threads"))
	})
}

func TestFindReportsNotFoundWhereGraphCannotBeRead(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		since := time.Now()
		for _, destination := range []chat.Destination{{User: fixture.alice}, {Channel: fixture.channel, Thread: "1"}, {Channel: "19:unknown@thread.tacv2"}} {
			assert.Zero(t, fixture.findPost(chat.Post{Key: "key", Destination: destination, Text: "Done"}, since))
		}
		post := chat.Post{Key: "key", Destination: chat.Destination{Channel: fixture.channel}, Text: "Done"}
		require.NoError(t, fixture.server.RevokePermission(fixture.channel, "ChannelMessage.Read.Group"))
		assert.Zero(t, fixture.findPost(post, since))

		fixture = newAppFixture(t, teamstest.Options{Before: newReplyHook(teamstest.NewErrorReply(http.StatusBadGateway, ""), "graph-threads")})
		post.Destination.Channel = fixture.channel
		_, _, err := fixture.getFinder().FindPost(t.Context(), post, since)
		requireErrorCode(t, chat.Unavailable, err)
	})
}
