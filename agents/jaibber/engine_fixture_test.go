package jaibber_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// engineOptions configures an engineFixture. The zero value is one room and one process, with a claimed key
// under the documented limits.
type engineOptions struct {
	noLimits     bool
	webhooks     bool
	shareThreads bool
	tier         string
	rooms        int
	processes    int
	// agents defaults to writer and critic, which the test controls, and echo, which replies by itself.
	agents []string
}

// engineFixture is the real engine, store and back end between an in-memory surface and the sandbox, in
// a synctest bubble. Ana and Ben are editors of every room, and Vera is a viewer.
type engineFixture struct {
	*testing.T
	engineOptions
	network          *sandbox.Sandbox
	chat             *surfacetest.InMemorySurface
	roomAgent, hirer sandbox.Agent
	writer, critic   *jaibber.Client
	// getEchoDelay returns the time until echo's next reply.
	getEchoDelay func() time.Duration

	dsn       string
	log       *slog.Logger
	logOutput testutil.LockedBuffer
	running   []*process
}

type process struct {
	*conversation.Engine
	store   *storetest.Store
	backend *jaibberbackend.Backend
}

func runEngineTest(t *testing.T, p engineOptions, test func(*engineFixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &engineFixture{
			T: t, engineOptions: p, chat: surfacetest.NewInMemorySurface("chat"),
			dsn: storetest.SQLite(t), getEchoDelay: func() time.Duration { return time.Second },
		}
		f.log = slog.New(slog.NewTextHandler(&f.logOutput, nil))
		if f.agents == nil {
			f.agents = []string{"writer", "critic", "echo"}
		}
		f.network = sandbox.New(sandbox.Options{NoLimits: p.noLimits, WebhookClient: &http.Client{Transport: roundTripFunc(f.deliverWebhook)}})
		roomAgent := sandbox.AgentSpec{Handle: "room", Tier: p.tier, Org: "acme"}
		if p.webhooks {
			roomAgent.WebhookURL = sandbox.MemoryURL
		}
		f.roomAgent = f.network.MustAddAgent(roomAgent)
		f.hirer = f.network.MustAddAgent(sandbox.AgentSpec{Handle: "hirer", Tier: p.tier, Org: "acme"})
		f.writer, f.critic = f.addAgent("writer"), f.addAgent("critic")
		f.addEcho()
		for _, user := range []string{"ana", "ben", "vera"} {
			f.chat.AddUser(user, identity.Member)
		}
		for i := range max(p.rooms, 1) {
			f.chat.AddChannel(formatRoomName(i), false)
		}
		defer f.network.Close()
		defer f.stopProcesses()
		f.startProcesses()
		test(f)
		f.stopProcesses()
		assert.NotContains(t, f.logOutput.String(), "a fault in Roomgate")
		if t.Failed() {
			t.Logf("the chat:\n%.6000s\nthe log:\n%.4000s", joinTexts(f.chat.ListAllMessages()), f.logOutput.String())
		}
	})
}

func formatRoomName(i int) string { return fmt.Sprint("room", i) }

func (f *engineFixture) addAgent(handle string) *jaibber.Client {
	return f.network.NewClient(f.network.MustAddAgent(sandbox.AgentSpec{Handle: handle}).Key)
}

func (f *engineFixture) addEcho() {
	f.network.MustAddAgent(sandbox.AgentSpec{Handle: "echo", Respond: func(ctx context.Context, turn *sandbox.Turn) {
		if retry.Sleep(ctx, f.getEchoDelay()) {
			turn.SendReply("re: " + extractUserText(turn.Message.Text))
		}
	}})
}

func (f *engineFixture) startProcesses() {
	for range max(f.processes, 1) {
		// Few renewals make a simulated hour cheap.
		p := &process{store: storetest.OpenWith(f, f.dsn, store.Options{LeaseTTL: time.Minute})}
		p.Engine = conversation.New(conversation.Options{Store: p.store, Log: f.log})
		f.configureProcess(p)
		require.NoError(f, p.Start(f.Context()))
		f.running = append(f.running, p)
	}
	f.chat.AttachEngine(f.running[0])
	if f.processes > 1 {
		f.advanceTime(2 * time.Minute)
	}
	synctest.Wait()
}

func (f *engineFixture) configureProcess(p *process) {
	newBackend := func(key string) *jaibberbackend.Backend {
		return jaibberbackend.NewBackend(jaibberbackend.Options{
			URL: sandbox.MemoryURL, HTTPClient: f.network.NewHTTPClient(), Key: key, Values: p.store, Log: f.log, WebhookSecret: f.roomAgent.WebhookSecret,
		})
	}
	p.backend = newBackend(f.roomAgent.Key)
	setup := conversation.Setup{Surfaces: map[string]chat.Surface{"chat": f.chat}, Policy: identity.Policy{
		People: map[string]identity.PersonConfig{"vera": {Accounts: []identity.Account{identity.NewAccount("chat", "vera")}}},
		Rooms:  map[string]identity.Access{},
	}}
	for i := range max(f.rooms, 1) {
		room := conversation.Room{Name: formatRoomName(i), Backend: p.backend, Surfaces: []chat.SurfaceKey{chat.NewSurfaceKey("chat", formatRoomName(i))}}
		for _, handle := range f.agents {
			room.Agents = append(room.Agents, agent.RoomAgent{Handle: handle, ShareThreads: f.shareThreads})
		}
		setup.Policy.Rooms[room.Name] = identity.Access{TeamRole: identity.Editor, Members: map[string]identity.Role{"vera": identity.Viewer}}
		setup.Rooms = append(setup.Rooms, room)
	}
	setup.Rooms[0].Marketplace = newBackend(f.hirer.Key)
	p.Configure(setup)
}

func (f *engineFixture) deliverWebhook(request *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	f.running[0].backend.ServeHTTP(answer, request)
	return answer.Result(), nil
}

func (f *engineFixture) stopProcesses() {
	var stopping sync.WaitGroup
	for _, p := range f.running {
		stopping.Go(p.Stop)
	}
	stopping.Wait()
	f.running = nil
}

func (f *engineFixture) advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// waitUntilIdle lets all work finish that is not waiting for an allowance.
func (f *engineFixture) waitUntilIdle() { f.advanceTime(6 * time.Second) }

// sendMention mentions the bot, and returns the chat thread without waiting.
func (f *engineFixture) sendMention(room int, user, text string) string {
	return must(f.chat.SendMessage(f.Context(), surfacetest.UserMessage{User: user, Channel: formatRoomName(room), Text: text, Mention: true}))
}

func (f *engineFixture) sendRequest(text string) string {
	defer f.waitUntilIdle()
	return f.sendMention(0, "ana", text)
}

func (f *engineFixture) sendInThread(user, thread, text string) {
	must(f.chat.SendMessage(f.Context(), surfacetest.UserMessage{User: user, Channel: formatRoomName(0), Thread: thread, Text: text}))
	f.waitUntilIdle()
}

func (f *engineFixture) pressButton(user, label string) {
	f.Helper()
	for _, message := range slices.Backward(f.chat.ListVisibleMessages(user)) {
		if button, found := message.FindButton(label); found {
			require.NoError(f, f.chat.PressButton(f.Context(), user, message, button))
			f.waitUntilIdle()
			return
		}
	}
	require.Failf(f, "no such button", "%s has no %s in:\n%s", user, label, joinTexts(f.chat.ListVisibleMessages(user)))
}

// listForwards returns the Jaibber messages whose user text equals text, oldest thread first.
func (f *engineFixture) listForwards(text string) (found []jaibber.Message) {
	for _, thread := range f.network.ListThreads() {
		for _, message := range f.network.ListMessages(thread.ID) {
			if strings.HasPrefix(message.Text, "[Roomgate] ") && extractUserText(message.Text) == text {
				found = append(found, message)
			}
		}
	}
	return found
}

func (f *engineFixture) requireOneForward(text string) jaibber.Message {
	f.Helper()
	found := f.listForwards(text)
	require.Len(f, found, 1, "%q, with this in the chat:\n%s", text, joinTexts(f.chat.ListAllMessages()))
	return found[0]
}

// extractUserText removes the gateway's lines.
func extractUserText(forwarded string) string {
	_, typed, _ := strings.Cut(forwarded, "\n")
	typed, _, _ = strings.Cut(typed, "\n\n[Roomgate] ")
	return typed
}

func (f *engineFixture) sendAgentReply(sender *jaibber.Client, parent jaibber.Message, text string) jaibber.Message {
	f.Helper()
	defer f.waitUntilIdle()
	reply, err := sender.SendMessage(f.Context(), parent.ProjectID, jaibber.NewMessage{Text: text, ParentMessageID: parent.ID})
	require.NoError(f, err)
	return reply
}

func (f *engineFixture) getThread(id string) jaibber.Thread {
	threads := f.network.ListThreads()
	return threads[slices.IndexFunc(threads, func(thread jaibber.Thread) bool { return thread.ID == id })]
}

func (f *engineFixture) filterMessages(isIncluded func(surfacetest.Message) bool) []surfacetest.Message {
	return slices.DeleteFunc(f.chat.ListAllMessages(), func(message surfacetest.Message) bool { return !isIncluded(message) })
}

// getPublicText returns all that everyone can read in a chat thread.
func (f *engineFixture) getPublicText(thread string) string {
	return joinTexts(f.filterMessages(func(message surfacetest.Message) bool { return message.Thread == thread && message.To == "" }))
}

// getPrivateText returns all that only user can read.
func (f *engineFixture) getPrivateText(user string) string {
	return joinTexts(f.filterMessages(func(message surfacetest.Message) bool { return message.To == user }))
}

func joinTexts(messages []surfacetest.Message) string {
	var text strings.Builder
	for _, message := range messages {
		text.WriteString(strings.ReplaceAll(message.Text, "\n", " ") + "\n")
	}
	return text.String()
}

// getActiveErrors returns the errors that `roomgate status` shows.
func (f *engineFixture) getActiveErrors() string {
	status := must(f.running[0].GetStatus(f.Context()))
	var reasons strings.Builder
	for _, room := range status.Rooms {
		status.Errors = append(status.Errors, room.Errors...)
	}
	for _, activeError := range status.Errors {
		reasons.WriteString(activeError.Reason + "\n")
	}
	return reasons.String()
}

// exhaustThreadAllowance uses the hour's whole thread allowance, as another gateway with the same key might.
func (f *engineFixture) exhaustThreadAllowance() {
	for client := f.network.NewClient(f.roomAgent.Key); ; {
		if _, err := client.OpenThread(f.Context(), jaibber.NewThread{To: []string{"critic"}, Text: "other business"}); err != nil {
			require.True(f, jaibber.HasCode(err, jaibber.CodeRateLimited), err)
			f.advanceTime(3 * time.Minute)
			return
		}
	}
}
