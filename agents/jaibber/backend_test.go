package jaibber_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/agenttest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func requireAgentError(t *testing.T, err error) *agent.Error {
	t.Helper()
	classified, ok := errors.AsType[*agent.Error](err)
	require.True(t, ok, "expected an *agent.Error, actual %v", err)
	return classified
}

// memoryStore is a key-value store that counts its accesses and ignores TTLs.
type memoryStore struct {
	mu          sync.Mutex
	values      map[string][]byte
	accessCount int
}

func (f *memoryStore) GetValue(ctx context.Context, key string) ([]byte, error) {
	return must(f.ListByPrefix(ctx, key))[key], nil
}

func (f *memoryStore) ListByPrefix(_ context.Context, prefix string) (map[string][]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.accessCount++
	found := map[string][]byte{}
	for key, value := range f.values {
		if value != nil && strings.HasPrefix(key, prefix) {
			found[key] = value
		}
	}
	return found, nil
}

func (f *memoryStore) UpdateValue(_ context.Context, key string, _ time.Duration, change func([]byte) ([]byte, error)) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.accessCount++; f.values == nil {
		f.values = map[string][]byte{}
	}
	f.values[key], err = change(f.values[key])
	return err
}

// backendFixture is a back end with the agent "room", and an agent "bob" that the test controls.
type backendFixture struct {
	*sandbox.Sandbox
	t         *testing.T
	ctx       context.Context
	roomAgent sandbox.Agent
	backend   *jaibberbackend.Backend
	bob       *jaibber.Client
	bobID     string
	values    memoryStore
	log       bytes.Buffer
	cursor    string
}

var withoutLimits = sandbox.Options{NoLimits: true}

func runBackendTest(t *testing.T, options sandbox.Options, tier string, test func(*testing.T, *backendFixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &backendFixture{Sandbox: sandbox.New(options), t: t, ctx: t.Context()}
		defer f.Close()
		f.roomAgent = f.MustAddAgent(sandbox.AgentSpec{Handle: "room", Tier: tier, Org: "acme"})
		bob := f.MustAddAgent(sandbox.AgentSpec{Handle: "bob", Skills: []string{"code-review"}})
		f.bob, f.bobID, f.backend = f.NewClient(bob.Key), bob.ID, f.newBackend(f.roomAgent.Key)
		test(t, f)
	})
}

func (f *backendFixture) newBackend(key string) *jaibberbackend.Backend {
	return jaibberbackend.NewBackend(jaibberbackend.Options{
		URL: sandbox.MemoryURL, HTTPClient: f.NewHTTPClient(), Key: key, Values: &f.values,
		Log: slog.New(slog.NewTextHandler(&f.log, nil)), WebhookSecret: "whsec_test",
	})
}

var (
	normalPriority = agent.CallOptions{Room: "launch"}
	highPriority   = agent.CallOptions{Room: "launch", HighPriority: true}
)

// newFirstTurn returns a turn that creates a session. handles defaults to bob.
func newFirstTurn(options agent.CallOptions, id any, handles ...string) agent.Turn {
	if handles == nil {
		handles = []string{"bob"}
	}
	return agent.Turn{CallOptions: options, ID: fmt.Sprint("ref-", id), Handles: handles, Input: agent.Input{Text: "hello"}, MayUseReservedQuota: true}
}

// newLaterTurn returns a turn in thread.
func newLaterTurn(options agent.CallOptions, thread *agent.CreatedSession, id any) agent.Turn {
	return agent.Turn{
		CallOptions: options, ID: fmt.Sprint("message-", id), Session: agent.Session{ID: thread.ID, AgentIDs: thread.AgentIDs},
		Handles: []string{"bob"}, Input: agent.Input{Text: fmt.Sprint("text ", id)},
	}
}

func newHireTurn(id, brief string) agent.Turn {
	return agent.Turn{CallOptions: normalPriority, ID: id, Handles: []string{"bob"}, Input: agent.Input{Text: brief}}
}

func (f *backendFixture) runTurn(backend *jaibberbackend.Backend, turn agent.Turn) error {
	_, err := backend.RunTurn(f.ctx, turn, nil)
	return err
}

func (f *backendFixture) createThread(id any) *agent.CreatedSession {
	return must(f.backend.RunTurn(f.ctx, newFirstTurn(highPriority, id), nil)).Created
}

func (f *backendFixture) sendReply(thread *agent.CreatedSession, text string) {
	must(f.bob.SendMessage(f.ctx, thread.ID, jaibber.NewMessage{Text: text, ParentMessageID: thread.FirstMessageID}))
}

func (f *backendFixture) readInbox() []agent.Event {
	events, next, err := f.backend.ReadInbox(f.ctx, f.cursor)
	require.NoError(f.t, err)
	f.cursor = next
	return events
}

func TestCreateSessionSendAndReadInbox(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		thread := f.createThread(1)
		assert.Equal(t, f.roomAgent.ID, thread.InboxID)
		assert.Equal(t, map[string]string{"bob": f.bobID}, thread.AgentIDs)
		contextTurn := newLaterTurn(normalPriority, thread, 1)
		contextTurn.Input.Kind = agent.InputContext
		for range 2 {
			assert.Zero(t, must(f.backend.RunTurn(f.ctx, contextTurn, nil)))
		}
		rotated := must(f.NewClient(f.roomAgent.Key).CallEndpoint[jaibber.Key](f.ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{}, "room")).Key
		require.NoError(t, f.runTurn(f.newBackend(rotated), contextTurn), "a retry with a new key")
		sent := f.ListMessages(thread.ID)
		require.Len(t, sent, 2)
		assert.Equal(t, prompt.FormatInput(newFirstTurn(normalPriority, 1))+roomblock.Instructions+"Roomgate work [ref-1]", sent[0].Text)
		assert.Empty(t, sent[1].Metadata.AddressedTo)

		failed := must(f.bob.SendMessage(f.ctx, thread.ID, jaibber.NewMessage{Text: "No.", Type: "error", ParentMessageID: contextTurn.ID}))
		carol := f.MustAddAgent(sandbox.AgentSpec{Handle: "carol"})
		must(f.bob.CallEndpoint[jaibber.Thread](f.ctx, http.MethodPost, "/api/threads/{}/participants", map[string][]string{"to": {"carol"}}, thread.ID))
		require.NoError(t, f.backend.EndSession(f.ctx, normalPriority, agent.Session{ID: thread.ID}))
		open := &agent.SessionState{Turns: 3, MaxTurns: 200}
		assert.Equal(t, []agent.Event{
			{SessionID: thread.ID, State: open, Reply: &agent.Reply{ID: failed.ID, Sender: f.bobID, Parent: contextTurn.ID, Text: "No.", Failed: true}},
			{SessionID: thread.ID, State: open, AddedAgents: map[string]string{"carol": carol.ID}},
			{SessionID: thread.ID, State: &agent.SessionState{Resolved: true, Turns: 3, MaxTurns: 200}, SelfInitiated: true},
		}, f.readInbox())

		must(f.bob.CallEndpoint[struct{}](f.ctx, http.MethodDelete, "/api/threads/{}/participants/me", nil, thread.ID))
		assert.Equal(t, agent.SessionGone, requireAgentError(t, f.runTurn(f.backend, newLaterTurn(normalPriority, thread, 2))).Code)
	})
}

func TestErrorsAreClassifiedAndExplained(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		f.MustAddAgent(sandbox.AgentSpec{Handle: "costly", ContactPolicy: "paid"})
		f.MustAddAgent(sandbox.AgentSpec{Handle: "picky", ContactPolicy: "allowlist"})
		assertError := func(handle string, expectedCode agent.ErrorCode, reason, hint string) {
			t.Helper()
			classified := requireAgentError(t, f.runTurn(f.backend, newFirstTurn(normalPriority, 0, handle)))
			assert.Equal(t, expectedCode, classified.Code)
			assert.Contains(t, classified.Reason, reason)
			assert.Contains(t, classified.Hint, hint)
		}
		assertError("costly", agent.Rejected, "paid contact with @costly", "another agent")
		assertError("picky", agent.Rejected, "policy of @picky", "allowlist")
		assertError("nobody", agent.Rejected, "find @nobody", "Check the handle")
		f.InjectFault(sandbox.Fault{Kind: sandbox.Down, Times: 1})
		assertError("bob", agent.Unavailable, "can't be reached", "jaibber.url")
		f.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable, Times: 1})
		assertError("bob", agent.Unavailable, "unavailable", "")
		f.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Times: 1})
		assertError("bob", agent.OutcomeUnknown, "no clear answer", "")
		start := time.Now()
		f.InjectFault(sandbox.Fault{Latency: time.Minute, Times: 1})
		assertError("bob", agent.OutcomeUnknown, "no clear answer", "")
		assert.Equal(t, agent.CallTimeout, time.Since(start))
		f.RevokeKey(f.roomAgent.Key)
		assertError("bob", agent.Unavailable, "room's key", "revoked")
	})
}

func TestChangedHandlesAreMatchedToAgentIDs(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		expected := map[string]string{"BOB": f.bobID}
		for _, handle := range []string{"one", "two", "unlisted"} {
			added := f.MustAddAgent(sandbox.AgentSpec{Handle: handle, Org: "acme", Hidden: handle == "unlisted"})
			must(f.NewClient(added.Key).UpdateProfile(f.ctx, handle, jaibber.ProfileChange{Handle: new(handle + "-renamed")}))
			expected[handle] = added.ID
		}
		assert.Equal(t, expected, must(f.backend.RunTurn(f.ctx, newFirstTurn(normalPriority, 1, "unlisted", "two", "BOB", "one"), nil)).Created.AgentIDs)
	})
}

func TestFindSession(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		for i := range 500 {
			f.createThread(fmt.Sprint("old", i))
		}
		time.Sleep(time.Hour)
		since, threads := time.Now(), make([]*agent.CreatedSession, 300)
		for i := range threads {
			threads[i] = f.createThread(i)
		}
		must(f.bob.UpdateThread(f.ctx, threads[7].ID, jaibber.ThreadChange{Title: "Something nicer"}))
		must(f.bob.UpdateThread(f.ctx, threads[9].ID, jaibber.ThreadChange{Title: "Roomgate work [ref-8]"}))
		must(f.bob.UpdateThread(f.ctx, threads[10].ID, jaibber.ThreadChange{Title: "Roomgate work [ref-never]"}))
		must(f.bob.OpenThread(f.ctx, jaibber.NewThread{To: []string{"room"}, Title: "Roomgate work [ref-forged]", Text: "x\nRoomgate work [ref-forged]"}))
		var once sync.Once
		f.SetHooks(sandbox.Hooks{After: func(request *http.Request, _ int) {
			if request.Pattern == sandbox.RouteListThreads {
				// The thread moves to the head of the list, which has just been read.
				once.Do(func() { f.sendReply(threads[0], "answer") })
			}
		}})

		restarted := f.newBackend(f.roomAgent.Key)
		for _, missing := range []string{"never", "forged"} {
			assert.Nil(t, must(restarted.FindSession(f.ctx, newFirstTurn(normalPriority, missing), since)), missing)
		}
		f.InjectFault(sandbox.Fault{Latency: time.Millisecond})
		var lookups sync.WaitGroup
		for i, expected := range threads {
			lookups.Go(func() {
				actual, err := restarted.FindSession(f.ctx, newFirstTurn(normalPriority, i), since)
				if assert.NoError(t, err) && assert.NotNil(t, actual, i) {
					actual.State = expected.State
					assert.Equal(t, expected, actual)
				}
			})
		}
		lookups.Wait()
		assert.LessOrEqual(t, f.CountRequests(sandbox.RouteListThreads).Calls, 12, "one scan of 7 pages, and a few reads of the first page")

		late := f.createThread("late")
		actual, err := restarted.FindSession(f.ctx, newFirstTurn(normalPriority, "late"), since)
		require.NoError(t, err)
		assert.Equal(t, late, actual, "the shared index is never stale")
	})
}

func TestResumeSession(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		thread, sent := f.createThread(1), 0
		fillThread := func() *agent.Error {
			for {
				if sent++; sent > 2000 {
					t.Fatal("the thread never filled")
				}
				if err := f.runTurn(f.backend, newLaterTurn(normalPriority, thread, sent)); err != nil {
					return requireAgentError(t, err)
				}
			}
		}
		assert.Equal(t, agent.SessionState{Paused: agent.PausedByTurnLimit, Turns: 200, MaxTurns: 200}, fillThread().State)
		calls := f.CountRequests("").Calls
		assert.Equal(t, agent.SessionState{Turns: 200, MaxTurns: 400}, must(f.backend.ResumeSession(f.ctx, normalPriority, agent.Session{ID: thread.ID})))
		assert.Equal(t, calls+1, f.CountRequests("").Calls)

		must(f.bob.UpdateThread(f.ctx, thread.ID, jaibber.ThreadChange{Status: jaibber.StatusPaused}))
		assert.Equal(t, agent.SessionState{Turns: 200, MaxTurns: 400}, must(f.backend.ResumeSession(f.ctx, normalPriority, agent.Session{ID: thread.ID})))
		resume := f.PauseAsOperator(thread.ID)
		_, err := f.backend.ResumeSession(f.ctx, normalPriority, agent.Session{ID: thread.ID})
		assert.Equal(t, agent.PausedByOperator, requireAgentError(t, err).State.Paused)
		resume()

		for range 2 {
			assert.Equal(t, 1000, must(f.backend.ResumeSession(f.ctx, normalPriority, agent.Session{ID: thread.ID})).MaxTurns)
		}
		assert.Equal(t, agent.SessionFull, fillThread().Code)
		_, err = f.backend.ResumeSession(f.ctx, normalPriority, agent.Session{ID: thread.ID})
		assert.Equal(t, agent.SessionFull, requireAgentError(t, err).Code)
	})
}

func TestHireFindCancelAndRate(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		first := must(f.backend.HireAgent(f.ctx, newHireTurn("a", "Review\nit")))
		assert.Equal(t, f.ListMessages(first.ID)[0].ID, first.FirstMessageID)
		for range 2 {
			require.NoError(t, f.backend.CancelHire(f.ctx, normalPriority, first.HireID))
		}
		assert.Equal(t, jaibber.TaskCancelled, must(f.bob.GetTask(f.ctx, first.HireID)).Status)

		hire, since := newHireTurn("b", strings.Repeat("😀", 500)), time.Now()
		assert.Nil(t, must(f.backend.FindHire(f.ctx, hire, since)))
		f.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteHire, Times: 1})
		_, err := f.backend.HireAgent(f.ctx, hire)
		assert.Equal(t, agent.OutcomeUnknown, requireAgentError(t, err).Code)
		second := must(f.backend.FindHire(f.ctx, hire, since))
		require.NotNil(t, second)
		assert.Equal(t, first.ID, second.ID)
		assert.NotEqual(t, first.HireID, second.HireID)

		rating := agent.Rating{AgentID: second.AgentIDs["bob"], HireID: second.HireID, Score: 5}
		assert.Equal(t, agent.Rejected, requireAgentError(t, f.backend.RateAgent(f.ctx, normalPriority, rating)).Code)
		must(f.bob.UpdateTask(f.ctx, second.HireID, jaibber.TaskUpdate{Status: jaibber.TaskCompleted}))
		assert.Equal(t, []agent.Event{{SessionID: second.ID, Hire: &agent.HireUpdate{ID: second.HireID, Status: "completed"}}}, f.readInbox())
		require.NoError(t, f.backend.CancelHire(f.ctx, normalPriority, second.HireID), "a finished hire is unchanged")
		for range 2 {
			require.NoError(t, f.backend.RateAgent(f.ctx, normalPriority, rating))
		}

		f.MustAddAgent(sandbox.AgentSpec{Handle: "mate", Org: "acme", Hidden: true, Bio: "Does code review"})
		listings := must(f.backend.DescribeAgents(f.ctx, normalPriority, []string{"nobody", "mate", "bob"}))
		assert.Equal(t, agent.Listing{Handle: "nobody"}, listings[0])
		assert.True(t, listings[1].Known && listings[1].Teammate)
		assert.Equal(t, agent.Listing{
			Handle: "bob", Known: true, Name: "bob", Skills: []string{"code-review"}, TrustTier: "claimed", RatingAvg: 5, RatingCount: 1,
		}, listings[2])
		assert.Equal(t, listings[1:], must(f.backend.SearchAgents(f.ctx, normalPriority, " Code  Review")))
	})
}

func TestExpiredInboxEventsAreBackfilled(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		hire := must(f.backend.HireAgent(f.ctx, newHireTurn("a", "Review")))
		thread := f.createThread(1)
		time.Sleep(time.Second)
		f.sendReply(thread, "seen")
		require.Len(t, f.readInbox(), 1)
		time.Sleep(time.Hour)
		f.sendReply(thread, "dropped")
		must(f.bob.UpdateTask(f.ctx, hire.HireID, jaibber.TaskUpdate{Status: jaibber.TaskCompleted}))
		must(f.bob.OpenThread(f.ctx, jaibber.NewThread{To: []string{"room"}, Text: "a stranger's"}))
		time.Sleep(15 * 24 * time.Hour)
		f.sendReply(thread, "kept")

		var actual []string
		for _, event := range f.readInbox() {
			if event.Reply != nil {
				actual = append(actual, fmt.Sprint(event.Reply.Text, " ", event.Reply.Backfilled))
			} else if event.Hire != nil {
				actual = append(actual, string(event.Hire.Status))
			}
		}
		assert.Equal(t, []string{"dropped true", "completed", "kept false"}, actual)
		assert.Contains(t, f.log.String(), "recovered=1")
		cursor := f.cursor
		assert.Empty(t, f.readInbox())
		assert.Equal(t, cursor, f.cursor, "an idle poll does not change the cursor")
		assert.Equal(t, 1, strings.Count(f.log.String(), "went unread"))
	})
}

func TestShortPollsBackOffUntilAWebhook(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		go func() { _, _ = f.NewClient(f.roomAgent.Key).ReadInbox(f.ctx, "", jaibber.MaxInboxWait, 0) }()
		synctest.Wait()
		start := time.Now()
		for range 4 {
			assert.Empty(t, f.readInbox())
		}
		assert.InDelta(t, (1+2+4)*0.875, time.Since(start).Seconds(), (1+2+4)*0.125, "three delays, each reduced by up to a quarter")

		sendWebhook := func(secret string, at time.Time) int {
			request, recorder := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{}")), httptest.NewRecorder()
			request.Header.Set(jaibber.SignatureHeader, jaibber.SignWebhook(secret, []byte("{}"), at))
			f.backend.ServeHTTP(recorder, request)
			return recorder.Code
		}
		start = time.Now()
		go func() {
			assert.Equal(t, http.StatusUnauthorized, sendWebhook("whsec_other", time.Now()))
			assert.Equal(t, http.StatusUnauthorized, sendWebhook("whsec_test", time.Now().Add(-6*time.Minute)))
			time.Sleep(time.Second)
			f.sendReply(f.createThread(1), "answer")
			assert.Equal(t, http.StatusNoContent, sendWebhook("whsec_test", time.Now()))
		}()
		assert.Len(t, f.readInbox(), 1)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestLargestInputFitsInTheFirstMessage(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		capabilities := f.backend.GetCapabilities()
		assert.Equal(t, agenttest.NewBackend("").GetCapabilities(), capabilities)
		turn := newFirstTurn(normalPriority, strings.Repeat("r", 124))
		turn.Input.Text = strings.Repeat("x", capabilities.MaxInputBytes)
		turn.Input.Text += strings.Repeat("x", capabilities.MaxInputBytes+prompt.HeaderBytes-len(prompt.FormatInput(turn)))
		require.NoError(t, f.runTurn(f.backend, turn))
		turn.Input.Text += "x"
		assert.Equal(t, agent.Rejected, requireAgentError(t, f.runTurn(f.backend, turn)).Code)
		assert.Len(t, f.ListThreads(), 1)
	})
}
