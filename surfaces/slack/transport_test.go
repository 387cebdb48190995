package slack_test

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestReceive_AcknowledgesOnlyAfterCommit(t *testing.T) {
	runOnEachTransport(t, slacktest.Options{}, func(f *fixture) {
		entered, outcome := make(chan struct{}), make(chan error)
		f.runLocked(func() { f.beforeCommit = func() error { entered <- struct{}{}; return <-outcome } })
		f.slack.SetHook(func(call slacktest.Call) {
			assert.Contains(f, []string{slacktest.Event, slacktest.Ack}, call.Method, "no call to Slack comes before a commit")
		})
		f.sendMessage("", "hello")
		<-entered
		assert.Zero(f, f.slack.GetDeliveryStats().Acked)
		outcome <- errors.New("the database is down")
		f.requireWhenIdle("no acknowledgement", func() bool { return f.slack.GetDeliveryStats().Acked == 0 })

		synctest.Sleep(slacktest.AckTimeout)
		<-entered
		outcome <- nil
		assert.Len(f, f.takeCalls().messages, 1, "the retried event is committed")
		assert.Equal(f, slacktest.DeliveryStats{Acked: 1, Retried: 1}, f.slack.GetDeliveryStats())
		synctest.Sleep(10 * time.Second)
		assert.Equal(f, engineCalls{connectCount: 1}, f.getCalls(), "the engine backfills after a failed Receive without a reconnect")

		f.sendMessage("", "never valid")
		<-entered
		outcome <- chat.ErrInvalid
		assert.Empty(f, f.takeCalls().messages)
	})
}

func TestReceive_CommitsDuplicateEventOnlyAfterFailure(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.isNew.Store(true)
		f.runApp()
		f.sendMessage("", mention+" once")
		assert.Len(t, f.takeCalls().messages, 1)
		assert.Equal(t, 2, f.slack.GetDeliveryStats().Acked)

		f.runLocked(func() {
			f.beforeCommit = func() error {
				f.runLocked(func() { f.beforeCommit = nil })
				return errors.New("the database is down")
			}
		})
		f.sendMessage("", mention+" again")
		f.requireWhenIdle("the second event to be committed", func() bool { return f.slack.GetDeliveryStats().Acked == 3 })
		assert.Len(t, f.getCalls().messages, 1)
	})
}

func TestReceive_AcceptsRetryAfterRestart(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(_ *testing.T, f *fixture) {
		f.sendMessage("", "anyone?")
		for retries := 1; retries <= 2; retries++ {
			synctest.Sleep(slacktest.AckTimeout)
			f.requireWhenIdle("a retry", func() bool { return f.slack.GetDeliveryStats().Retried == retries })
		}
		f.runApp()
		synctest.Sleep(time.Minute)
		f.requireWhenIdle("the message", func() bool { return len(f.getCalls().messages) == 1 })
	})
}

func TestReceive_SerializesOnlyWithinThread(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.settings.Sockets = 1
		f.app = f.openApp()
		f.runApp()
		root := f.sendMessage("", "root")
		f.takeCalls()
		entered, release := make(chan struct{}), make(chan struct{})
		f.runLocked(func() {
			f.beforeCommit = func() error {
				f.runLocked(func() { f.beforeCommit = nil })
				close(entered)
				<-release
				return nil
			}
		})
		for i := range 50 {
			f.sendMessage(root, strconv.Itoa(i))
		}
		<-entered
		f.sendMessage("", "elsewhere")
		f.requireWhenIdle("the other thread", func() bool { return len(f.getCalls().messages) == 1 })
		close(release)
		for i, m := range f.takeCalls().messages[1:] {
			assert.Equal(t, strconv.Itoa(i), m.Text)
		}
	})
}

func TestSocket_LosesNoEventDuringRefresh(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoRetries: true}, func(t *testing.T, f *fixture) {
		f.runApp()
		for _, reason := range []string{"warning", "refresh_requested"} {
			synctest.Sleep(time.Hour)
			f.slack.SendDisconnect(reason)
			for range 20 {
				f.sendMessage("", "meanwhile")
			}
			assert.Len(t, f.takeCalls().messages, 20)
			f.requireWhenIdle("both the old and the new sockets", func() bool { return f.slack.CountSockets() == 4 })
			for range 4 {
				f.sendMessage("", "on each socket")
			}
			f.takeCalls()
			synctest.Sleep(20 * time.Second)
			f.requireWhenIdle("the old sockets to close", func() bool { return f.slack.CountSockets() == 2 })
		}
		assert.Equal(t, engineCalls{connectCount: 1}, f.getCalls())
	})
}

func TestSocket_ReconnectsWithBackoffAndBackfills(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.settings.Sockets = 1
		f.app = f.openApp()
		f.runApp()
		f.slack.InjectFault(slacktest.Fault{Method: "apps.connections.open", RetryAfter: 20 * time.Second})
		f.slack.DropSockets()
		synctest.Wait()
		assert.Equal(t, 2, f.slack.CountCalls("apps.connections.open"))
		assert.Equal(t, 1, f.getCalls().disconnectCount)
		synctest.Sleep(20 * time.Second)
		f.requireWhenIdle("a reconnect", func() bool { return f.getCalls().connectCount == 2 })

		f.slack.SendDisconnect("link_disabled")
		synctest.Wait()
		assert.Equal(t, 3, f.slack.CountCalls("apps.connections.open"), "the reconnect after a short-lived socket is delayed")
	})
}

func TestSocket_AcknowledgesPendingCommitsAtShutdown(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		stop := f.runApp()
		entered, release := make(chan struct{}), make(chan struct{})
		f.runLocked(func() { f.beforeCommit = func() error { close(entered); <-release; return nil } })
		f.sendMessage("", "last message")
		<-entered
		go stop()
		f.requireWhenIdle("the sockets to stop being read", func() bool { return f.getCalls().disconnectCount == 1 })
		close(release)
		assert.Len(t, f.takeCalls().messages, 1)
	})
}

func TestWebhook_VerifiesSignature(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		address, client := f.runOverHTTP()
		event := `{"type":"event_callback","event":{"type":"message","user":"U1","channel":"C1","ts":"1.000001","text":"hi"}}`
		large, oversized := strings.Repeat(" ", 1<<20)+event, event+strings.Repeat(" ", 4<<20)
		for name, c := range map[string]struct {
			secret, signed, sent string
			age                  time.Duration
			status               int
		}{
			"signed":       {slacktest.SigningSecret, event, event, 0, http.StatusOK},
			"large":        {slacktest.SigningSecret, large, large, 0, http.StatusOK},
			"unsigned":     {"", event, event, 0, http.StatusUnauthorized},
			"other secret": {"another", event, event, 0, http.StatusUnauthorized},
			"changed":      {slacktest.SigningSecret, event, event + " ", 0, http.StatusUnauthorized},
			"old":          {slacktest.SigningSecret, event, event, time.Hour, http.StatusUnauthorized},
			"not JSON":     {slacktest.SigningSecret, "{", "{", 0, http.StatusBadRequest},
			"too large":    {slacktest.SigningSecret, oversized, oversized, 0, http.StatusRequestEntityTooLarge},
		} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, bytes.NewBufferString(c.sent))
			require.NoError(t, err)
			if c.secret != "" {
				slacktest.SignRequest(request.Header, c.secret, time.Now().Add(-c.age), []byte(c.signed))
			}
			response, err := client.Do(request)
			require.NoError(t, err, name)
			require.NoError(t, response.Body.Close())
			assert.Equal(t, c.status, response.StatusCode, name)
		}
		assert.Len(t, f.getCalls().messages, 2)
	})
}

func TestRun_ResyncsAfterLostEvent(t *testing.T) {
	t.Parallel()
	for name, sendEvent := range map[string]func(*slacktest.Server){
		"leave":     func(s *slacktest.Server) { s.LeaveChannel(launch, bob) },
		"archive":   func(s *slacktest.Server) { s.ChangeChannel(launch, func(c *slacktest.Channel) { c.Archived = true }) },
		"profile":   func(s *slacktest.Server) { s.PutUser(slacktest.User{ID: bob, Deleted: true}) },
		"uninstall": (*slacktest.Server).UninstallApp,
		"rate limit": func(s *slacktest.Server) {
			s.DeliverPayload(slacktest.EventsAPI, []byte(`{"type":"app_rate_limited"}`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachTransport(t, slacktest.Options{NoRetries: true}, func(f *fixture) {
				f.runLocked(func() { f.accessChangeErr = errors.New("the database is down") })
				sendEvent(f.slack)
				sendEvent(f.slack)
				synctest.Sleep(time.Minute)
				assert.Equal(f, 2, f.getCalls().connectCount)
				assert.Zero(f, f.getCalls().disconnectCount)
			})
		})
	}
}

func TestSocket_ReconnectsAfterOversizedFrame(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.runApp()
		f.slack.SendFrame(strings.Repeat(" ", 5<<20))
		synctest.Sleep(time.Second)
		assert.Equal(t, 4, f.slack.CountCalls("apps.connections.open"))
		assert.Equal(t, 2, f.slack.CountSockets())
		f.sendMessage("", "hello")
		assert.Len(t, f.takeCalls().messages, 1)
	})
}

func TestSocket_ReconnectsAfterReadTimeout(t *testing.T) {
	runWithFixture(t, slacktest.Options{NoPings: true}, func(t *testing.T, f *fixture) {
		f.settings.Sockets = 1
		f.app = f.openApp()
		f.runApp()
		synctest.Sleep(34 * time.Second)
		assert.Equal(t, engineCalls{connectCount: 1}, f.getCalls())
		synctest.Sleep(2 * time.Second)
		assert.Equal(t, engineCalls{connectCount: 2, disconnectCount: 1}, f.getCalls())
		assert.Equal(t, 1, f.slack.CountSockets())
	})
}
