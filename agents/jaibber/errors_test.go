package jaibber_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestUnexpectedResponsesGiveErrorsWithoutSecrets(t *testing.T) {
	t.Parallel()
	const secret = "swordfish"
	for name, c := range map[string]struct {
		status       int
		body         string
		expectedCode agent.ErrorCode
	}{
		"redirect":       {http.StatusTemporaryRedirect, secret, agent.Unavailable},
		"another site":   {http.StatusNotFound, "<html>" + secret, agent.Unavailable},
		"a proxy's 503":  {http.StatusServiceUnavailable, secret, agent.OutcomeUnknown},
		"a bare 503":     {http.StatusServiceUnavailable, `{"error":{"code":"INTERNAL_ERROR"}}`, agent.OutcomeUnknown},
		"server error":   {http.StatusInternalServerError, `{"error":{"code":"INTERNAL_ERROR"}}`, agent.OutcomeUnknown},
		"quoted request": {http.StatusBadRequest, `{"error":{"code":"VALIDATION_ERROR","message":"` + secret + `","details":{"to":"<!here> ` + secret + `"}}}`, agent.Rejected},
		"not JSON":       {http.StatusOK, secret, agent.OutcomeUnknown},
		"no data":        {http.StatusOK, "{}", agent.OutcomeUnknown},
		"oversized":      {http.StatusOK, strings.Repeat(" ", 25<<20), agent.OutcomeUnknown},
	} {
		var postCount atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = io.WriteString(w, `{"data":{"type":"agent","agentId":"us"}}`)
				return
			}
			postCount.Add(1)
			w.Header().Set("Location", "/again")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		backend := jaibberbackend.NewBackend(jaibberbackend.Options{URL: server.URL, Key: "jb_" + secret, Values: &memoryStore{}})
		_, err := backend.RunTurn(t.Context(), agent.Turn{Handles: []string{"bob"}, Input: agent.Input{Text: secret}}, nil)
		assert.Equal(t, c.expectedCode, requireAgentError(t, err).Code, name)
		assert.NotContains(t, err.Error(), secret, name)
		assert.EqualValues(t, 1, postCount.Load(), name)
		backend.Close()
		server.Close()
	}
}

// newFixedResponseBackend returns a back end that gets status and body for every request except GET /api/me.
func newFixedResponseBackend(status int, body string) *jaibberbackend.Backend {
	return jaibberbackend.NewBackend(jaibberbackend.Options{
		URL: sandbox.MemoryURL, Values: &memoryStore{}, Log: slog.New(slog.DiscardHandler),
		HTTPClient: &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			recorder := httptest.NewRecorder()
			if r.URL.Path == "/api/me" {
				_, _ = recorder.WriteString(`{"data":{"type":"agent","agentId":"us"}}`)
			} else {
				recorder.WriteHeader(status)
				_, _ = recorder.WriteString(body)
			}
			return recorder.Result(), nil
		})},
	})
}

const malformedEvents = `{"data":[
	{"seq":1,"kind":"thread","projectId":"a","payload":{"thread":{"status":"open","maxTurns":400},"change":{"from":200,"to":400}}},
	{"seq":2,"kind":"unknown","payload":{"task":"x","message":[]}},
	{"seq":3,"kind":"message","projectId":"a","payload":{"project":{"kind":"thread"},"message":{"metadata":{"addressedTo":7},"text":"Delivered."}}}]}`

func TestMalformedEventDoesNotBlockTheInbox(t *testing.T) {
	t.Parallel()
	events, cursor, err := newFixedResponseBackend(http.StatusOK, malformedEvents).ReadInbox(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, events, 2)
	assert.Equal(t, 400, events[0].State.MaxTurns)
	assert.Equal(t, "Delivered.", events[1].Reply.Text)
	assert.True(t, strings.HasPrefix(cursor, "3 "), cursor)
}

func FuzzResponses(f *testing.F) {
	f.Add(uint8(0), malformedEvents, "")
	f.Add(uint8(0), `{"data":[{"thread":{},"kind":"task","payload":{"task":{"status":"failed"}}}],"meta":{"hasMore":true,"cursor":"x"}}`, "1 2 3")
	f.Add(uint8(1), `{"data":{"thread":{"participants":[{"id":"x"}]},"message":{"metadata":{"addressedTo":["x","y"]}}}}`, "")
	f.Add(uint8(209), `{"error":{"code":"THREAD_PAUSED","details":{"to":"@x","thread":{"status":"paused"}}}}`, "")
	f.Add(uint8(229), `{"error":{"code":"RATE_LIMIT_EXCEEDED","retryAfter":1e99,"details":{"limit":-1,"windowSeconds":-1}}}`, "")
	f.Fuzz(func(t *testing.T, statusOffset uint8, body, cursor string) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			backend := newFixedResponseBackend(200+int(statusOffset), body)
			if _, err := backend.RunTurn(ctx, newFirstTurn(normalPriority, 1, "one", "two"), nil); err != nil {
				assert.NotEmpty(t, requireAgentError(t, err).Reason)
			}
			if _, err := backend.ResumeSession(ctx, normalPriority, agent.Session{ID: "thread"}); err != nil {
				assert.NotEmpty(t, requireAgentError(t, err).Reason)
			}
			if _, next, err := backend.ReadInbox(ctx, cursor); err != nil {
				assert.Equal(t, cursor, next, "a failure skips nothing")
			}
			time.Sleep(2 * time.Minute)
		})
	})
}
