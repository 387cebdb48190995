package teams_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func (fixture *appFixture) getAccountStatus(user string) identity.AccountStatus {
	profile, err := fixture.GetProfile(fixture.Context(), user)
	require.NoError(fixture, err)
	return profile.Status
}

func TestMemberRemovalRevokesEachServedChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{ChannelsAsTeams: true})
		private := fixture.server.AddChannelTo(fixture.channel, "private", teamstest.Private, fixture.alice)
		standard := fixture.server.AddChannelTo(fixture.channel, "standard", teamstest.Standard)
		unserved := fixture.server.AddChannelTo(fixture.channel, "unserved", teamstest.Standard)
		fixture.engine.unservedChannels.Store(unserved, true)
		for _, channel := range []string{fixture.channel, private, standard, unserved, fixture.server.AddChannel("other", true, fixture.alice)} {
			_, err := fixture.GetAudience(t.Context(), channel)
			require.NoError(t, err)
		}
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		fixture.restartApp()
		tokenCalls := fixture.server.GetCallCount("token")
		for _, test := range []struct {
			eventType, channel string
			hasObjectID        bool
			expectedChannels   []string
		}{
			{"teamMemberRemoved", "", true, []string{fixture.channel, private, standard}},
			{"teamMemberRemoved", "", false, []string{fixture.channel, private, standard}},
			{"channelMemberRemoved", private, true, []string{private}},
		} {
			event := fixture.newMentionActivity("")
			removed := event.From
			if !test.hasObjectID {
				removed.ObjectID = ""
			}
			event.Type, event.ChannelData.EventType, event.ChannelData.Channel.ID = "conversationUpdate", test.eventType, test.channel
			event.MembersRemoved = []teamstest.Account{removed, {ID: "28:other-bot"}}
			require.Equal(t, http.StatusOK, fixture.deliverActivity(event).Status)
			var expected []string
			for _, channel := range test.expectedChannels {
				expected = append(expected, channel+" "+fixture.alice)
			}
			assert.ElementsMatch(t, expected, drainCalls(fixture.engine, &fixture.engine.removals), "%+v", test)
		}
		assert.Equal(t, tokenCalls, fixture.server.GetCallCount("token"), "revocation makes no platform call")
	})
}

func TestAccessEndsAfterRemovalFromAllRosters(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		sendDirectMessage := func(user string) {
			fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: user, Text: "hi"}))
		}
		sendDirectMessage(fixture.alice)
		require.Equal(t, identity.Member, fixture.getAccountStatus(fixture.alice))
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		require.NoError(t, fixture.server.DeactivateUser(fixture.alice))
		assert.Equal(t, identity.External, fixture.getAccountStatus(fixture.alice), "the 1:1 chat still lists the account")

		// Bob leaves the team, but a later message proves that his account is active.
		sendDirectMessage(fixture.bob)
		event := fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Channel: fixture.channel})
		event.Type, event.ChannelData.EventType, event.MembersRemoved = "conversationUpdate", "teamMemberRemoved", []teamstest.Account{event.From}
		require.NoError(t, fixture.server.DeactivateUser(fixture.bob))
		require.Equal(t, http.StatusOK, fixture.deliverActivity(event).Status)
		assert.Equal(t, identity.External, fixture.getAccountStatus(fixture.bob))
		sendDirectMessage(fixture.bob)
		assert.Equal(t, identity.Member, fixture.getAccountStatus(fixture.bob))
		profiles := drainCalls(fixture.engine, &fixture.engine.profiles)
		require.Len(t, profiles, 1, "the engine's cached profile is replaced")
		assert.Equal(t, identity.Member, profiles[0].Status)

		chatOnlyUser := fixture.server.AddUser("carol", identity.Member)
		sendDirectMessage(chatOnlyUser)
		assert.Equal(t, identity.Member, fixture.getAccountStatus(chatOnlyUser))
	})
}

func TestEraseAccountRemovesStoredAndCachedIDs(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		require.NotNil(t, teams.Kind.EraseAccount)
		fixture := newAppFixture(t, teamstest.Options{})
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.bob, Text: "hi"}))
		direct := fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "hi"})
		reply, err := fixture.server.ReplyInChatThread(fixture.alice, fixture.receiveMessage(direct).ID, "more")
		require.NoError(t, err)
		fixture.receiveMessage(reply)
		dumpValues := func() string {
			values, err := fixture.engine.ListByPrefix(t.Context(), "")
			require.NoError(t, err)
			return fmt.Sprintf("%s", values)
		}
		before := dumpValues()
		require.NoError(t, teams.Kind.EraseAccount(t.Context(), fixture.engine, identity.NewAccount("slack", "U1")))
		require.Equal(t, before, dumpValues())

		require.NoError(t, teams.Kind.EraseAccount(t.Context(), fixture.engine, newAccount(fixture.alice)))
		fixture.getAccountStatus(fixture.alice) // The cache is still valid during this lookup.
		fixture.engine.erasureCount.Add(1)
		assert.Equal(t, identity.Member, fixture.getAccountStatus(fixture.alice))
		require.NoError(t, fixture.AcknowledgeMessage(t.Context(), chat.Destination{User: fixture.alice}, direct.ID))
		assert.Zero(t, fixture.server.GetCallCount("send"), "the cached chat id is not used")
		for _, id := range []string{fixture.alice, direct.From.ID, direct.Conversation.ID} {
			assert.Contains(t, before, id)
			assert.NotContains(t, dumpValues(), id)
		}
		assert.Contains(t, dumpValues(), fixture.bob)

		fixture.receiveMessage(direct)
		assert.Contains(t, dumpValues(), direct.Conversation.ID, "a new message stores the ids again")
	})
}
