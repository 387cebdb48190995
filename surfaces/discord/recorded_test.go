package discord_test

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestRecordedPayloads(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		requireRecordings(t)
		raw, err := readRecorded("discord.json")
		require.NoError(t, err)
		var payloads map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(raw, &payloads))
		var ids struct{ BotID, GuildID, ChannelID, ThreadID, UserID, RoleID string }
		require.NoError(t, json.Unmarshal(payloads["metadata"], &ids))
		delete(payloads, "metadata")

		var callbacks sync.Map
		f := newFixture(t, Options{Guild: ids.GuildID, Bot: ids.BotID, BotRole: ids.RoleID, After: func(call *discordtest.Call) {
			if call.Route == discordtest.RouteCallback {
				callbacks.Store(call.Request.PathValue("interaction_id")+"/"+call.Request.PathValue("interaction_token"), string(call.Body))
			}
		}})
		f.channel = f.PutChannel(Channel{ID: ids.ChannelID})
		f.connectApp()
		send := func(name string) {
			var event struct {
				Type any
				Data json.RawMessage
			}
			require.NoError(t, json.Unmarshal(payloads[name], &event), name)
			if kind, wrapped := event.Type.(string); wrapped {
				f.DispatchEvent(kind[len("GATEWAY_"):], event.Data)
			} else {
				f.DispatchEvent("INTERACTION_CREATE", payloads[name])
			}
			delete(payloads, name)
		}
		user := newAccount(ids.UserID)
		for _, name := range []string{"gatewayMention", "gatewayRoleMention", "gatewayThreadCreate", "gatewayBotWelcome", "gatewayThreadUserHey"} {
			send(name)
		}
		for at, expected := range map[string]chat.Message{
			"00:49:53.676": {ID: ids.ThreadID, Text: "Hey", MentionsBot: true},
			"00:50:00.000": {ID: "1400000054525952000", Text: "AI Still there?", MentionsBot: true},
			"00:50:03.600": {ID: "1400000046137344000", Text: "Hey", Thread: ids.ThreadID},
		} {
			actual := f.waitForMessage(expected.ID)
			assert.Equal(t, "2026-01-05 "+at, actual.At.Format(time.DateTime+".000"))
			expected.App, expected.Channel, expected.Account, expected.At = "discord", ids.ChannelID, user, actual.At
			assert.Equal(t, expected, actual)
		}
		assert.Len(t, f.spy.getRecord().messages, 3, "the bot's own message is ignored")
		assert.Zero(t, f.GetCallCounts()[discordtest.RouteChannel], "THREAD_CREATE gives the parent")

		for name, expected := range map[string]chat.Press{
			"buttonClickHello": {ID: "1400000037748736000", Action: "hello", Channel: ids.ChannelID, Thread: ids.ThreadID},
			"dmButtonClick":    {ID: "INTERACTION789", Action: "dm-action"},
		} {
			send(name)
			var answer any
			f.waitUntil("the callback", func() (sent bool) {
				answer, sent = callbacks.Load(expected.ID + "/replaced")
				return sent
			})
			assert.JSONEq(t, `{"type":6}`, answer.(string))
			presses := f.spy.getRecord().presses
			actual := presses[len(presses)-1]
			assert.Contains(t, actual.Token, "/webhooks/"+ids.BotID+"/replaced")
			expected.App, expected.Account, expected.Token = "discord", user, actual.Token
			assert.Equal(t, expected, actual)
		}
		assert.Empty(t, slices.Collect(maps.Keys(payloads)), "these payloads have no test")
	})
}
