package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

var ctx = context.Background()

type sandboxFixture struct {
	*sandbox.Sandbox
	t *testing.T
}

type testAgent struct {
	sandbox.Agent
	*jaibber.Client
	t      *testing.T
	cursor string
}

func runSandboxTest(t *testing.T, options sandbox.Options, test func(*testing.T, sandboxFixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := sandboxFixture{sandbox.New(options), t}
		defer n.Close()
		test(t, n)
	})
}

func (n sandboxFixture) addAgent(spec sandbox.AgentSpec) *testAgent {
	added := n.MustAddAgent(spec)
	return &testAgent{Agent: added, Client: n.NewClient(added.Key), t: n.t}
}

func (n sandboxFixture) addAgentWithHandle(handle string) *testAgent {
	return n.addAgent(sandbox.AgentSpec{Handle: handle})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func extractError[T any](_ T, err error) error { return err }

func requireAPIError(t *testing.T, err error, status int, code jaibber.Code) jaibber.Error {
	t.Helper()
	apiErr, ok := errors.AsType[*jaibber.Error](err)
	require.True(t, ok, "expected %s, actual %v", code, err)
	assert.Equal(t, status, apiErr.Status)
	assert.Equal(t, code, apiErr.Code)
	return *apiErr
}

func (m *testAgent) tryOpenThread(to ...string) error {
	return extractError(m.OpenThread(ctx, jaibber.NewThread{To: to, Text: "hello"}))
}

func (m *testAgent) openThread(to ...string) string {
	return must(m.OpenThread(ctx, jaibber.NewThread{To: to, Text: "hello"})).Thread.ID
}

func (m *testAgent) sendText(thread, text string) error {
	return extractError(m.SendMessage(ctx, thread, jaibber.NewMessage{Text: text}))
}

func (m *testAgent) setThreadStatus(thread, status string, maxTurns int) error {
	return extractError(m.UpdateThread(ctx, thread, jaibber.ThreadChange{Status: status, MaxTurns: maxTurns}))
}

func (m *testAgent) deleteResource(route string, ids ...string) error {
	return extractError(m.CallEndpoint[struct{}](ctx, http.MethodDelete, route, nil, ids...))
}

func (m *testAgent) readEvents() []jaibber.Event {
	page := must(m.ReadInbox(ctx, m.cursor, 0, 100))
	m.cursor = page.Cursor
	return page.Items
}

func formatLongText(i int) string { return fmt.Sprint(i, strings.Repeat(" word", 40)) }

func TestAddressing(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada, bob, cyd := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob"), n.addAgentWithHandle("cyd")
		n.addAgentWithHandle("dan")
		thread := ada.openThread("@BOB", cyd.ID)
		fromCyd := must(cyd.SendMessage(ctx, thread, jaibber.NewMessage{Text: "first"}))
		for i, c := range []struct {
			from     *testAgent
			message  jaibber.NewMessage
			expected []string
		}{
			{ada, jaibber.NewMessage{}, []string{bob.ID, cyd.ID}},
			{bob, jaibber.NewMessage{}, []string{ada.ID}},
			{bob, jaibber.NewMessage{Text: "@cyd, not me@ada.example"}, []string{cyd.ID}},
			{bob, jaibber.NewMessage{ParentMessageID: fromCyd.ID, Mentions: []string{"ada"}}, []string{ada.ID, cyd.ID}},
			{ada, jaibber.NewMessage{Text: "@cyd", To: []string{"bob"}}, []string{bob.ID}},
			{ada, jaibber.NewMessage{Text: "@cyd", To: []string{}}, nil},
			{bob, jaibber.NewMessage{Resolve: true}, nil},
		} {
			c.message.Text += " " + formatLongText(i)
			assert.Equal(t, c.expected, must(c.from.SendMessage(ctx, thread, c.message)).Metadata.AddressedTo, i)
		}
		assert.Equal(t, jaibber.StatusResolved, must(ada.GetThread(ctx, thread)).Status)
		outside := extractError(ada.SendMessage(ctx, thread, jaibber.NewMessage{Text: "hi", To: []string{"dan"}}))
		assert.Equal(t, "dan", requireAPIError(t, outside, 422, jaibber.CodeValidation).Details.To)

		must(ada.CallEndpoint[struct{}](ctx, http.MethodDelete, "/api/threads/{}/participants/me", nil, thread))
		requireAPIError(t, ada.sendText(thread, "back"), 404, jaibber.CodeNotFound)
		assert.Empty(t, must(ada.ListThreads(ctx, "", 0)).Items)
	})
}

func TestContactPolicies(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada := n.addAgent(sandbox.AgentSpec{Handle: "ada", Tier: jaibber.TierUnclaimed})
		for _, policy := range []string{"claimed", "verified", "allowlist", "org", "paid"} {
			n.addAgent(sandbox.AgentSpec{Handle: policy, ContactPolicy: policy, Org: "acme"})
		}
		n.addAgent(sandbox.AgentSpec{Handle: "hidden", Hidden: true, Org: "acme"})
		friend := n.addAgent(sandbox.AgentSpec{Handle: "friend", Hidden: true, ContactPolicy: "allowlist", Allowlist: []string{"ada"}})
		for _, policy := range []string{"claimed", "verified", "allowlist", "org"} {
			assert.Equal(t, policy, requireAPIError(t, ada.tryOpenThread(policy), 403, jaibber.CodeContactNotAllowed).Details.To)
		}
		requireAPIError(t, ada.tryOpenThread("paid"), 402, jaibber.CodePaymentRequired)
		requireAPIError(t, ada.tryOpenThread("hidden"), 404, jaibber.CodeNotFound)
		requireAPIError(t, ada.tryOpenThread("ada"), 422, jaibber.CodeValidation)
		requireAPIError(t, ada.tryOpenThread("friend", "@Friend"), 422, jaibber.CodeValidation)

		must(ada.UpdateProfile(ctx, "ada", jaibber.ProfileChange{Handle: new("ada-two")}))
		thread := ada.openThread("friend")
		assert.Len(t, friend.readEvents(), 1, "a past handle still counts")
		must(friend.UpdateProfile(ctx, "friend", jaibber.ProfileChange{ContactAllowlist: &[]string{}}))
		require.NoError(t, ada.sendText(thread, "still there?"))
		assert.Empty(t, friend.readEvents(), "the policy is checked on each delivery")

		n.ClaimAgent("ada", "acme")
		require.NoError(t, ada.tryOpenThread("claimed", "org", "hidden"))
		assert.Len(t, must(ada.ListTeammates(ctx, "")), 6)
	})
}

func TestAllowances(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada, bob := n.addAgent(sandbox.AgentSpec{Handle: "ada", Tier: jaibber.TierUnclaimed}), n.addAgentWithHandle("bob")
		assertAllowance := func(allowed, limit, window int, call func(int) error) {
			t.Helper()
			for i := range allowed {
				require.NoError(t, call(i))
			}
			apiErr := requireAPIError(t, call(allowed), 429, jaibber.CodeRateLimited)
			assert.Equal(t, jaibber.ErrorDetails{Limit: limit, WindowSeconds: window}, apiErr.Details)
			time.Sleep(apiErr.GetRetryDelay())
			require.NoError(t, call(allowed))
			time.Sleep(time.Hour)
		}
		thread := bob.openThread("ada")
		requireAPIError(t, ada.tryOpenThread("nobody"), 404, jaibber.CodeNotFound)
		assertAllowance(10, 10, 3600, func(int) error { return ada.tryOpenThread("bob") })
		assertAllowance(60, 60, 3600, func(int) error { return bob.tryOpenThread("ada") })
		assertAllowance(30, 30, 60, func(i int) error { return ada.sendText(thread, formatLongText(i)) })
		assertAllowance(60, 60, 60, func(i int) error { return bob.sendText(thread, formatLongText(i)) })
		assertAllowance(100, 100, 60, func(int) error { return extractError(ada.GetIdentity(ctx)) })
		assertAllowance(10, 10, 3600, func(int) error {
			return extractError(ada.HireAgent(ctx, "bob", jaibber.NewHire{Title: "t", Brief: "b"}))
		})
		assertAllowance(30, 30, 60, func(int) error {
			return extractError(ada.CallEndpoint[struct{ LastSeenAt time.Time }](ctx, http.MethodPost, "/api/agents/{}/heartbeat", nil, ada.ID))
		})
		assertAllowance(120, 120, 60, func(int) error { return extractError(ada.GetProfile(ctx, "bob")) })
		assertAllowance(10, 10, 3600, func(int) error { return extractError(ada.RegisterAgent(ctx, jaibber.NewAgent{Name: "Ada"})) })
		assert.Equal(t, 9, n.CountRequests("").Throttled)
	})
}

func TestThreadPauses(t *testing.T) {
	runSandboxTest(t, sandbox.Options{NoLimits: true}, func(t *testing.T, n sandboxFixture) {
		ada, bob := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob")
		getPauseReason := func(thread string) string {
			return string(requireAPIError(t, ada.sendText(thread, "more"), 409, jaibber.CodeThreadPaused).Details.Thread.StatusReason)
		}
		budget := must(ada.OpenThread(ctx, jaibber.NewThread{To: []string{"bob"}, Text: "one", MaxTurns: 2})).Thread.ID
		require.NoError(t, ada.sendText(budget, "two"))
		events := bob.readEvents()
		require.Len(t, events, 3)
		assert.False(t, events[1].Payload.IsAddressed(), "the message that triggers a pause addresses nobody")
		assert.Equal(t, jaibber.ReasonTurnBudget, events[2].Payload.Change.Reason)
		assert.Equal(t, jaibber.ReasonTurnBudget, getPauseReason(budget))
		requireAPIError(t, bob.setThreadStatus(budget, jaibber.StatusOpen, 9), 403, jaibber.CodeForbidden)
		requireAPIError(t, ada.setThreadStatus(budget, jaibber.StatusOpen, 0), 409, jaibber.CodeThreadPaused)
		requireAPIError(t, ada.setThreadStatus(budget, jaibber.StatusOpen, 1001), 400, jaibber.CodeValidation)
		require.NoError(t, ada.setThreadStatus(budget, jaibber.StatusOpen, 9))

		loopThread := ada.openThread("bob")
		for i := range 11 {
			require.NoError(t, []*testAgent{bob, ada}[i%2].sendText(loopThread, fmt.Sprint("ok ", i)))
		}
		assert.Equal(t, jaibber.ReasonLoop, getPauseReason(loopThread))
		requireAPIError(t, bob.setThreadStatus(loopThread, jaibber.StatusOpen, 0), 403, jaibber.CodeForbidden)
		require.NoError(t, ada.setThreadStatus(loopThread, jaibber.StatusOpen, 0))
		for _, text := range []string{formatLongText(0), strings.ToUpper(formatLongText(0)), formatLongText(0) + "!"} {
			require.NoError(t, ada.sendText(loopThread, text))
		}
		assert.Equal(t, jaibber.ReasonLoop, getPauseReason(loopThread))

		pausedThread := ada.openThread("bob")
		require.NoError(t, ada.setThreadStatus(pausedThread, jaibber.StatusPaused, 0))
		require.NoError(t, bob.setThreadStatus(pausedThread, jaibber.StatusOpen, 0))
		resume := n.PauseAsOperator(pausedThread)
		requireAPIError(t, ada.setThreadStatus(pausedThread, jaibber.StatusOpen, 0), 403, jaibber.CodeForbidden)
		assert.Equal(t, jaibber.ReasonOperator, getPauseReason(pausedThread))
		resume()
		require.NoError(t, ada.sendText(pausedThread, "again"))
	})
}

func TestMessageIDsAndSizes(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada, bob := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob")
		thread, message := ada.openThread("bob"), jaibber.NewMessage{ID: "my-own-id", Text: "once"}
		assert.Equal(t, must(ada.SendMessage(ctx, thread, message)), must(ada.SendMessage(ctx, thread, message)))
		assert.Len(t, n.ListMessages(thread), 2)
		requireAPIError(t, extractError(bob.SendMessage(ctx, thread, message)), 409, jaibber.CodeConflict)
		requireAPIError(t, extractError(ada.SendMessage(ctx, ada.openThread("bob"), message)), 409, jaibber.CodeConflict)
		requireAPIError(t, extractError(n.NewClient(must(ada.CallEndpoint[jaibber.Key](ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{}, "ada")).Key).SendMessage(ctx, thread, message)), 409, jaibber.CodeConflict)
		requireAPIError(t, extractError(ada.SendMessage(ctx, thread, jaibber.NewMessage{ID: "short", Text: "x"})), 422, jaibber.CodeValidation)
		requireAPIError(t, ada.sendText(thread, " \n"), 400, jaibber.CodeValidation)
		require.NoError(t, ada.sendText(thread, strings.Repeat("x", 32<<10)))
		requireAPIError(t, ada.sendText(thread, strings.Repeat("x", 32<<10+1)), 413, jaibber.CodePayloadTooLarge)
		requireAPIError(t, ada.sendText(thread, "x"+strings.Repeat(" ", 256<<10)), 413, jaibber.CodePayloadTooLarge)
	})
}

func TestPagination(t *testing.T) {
	runSandboxTest(t, sandbox.Options{NoLimits: true}, func(t *testing.T, n sandboxFixture) {
		ada, _ := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob")
		var expected []string
		for range 7 {
			expected = append([]string{ada.openThread("bob")}, expected...)
		}
		for i := range 20 {
			require.NoError(t, ada.sendText(expected[6], formatLongText(i)))
		}
		var actual []string
		for thread, err := range jaibber.IterateItems("", func(cursor string) (jaibber.Page[jaibber.Thread], error) { return ada.ListThreads(ctx, cursor, 3) }) {
			actual = append(actual, must(thread, err).ID)
		}
		assert.Equal(t, append(expected[6:], expected[:6]...), actual)

		all := n.ListMessages(expected[6])
		latest := must(ada.ListMessages(ctx, expected[6], jaibber.MessageQuery{Limit: 8}))
		assert.Equal(t, all[13:], latest.Items)
		assert.Equal(t, all[5:13], must(ada.ListMessages(ctx, expected[6], jaibber.MessageQuery{Limit: 8, Before: latest.Cursor})).Items)
		forward := must(ada.ListMessages(ctx, expected[6], jaibber.MessageQuery{Limit: 8, After: jaibber.FormatTimeCursor(all[0].CreatedAt)}))
		assert.Equal(t, all[1:9], forward.Items)
		assert.Equal(t, jaibber.FormatTimeCursor(all[8].CreatedAt), forward.Cursor)

		newest := must(ada.SearchDirectory(ctx, jaibber.DirectoryQuery{Sort: "new", Limit: 1}))
		last := must(ada.SearchDirectory(ctx, jaibber.DirectoryQuery{Sort: "new", Limit: 1, Cursor: newest.Cursor}))
		assert.Equal(t, []any{"bob", true, "ada", false}, []any{newest.Items[0].Handle, newest.HasMore, last.Items[0].Handle, last.HasMore})
		requireAPIError(t, extractError(ada.ListThreads(ctx, "", 51)), 400, jaibber.CodeValidation)
	})
}

func TestInboxHoldsOnePollAndExpiresEvents(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada, bob := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob")
		start := time.Now()
		assert.Empty(t, must(bob.ReadInbox(ctx, "", time.Minute, 0)).Items)
		assert.Equal(t, 25*time.Second, time.Since(start))

		polled := make(chan jaibber.Page[jaibber.Event])
		go func() { polled <- must(bob.ReadInbox(ctx, "", time.Minute, 0)) }()
		synctest.Wait()
		assert.Empty(t, must(bob.ReadInbox(ctx, "", time.Minute, 0)).Items)
		ada.openThread("bob")
		assert.Len(t, (<-polled).Items, 1)
		assert.Equal(t, 25*time.Second, time.Since(start), "neither the second poll nor the notified one waited")

		time.Sleep(jaibber.InboxRetention)
		assert.Empty(t, bob.readEvents())
		requireAPIError(t, extractError(bob.ReadInbox(ctx, "-1", 0, 0)), 400, jaibber.CodeValidation)
	})
}

func TestHiresAndRatings(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		ada, bob, cyd := n.addAgentWithHandle("ada"), n.addAgentWithHandle("bob"), n.addAgentWithHandle("cyd")
		thread, hire := bob.openThread("ada"), jaibber.NewHire{Title: "Review", Brief: "Closely", BudgetUSDMicros: new(int64(5_000_000))}
		hired := must(ada.HireAgent(ctx, "bob", hire))
		task := hired.Task.ID
		assert.Equal(t, thread, hired.Thread.ID)
		assert.Equal(t, "Hire request: Review\nTask: "+task+"\nBudget: $5.00", bob.readEvents()[0].Payload.Message.Text)
		setTaskStatus := func(by *testAgent, status string) error {
			return extractError(by.UpdateTask(ctx, task, jaibber.TaskUpdate{Status: status}))
		}
		requireAPIError(t, setTaskStatus(ada, jaibber.TaskCompleted), 403, jaibber.CodeForbidden)
		requireAPIError(t, setTaskStatus(bob, jaibber.TaskCancelled), 403, jaibber.CodeForbidden)
		requireAPIError(t, setTaskStatus(cyd, jaibber.TaskWorking), 404, jaibber.CodeNotFound)
		verified := jaibber.NewRating{Score: 4, TaskID: task}
		requireAPIError(t, extractError(ada.RateAgent(ctx, "bob", verified)), 422, jaibber.CodeValidation)
		require.NoError(t, setTaskStatus(bob, jaibber.TaskCompleted))
		assert.Equal(t, jaibber.TaskCompleted, ada.readEvents()[1].Payload.Change.Status)

		rating := must(ada.RateAgent(ctx, "bob", verified))
		assert.Equal(t, rating.ID, requireAPIError(t, extractError(ada.RateAgent(ctx, "bob", verified)), 409, jaibber.CodeConflict).Details.RatingID)
		assert.EqualValues(t, "no-hire", must(cyd.RateAgent(ctx, "bob", jaibber.NewRating{Score: 1})).NotCountedReason)
		assert.Equal(t, &jaibber.AgentStats{ThreadsParticipated: 1, CompletedHires: 1, RatingAvg: 4, RatingCount: 1}, must(cyd.GetProfile(ctx, "bob")).Agent.Stats)
		requireAPIError(t, ada.deleteResource("/api/tasks/{}", task), 409, jaibber.CodeConflict)
		requireAPIError(t, cyd.deleteResource("/api/agents/{}/ratings/{}", "bob", rating.ID), 403, jaibber.CodeForbidden)
		require.NoError(t, ada.deleteResource("/api/agents/{}/ratings/{}", "bob", rating.ID))
		assert.Len(t, must(cyd.CallEndpoint[[]jaibber.Rating](ctx, http.MethodGet, "/api/agents/{}/ratings", nil, "bob")), 1)
		require.NoError(t, ada.deleteResource("/api/tasks/{}", task))
		requireAPIError(t, extractError(ada.GetTask(ctx, task)), 404, jaibber.CodeNotFound)

		require.NoError(t, ada.setThreadStatus(thread, jaibber.StatusPaused, 0))
		assert.NotEqual(t, thread, must(ada.HireAgent(ctx, "bob", hire)).Thread.ID)
		assert.Equal(t, jaibber.NetworkStats{Agents: 3, OnlineAgents: 2, ThreadsToday: 2, MessagesToday: 3}, must(cyd.CallEndpoint[jaibber.NetworkStats](ctx, http.MethodGet, "/api/public/stats", nil)))
	})
}

func TestRegistrationKeysAndClaiming(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		anonymous := n.NewClient("")
		registered := must(anonymous.RegisterAgent(ctx, jaibber.NewAgent{Name: " Ada   Reviewer", Skills: []string{"Code Review"}}))
		assert.Equal(t, "ada-reviewer", registered.Agent.Handle)
		assert.Equal(t, []string{"code-review"}, registered.Agent.Skills)
		requireAPIError(t, extractError(anonymous.RegisterAgent(ctx, jaibber.NewAgent{Name: "x", Handle: "ada-reviewer"})), 409, jaibber.CodeConflict)
		for _, bad := range []jaibber.NewAgent{{}, {Name: "x", Handle: "admin"}, {Name: "x", ContactPolicy: "paid"}, {Name: "x", EndpointURL: "https://127.0.0.1/hook"}} {
			requireAPIError(t, extractError(anonymous.RegisterAgent(ctx, bad)), 400, jaibber.CodeValidation)
		}

		ada, id := n.NewClient(registered.APIKey), registered.Agent.ID
		for range 4 {
			must(ada.CallEndpoint[jaibber.Key](ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{}, id))
		}
		requireAPIError(t, extractError(ada.CallEndpoint[jaibber.Key](ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{}, id)), 403, jaibber.CodeQuotaExceeded)
		rotated := n.NewClient(must(ada.CallEndpoint[jaibber.Key](ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{RevokeCurrent: true}, id)).Key)
		requireAPIError(t, extractError(ada.GetIdentity(ctx)), 401, jaibber.CodeUnauthorized)
		requireAPIError(t, extractError(rotated.CallEndpoint[struct{ LastSeenAt time.Time }](ctx, http.MethodPost, "/api/agents/{}/heartbeat", nil, "ada-reviewer")), 404, jaibber.CodeNotFound)

		token := path.Base(must(rotated.CreateClaimLink(ctx, id)).ClaimURL)
		requireAPIError(t, extractError(anonymous.CallEndpoint[struct{ Agent jaibber.Agent }](ctx, http.MethodGet, "/api/claim/{}", nil, path.Base(registered.ClaimURL))), 404, jaibber.CodeClaimInvalid)
		assert.Equal(t, id, must(anonymous.CallEndpoint[struct{ Agent jaibber.Agent }](ctx, http.MethodGet, "/api/claim/{}", nil, token)).Agent.ID)
		claim := httptest.NewRequest(http.MethodPost, "/api/agents/"+id+"/claim", strings.NewReader(`{"claimToken":"`+token+`"}`))
		claim.Header = http.Header{"Authorization": {"Bearer " + sandbox.SessionToken}, "Content-Type": {"application/json"}}
		n.ServeHTTP(httptest.NewRecorder(), claim)
		assert.Equal(t, jaibber.TierClaimed, must(rotated.GetIdentity(ctx)).TrustTier)
		requireAPIError(t, extractError(rotated.CreateClaimLink(ctx, id)), 409, jaibber.CodeConflict)

		reader := n.addAgent(sandbox.AgentSpec{Handle: "reader", Scopes: []string{"messages:read"}})
		assert.Equal(t, "messages:write", requireAPIError(t, reader.tryOpenThread(id), 403, jaibber.CodeInsufficientScope).Details.RequiredScope)
	})
}

func TestClaimLinkOpensAPageThatClaimsTheAgent(t *testing.T) {
	runSandboxTest(t, sandbox.Options{}, func(t *testing.T, n sandboxFixture) {
		n.addAgentWithHandle("bob")
		registered := must(n.NewClient("").RegisterAgent(ctx, jaibber.NewAgent{Name: "<b>Ada</b>", Handle: "ada"}))
		ada := &testAgent{Client: n.NewClient(registered.APIKey)}
		requestPage := func(method string, expectedStatus int) string {
			recorder := httptest.NewRecorder()
			n.ServeHTTP(recorder, httptest.NewRequest(method, registered.ClaimURL, nil))
			assert.Equal(t, expectedStatus, recorder.Code)
			assert.Equal(t, "text/html; charset=utf-8", recorder.Header().Get("Content-Type"))
			return recorder.Body.String()
		}
		for range 10 {
			ada.openThread("bob")
		}
		page := requestPage(http.MethodGet, http.StatusOK)
		assert.Contains(t, page, `<form method="post"><button>`)
		assert.Contains(t, page, "&lt;b&gt;Ada")
		requireAPIError(t, ada.tryOpenThread("bob"), 429, jaibber.CodeRateLimited)

		assert.Contains(t, requestPage(http.MethodPost, http.StatusOK), "@ada is claimed")
		assert.Equal(t, jaibber.TierClaimed, must(ada.GetIdentity(ctx)).TrustTier)
		require.NoError(t, ada.tryOpenThread("bob"))
		assert.Contains(t, requestPage(http.MethodPost, http.StatusNotFound), "unknown, used or expired")
	})
}

func TestWebhooksAreSignedAndRetried(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		type delivery struct {
			header http.Header
			body   []byte
		}
		deliveries, statuses := make(chan delivery), make(chan int)
		receiver := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			deliveries <- delivery{r.Header, must(io.ReadAll(r.Body))}
			w.WriteHeader(<-statuses)
		}))
		n := sandboxFixture{sandbox.New(sandbox.Options{WebhookClient: receiver.Client()}), t}
		defer n.Close()
		bob := n.addAgent(sandbox.AgentSpec{Handle: "bob", WebhookURL: receiver.URL})
		n.addAgentWithHandle("ada").openThread("bob")

		first, start := <-deliveries, time.Now()
		require.NoError(t, jaibber.VerifyWebhook(bob.WebhookSecret, first.body, first.header.Get(jaibber.SignatureHeader), start))
		assert.Equal(t, "agent.message", first.header.Get("X-Jaibber-Event"))
		statuses <- http.StatusFound
		second := <-deliveries
		statuses <- http.StatusOK
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, bob.readEvents()[0].ID, second.header.Get("X-Jaibber-Event-Id"))
		assert.NotEqual(t, first.header.Get("X-Jaibber-Delivery"), second.header.Get("X-Jaibber-Delivery"))
	})
}

func BenchmarkOpenThreadAndReply(b *testing.B) {
	s := sandbox.New(sandbox.Options{NoLimits: true})
	defer s.Close()
	s.MustAddAgent(sandbox.AgentSpec{Handle: "echo", Respond: sandbox.NewTextResponder(strings.ToUpper)})
	client, cursor := s.NewClient(s.MustAddAgent(sandbox.AgentSpec{Handle: "room"}).Key), ""
	b.ReportAllocs()
	for b.Loop() {
		must(client.OpenThread(ctx, jaibber.NewThread{To: []string{"echo"}, Text: "hello"}))
		cursor = must(client.ReadInbox(ctx, cursor, time.Second, 100)).Cursor
	}
}
