package slack_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/testkit/markdowntest"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

var (
	confirmButtons = []chat.Button{{Action: chat.Confirm, Target: "t1", Label: "Confirm", Primary: true}, {Action: chat.Cancel, Target: "t1", Label: "Cancel"}}
	longDiff       = strings.Repeat("+a < b && `c`\n", 400)
)

func TestDialect(t *testing.T) {
	t.Parallel()
	markdowntest.CheckLayout(t, slack.Layout, markdowntest.Rules{
		HasMention: func(part string) bool { return len(slacktest.Message{Text: part}.ListPings()) > 0 },
		ValidatePart: func(part string) error {
			if strings.Count(part, "&") != strings.Count(part, "&amp;")+strings.Count(part, "&lt;")+strings.Count(part, "&gt;") {
				return errors.New("an entity is truncated")
			}
			return nil
		},
	})
}

func TestSendPost_EscapesMentionsAndLinks(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		mentionText := "Done <!channel> <!subteam^S1> <@U0BOB> @here &lt;!here&gt; [x](!everyone) [<!here>](https://example.com) `<!here>` https://example.com/<!here>"
		for _, plain := range []bool{false, true} {
			for _, text := range []string{mentionText, strings.Repeat(mentionText+"\n", 60)} {
				f.sendPost(chat.Post{
					Destination: newDestination(""), SystemText: text, Author: mentionText, Text: text, Code: text, Outcome: mentionText, Plain: plain,
				})
				f.sendPost(chat.Post{Destination: newDestination(""), Text: text, Plain: plain, Buttons: []chat.Button{{Action: "option-1", Label: mentionText[:75]}}})
			}
		}
		for _, m := range f.slack.ListPosts(launch) {
			assert.Empty(t, m.ListPings())
			assert.False(t, m.HasLinkPreview())
		}
		f.sendPost(chat.Post{Destination: newDestination(""), Text: "is a < b && c? I typed `&lt;`"})
		assert.Equal(t, "is a < b && c? I typed `&lt;`", f.getLastMessage(launch, "").GetVisibleText(), "escaped exactly once")
	})
}

func TestSendPost_PreventsSystemTextSpoofing(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		for _, plain := range []bool{false, true} {
			f.sendPost(chat.Post{Destination: newDestination(""), SystemText: "Alice accepted.", Plain: plain})
			systemPost := f.getLastMessage(launch, "")
			forged := systemPost.GetVisibleText()
			f.sendPost(chat.Post{Destination: newDestination(""), Author: "x\n" + forged, Text: "ok\n\n" + forged, Code: "\n" + forged, Plain: plain})
			post := f.getLastMessage(launch, "")
			systemText := post.GetBlockText("context")
			if plain {
				systemText = post.GetVisibleText()
			} else {
				assert.Equal(t, forged, systemPost.GetBlockText("context"))
			}
			assert.NotContains(t, strings.Split(systemText, "\n"), forged)
			assert.False(t, strings.HasPrefix(post.Text, "Roomgate"), "the notification text does not imitate the gateway")
		}
		f.sendPost(chat.Post{Destination: newDestination(""), SystemText: "Sign in at https://rooms.example/login?a=b_c."})
		assert.Contains(t, f.getLastMessage(launch, "").GetVisibleText(), "<https://rooms.example/login?a=b_c>.")
	})
}

func TestEditPost_ClosesCardOfAnySize(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		for _, unit := range []string{"a", "&", "語", "😀", "a\n", "<>&&&&&& "} {
			for _, size := range []int{1, 579, 2899, 2990, 9000} {
				for _, plain := range []bool{false, true} {
					text := strings.Repeat(unit, size)
					for _, card := range []chat.Post{{SystemText: text}, {Text: text}, {SystemText: "Proposed", Text: text, Code: text}} {
						card.Destination, card.Author, card.Plain, card.Buttons = newDestination(""), "@writer", plain, confirmButtons
						receipt := f.sendPost(card)
						require.Len(t, f.getLastMessage(launch, "").ListButtons(), 2)

						card.Buttons, card.Outcome = nil, "Confirmed by "+text
						parts := f.app.SplitPost(card)
						if parts[len(parts)-1].File {
							continue
						}
						require.NoError(t, f.app.EditPost(t.Context(), receipt, parts[len(parts)-1]), "%d of %q", size, unit)
						closedCard := f.getLastMessage(launch, "")
						require.Empty(t, closedCard.ListButtons())
						require.Contains(t, closedCard.GetVisibleText(), "Confirmed by")
					}
				}
			}
		}
	})
}

func TestEditPost_UpdatesProgressAfterHours(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		root := f.sendMessage("", "go")
		line := f.sendPost(chat.Post{Destination: newDestination(root), Text: "first half"})
		synctest.Sleep(6 * time.Hour)
		require.NoError(t, f.app.EditPost(t.Context(), line, chat.Post{Text: "first half, done"}))
		f.sendPost(chat.Post{Destination: newDestination(root), Text: "second half"})
		posts := f.slack.ListPosts(launch)
		require.Len(t, posts, 2)
		assert.Equal(t, []string{"first half, done", "second half"}, []string{posts[0].GetVisibleText(), posts[1].GetVisibleText()})
	})
}

func TestSendPost_ShowsNoticeOnlyToRecipient(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		emptyRoot, repliedRoot := f.sendMessage("", "no replies"), f.sendMessage("", "has replies")
		reply := f.sendMessage(repliedRoot, "a reply")
		for _, c := range []struct{ thread, replyToID, expectedThread string }{{emptyRoot, emptyRoot, ""}, {emptyRoot, "", ""}, {repliedRoot, reply, repliedRoot}, {"", "", ""}} {
			note := "refused " + c.thread + c.replyToID
			f.sendPost(chat.Post{Destination: chat.Destination{Channel: launch, Thread: c.thread, User: alice}, ReplyToID: c.replyToID, SystemText: note})
			assert.Contains(t, f.getLastMessage(launch, alice).GetVisibleText(), note)
			assert.Equal(t, c.expectedThread, f.getLastMessage(launch, alice).Thread)
		}
		f.sendPost(chat.Post{Destination: chat.Destination{Channel: launch, User: alice}, Code: longDiff})
		f.slack.LeaveChannel(launch, alice)
		_, err := f.app.SendPost(t.Context(), chat.Post{Destination: chat.Destination{Channel: launch, User: alice}, SystemText: "secret"})
		requireErrorCode(t, chat.DestinationNotFound, err)
		assert.Len(t, f.slack.ListMessages(launch, bob), 3)
	})
}

func TestSendPost_RespondsToPressPrivately(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		root := f.sendMessage("", "go")
		private := chat.Destination{Channel: launch, Thread: root, User: alice}
		pressConfirm := func(card slacktest.Message) chat.Press {
			f.slack.ClickButton(alice, card, "confirm")
			return f.takeCalls().presses[0]
		}
		f.sendPost(chat.Post{Destination: newDestination(root), SystemText: "shared card", Buttons: confirmButtons})
		first, second := pressConfirm(f.getLastMessage(launch, alice)), pressConfirm(f.getLastMessage(launch, alice))
		assert.NotEqual(f, first.ID, second.ID)
		assert.Equal(f, chat.Press{App: "slack", ID: first.ID, Account: "slack:U0ALICE", Action: chat.Confirm, Target: "t1", Channel: launch, Thread: root, Token: first.Token}, first)
		f.sendPost(chat.Post{Destination: private, Token: first.Token, SystemText: "private card", Buttons: confirmButtons})
		card := f.getLastMessage(launch, alice)
		f.sendPost(chat.Post{Destination: private, Token: first.Token, Outcome: "for Alice"})
		assert.Len(f, f.getLastMessage(launch, bob).ListButtons(), 2, "a shared card is never replaced by a private answer")

		token := pressConfirm(card).Token
		f.sendPost(chat.Post{Destination: private, Token: token, SystemText: "not yet"})
		assert.Len(f, f.slack.ListMessages(launch, alice)[2].ListButtons(), 2)
		f.sendPost(chat.Post{Destination: private, Token: token, SystemText: "private card", Outcome: "Confirmed"})
		assert.Contains(f, f.slack.ListMessages(launch, alice)[2].GetVisibleText(), "Confirmed")
		assert.Empty(f, f.slack.ListMessages(launch, alice)[2].ListButtons())

		for range 4 {
			f.sendPost(chat.Post{Destination: private, Token: token, SystemText: "more"})
		}
		assert.Equal(f, 1, f.slack.CountCalls("chat.postEphemeral"), "the sixth use falls back to the Web API")

		// The in-memory transport routes every host to the fake server, which would count the call.
		callCount := f.slack.CountCalls(slacktest.ResponseURL)
		f.sendPost(chat.Post{Destination: private, Token: otherOrigin + "/actions/R1", SystemText: "kept in Slack"})
		assert.Equal(f, callCount, f.slack.CountCalls(slacktest.ResponseURL), "a response_url on another host is not called")
		assert.Contains(f, f.getLastMessage(launch, alice).GetVisibleText(), "kept in Slack")

		f.sendPost(chat.Post{Destination: chat.Destination{User: alice}, SystemText: "direct card", Buttons: confirmButtons})
		assert.Empty(f, pressConfirm(f.getLastMessage(f.slack.GetDirectChannel(alice), alice)).Channel)
	})
}

func TestFindPost_ResolvesUnknownOutcome(t *testing.T) {
	runWithFixture(t, slacktest.Options{PageSize: 2}, func(t *testing.T, f *fixture) {
		root, deletedRoot := f.sendMessage("", "go"), f.sendMessage("", "never mind")
		f.slack.DeleteMessage(launch, deletedRoot)
		for name, post := range map[string]chat.Post{
			"thread": {Destination: newDestination(root), Text: "a"}, "top": {Destination: newDestination(""), Text: "a"}, "plain": {Destination: newDestination(root), Text: "a", Plain: true},
			"direct": {Destination: chat.Destination{User: alice}, Text: "a"}, "deleted-root": {Destination: newDestination(deletedRoot), Text: "a"},
			"file": {Destination: newDestination(root), Code: longDiff, File: true}, "direct-file": {Destination: chat.Destination{User: bob}, Code: longDiff, File: true},
		} {
			for faultName, fault := range map[string]slacktest.Fault{"aborted": {}, "502": {Status: 502}, "internal": {Code: "internal_error"}} {
				for _, applied := range []bool{false, true} {
					post.Key = name + "-" + faultName + map[bool]string{true: "-applied"}[applied]
					fault.Applied, fault.Method = applied, map[bool]string{false: "chat.postMessage", true: "files.completeUploadExternal"}[post.File]
					f.slack.InjectFault(fault)
					calls := f.slack.CountCalls(fault.Method)
					_, err := f.app.SendPost(t.Context(), post)
					requireErrorCode(t, chat.OutcomeUnknown, err, post.Key)
					require.Equal(t, calls+1, f.slack.CountCalls(fault.Method), "never sent twice")
					for range 3 {
						f.sendMessage(root, "unrelated")
						f.sendMessage("", "unrelated")
					}
					f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: bob, Files: []slacktest.File{{Name: "change-" + post.Key + ".diff"}}})

					// Another process searches, with a clock one minute ahead of Slack's.
					receipt, found, err := f.openApp().FindPost(t.Context(), post, time.Now().Add(time.Minute))
					require.NoError(t, err, post.Key)
					require.Equal(t, applied, found, post.Key)
					if found {
						assert.Equal(t, map[bool]string{true: root, false: receipt.ID}[post.Destination.Thread == root], receipt.Thread, post.Key)
					}
				}
			}
		}
		f.slack.InjectFault(slacktest.Fault{Method: "conversations.replies", Status: 500})
		_, _, err := f.app.FindPost(t.Context(), chat.Post{Key: "k", Destination: newDestination(root)}, time.Now())
		assert.Error(t, err, "a failed search is an error")
	})
}

func TestFindPost_MatchesWithoutMetadata(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoMetadata: true}, func(t *testing.T, f *fixture) {
		for _, post := range []chat.Post{{Key: "a", SystemText: "x"}, {Key: "b", Text: "x"}, {Key: "c", Code: "x"}, {Key: "d", Buttons: confirmButtons}} {
			post.Destination = newDestination("")
			_, found, err := f.app.FindPost(t.Context(), post, time.Now())
			require.NoError(t, err)
			require.False(t, found)
			posted := f.sendPost(post)
			receipt, _, err := f.app.FindPost(t.Context(), post, time.Now())
			require.NoError(t, err)
			assert.Equal(t, posted, receipt)
		}
	})
}

func TestSendPost_StartsThreadAfterRootDeletion(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		for _, post := range []chat.Post{{Key: "text", Text: "answer"}, {Key: "file", Code: longDiff}} {
			root := f.sendMessage("", "go")
			f.slack.DeleteMessage(launch, root)
			post.Destination = newDestination(root)
			newRoot := f.sendPost(post)
			assert.Equal(t, f.getLastMessage(launch, "").TS, newRoot.Thread, post.Key)
			assert.Equal(t, newRoot.Thread, f.sendPost(chat.Post{Destination: newDestination(newRoot.Thread), Text: "more"}).Thread)
		}
		root := f.sendMessage("", "go")
		f.sendMessage(root, "a reply")
		f.slack.DeleteMessage(launch, root)
		assert.Equal(t, root, f.sendPost(chat.Post{Destination: newDestination(root), Text: "answer"}).Thread, "a tombstone keeps its thread")
	})
}

func TestSendPost_ClassifiesErrors(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		post := chat.Post{Destination: newDestination(""), Text: "secret words"}
		for expected, faults := range map[chat.ErrorCode][]slacktest.Fault{
			chat.Unavailable:         {{Code: "service_unavailable"}, {Code: "invalid_auth"}, {Code: "missing_scope"}},
			chat.Unrecognized:        {{Code: "brand_new"}, {Status: 403}},
			chat.OutcomeUnknown:      {{}, {Code: "fatal_error"}, {Status: 503}, {Status: 200}},
			chat.Throttled:           {{Code: "ratelimited"}, {Status: 429}, {RetryAfter: time.Second}},
			chat.ContentRejected:     {{Code: "invalid_blocks"}, {Code: "msg_too_long"}, {Code: "slack_connect_file_link_sharing_blocked"}},
			chat.DestinationNotFound: {{Code: "cannot_reply_to_message"}, {Code: "restricted_action_thread_locked"}},
			chat.ChannelUnavailable:  {{Code: "is_archived"}, {Code: "not_in_channel"}, {Code: "restricted_action_read_only_channel"}},
		} {
			for _, fault := range faults {
				fault.Method = "chat.postMessage"
				f.slack.InjectFault(fault)
				_, err := f.app.SendPost(t.Context(), post)
				synctest.Sleep(requireErrorCode(t, expected, err, "%+v", fault))
				assert.NotRegexp(t, "secret words|xoxb|http:", err.Error())
			}
		}
		f.slack.PutUser(slacktest.User{ID: bob, NoDirectMessages: true})
		for _, user := range []string{bob, "U0NOBODY"} {
			_, err := f.app.SendPost(t.Context(), chat.Post{Destination: chat.Destination{User: user}, Text: "held"})
			requireErrorCode(t, chat.DestinationNotFound, err, user)
		}
		requireErrorCode(t, chat.DestinationNotFound, f.app.EditPost(t.Context(), chat.Receipt{ID: "1.000001", Channel: launch}, post))
		assert.Empty(t, f.slack.ListPosts(launch))
	})
}

func TestSendPost_ThrottlesPerChannel(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.slack.CreateChannel(slacktest.Channel{ID: "C0OTHER"})
		f.slack.SetRateLimit("chat.postMessage", 1, 30*time.Second)
		post := chat.Post{Destination: newDestination(""), Text: "hi"}
		f.sendPost(post)
		for range 3 {
			_, err := f.app.SendPost(t.Context(), post)
			assert.Equal(t, 30*time.Second, requireErrorCode(t, chat.Throttled, err))
		}
		assert.Equal(t, 2, f.slack.CountCalls("chat.postMessage"), "no call is sent after the first 429")
		f.sendPost(chat.Post{Destination: chat.Destination{Channel: "C0OTHER"}, Text: "hi"})
		synctest.Sleep(30 * time.Second)
		f.sendPost(post)
	})
}

func TestApp_TransfersFilesAndAddsReactions(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.runApp()
		direct := f.slack.GetDirectChannel(alice)
		ts := f.slack.SendMessage(slacktest.UserMessage{Channel: direct, User: alice, Files: []slacktest.File{{Name: "a.txt", Content: []byte("0123456789")}}})
		file := f.takeCalls().messages[0].Files[0]
		for limit, expected := range map[int]string{100: "0123456789", 10: "0123456789", 3: "0123"} {
			content, err := f.app.ReadFile(t.Context(), file, limit)
			require.NoError(t, err)
			assert.Equal(t, expected, string(content))
		}
		for range 2 {
			require.NoError(t, f.app.AcknowledgeMessage(t.Context(), chat.Destination{User: alice}, ts))
		}
		assert.Equal(t, []slacktest.Reaction{{Name: "eyes", Users: []string{slacktest.BotUser}, Count: 1}}, f.getLastMessage(direct, alice).Reactions)

		root := f.sendMessage("", "go")
		f.sendPost(chat.Post{Key: "k1", Destination: newDestination(root), Author: "@writer", Text: "A change", Code: longDiff, Buttons: confirmButtons})
		posts := f.slack.ListPosts(launch)
		require.Len(t, posts, 3)
		assert.Equal(t, []string{root, "change-k1.diff", longDiff}, []string{posts[1].Thread, posts[1].Files[0].Name, string(posts[1].Files[0].Content)})
		assert.Len(t, posts[2].ListButtons(), 2)
	})
}

func TestApp_FallsBackWithoutFileScopes(t *testing.T) {
	runWithFixture(t, slacktest.Options{WithoutScopes: []string{"files:read", "files:write"}}, func(t *testing.T, f *fixture) {
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Files: []slacktest.File{{Name: "a.txt", Content: []byte("x")}}})
		_, err := f.app.ReadFile(t.Context(), chat.File{Ref: f.getLastMessage(launch, "").Files[0].URL}, 100)
		require.Error(t, err, "the sign-in page is not the file")

		part := f.app.SplitPost(chat.Post{Destination: newDestination(""), Code: longDiff})[0]
		_, err = f.app.SendPost(t.Context(), part)
		requireErrorCode(t, chat.ContentRejected, err)
		assert.ErrorContains(t, err, "files:write")
		part.Plain = true
		_, err = f.app.SendPost(t.Context(), part)
		require.NoError(t, err)
		assert.Equal(t, 400, strings.Count(f.getLastMessage(launch, "").GetVisibleText(), "+a < b"))
	})
}

func TestPost_FormatsMarksNextToText(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		for source, expected := range map[string]string{
			"これは**重要**です。":                      "これは 重要 です。",
			"请运行`make`命令。":                      "请运行 make 命令。",
			"**注意：**先备份。":                       "注意： 先备份。",
			"한글*강조*와 ~~취소~~선":                   "한글 강조 와 취소 선",
			"un**believ**able `id`s при**вет**": "unbelievable ids привет",
			"“**quoted**”—`code`…":              "“quoted”—code…",
		} {
			f.sendPost(chat.Post{Destination: newDestination(""), Text: source})
			assert.Equal(t, expected, f.getLastMessage(launch, "").RenderText(), source)
		}
		f.sendPost(chat.Post{Destination: newDestination(""), Text: "(**a**), `b`."})
		assert.Equal(t, "(*a*), `b`.", f.getLastMessage(launch, "").GetVisibleText(), "ASCII punctuation is already a boundary")
	})
}

func TestDirectPost_UsesThread(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		channel := f.slack.GetDirectChannel(alice)
		root := f.slack.SendMessage(slacktest.UserMessage{Channel: channel, User: alice, Text: "question"})
		for _, post := range []chat.Post{{Key: "text", Text: "answer"}, {Key: "file", Code: longDiff, File: true}} {
			post.Destination = chat.Destination{User: alice, Thread: root}
			receipt, err := f.app.SendPost(t.Context(), post)
			require.NoError(t, err)
			assert.Equal(t, root, f.getLastMessage(channel, alice).Thread)
			assert.Equal(t, chat.Receipt{ID: f.getLastMessage(channel, alice).TS, Channel: channel, Thread: root}, receipt)
			foundReceipt, _, err := f.openApp().FindPost(t.Context(), post, time.Now())
			require.NoError(t, err)
			assert.Equal(t, receipt, foundReceipt)
		}
	})
}
