package discord_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestLostAccessIsReportedWithoutPlatformCall(t *testing.T) {
	t.Parallel()
	leaveServer := func(f *fixture) { f.ChangeMember(f.alice, func(m *Member) { m.Left = true }) }
	removeOverwrite := func(f *fixture) { assert.NoError(f, f.platform.LeaveChannel(f.channel, f.alice)) }
	for name, testCase := range map[string]struct {
		isAudienceRead bool
		revoke         func(*fixture)
	}{
		"server left":                        {true, leaveServer},
		"server left, audience unread":       {false, leaveServer},
		"overwrite removed":                  {true, removeOverwrite},
		"overwrite removed, audience unread": {false, removeOverwrite},
		"channel deleted":                    {true, func(f *fixture) { f.DeleteChannel(f.channel) }},
		"server deleted":                     {true, func(f *fixture) { f.DispatchEvent("GUILD_DELETE", []byte(`{"id":"`+f.Guild+`"}`)) }},
		"overwrite removed between sessions": {true, func(f *fixture) {
			f.SetEventLoss(true)
			removeOverwrite(f)
			f.SetEventLoss(false)
			f.Disconnect(4009)
			f.waitForConnection(2)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				if testCase.isAudienceRead {
					f.getAudience(f.channel)
				}
				f.InjectFault(discordtest.RouteMembers, 100, Fault{Status: http.StatusInternalServerError})
				testCase.revoke(f)
				f.waitForMessage(f.SendMessage(Message{Author: f.bob, Content: "next event"}))
				assert.Contains(t, f.spy.getRecord().removals, removal{f.channel, f.alice})
			})
		})
	}
}

func TestRemovalFromPrivateThreadIsReported(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		thread := f.PutChannel(Channel{Type: discordtest.PrivateThread, Parent: f.channel, Members: []string{f.Bot, f.alice, f.bob}})
		f.connectApp()
		f.spy.runLocked(func() { f.spy.channels = append(f.spy.channels, thread) })
		f.getAudience(thread)

		f.ChangeChannel(thread, func(c *Channel) { c.Members = []string{f.Bot, f.bob} })
		f.flushEvents()
		assert.Equal(t, []removal{{thread, f.alice}}, f.spy.getRecord().removals)
		f.DeleteChannel(thread)
		f.flushEvents()
		assert.Equal(t, []removal{{thread, f.alice}, {thread, f.bob}}, f.spy.getRecord().removals)
	})
}

func TestServerOutageRevokesNoAccess(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		f.getAudience(f.channel)
		f.DispatchEvent("GUILD_DELETE", []byte(`{"id":"`+f.Guild+`","unavailable":true}`))
		f.flushEvents()
		assert.Empty(t, f.spy.getRecord().removals)
	})
}
