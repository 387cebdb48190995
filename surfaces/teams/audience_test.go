package teams_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestAudienceOfEachKindOfChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, untyped := range []bool{false, true} {
			fixture := newAppFixture(t, teamstest.Options{UntypedChannels: untyped})
			public := fixture.server.AddChannel("everyone", false, fixture.alice, fixture.bob)
			allMembers := []string{fixture.alice, fixture.bob}
			// Each team's first channel precedes its others: without an activity, only its id identifies the team.
			for _, testCase := range []struct {
				channel    string
				visibility chat.Visibility
				members    []string
			}{
				{fixture.channel, chat.VisibilityMembers, allMembers},
				{public, chat.VisibilityTeam, allMembers},
				{fixture.server.AddChannelTo(fixture.channel, "standard", teamstest.Standard), chat.VisibilityMembers, allMembers},
				{fixture.server.AddChannelTo(public, "standard", teamstest.Standard), chat.VisibilityTeam, allMembers},
				{fixture.server.AddChannelTo(public, "private", teamstest.Private, fixture.bob), chat.VisibilityMembers, []string{fixture.bob}},
				{fixture.server.AddChannelTo(fixture.channel, "shared", teamstest.Shared, fixture.bob), chat.VisibilityExternal, nil},
			} {
				audience, err := fixture.GetAudience(t.Context(), testCase.channel)
				require.NoError(t, err)
				assert.Equal(t, testCase.visibility, audience.Visibility)
				assert.Equal(t, testCase.members, audience.Members)
			}
		}
	})
}

func TestActivityStoresChannelTeam(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		channel := fixture.server.AddChannelTo(fixture.channel, "second", teamstest.Standard)
		_, err := fixture.GetAudience(t.Context(), channel)
		assert.ErrorContains(t, err, "mention the bot in the channel")
		_, err = fixture.ListMessages(t.Context(), chat.Destination{Channel: channel}, time.Time{})
		requireErrorCode(t, chat.ChannelUnavailable, err) // Any other code would keep the backfill of the whole app pending.
		fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: channel, Text: "hi", Mention: true}))
		fixture.restartApp()
		audience, err := fixture.GetAudience(t.Context(), channel)
		require.NoError(t, err)
		assert.Len(t, audience.Members, 2)
	})
}

func TestRosterPagination(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		var members []string
		for i := range 1100 {
			members = append(members, fixture.server.AddUser(fmt.Sprint("user", i), identity.Member))
		}
		guest := fixture.server.AddUser("gus", identity.Guest)
		members = append(members, guest)
		team := fixture.server.AddChannel("big", true, members...)
		for _, channel := range []string{team, fixture.server.AddChannelTo(team, "private", teamstest.Private, members...)} {
			audience, err := fixture.GetAudience(t.Context(), channel)
			require.NoError(t, err)
			assert.Equal(t, members, audience.Members)
			assert.Equal(t, identity.Guest, audience.Profiles[guest].Status)
		}
		assert.Equal(t, 6, fixture.server.GetCallCount("roster"))
	})
}

func TestRosterPaginationResumesAfterThrottling(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{RateLimits: true})
		var members []string
		for i := range 10_000 {
			members = append(members, fixture.server.AddUser(fmt.Sprint("user", i), identity.Member))
		}
		audience, err := fixture.GetAudience(t.Context(), fixture.server.AddChannel("big", true, members...))
		require.NoError(t, err)
		assert.Equal(t, members, audience.Members)
		assert.Equal(t, 20+2, fixture.server.GetCallCount("roster"), "no page is read twice")
	})
}

func TestConcurrentAudienceReadsShareOnlyFreshRoster(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		requestStarted, resume := make(chan struct{}), make(chan struct{})
		blockRequest := sync.OnceFunc(func() {
			close(requestStarted)
			<-resume
		})
		fixture := newAppFixture(t, teamstest.Options{After: func(call teamstest.Call) *teamstest.Reply {
			if call.Name == "roster" {
				blockRequest()
			}
			return nil
		}})
		var checks sync.WaitGroup
		checkAudience := func(channel string, members int) {
			checks.Go(func() {
				audience, err := fixture.GetAudience(t.Context(), channel)
				assert.NoError(t, err)
				assert.Len(t, audience.Members, members)
			})
		}
		checkAudience(fixture.channel, 2)
		<-requestStarted
		const channelCount = 20
		newMember := fixture.server.AddUser("nina", identity.Member)
		for range channelCount {
			checkAudience(fixture.server.AddChannelTo(fixture.channel, "more", teamstest.Standard, newMember), 3)
		}
		synctest.Wait()
		require.Equal(t, 1+channelCount, fixture.server.GetCallCount("graph-team"))
		close(resume)
		checks.Wait()
		assert.Equal(t, 2, fixture.server.GetCallCount("roster"))
	})
}

func TestIncompleteAudienceReturnsError(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, testCase := range []struct {
			kind  teamstest.ChannelKind
			call  string
			reply *teamstest.Reply
		}{
			{teamstest.Standard, "roster", teamstest.NewErrorReply(http.StatusBadGateway, "")},
			{teamstest.Standard, "roster", &teamstest.Reply{Status: http.StatusOK}},
			{teamstest.Standard, "roster", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{}`)}},
			{teamstest.Standard, "channels", &teamstest.Reply{Drop: true}},
			{teamstest.Standard, "graph-team", teamstest.NewErrorReply(http.StatusForbidden, "Forbidden")},
			{teamstest.Standard, "graph-team", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{"visibility":null}`)}},
			{teamstest.Standard, "graph-channel", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{}`)}},
			{teamstest.Private, "graph-members", teamstest.NewErrorReply(http.StatusForbidden, "Forbidden")},
			{teamstest.Private, "graph-members", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{"value":[]}`)}},
			{teamstest.Private, "graph-members", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{"value":[],"@odata.nextLink":"none"}`)}},
			{teamstest.Shared, "graph-channel", &teamstest.Reply{Status: http.StatusOK, Body: []byte(`{"membershipType":"standard"}`)}},
		} {
			fixture := newAppFixture(t, teamstest.Options{UntypedChannels: true, Before: newReplyHook(testCase.reply, testCase.call)})
			channel := fixture.server.AddChannelTo(fixture.channel, "second", testCase.kind, fixture.alice)
			fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Channel: channel, Text: "hi", Mention: true}))
			audience, err := fixture.GetAudience(t.Context(), channel)
			assert.Error(t, err, "%s of a %s channel", testCase.call, testCase.kind)
			assert.Zero(t, audience)
		}
	})
}

func TestAccountStatusFromRosterEntry(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		const tenantID = teamstest.TenantID
		for i, testCase := range []struct {
			listed   teamstest.Profile
			expected identity.Profile
		}{
			{teamstest.Profile{TenantID: tenantID, UserRole: "user", UserPrincipalName: "Pat@acme.example", Email: "boss@acme.example"}, identity.Profile{Status: identity.Member, Email: "pat@acme.example"}},
			{teamstest.Profile{TenantID: tenantID, UserRole: "guest", Email: "pat@acme.example"}, identity.Profile{Status: identity.Guest}},
			{teamstest.Profile{TenantID: tenantID, UserRole: "user", UserPrincipalName: "pat_x#EXT#@acme.example"}, identity.Profile{Status: identity.Guest}},
			{teamstest.Profile{TenantID: "another", UserRole: "user", UserPrincipalName: "pat@acme.example"}, identity.Profile{}},
			{teamstest.Profile{TenantID: tenantID, UserRole: "anonymous"}, identity.Profile{}},
			{teamstest.Profile{TenantID: tenantID}, identity.Profile{}},
			{teamstest.Profile{UserRole: "user"}, identity.Profile{}},
		} {
			testCase.listed.ID, testCase.listed.Name = fmt.Sprint("29:", i), "Pat"
			if testCase.listed.UserRole != "anonymous" {
				testCase.listed.ObjectID = fmt.Sprint("object-", i)
			}
			user := fixture.server.AddProfile(testCase.listed)
			testCase.expected.Account, testCase.expected.Name = newAccount(user), "Pat"
			audience, err := fixture.GetAudience(t.Context(), fixture.server.AddChannel("team", true, user))
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, audience.Profiles[user])
			profile, err := fixture.GetProfile(t.Context(), user)
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, profile)
		}
	})
}

func TestGetProfileSearchesOtherTeams(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		other := fixture.server.AddChannel("other", true, fixture.alice, fixture.bob)
		_, err := fixture.GetAudience(t.Context(), other)
		require.NoError(t, err)
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		for _, testCase := range []struct {
			leftChannel string
			expected    identity.AccountStatus
		}{{fixture.channel, identity.Member}, {other, identity.External}} {
			require.NoError(t, fixture.server.LeaveChannel(testCase.leftChannel, fixture.alice))
			profile, err := fixture.GetProfile(t.Context(), fixture.alice)
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, profile.Status)
		}

		fixture = newAppFixture(t, teamstest.Options{Before: newReplyHook(teamstest.NewErrorReply(http.StatusBadGateway, ""), "member")})
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		_, err = fixture.GetProfile(t.Context(), fixture.alice)
		requireErrorCode(t, chat.Unavailable, err)
	})
}

func TestChannelDescribedAsTeamKeepsItsType(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{ChannelsAsTeams: true})
		publicTeam := fixture.server.AddChannel("everyone", false, fixture.alice, fixture.bob)
		audience, err := fixture.GetAudience(t.Context(), fixture.server.AddChannelTo(publicTeam, "private", teamstest.Private, fixture.bob))
		require.NoError(t, err)
		assert.Equal(t, chat.VisibilityMembers, audience.Visibility)
		assert.Equal(t, []string{fixture.bob}, audience.Members)
		audience, err = fixture.GetAudience(t.Context(), fixture.server.AddChannelTo(publicTeam, "shared", teamstest.Shared, fixture.bob))
		require.NoError(t, err)
		assert.Equal(t, chat.VisibilityExternal, audience.Visibility)
	})
}

func TestStandardChannelInheritsTeamVisibility(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for visibility, expected := range map[string]chat.Visibility{
			"private": chat.VisibilityMembers, "hiddenMembership": chat.VisibilityMembers, "public": chat.VisibilityTeam,
		} {
			reply := &teamstest.Reply{Status: http.StatusOK, Body: map[string]string{"visibility": visibility}}
			fixture := newAppFixture(t, teamstest.Options{Before: newReplyHook(reply, "graph-team")})
			audience, err := fixture.GetAudience(t.Context(), fixture.channel)
			require.NoError(t, err)
			assert.Equal(t, expected, audience.Visibility, visibility)
		}
	})
}
