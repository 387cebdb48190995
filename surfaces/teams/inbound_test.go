package teams_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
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

func TestRecordedActivities(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		directory := os.Getenv("ROOMGATE_RECORDED")
		if directory == "" {
			t.Skip("set ROOMGATE_RECORDED to the directory that holds teams.json")
		}
		file, err := os.ReadFile(filepath.Join(directory, "teams.json"))
		require.NoError(t, err)
		var recorded map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(file, &recorded))
		delete(recorded, "appId")

		const channel = "19:d441d38c655c47a085215b2726e76927@thread.tacv2"
		user := newAccount("00000000-1111-2222-3333-444444444444")
		fixture := newAppFixture(t, teamstest.Options{})
		for _, testCase := range []struct {
			name     string
			expected []chat.Message
		}{
			{"mention", []chat.Message{{
				App: "teams", Channel: channel, ID: "1771290107407", Account: user, Text: "Hey", MentionsBot: true,
				At: time.Date(2026, 2, 17, 1, 1, 47, 451381300, time.UTC),
			}}},
			// Another bot's button: neither a message nor a press.
			{"channel_post_action", nil},
			// It has no object id, no timestamp and no conversation type.
			{"followUp", []chat.Message{{
				App: "teams", Channel: channel, ID: "1767224937245", Thread: "1767224924615", Account: user, Text: "Hi",
				At: time.UnixMilli(1767224937245).UTC(),
			}}},
			{"dmMessage", []chat.Message{{
				App: "teams", ID: "1767378504354", Account: user, Text: "Hey", At: time.Date(2026, 1, 2, 18, 28, 24, 378839300, time.UTC),
			}}},
		} {
			fixture.restartApp()
			body := strings.ReplaceAll(string(recorded[testCase.name]), "https://smba.trafficmanager.net", fixture.server.URL)
			response, err := fixture.server.DeliverActivity(t.Context(), []byte(body))
			require.NoError(t, err)
			assert.Equal(t, teamstest.EndpointResponse{Status: http.StatusOK}, response, testCase.name)
			assert.Equal(t, testCase.expected, fixture.drainMessages(), testCase.name)
			assert.Empty(t, fixture.drainPresses(), testCase.name)

			if ownButtonBody := strings.Replace(body, `"actionId": "channel-post"`, `"action": "accept", "id": "d1"`, 1); ownButtonBody != body {
				_, err := fixture.server.DeliverActivity(t.Context(), []byte(ownButtonBody))
				require.NoError(t, err)
				press := fixture.drainPresses()[0]
				assert.Equal(t, chat.Press{
					App: "teams", ID: press.ID, Account: user, Action: chat.Accept, Target: "d1", Channel: channel, Thread: "1771290107407",
				}, press)
			}
			delete(recorded, testCase.name)
		}
		assert.Empty(t, recorded, "every recorded activity has a case")
	})
}

func TestThreadIsDerivedFromConversationID(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		root := fixture.receiveMessage(fixture.newMentionActivity("first"))
		assert.Equal(t, []string{fixture.channel, ""}, []string{root.Channel, root.Thread})
		for name, change := range map[string]func(*teamstest.Activity){
			"no replyToId":         func(*teamstest.Activity) {},
			"unrelated replyToId":  func(a *teamstest.Activity) { a.ReplyToID = "7" },
			"no conversation type": func(a *teamstest.Activity) { a.Conversation.Type = "" },
			"a reply chain":        func(a *teamstest.Activity) { a.Conversation.ID, a.ChannelData.ReplyChain.ID = fixture.channel, root.ID },
		} {
			activity := fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Channel: fixture.channel, Thread: root.ID, Text: "more"})
			change(activity)
			reply := fixture.receiveMessage(activity)
			assert.Equal(t, []string{fixture.channel, root.ID}, []string{reply.Channel, reply.Thread}, name)
			assert.False(t, reply.MentionsBot, name)
			assert.False(t, reply.At.Before(root.At), name)
		}

		request := fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Text: "between us"}))
		reply := fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Thread: request.ID, Text: "also"}))
		assert.Equal(t, []string{"", request.ID, "also"}, []string{reply.Channel, reply.Thread, reply.Text})

		targeted := fixture.newMentionActivity("only the bot sees this")
		targeted.Recipient.IsTargeted = true
		assert.Empty(t, fixture.receiveMessage(targeted).Channel, "a targeted message is answered privately")
	})
}

func TestNonUserActivitiesAreIgnored(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		for name, change := range map[string]func(*teamstest.Activity){
			"a bot":     func(a *teamstest.Activity) { a.From = teamstest.Account{ID: "28:other"} },
			"no sender": func(a *teamstest.Activity) { a.From = teamstest.Account{} },
			"a group chat": func(a *teamstest.Activity) {
				a.Conversation = teamstest.Conversation{ID: "19:g@thread.v2", Type: "groupChat"}
			},
			"no type":    func(a *teamstest.Activity) { a.Conversation = teamstest.Conversation{ID: "a:1"} },
			"an edit":    func(a *teamstest.Activity) { a.Type = "messageUpdate" },
			"a deletion": func(a *teamstest.Activity) { a.Type = "messageDelete" },
			"a reaction": func(a *teamstest.Activity) { a.Type = "messageReaction" },
			"typing":     func(a *teamstest.Activity) { a.Type = "typing" },
		} {
			activity := fixture.newMentionActivity("hi")
			change(activity)
			assert.Equal(t, http.StatusOK, fixture.deliverActivity(activity).Status, name)
			assert.Empty(t, fixture.drainMessages(), name)
		}
	})
}

func TestMalformedActivityBodies(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		addField := func(field string) string {
			return strings.TrimSuffix(string(fixture.newMentionActivity("hi").EncodeJSON()), "}") + "," + field + "}"
		}
		for body, status := range map[string]int{
			addField(`"localTimestamp":"2026-02-16T17:01:47"`):         http.StatusOK,
			addField(`"timestamp":"yesterday"`):                        http.StatusOK,
			addField(`"channelData":"text"`):                           http.StatusOK,
			addField(`"entities":[7,{"type":"mention","text":[]}]`):    http.StatusOK,
			addField(`"value":null`):                                   http.StatusOK,
			addField(`"summary":"` + strings.Repeat("x", 1<<20) + `"`): http.StatusRequestEntityTooLarge,
			addField(`"type":"invoke","name":"task/fetch"`):            http.StatusNotImplemented,
			"":   http.StatusBadRequest,
			"[]": http.StatusBadRequest,
		} {
			response, err := fixture.server.DeliverActivity(t.Context(), []byte(body))
			require.NoError(t, err)
			assert.Equal(t, status, response.Status, "%.80s", body[max(0, len(body)-60):])
			assert.Equal(t, status == http.StatusOK, len(fixture.drainMessages()) == 1)
		}
	})
}

func TestCommitPrecedesResponse(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.receiveMessage(fixture.newMentionActivity("hello"))
		activity := fixture.newMentionActivity("hi")
		fixture.engine.setCommitHook(func(context.Context) error { return errors.New("the database is unavailable") })
		assert.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(activity).Status, "status 503 requests a redelivery")
		fixture.engine.setCommitHook(func(context.Context) error { return chat.ErrInvalid })
		assert.Equal(t, http.StatusOK, fixture.deliverActivity(activity).Status, "an invalid input needs no redelivery")
		fixture.engine.setCommitHook(nil)
		assert.Equal(t, fixture.receiveMessage(activity), fixture.receiveMessage(activity), "a redelivery is the same message")
		assert.Zero(t, fixture.server.GetCallCount("token"), "no platform call comes before the commit")
	})
}

func TestUnchangedReferencesAreNotRewritten(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		other := fixture.server.AddChannelTo(fixture.channel, "other", teamstest.Standard)
		exchangeMessages := func() {
			for _, channel := range []string{fixture.channel, other, ""} {
				fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: channel, Text: "hi", Mention: true}))
				fixture.sendPost(chat.Post{Destination: chat.Destination{User: fixture.alice}, Text: "hello"})
				_, err := fixture.GetProfile(t.Context(), fixture.alice)
				require.NoError(t, err)
			}
		}
		exchangeMessages()
		assert.Equal(t, []string{fixture.channel, other}, fixture.drainRechecks(), "storing a channel's team may resume a paused room")
		writes := fixture.engine.writeCount
		exchangeMessages()
		fixture.restartApp()
		exchangeMessages()
		assert.Equal(t, writes, fixture.engine.writeCount)
		assert.Empty(t, fixture.drainRechecks())
		assert.Equal(t, 1, fixture.server.GetCallCount("open"))
	})
}

func TestMembershipEventRechecksOnlyAffectedChannels(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		private := fixture.server.AddChannelTo(fixture.channel, "private", teamstest.Private, fixture.alice)
		for _, channel := range []string{fixture.channel, private, fixture.server.AddChannel("elsewhere", true, fixture.bob)} {
			_, err := fixture.GetAudience(t.Context(), channel)
			require.NoError(t, err)
		}
		fixture.restartApp()
		wholeTeam, allChannels := []string{fixture.channel, private}, []string{""}
		for _, testCase := range []struct {
			kind, event, channel string
			expected             []string
		}{
			{"conversationUpdate", "teamMemberAdded", "", wholeTeam},
			{"conversationUpdate", "teamMemberRemoved", fixture.channel, wholeTeam},
			{"conversationUpdate", "teamArchived", "", wholeTeam},
			{"conversationUpdate", "", "", wholeTeam},
			{"conversationUpdate", "channelMemberAdded", private, []string{private}},
			{"conversationUpdate", "channelShared", private, []string{private}},
			{"conversationUpdate", "channelDeleted", private, []string{private}},
			{"installationUpdate", "", fixture.channel, allChannels},
		} {
			activity := fixture.newMentionActivity("")
			activity.Type, activity.ChannelData.EventType, activity.ChannelData.Channel.ID = testCase.kind, testCase.event, testCase.channel
			require.Equal(t, http.StatusOK, fixture.deliverActivity(activity).Status)
			assert.ElementsMatch(t, testCase.expected, fixture.drainRechecks(), testCase.event)
		}
		assert.Empty(t, fixture.drainMessages())
	})
}

func TestExecuteAndSubmitPresses(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		thread := fixture.receiveMessage(fixture.newMentionActivity("ship it")).ID
		for _, destination := range []chat.Destination{
			{Channel: fixture.channel, Thread: thread}, {Channel: fixture.channel, Thread: thread, User: fixture.alice}, {User: fixture.alice},
		} {
			fixture.sendPost(chat.Post{Destination: destination, SystemText: "Ship?", Buttons: confirmButtons})
			card := fixture.getLastMessage(fixture.alice)
			for _, submit := range []bool{false, true} {
				activity, err := fixture.server.NewPressActivity(fixture.alice, card, card.Buttons[0], submit)
				require.NoError(t, err)
				response := fixture.deliverActivity(activity)
				if submit {
					assert.Equal(t, teamstest.EndpointResponse{Status: http.StatusOK}, response)
				} else {
					assert.JSONEq(t, `{"statusCode":200,"type":"application/vnd.microsoft.activity.message","value":"Received."}`, response.Body)
				}
				fixture.deliverActivity(activity)
				presses := fixture.drainPresses()
				expected := chat.Press{
					App: "teams", ID: presses[0].ID, Account: newAccount(fixture.alice), Action: chat.Confirm, Target: buttonTarget,
					Channel: destination.Channel, Thread: destination.Thread,
				}
				assert.Equal(t, []chat.Press{expected, expected}, presses, "a redelivery has the same id")
			}
		}
		assert.Empty(t, fixture.drainMessages(), "button data is not received as a message")
	})
}

func TestUnrecognizedPressIsIgnored(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		for _, value := range []string{
			`"confirm"`, `["confirm"]`, `7`, `{}`, `{"action":"confirm"}`, `{"action":{},"id":"d1"}`,
			`{"action":"confirm","id":"` + strings.Repeat("x", 100) + `"}`,
			`{"action":{"verb":"confirm","data":{"id":"d1"}},"trigger":"automatic"}`,
		} {
			activity := fixture.newMentionActivity("accept")
			activity.Value = json.RawMessage(value)
			assert.Equal(t, teamstest.EndpointResponse{Status: http.StatusOK}, fixture.deliverActivity(activity), value)
			activity.Type, activity.Name = "invoke", "adaptiveCard/action"
			assert.Contains(t, fixture.deliverActivity(activity).Body, `"statusCode":400`, value)
		}
		assert.Empty(t, fixture.drainMessages())
		assert.Empty(t, fixture.drainPresses())
	})
}

func TestPressTimeoutIsUnderThreeSeconds(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel}, SystemText: "Ship?", Buttons: confirmButtons})
		fixture.engine.setCommitHook(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.WithinRange(t, deadline, time.Now(), time.Now().Add(3*time.Second))
			return context.DeadlineExceeded
		})
		card := fixture.getLastMessage(fixture.alice)
		execute, err := fixture.server.NewPressActivity(fixture.alice, card, card.Buttons[0], false)
		require.NoError(t, err)
		assert.Contains(t, fixture.deliverActivity(execute).Body, `"statusCode":500`)
		submit, err := fixture.server.NewPressActivity(fixture.alice, card, card.Buttons[0], true)
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, fixture.deliverActivity(submit).Status)
	})
}

func TestSenderWithoutObjectIDIsExternal(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		activity := fixture.newMentionActivity("hi")
		activity.From.ObjectID = ""
		first := fixture.receiveMessage(activity).Account
		assert.Equal(t, newAccount(activity.From.ID), first)
		profile, err := fixture.GetProfile(t.Context(), first.User())
		require.NoError(t, err)
		assert.Equal(t, identity.Profile{Account: first}, profile)
		assert.Equal(t, newAccount(fixture.alice), fixture.receiveMessage(activity).Account, "the roster lookup stored the object id")
	})
}

func TestFiles(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		activity := fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "read this"})
		address := fixture.server.AddFile([]byte("0123456789"))
		activity.Attachments = append(activity.Attachments,
			teamstest.Attachment{ContentType: "application/vnd.microsoft.teams.file.download.info", Name: "notes.txt", Content: map[string]string{"downloadUrl": address}},
			teamstest.Attachment{ContentType: "image/*"},
			teamstest.Attachment{ContentType: "reference", Name: "plan.docx"},
		)
		files := fixture.receiveMessage(activity).Files
		require.Equal(t, []chat.File{{Name: "notes.txt", Ref: address}, {Name: "image", Type: "image/*"}, {Name: "plan.docx"}}, files)
		for limit, expected := range map[int]string{100: "0123456789", 4: "01234"} {
			content, err := fixture.ReadFile(t.Context(), files[0], limit)
			require.NoError(t, err)
			assert.Equal(t, expected, string(content))
		}

		// The in-memory transport routes every host to the fake server, which would count a request for otherHostURL.
		otherHostURL := strings.Replace(address, fixture.server.URL, "https://other.invalid", 1)
		downloadCount := fixture.server.GetCallCount("download")
		for _, ref := range []string{"", otherHostURL, strings.Replace(address, "granted", "expired", 1)} {
			_, err := fixture.ReadFile(t.Context(), chat.File{Ref: ref}, 100)
			requireErrorCode(t, chat.DestinationNotFound, err)
			assert.NotContains(t, err.Error(), "tempauth")
		}
		assert.Equal(t, downloadCount+1, fixture.server.GetCallCount("download"), "only the expired URL is requested")
	})
}

func FuzzActivity(f *testing.F) {
	f.Add([]byte(`{"type":"message","text":"<at>a</at>","entities":[{"type":"mention","mentioned":{"id":"1"}}],"conversation":{"id":"c;messageid=1"}}`))
	f.Add([]byte(`{"type":"invoke","value":{"action":{"verb":"v","data":{"id":"1"}}},"attachments":[{"contentType":"text/html","content":"<pre>"}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		message, _ := teams.ReadActivity(body)
		for _, mention := range message.Mentions {
			require.Contains(t, message.Text, strings.TrimSpace(mention.Text))
		}
	})
}
