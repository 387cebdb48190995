package discord_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roomgate/roomgate/testkit/testutil"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestRun_RecoversFromHandshakeFaults(t *testing.T) {
	t.Parallel()
	for name, handshake := range map[string]discordtest.HandshakeFault{
		"op 7 for READY": discordtest.ReconnectForReady, "op 9 for READY": discordtest.InvalidForReady, "no READY": discordtest.NoReady,
		"op 7 for Hello": discordtest.ReconnectFirst, "op 11 for Hello": discordtest.AckFirst, "no Hello": discordtest.NoHello,
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				failHandshake := func(reconnect func()) {
					openedCount := f.GetConnectionCounts().Opened
					f.SetHandshakeFaults(handshake)
					reconnect()
					f.waitUntil("a connection", func() bool { return f.GetConnectionCounts().Opened > openedCount })
				}
				waitForRecovery := func() {
					testutil.WaitUntilWithin(t, discord.HandshakeTimeout+10*time.Second, "a new connection", func() bool { return f.spy.getRecord().isConnected })
					f.flushEvents()
				}
				failHandshake(func() { f.startApp() })
				waitForRecovery()
				failHandshake(func() { f.Disconnect(0) })
				waitForRecovery()
				failHandshake(func() { f.Disconnect(0) })
				f.stop()
			})
		})
	}
}

func TestRun_ResumesWithoutLossOrDuplicates(t *testing.T) {
	t.Parallel()
	drops := map[string]func(*fixture){
		"op 7":           func(f *fixture) { f.SendFrame(`{"op":7,"d":null}`) },
		"resumable op 9": func(f *fixture) { f.SendFrame(`{"op":9,"d":true}`) },
	}
	for _, code := range []int{0, 1001, 4000, 4001, 4002, 4003, 4005, 4008} {
		drops["close "+strconv.Itoa(code)] = func(f *fixture) { f.Disconnect(code) }
	}
	for name, drop := range drops {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				f.sendMention("before")
				drop(f)
				f.sendMention("during")
				f.waitForConnection(2)
				f.waitForMessage(f.sendMention("after"))
				f.stop()
				assert.Len(t, f.spy.getRecord().messages, 3)
				assert.Equal(t, 1, f.GetConnectionCounts().Identifies)
			})
		})
	}
}

func TestRun_ReplacesInvalidSession(t *testing.T) {
	t.Parallel()
	for name, invalidateSession := range map[string]func(*fixture){
		"4007": func(f *fixture) { f.Disconnect(4007) },
		"4009": func(f *fixture) { f.Disconnect(4009) },
		"op 9": func(f *fixture) { f.SendFrame(`{"op":9,"d":false}`) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				invalidateSession(f)
				f.waitForConnection(2)
				f.flushEvents()
				assert.Equal(t, discordtest.ConnectionCounts{Opened: 2, Live: 1, Identifies: 2}, f.GetConnectionCounts())
			})
		})
	}
}

func TestRun_ResumesAfterHeartbeatTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.SetHandshakeFaults(discordtest.NoAcks)
		f.connectApp()
		synctest.Sleep(discordtest.HeartbeatInterval)
		require.Equal(t, 1, f.GetConnectionCounts().Heartbeats)
		f.waitForConnection(2)
		assert.Equal(t, 1, f.GetConnectionCounts().Resumes)

		synctest.Wait()
		heartbeatCount := f.GetConnectionCounts().Heartbeats
		f.SendFrame(`{"op":1,"d":null}`)
		synctest.Wait()
		assert.Equal(t, heartbeatCount+1, f.GetConnectionCounts().Heartbeats, "op 1 requests an immediate heartbeat")
	})
}

func TestRun_ReturnsFatalErrorWithHint(t *testing.T) {
	t.Parallel()
	for code, hint := range map[int]string{4004: "Reset Token", 4010: "only this server", 4011: "only this server", 4012: "upgrade", 4013: "upgrade", 4014: "switch on"} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				ended := f.startApp()
				f.waitForConnection(1)
				f.Disconnect(code)
				assert.ErrorContains(t, <-ended, hint)
				assert.Equal(t, 1, f.GetConnectionCounts().Opened)
			})
		})
	}
	t.Run("an intent is off", func(t *testing.T) {
		runInBubble(t, func(t *testing.T) {
			f := newFixture(t, Options{IntentsOff: discordtest.IntentContent})
			assert.ErrorContains(t, <-f.startApp(), "Message Content Intent on the Bot page")
		})
	})
	t.Run("a wrong token", func(t *testing.T) {
		runInBubble(t, func(t *testing.T) {
			f := newFixture(t, Options{})
			f.settings.Token = "wrong"
			assert.ErrorContains(t, <-f.startApp(), "Reset Token")
			assert.Zero(t, f.GetConnectionCounts().Opened)
		})
	})
}

func TestIdentify_IsLimitedAcrossRestarts(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{MaxConcurrency: 1, IntentsOff: discordtest.IntentMembers})
		for range discord.IdentifyBurst {
			require.Error(t, <-f.startApp())
			synctest.Sleep(6 * time.Second)
		}
		for !f.isIdentifyDelayed(f.startApp()) {
			synctest.Sleep(6 * time.Second)
			require.Less(t, f.GetConnectionCounts().Identifies, discord.IdentifyBurst+10)
		}
	})
}

// isIdentifyDelayed reports whether the app is waiting to send an Identify, or false if Run has
// returned.
func (f *fixture) isIdentifyDelayed(ended <-chan error) bool {
	f.waitUntil("the app to wait or end", func() bool { return len(ended) > 0 || f.hasLogged("waiting to connect") })
	return len(ended) == 0
}

func TestIdentify_RespectsSessionStartLimit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{IdentifiesUsed: 960})
		assert.True(t, f.isIdentifyDelayed(f.startApp()))
		assert.Zero(t, f.GetConnectionCounts().Opened)
	})
}

func TestIdentify_RespectsMaxConcurrencyAcrossProcesses(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{MaxConcurrency: 1})
		f.connectApp()
		f.startApp()
		synctest.Wait()
		assert.Equal(t, 1, f.GetConnectionCounts().Identifies)
		synctest.Sleep(6 * time.Second)
		f.waitForConnection(1)
		assert.Equal(t, 2, f.GetConnectionCounts().Live)
	})
}

func TestRun_RecoversFromAPIAndGuildOutages(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.InjectFault("GET /gateway/bot", 2, Fault{Status: http.StatusBadGateway})
		f.connectApp()
		f.DispatchEvent("GUILD_DELETE", []byte(`{"id":"`+f.Guild+`","unavailable":true}`))
		f.waitUntil("the outage to be reported", func() bool { return !f.spy.getRecord().isConnected })
		assert.False(t, f.hasLogged("not in the server"))
		f.Disconnect(4009)
		f.waitForConnection(2)

		f.DispatchEvent("GUILD_DELETE", []byte(`{"id":"`+f.Guild+`"}`))
		f.waitUntil("the invite link", func() bool { return f.hasLogged("oauth2/authorize") })
	})
}
