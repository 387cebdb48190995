package discord_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/testkit/testutil"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestErrorsAreClassified(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		assertClass := func(expected chat.ErrorCode, fault Fault) {
			f.InjectFault(discordtest.RoutePost, 1, fault)
			_, err := f.app.SendPost(t.Context(), f.buildPart(Destination{Channel: f.channel}, "confidential"))
			assertErrorCode(t, expected, err)
			assert.NotRegexp(t, "confidential|/channels/", err.Error())
			synctest.Sleep(time.Second)
		}
		for expected, faults := range map[chat.ErrorCode][]Fault{
			chat.OutcomeUnknown:  {{}, {Status: 500}, {Status: 502}, {Status: 500, Code: 99999}},
			chat.Unavailable:     {{Status: 401}, {Status: 407}, {Status: 408}, {Status: 503, Code: 130000}},
			chat.Throttled:       {{Status: 429}, {Status: 429, Plain: true}},
			chat.ContentRejected: {{Status: 413}},
			chat.Unrecognized:    {{Status: 302}, {Status: 400}, {Status: 403}, {Status: 404}, {Status: 405}},
		} {
			for _, fault := range faults {
				assertClass(expected, fault)
			}
		}
		for expected, codes := range map[chat.ErrorCode][]int{
			chat.Unavailable:         {40001, 40004, 40006, 40333, 50014, 110001, 160006, 160007},
			chat.Throttled:           {20016, 20022, 20028, 20029, 30046, 40003, 40062},
			chat.ContentRejected:     {20009, 30015, 40005, 50006, 50035, 50045, 50046, 200000, 240000, 400001},
			chat.DestinationNotFound: {10013, 40094, 50007, 50068, 50278, 160005},
			chat.ChannelUnavailable:  {10003, 10004, 40002, 40058, 50001, 50008, 50009, 50013, 60003},
			chat.Unrecognized:        {99999, 900000},
		} {
			for _, code := range codes {
				assertClass(expected, Fault{Status: http.StatusBadRequest, Code: code})
				assertClass(expected, Fault{Status: http.StatusForbidden, Code: code})
			}
		}
	})
}

func TestSendPost_ConnectionFailureIsUnavailable(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer proxy.Close()
	proxyURL, err := url.Parse(proxy.URL)
	require.NoError(t, err)

	settings := discord.Settings{Token: "token", Guild: "1000000000000000001", TeamRoles: []string{"Staff"}, APIURL: untrusted.URL, RequestsPerSecond: 50}
	for expected, transport := range map[string]http.RoundTripper{"certificate": nil, "Bad Gateway": &http.Transport{Proxy: http.ProxyURL(proxyURL)}} {
		opened, err := settings.Open(surfaces.Env{Name: "discord", Transport: transport})
		require.NoError(t, err)
		_, err = opened.(chat.Surface).SendPost(t.Context(), Post{Destination: Destination{Channel: "1000000000000000002"}, Text: "hi"})
		assertErrorCode(t, chat.Unavailable, err)
		assert.ErrorContains(t, err, expected)
	}
}

func TestDownloadErrorIsPermanentAfterOneRefresh(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		file := f.waitForMessage(f.SendMessage(Message{Author: f.alice, Files: []discordtest.File{{Name: "log.txt", Content: []byte("text")}}})).Files[0]
		readFile := func(failureCount, status int) error {
			f.InjectFault(discordtest.RouteDownload, failureCount, Fault{Status: status})
			defer f.ClearFaults()
			_, err := f.app.ReadFile(t.Context(), file, 100)
			return err
		}
		for _, status := range []int{302, 400, 401, 403, 404, 410} {
			require.NoError(t, readFile(1, status), "HTTP %d", status)
			countBefore := f.GetCallCounts()[discordtest.RouteDownload]
			assertErrorCode(t, chat.DestinationNotFound, readFile(9, status))
			assert.Equal(t, countBefore+2, f.GetCallCounts()[discordtest.RouteDownload])
		}
		for _, status := range []int{408, 429, 503} {
			assertErrorCode(t, chat.Unavailable, readFile(1, status))
		}
		for expected, fault := range map[chat.ErrorCode]Fault{
			chat.DestinationNotFound: {Status: 400, Code: 99999}, chat.Unavailable: {Status: 502},
		} {
			f.InjectFault(discordtest.RouteMessage, 1, fault)
			assertErrorCode(t, expected, readFile(1, http.StatusNotFound))
		}
	})
}

func TestRun_BackfillsAfterCommitRetriesTimeOut(t *testing.T) {
	t.Parallel()
	for name, sendEvent := range map[string]func(*fixture){
		"message":       func(f *fixture) { f.SendMessage(Message{Author: f.alice, Content: "first"}) },
		"access change": func(f *fixture) { f.PutRole(Role{Name: "New"}) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				var attemptCount atomic.Int32
				f.spy.setCommitHook(func(_ context.Context, subject any) error {
					if message, _ := subject.(chat.Message); message.Text == "second" {
						return nil
					}
					attemptCount.Add(1)
					return assert.AnError
				})
				sendEvent(f)
				f.waitUntil("the app to report the gap", func() bool { return !f.spy.getRecord().isConnected })
				second := f.SendMessage(Message{Author: f.alice, Content: "second"})
				startedAt := time.Now()
				testutil.WaitUntilWithin(t, 11*time.Minute, "the retries to end", func() bool { return f.hasLogged("level=ERROR") })
				assert.GreaterOrEqual(t, time.Since(startedAt), 10*time.Minute)
				assert.Greater(t, attemptCount.Load(), int32(2))
				f.waitUntil("the backfill", func() bool { return f.spy.getRecord().isConnected })
				f.waitForMessage(second)
			})
		})
	}
}

func TestUnrecognizedThreadLookupErrorDoesNotBlockThread(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		thread := f.PutChannel(Channel{Type: discordtest.PublicThread, Parent: f.channel, Archived: true})
		f.connectApp()
		f.SetEventLoss(true)
		f.ChangeChannel(thread, func(c *Channel) { c.Archived = false })
		f.SetEventLoss(false)
		f.InjectFault(discordtest.RouteChannel, 1000, Fault{Status: http.StatusForbidden, Code: 99999})
		f.SendMessage(Message{Channel: thread, Author: f.alice, Content: "hi"})
		f.waitForConnection(2)
		assert.Equal(t, 3, f.GetCallCounts()[discordtest.RouteChannel])
	})
}
