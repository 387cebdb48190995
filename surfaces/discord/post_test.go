package discord_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestSendPost_CreatesOrReusesThread(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(f *fixture, id string){
		"nobody":   func(*fixture, string) {},
		"a person": func(f *fixture, id string) { f.StartThread(f.channel, id) },
		"the app, with the response lost": func(f *fixture, id string) {
			f.InjectFault(discordtest.RouteStartThread, 1, Fault{Applied: true})
			_, err := f.app.SendPost(f.Context(), f.buildPart(Destination{Channel: f.channel, Thread: id}, "answer"))
			assertErrorCode(f.TB, chat.Unavailable, err)
		},
		"and it is archived": func(f *fixture, id string) {
			f.PutChannel(Channel{ID: id, Type: discordtest.PublicThread, Parent: f.channel, Archived: true})
			f.InjectFault(discordtest.RoutePost, 1, Fault{Status: http.StatusBadRequest, Code: 50083})
		},
		"and its first message is deleted": func(f *fixture, id string) {
			f.StartThread(f.channel, id)
			f.DeleteMessage(f.channel, id)
		},
		"and AutoMod rejects its name": func(f *fixture, _ string) {
			f.InjectFault(discordtest.RouteStartThread, 1, Fault{Status: http.StatusBadRequest, Code: 200001})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				id := f.sendMention("go")
				prepare(f, id)
				receipt := f.sendPost(Post{Destination: Destination{Channel: f.channel, Thread: id}, Title: strings.Repeat("🚀\n", 200), Text: "answer"})
				assert.Equal(t, id, receipt.Thread)
				assert.Len(t, f.listPosts(id, "answer"), 1)
				assert.Empty(t, f.listPosts(f.channel, ""))
			})
		})
	}
}

func TestSendPost_UnusableThreadIsDestinationNotFound(t *testing.T) {
	t.Parallel()
	for name, injectFailure := range map[string]func(f *fixture, id string){
		"locked": func(f *fixture, id string) {
			f.ChangeChannel(id, func(c *Channel) { c.Archived, c.Locked = true, true })
		},
		"deleted": func(f *fixture, id string) { f.DeleteChannel(id) },
		"locked, with an archived error code": func(f *fixture, id string) {
			f.ChangeChannel(id, func(c *Channel) { c.Archived, c.Locked = true, true })
			f.InjectFault(discordtest.RoutePost, 1, Fault{Status: http.StatusBadRequest, Code: 50083})
			f.InjectFault(discordtest.RouteUnarchive, 2, Fault{Status: http.StatusForbidden, Code: 50001})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				destination := Destination{Channel: f.channel, Thread: f.sendMention("go")}
				receipt := f.sendPost(Post{Destination: destination, Text: "first"})
				injectFailure(f, destination.Thread)
				_, err := f.app.SendPost(t.Context(), f.buildPart(destination, "second"))
				assertErrorCode(t, chat.DestinationNotFound, err)
				assertErrorCode(t, chat.DestinationNotFound, f.app.EditPost(t.Context(), receipt, f.buildPart(destination, "edited")))
				assert.Empty(t, f.listPosts(f.channel, ""))
			})
		})
	}
}

func TestSendPost_IsNotDuplicatedAfterUnknownOutcome(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		for _, destination := range []Destination{{Channel: f.channel}, {Channel: f.channel, Thread: f.sendMention("go")}, {User: f.alice}} {
			for _, status := range []int{0, 500, 502, 503, 504} {
				// FindPost must distinguish posts with identical text.
				earlier := f.sendPost(Post{Destination: destination, Author: "@writer", Text: "done"})
				post, startedAt := f.buildPart(destination, "done"), time.Now()
				_, found, err := f.app.FindPost(t.Context(), post, startedAt)
				require.NoError(t, err)
				require.False(t, found)

				count, calls := len(f.listPosts(earlier.Channel, "")), f.GetCallCounts()[discordtest.RoutePost]
				f.InjectFault(discordtest.RoutePost, 1, Fault{Status: status, Applied: true})
				_, err = f.app.SendPost(t.Context(), post)
				assertErrorCode(t, chat.OutcomeUnknown, err)
				assert.Equal(t, calls+1, f.GetCallCounts()[discordtest.RoutePost], "the app does not retry a POST")

				repeated, err := f.app.SendPost(t.Context(), post)
				require.NoError(t, err)
				assert.Len(t, f.listPosts(earlier.Channel, ""), count+1)

				synctest.Sleep(time.Hour)
				f.openApp(nil, nil)
				receipt, found, err := f.app.FindPost(t.Context(), post, startedAt)
				require.NoError(t, err)
				assert.True(t, found, "the nonce has expired, so FindPost must use history")
				assert.Equal(t, repeated, receipt)
			}
		}
	})
}

func TestFindPost_PaginatesAndIgnoresCopies(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		startedAt := time.Now()
		for range 230 {
			f.sendMention("noise")
		}
		post := f.splitPost(Post{Destination: Destination{Channel: f.channel}, Code: strings.Repeat("+a line\n", 2000)})[0]
		sent, err := f.app.SendPost(t.Context(), post)
		require.NoError(t, err)
		found, _, err := f.app.FindPost(t.Context(), post, startedAt)
		require.NoError(t, err)
		assert.Equal(t, sent, found)

		f.SendMessage(Message{Channel: f.channel, Author: f.bob, Content: f.listPosts(f.channel, "")[0].Content})
		f.DeleteMessage(f.channel, sent.ID)
		_, isFound, err := f.app.FindPost(t.Context(), post, startedAt)
		require.NoError(t, err)
		assert.False(t, isFound, "a user's copy does not match")
		_, err = f.app.SendPost(t.Context(), post)
		require.NoError(t, err)
		assert.Empty(t, f.listPosts(f.channel, ""), "a deleted post is not recreated")

		f.ChangeChannel(f.channel, func(c *Channel) { c.Overwrites[1].Deny = discordtest.ReadHistory })
		_, _, err = f.app.FindPost(t.Context(), post, startedAt)
		assert.ErrorContains(t, err, "Read Message History", "an empty page does not prove that the post is absent")
	})
}

func TestSendPost_DisablesAllMentions(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var checked atomic.Int32
		f := newFixture(t, Options{After: func(call *discordtest.Call) {
			if call.Posted != nil {
				checked.Add(1)
				assert.Contains(t, string(call.Body), `"allowed_mentions":{"parse":[],"replied_user":false}`, call.Route)
			}
		}})
		f.connectApp()
		text := "@everyone @here <@&" + f.Staff + "> <@" + f.bob + "> the build is red"
		token := f.getPressToken()
		checked.Store(0)
		for _, destination := range []Destination{{Channel: f.channel}, {Channel: f.channel, Thread: f.createThread()}, {User: f.alice}, {Channel: f.channel, User: f.alice}} {
			for _, plain := range []bool{false, true} {
				post := Post{Destination: destination, Token: token, SystemText: text, Author: text, Text: text, Code: text, Outcome: text, Plain: plain}
				if receipt := f.sendPost(post); receipt.ID != "" {
					require.NoError(t, f.app.EditPost(t.Context(), receipt, f.splitPost(post)[0]))
				}
			}
		}
		assert.EqualValues(t, 14, checked.Load())
		assert.Equal(t, 5, strings.Count(discordtest.RenderVisibleText(f.listPosts(f.GetDirectChannel(f.alice), "")[0].Content), text), "the text is unchanged")
	})
}

func TestSplitPost_RespectsLimitAndPreservesCode(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		sources := []string{
			"```" + strings.Repeat("g", 1990) + "\n" + strings.Repeat("λ\n", 2500) + "```",
			"```go\n" + strings.Repeat("λ", 1990) + "\n" + strings.Repeat("μ", 3000) + "\n```",
			"````\n" + strings.Repeat("```λ\n", 900) + "````",
			"```\n" + strings.Repeat("🚀", 3000),
			strings.Repeat("λ_*", 2000),
		}
		for length := 1700; length <= 2002; length += 7 {
			sources = append(sources, "```go\n"+strings.Repeat("λ", length)+"\nμ\n```")
		}
		extractMarkers := func(text string) string {
			return strings.Map(func(r rune) rune {
				if strings.ContainsRune("λμ🚀", r) {
					return r
				}
				return -1
			}, text)
		}
		for _, source := range sources {
			thread := f.sendMention("go")
			f.sendPost(Post{Destination: Destination{Channel: f.channel, Thread: thread}, Author: "@writer", Text: source, Outcome: strings.Repeat("_", 500)})
			var actual string
			for _, message := range f.listPosts(thread, "") {
				assert.Zero(t, strings.Count(message.Content, "```")%2)
				actual += message.Content
			}
			assert.Equal(t, extractMarkers(source), extractMarkers(actual))
		}
	})
}

func TestSendPost_UploadsLongDiffInPrivatePosts(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		diff, token := strings.Repeat("+a line of the change\n", 1000), f.getPressToken()
		for channel, destination := range map[string]Destination{f.GetDirectChannel(f.alice): {User: f.alice}, f.channel: {Channel: f.channel, User: f.alice}} {
			f.sendPost(Post{Destination: destination, Token: token, SystemText: "The full change.", Code: diff})
			posts := f.listPosts(channel, "")
			files := posts[len(posts)-1].Files
			require.Len(t, files, 1)
			assert.Equal(t, diff, string(files[0].Content))
		}
	})
}

func TestEditPost_ClosesCardInArchivedThread(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		card := Post{Destination: Destination{Channel: f.channel, Thread: f.sendMention("go")}, Text: "Which?"}
		for i := range 10 {
			card.Buttons = append(card.Buttons, chat.Button{Action: chat.Action(fmt.Sprint("option-", i)), Target: uuid.NewString(), Label: strings.Repeat("🚀", 75)})
		}
		receipt := f.sendPost(card)
		assert.Len(t, f.waitForPost(receipt.Channel, "Which?").Buttons, 10)

		f.ChangeChannel(receipt.Channel, func(c *Channel) { c.Archived = true })
		card.Buttons, card.Outcome = nil, "Answered by Alice."
		require.NoError(t, f.app.EditPost(t.Context(), receipt, f.splitPost(card)[0]))
		assert.Empty(t, f.waitForPost(receipt.Channel, "Answered by Alice.").Buttons)
	})
}

func TestLongAnswerIsUploadedWithItsExtension(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		post := Post{Destination: Destination{Channel: f.channel}, Code: strings.Repeat("- an item\n", 1000), FileName: "answer.md"}
		f.sendPost(post)
		file := f.listPosts(f.channel, "")[0].Files[0]
		assert.Regexp(t, `^answer-.+\.md$`, file.Name)
		assert.Equal(t, post.Code, string(file.Content))

		post.Plain = true
		f.sendPost(post)
		assert.Empty(t, f.listPosts(f.channel, "```diff"))
	})
}

func TestSendPost_PrivatePostNeverFallsBackToChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.ChangeMember(f.alice, func(m *Member) { m.ClosedDMs = true })
		f.ChangeMember(f.bob, func(m *Member) { m.Left = true })
		for _, user := range []string{f.alice, f.bob, "1000000000000000777"} {
			for _, channel := range []string{"", f.channel} {
				_, err := f.app.SendPost(t.Context(), f.buildPart(Destination{Channel: channel, User: user}, "secret"))
				assertErrorCode(t, chat.DestinationNotFound, err)
			}
		}
		assert.Empty(t, f.ListMessages(f.channel))
	})
}

func TestAcknowledgeMessage_SendsReactionOrTyping(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		thread := f.createThread()
		require.NoError(t, f.app.AcknowledgeMessage(t.Context(), Destination{Channel: f.channel}, thread))
		require.NoError(t, f.app.AcknowledgeMessage(t.Context(), Destination{Channel: f.channel, Thread: thread}, "1"))
		require.NoError(t, f.app.AcknowledgeMessage(t.Context(), Destination{User: f.alice}, "1"))
		assert.Equal(t, []string{"👀"}, f.ListMessages(f.channel)[0].Reactions)
		assert.Equal(t, 1, f.GetTypingCount(thread))
		assert.Equal(t, 1, f.GetTypingCount(f.GetDirectChannel(f.alice)))
	})
}

func TestRateLimit_BlocksOnlyItsScope(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		sendPost := func(destination Destination) error {
			_, err := f.app.SendPost(t.Context(), f.buildPart(destination, "hi"))
			return err
		}
		channelDestination, directDestination := Destination{Channel: f.channel}, Destination{User: f.alice}
		for _, fault := range []Fault{{}, {Global: true}, {Plain: true}} {
			fault.Status, fault.RetryAfter = http.StatusTooManyRequests, 30*time.Second
			f.InjectFault(discordtest.RoutePost, 1, fault)
			limited := f.GetCallCounts()[discordtest.RateLimited]
			for range 3 {
				kind, wait := chat.ClassifyError(sendPost(channelDestination))
				assert.Equal(t, chat.Throttled, kind)
				assert.Equal(t, 30*time.Second, wait)
			}
			assert.Equal(t, limited+1, f.GetCallCounts()[discordtest.RateLimited])
			assert.Equal(t, fault.Global || fault.Plain, sendPost(directDestination) != nil)
			synctest.Sleep(30 * time.Second)
			require.NoError(t, sendPost(channelDestination))
		}
	})
}

// Discord bans a host after 10,000 rejected requests in 10 minutes. A backlog could reach that if all
// posts were sent at each reset.
func TestRateLimit_BacklogCausesNoRejections(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true})
		f.sendPost(Post{Destination: Destination{Channel: f.channel}, Text: "learn the limit"})
		for range 5 {
			var passed atomic.Int32
			var posting sync.WaitGroup
			for range 30 {
				posting.Go(func() {
					// With this deadline, a post that would have to wait returns Throttled.
					ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
					defer cancel()
					if _, err := f.app.SendPost(ctx, f.buildPart(Destination{Channel: f.channel}, "hi")); err == nil {
						passed.Add(1)
					} else {
						assertErrorCode(t, chat.Throttled, err)
					}
				})
			}
			posting.Wait()
			assert.InDelta(t, 4.5, passed.Load(), 0.5)
			synctest.Sleep(5 * time.Second)
		}
		assert.Zero(t, f.GetCallCounts()[discordtest.RateLimited])
	})
}

func TestRateLimit_DelaysOnlyItsOwnThread(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true})
		destination := Destination{Channel: f.channel, Thread: f.createThread()}
		for range 5 {
			f.sendPost(Post{Destination: destination, Text: "part"})
		}
		sixth := make(chan error)
		go func() {
			_, err := f.app.SendPost(t.Context(), f.buildPart(destination, "part"))
			sixth <- err
		}()
		startedAt := time.Now()
		synctest.Wait()
		f.sendPost(Post{Destination: Destination{Channel: f.channel, Thread: f.createThread()}, Text: "another thread goes on"})
		assert.Zero(t, time.Since(startedAt))
		assert.NoError(t, <-sixth)
		assert.Equal(t, 5*time.Second, time.Since(startedAt))
	})
}

func TestRateLimit_EnforcesGlobalLimitByDefault(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true})
		f.settings.RequestsPerSecond = 50
		f.openApp(nil, nil)
		for range 150 {
			_, err := f.app.GetProfile(t.Context(), "1000000000000000777")
			require.NoError(t, err)
		}
		assert.Zero(t, f.GetCallCounts()[discordtest.RateLimited])
	})
}
