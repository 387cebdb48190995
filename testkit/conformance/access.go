package conformance

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func checkAudience(f *Fixture) {
	f.skipUnless(f.Platform.GetCapabilities().Audience, "channel members")
	thread, forward := f.StartWork("plan the launch")
	f.Backend.SendReplies(forward, agent.Reply{Text: "on it"})
	f.Alice.WaitForMessage("on it")
	initialCount := len(f.Alice.ListMessages(""))

	newMember := f.AddUser("nina", identity.Member)
	require.NoError(f, f.Platform.JoinChannel(f.Channel, newMember.ID))
	testutil.WaitUntil(f, "the room to pause", f.isRoomPaused)
	testutil.WaitUntil(f, "the pause notice", func() bool { return len(f.Alice.ListMessages("")) > initialCount })
	f.Backend.SendReplies(forward, agent.Reply{Text: "the secret plan"})
	testutil.WaitUntil(f, "the answer to be queued", func() bool { return f.getRoomStatus().Posts > 0 })
	assert.Empty(f, newMember.ListMessages("the secret plan"))

	require.NoError(f, f.Platform.LeaveChannel(f.Channel, newMember.ID))
	assert.Equal(f, thread, f.Alice.WaitForMessage("the secret plan").Thread)
}

func checkViewer(f *Fixture) {
	f.requirePrivateReply(f.Vera, func() {
		f.Vera.SendMention("let me ask")
	})
	assert.Empty(f, f.Backend.ListForwards())
	assert.Empty(f, f.Bob.ListMessages(""))
}

func checkIgnoredAccount(status identity.AccountStatus) func(*Fixture) {
	return func(f *Fixture) {
		f.skipUnless(slices.Contains(f.Platform.GetCapabilities().AccountStatuses, status), "that account status")
		nonMember := f.AddUser("sam", status)
		if f.Platform.GetCapabilities().Audience {
			require.NoError(f, f.Platform.JoinChannel(f.Channel, nonMember.ID))
		}
		testutil.WaitUntil(f, "the app to report the account status", func() bool {
			if f.isPullApp() {
				return true
			}
			profile, err := f.App.(chat.Surface).GetProfile(f.Context(), nonMember.ID)
			require.NoError(f, err)
			return profile.Status == status
		})
		// The platform itself may reject the message, which is also correct.
		_, _ = f.Platform.SendMessage(f.Context(), surfacetest.UserMessage{User: nonMember.ID, Channel: f.Channel, Text: "let me in", Mention: true})
		if f.Platform.GetCapabilities().Audience && status != identity.Bot {
			testutil.WaitUntil(f, "the room to pause", f.isRoomPaused)
			require.NoError(f, f.Platform.LeaveChannel(f.Channel, nonMember.ID))
			testutil.WaitUntil(f, "the room to resume", func() bool { return !f.isRoomPaused() })
		}
		f.CompleteRoundTrip()
		assert.Empty(f, f.ListForwards("let me in"))
	}
}

func checkDeactivation(f *Fixture) {
	f.skipUnless(slices.Contains(f.Platform.GetCapabilities().AccountStatuses, identity.Deactivated), "deactivation")
	f.Bob.SendMention("still here")
	f.WaitForForward("still here")
	require.NoError(f, f.Platform.DeactivateUser(f.Bob.ID))
	bob := identity.NewAccount(f.config.Apps[0].Name, f.Bob.ID)
	testutil.WaitUntil(f, "bob to lose his role", func() bool { return f.GetGateway().GetEngine().GetRole(bob, RoomName) == identity.NoRole })
	f.CompleteRoundTrip()
}
