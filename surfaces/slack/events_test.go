package slack_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestRecordedPayloads(t *testing.T) {
	payloads := loadRecordedPayloads(t)
	const account, hook = "slack:U00FAKEUSER1", "https://hooks.slack.com/actions/replaced"
	expected := map[string]engineCalls{
		"mention": {messages: []chat.Message{{
			App: "slack", Channel: "C00FAKECHAN1", ID: "1767224888.280449", Account: account, At: time.Unix(1767224888, 280449000).UTC(), Text: "Hey", MentionsBot: true,
		}}},
		"followUp": {messages: []chat.Message{{
			App: "slack", Channel: "C00FAKECHAN1", ID: "1767224901.701849", Thread: "1767224888.280449", Account: account, At: time.Unix(1767224901, 701849000).UTC(), Text: "Hi",
		}}},
		"dmMessage": {messages: []chat.Message{{
			App: "slack", ID: "1767377001.319859", Account: account, At: time.Unix(1767377001, 319859000).UTC(), Text: "Hey!",
		}}},
		"action": {presses: []chat.Press{{
			App: "slack", ID: "U00FAKEUSER1-1767326130.289415", Account: account, Action: "info", Channel: "C00FAKECHAN1", Thread: "1767326125.870439", Token: hook,
		}}},
		"ephemeralAction": {presses: []chat.Press{{
			App: "slack", ID: "U00FAKEUSER2-1771126610.436992", Account: "slack:U00FAKEUSER2", Action: "ephemeral_modal", Channel: "C00FAKECHAN3", Thread: "1771126602.612659", Token: "ephemeral " + hook,
		}}},
		"memberJoinedChannel": {rechecks: []string{"C00FAKECHAN1"}},
	}
	require.Len(t, payloads, len(expected))
	runOnEachTransport(t, slacktest.Options{BotUser: recordedBot}, func(f *fixture) {
		for name, payload := range payloads {
			kind := slacktest.EventsAPI
			if expected[name].presses != nil {
				kind = slacktest.Interactive
			}
			f.slack.DeliverPayload(kind, payload)
			actual := f.takeCalls()
			actual.connectCount = 0
			assert.Equal(f, expected[name], actual, name)
		}
	})
}

func TestParseMessage_MatchesAcrossEventsAndHistory(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		table := `[{"blocks":[{"type":"table","rows":[[{"type":"raw_text","text":"a|b"},{"type":"raw_text","text":"n"}],
			[{"type":"rich_text","elements":[{"type":"rich_text_section","elements":[{"type":"text","text":"x"}]}]},{"type":"raw_text","text":"1"}]]}]},
			{"is_share":true,"author_name":"Bob","text":"ship &amp; go"},{"from_url":"https://example.com","text":"a preview"}]`
		// Two iterations cover both orders of a mention's events.
		for range 2 {
			synctest.Sleep(time.Second)
			since := time.Now().Add(-time.Millisecond)
			f.slack.SendMessage(slacktest.UserMessage{
				Channel: launch, User: alice, Text: mention + " ask <@" + bob + "> about `x`", Attachments: json.RawMessage(table),
				Files: []slacktest.File{{Name: "a.log", Type: "text/plain", Content: []byte("boom")}},
			})
			duplicates := f.takeCalls().messages
			require.Len(f, duplicates, 2)
			assert.Equal(f, duplicates[0], duplicates[1])
			assert.True(f, duplicates[0].MentionsBot)
			assert.Equal(f, "ask @U0BOB about `x`\n\n| a\\|b | n |\n|---|---|\n| x | 1 |", duplicates[0].Text)
			assert.Equal(f, []chat.Quote{{Author: "Bob", Text: "ship & go", Forwarded: true}}, duplicates[0].Quotes)
			assert.Equal(f, []chat.Mention{{Text: "@U0BOB", Account: "slack:U0BOB"}}, duplicates[0].Mentions)
			history, err := f.app.ListMessages(f.Context(), newDestination(""), since)
			require.NoError(f, err)
			assert.Equal(f, duplicates[:1], history)
		}
	})
}

func TestReceive_AcceptsOnlyUserMessages(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		root := f.sendMessage("", mention+" read <https://example.com/a>")
		f.takeCalls()
		for _, subtype := range []string{"", "file_share", "thread_broadcast", "me_message"} {
			f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: bob, Subtype: subtype, Text: "ship it"})
			actual := f.takeCalls().messages
			require.Len(f, actual, 1, subtype)
			assert.Equal(f, root, actual[0].Thread)
			assert.False(f, actual[0].MentionsBot)
		}
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: bob, Files: []slacktest.File{{Name: "a.log"}}})
		assert.Equal(f, "a.log", f.takeCalls().messages[0].Files[0].Name, "a file with no text")

		f.slack.PutUser(slacktest.User{ID: "U0OTHERBOT", Bot: true})
		f.slack.PutUser(slacktest.User{ID: "USLACK"})
		f.slack.PutUser(slacktest.User{ID: "USLACKBOT"})
		for _, user := range []string{"U0OTHERBOT", "USLACK", "USLACKBOT"} {
			f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: user, Text: mention + " hi"})
		}
		for _, subtype := range []string{"channel_join", "channel_topic", "huddle_thread", "bot_message", "never_seen_before"} {
			f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: bob, Subtype: subtype, Text: mention})
		}
		ownPost := f.sendPost(chat.Post{Key: "k", Destination: newDestination(root), Text: "an answer"})
		f.sendPost(chat.Post{Key: "f", Destination: newDestination(root), Code: "+a", File: true})
		require.NoError(f, f.app.EditPost(f.Context(), ownPost, chat.Post{Text: "changed"}))
		f.slack.UnfurlLink(launch, root, "https://example.com/a")
		f.slack.UnfurlLink(launch, ownPost.ID, "https://example.com/a")
		f.slack.EditMessage(launch, root, mention+" read it again")
		f.slack.DeleteMessage(launch, ownPost.ID)
		f.slack.DeleteMessage(launch, root)
		assert.Empty(f, f.takeCalls().messages)
	})
}

func TestReceive_DecodesText(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.runApp()
		for _, c := range []struct {
			encoded, expected string
			mentionsBot       bool
		}{
			{mention + " is a &lt; b &amp;&amp; c? I typed &amp;lt;", "is a < b && c? I typed &lt;", true},
			{"&quot;x&quot; &#39; &lt;@" + slacktest.BotUser + "&gt;", "&quot;x&quot; &#39; <@" + slacktest.BotUser + ">", false},
			{"hey " + mention + " go", "hey go", true},
			{"<@" + slacktest.BotUser + "|roomgate> go", "go", true},
			{"use `" + mention + "`", "use `@" + slacktest.BotUser + "`", false},
			{"```\n" + mention + "\n```", "```\n@" + slacktest.BotUser + "\n```", false},
			{mention + " `" + mention + "`", "`@" + slacktest.BotUser + "`", true},
			{"it`s " + mention + " time", "it`s time", true},
			{"<https://a.example/?x=1&amp;y=2> <http://b.example|b.example> <https://c.example|docs> <mailto:a@b.example|a@b.example>",
				"https://a.example/?x=1&y=2 b.example [docs](https://c.example) a@b.example", false},
			{"```get(\"<http://b.example|b.example>\")```", "```get(\"b.example\")```", false},
			{"<#C1|general> <#C2|> <!here> <!subteam^S1|@devs> <!date^1^{date}|1 May> <@W1|>", "#general #C2 @here @devs 1 May @W1", false},
		} {
			// With the composer's rich text, and without, as from an API client.
			for _, blocks := range []json.RawMessage{nil, []byte("[]")} {
				f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: c.encoded, Blocks: blocks})
				actual := f.takeCalls().messages
				require.NotEmpty(t, actual)
				for _, m := range actual {
					assert.Equal(t, c.expected, m.Text)
					assert.Equal(t, c.mentionsBot, m.MentionsBot, c.encoded)
				}
			}
		}
	})
}

func TestReceive_DetectsCodeMentionsFromRichText(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.runApp()
		user := `{"type":"user","user_id":"` + slacktest.BotUser + `"}`
		sample := `{"type":"text","text":"` + mention + `","style":{"code":true}}`
		for innerElement, mentionsBot := range map[string]bool{
			`{"type":"rich_text_section","elements":[` + sample + `]}`:                                                                      false,
			`{"type":"rich_text_preformatted","elements":[` + user + `]}`:                                                                   false,
			`{"type":"rich_text_section","elements":[` + sample + `,` + user + `]}`:                                                         true,
			`{"type":"rich_text_list","style":"bullet","elements":[{"type":"rich_text_section","elements":[` + sample + `,` + user + `]}]}`: true,
		} {
			f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention, Blocks: []byte(`[{"type":"rich_text","elements":[` + innerElement + `]}]`)})
			assert.Equal(t, mentionsBot, f.takeCalls().messages[0].MentionsBot, innerElement)
		}
	})
}

func TestReceive_ReportsAudienceChanges(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		change := func(change func(*slacktest.Channel)) func() { return func() { f.slack.ChangeChannel(launch, change) } }
		for i, applyChange := range []func(){
			func() { f.slack.LeaveChannel(launch, bob) },
			func() { f.slack.JoinChannel(launch, bob) },
			change(func(c *slacktest.Channel) { c.Archived = true }),
			change(func(c *slacktest.Channel) { c.Archived = false }),
			change(func(c *slacktest.Channel) { c.Private = false }),
			change(func(c *slacktest.Channel) { c.Private = true }),
			change(func(c *slacktest.Channel) { c.Shared = true }),
			change(func(c *slacktest.Channel) { c.Shared = false }),
			func() { f.slack.LeaveChannel(launch, slacktest.BotUser) },
			func() {
				f.slack.DeliverPayload(slacktest.EventsAPI, []byte(`{"event":{"type":"channel_id_changed","old_channel_id":"C0LAUNCH","new_channel_id":"C0NEW"}}`))
			},
		} {
			applyChange()
			actual := f.takeCalls()
			assert.Equal(f, []string{launch}, actual.rechecks, "change %d", i)
			assert.Empty(f, actual.messages)
		}
		f.slack.CreateChannel(slacktest.Channel{ID: "C0ELSEWHERE"})
		f.slack.JoinChannel("C0ELSEWHERE", bob)
		f.slack.PutUser(slacktest.User{ID: bob, Name: "Bob", Deleted: true})
		f.slack.UninstallApp()
		actual := f.takeCalls()
		assert.Equal(f, []string{""}, actual.rechecks)
		assert.Equal(f, []identity.Profile{{Account: "slack:U0BOB", Name: "Bob", Status: identity.Deactivated}}, actual.profiles)
	})
}

func TestReceive_AcknowledgesUnknownEvents(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		for _, event := range []string{
			`{"type":"invented_next_year"}`, `{"type":"channel_rename","channel":{"id":"C1"}}`, `{"type":"user_change","user":7}`,
			`{"type":"message","user":"U1","channel":"C1","ts":"soon"}`, `{"type":"message","files":{},"attachments":3}`, `null`, `[]`,
		} {
			f.slack.DeliverPayload(slacktest.EventsAPI, fmt.Appendf(nil, `{"type":"event_callback","event":%s}`, event))
		}
		f.slack.DeliverPayload(slacktest.Interactive, []byte(`{"type":"block_actions","actions":[]}`))
		f.slack.SendFrame("{not json")
		f.slack.SendFrame(`{"type":"invented"}`)
		f.sendMessage("", "still here")
		actual := f.takeCalls()
		assert.Len(f, actual.messages, 1)
		assert.Zero(f, actual.disconnectCount)
	})
}

func TestLeaveEvent_RemovesMember(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		f.slack.CreateChannel(slacktest.Channel{ID: "C0ELSEWHERE"}, bob)
		f.slack.LeaveChannel("C0ELSEWHERE", bob)
		f.slack.LeaveChannel(launch, bob)
		assert.Equal(f, []string{launch + "/" + bob}, f.takeCalls().removedMembers)
		f.slack.JoinChannel(launch, bob)
		assert.Empty(f, f.takeCalls().removedMembers)
	})
}

func TestUserTokenMessage_IsMarkedViaApp(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		f.slack.PutUser(slacktest.User{ID: "U0OTHERBOT", Bot: true})
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: bob, Text: "not for the bot", ViaApp: true})
		assert.Empty(f, f.takeCalls().messages)
		assert.Zero(f, f.slack.CountCalls("users.info"))

		for range 2 {
			f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: "U0OTHERBOT", Text: mention + " alert"})
			assert.Empty(f, f.takeCalls().messages)
		}
		assert.Equal(f, 1, f.slack.CountCalls("users.info"))

		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention + " deploy", ViaApp: true})
		messages := f.takeCalls().messages
		require.NotEmpty(f, messages)
		assert.True(f, messages[0].ViaApp && messages[0].MentionsBot)
		assert.Equal(f, identity.Account("slack:U0ALICE"), messages[0].Account)
		history, err := f.openApp().ListMessages(f.Context(), newDestination(""), time.Time{})
		require.NoError(f, err)
		assert.Equal(f, messages[:1], history)

		f.slack.InjectFault(slacktest.Fault{Method: "users.info", Status: 500})
		f.slack.SendMessage(slacktest.UserMessage{Channel: f.slack.GetDirectChannel(bob), User: bob, Text: "deploy", ViaApp: true})
		messages = f.takeCalls().messages
		require.Len(f, messages, 1, "a failed lookup does not drop the message")
		assert.True(f, messages[0].ViaApp)
	})
}
