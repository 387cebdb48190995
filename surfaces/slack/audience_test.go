package slack_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestGetProfile_ClassifiesAccountStatus(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		const email = "x@acme.example"
		for i, c := range []struct {
			user   slacktest.User
			status identity.AccountStatus
			email  string
		}{
			{slacktest.User{}, identity.Member, email},
			{slacktest.User{UnconfirmedEmail: true}, identity.Member, ""},
			{slacktest.User{Team: "T0SISTER", GridTeams: []string{"T0SISTER", slacktest.TeamID}}, identity.Member, email},
			{slacktest.User{Team: "T0SISTER", GridTeams: []string{"T0SISTER"}}, identity.External, ""},
			{slacktest.User{Team: "T2"}, identity.External, ""},
			{slacktest.User{Guest: true}, identity.Guest, email},
			{slacktest.User{SingleChannelGuest: true}, identity.Guest, email},
			{slacktest.User{Bot: true}, identity.Bot, email},
			{slacktest.User{Deleted: true}, identity.Deactivated, email},
		} {
			c.user.ID, c.user.Name, c.user.Email = "U"+strconv.Itoa(i), "X", email
			f.slack.PutUser(c.user)
			profile, err := f.app.GetProfile(t.Context(), c.user.ID)
			require.NoError(t, err)
			assert.Equal(t, identity.Profile{Account: identity.NewAccount("slack", c.user.ID), Name: "X", Status: c.status, Email: c.email}, profile)
		}
		profile, err := f.app.GetProfile(t.Context(), "U0NOBODY")
		require.NoError(t, err)
		assert.Equal(t, identity.Profile{Account: "slack:U0NOBODY"}, profile)
		f.slack.InjectFault(slacktest.Fault{Method: "users.info", Status: 500})
		_, err = f.app.GetProfile(t.Context(), alice)
		requireErrorCode(t, chat.Unavailable, err)
	})
}

func TestGetAudience_ReturnsVisibilityAndMembers(t *testing.T) {
	runWithFixture(t, slacktest.Options{PageSize: 1}, func(t *testing.T, f *fixture) {
		for channel, visibility := range map[slacktest.Channel]chat.Visibility{
			{Private: true}: chat.VisibilityMembers, {}: chat.VisibilityTeam,
			{Private: true, OrgShared: true}: chat.VisibilityMembers, {OrgShared: true}: chat.VisibilityExternal,
			{Private: true, Shared: true}: chat.VisibilityExternal, {Private: true, Invited: true}: chat.VisibilityExternal,
		} {
			channel.ID = launch
			f.slack.CreateChannel(channel, alice, bob)
			audience, err := f.app.GetAudience(t.Context(), launch)
			require.NoError(t, err)
			assert.Equal(t, visibility, audience.Visibility, "%+v", channel)
			if visibility != chat.VisibilityExternal {
				assert.Equal(t, []string{alice, bob}, audience.Members)
			}
		}
		for _, channel := range []slacktest.Channel{{ID: "C1", Archived: true}, {ID: "C2"}, {ID: "C3", Private: true}} {
			if f.slack.CreateChannel(channel); !channel.Archived {
				f.slack.LeaveChannel(channel.ID, slacktest.BotUser)
			}
			_, err := f.app.GetAudience(t.Context(), channel.ID)
			requireErrorCode(t, chat.ChannelUnavailable, err)
		}
		f.slack.CreateChannel(slacktest.Channel{ID: launch}, alice, bob)
		f.slack.SetRateLimit("conversations.members", 2, time.Minute)
		_, err := f.app.GetAudience(t.Context(), launch)
		requireErrorCode(t, chat.Throttled, err, "a partial member list is an error")
	})
}

func TestGetAudience_ListsLargeChannelWithinRateLimits(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		var members []string
		for i := range 30_000 {
			user := slacktest.User{ID: "U" + strconv.Itoa(i), Guest: i == 29_997}
			if f.slack.PutUser(user); i%3 == 0 {
				members = append(members, user.ID)
			}
		}
		f.slack.CreateChannel(slacktest.Channel{ID: launch}, members...)
		f.slack.SetRateLimit("users.list", 20, time.Minute)
		f.slack.SetRateLimit("conversations.members", 100, time.Minute)
		_, err := f.app.GetAudience(t.Context(), launch)
		synctest.Sleep(requireErrorCode(t, chat.Throttled, err))
		audience, err := f.app.GetAudience(t.Context(), launch)
		require.NoError(t, err)
		assert.Len(t, audience.Members, 10_000)
		assert.Greater(t, len(audience.Profiles), 9_980)
		assert.Equal(t, identity.Member, audience.Profiles["U3"].Status)
		assert.LessOrEqual(t, f.slack.CountCalls("users.list"), 32, "the listing resumes from its cursor")

		listed := f.app
		f.app = f.openApp()
		f.runApp()
		f.slack.PutUser(slacktest.User{ID: "U3", Deleted: true})
		f.takeCalls()
		audience, err = listed.GetAudience(t.Context(), launch)
		require.NoError(t, err)
		assert.NotContains(t, audience.Profiles, "U3", "a cached listing does not override another process's profile change")
		assert.LessOrEqual(t, f.slack.CountCalls("users.list"), 32)
	})
}

func TestEraseAccount_DeletesMarkerAndKeepsDeactivation(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		members := []string{bob}
		for i := range 30 {
			members = append(members, "U"+strconv.Itoa(i))
			f.slack.PutUser(slacktest.User{ID: members[i+1]})
		}
		f.slack.CreateChannel(slacktest.Channel{ID: launch}, members...)
		otherProcess := f.openApp()
		_, err := otherProcess.GetAudience(t.Context(), launch)
		require.NoError(t, err)
		f.runApp()
		f.slack.PutUser(slacktest.User{ID: bob, Deleted: true})
		f.takeCalls()

		require.NotNil(t, slack.Kind.EraseAccount)
		require.NoError(t, slack.Kind.EraseAccount(t.Context(), f.fakeEngine, "slack:U0BOB"))
		for key, value := range f.values {
			assert.NotContains(t, key+string(value), bob)
		}
		audience, err := otherProcess.GetAudience(t.Context(), launch)
		require.NoError(t, err)
		assert.Equal(t, identity.Deactivated, audience.Profiles[bob].Status)
	})
}
