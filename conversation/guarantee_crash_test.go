package conversation_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// enableCrashPoints makes every call to a platform or an agent a step at which the process can crash.
func (f *engineFixture) enableCrashPoints() {
	p := f.engineProcess
	step := func(context.Context, string) error { return p.countOperation() }
	f.chat.SetCallHook(step)
	f.other.SetCallHook(step)
	f.agent.SetHook(step)
}

// restartIfCrashed replaces a crashed process, and reports whether there was one.
func (f *engineFixture) restartIfCrashed() bool {
	if !f.isCrashed.Load() {
		return false
	}
	f.stopEngine()
	f.chat.SetCallHook(nil)
	f.other.SetCallHook(nil)
	f.agent.SetHook(nil)
	f.startEngine()
	f.enableCrashPoints()
	return true
}

// deliverEvent does what a platform does: it sends an event again until that is acknowledged, and
// after a crash once more.
func (f *engineFixture) deliverEvent(send func() (bool, error)) {
	f.Helper()
	for {
		_, err := send()
		f.advanceClock(30 * time.Second)
		if !f.restartIfCrashed() {
			require.NoError(f, err)
			return
		}
	}
}

func (f *engineFixture) deliverMessage(s userMessage) string {
	message := f.chat.RecordMessage(s)
	f.deliverEvent(func() (bool, error) { return f.engine.Receive(f.Context(), message) })
	return message.ID
}

func (f *engineFixture) deliverPress(user string, message visibleMessage, label string) {
	button, _ := message.FindButton(label)
	press := f.chat.NewPress(user, message, button)
	f.deliverEvent(func() (bool, error) { return f.engine.Press(f.Context(), press) })
}

// Each scenario is repeated on one fixture, and the process crashes one step later each time.
func TestCrashAtEachStepLosesAndRepeatsNothing(t *testing.T) {
	crashAtEachStep := func(scenario func(f *engineFixture, marker string)) func(*engineFixture) {
		return func(f *engineFixture) {
			f.agent.SetScript(func(sent forward) []reply {
				if !sent.CreatesSession {
					return nil
				}
				return []reply{{Text: "answer to " + sent.Text[strings.LastIndex(sent.Text, "mark"):], Diff: diff}}
			})
			f.enableCrashPoints()
			for step := int64(1); !f.Failed(); step++ {
				crashingProcess := f.engineProcess
				crashingProcess.operationsUntilCrash.Store(step)
				scenario(f, fmt.Sprintf("mark%d.", step))
				if !crashingProcess.isCrashed.Load() {
					assert.Greater(f, step, int64(5))
					return
				}
			}
		}
	}
	testCases{
		"a mention, its answer and a decision": crashAtEachStep(func(f *engineFixture, marker string) {
			before := len(f.agent.ListForwards())
			thread := f.deliverMessage(userMessage{User: "alice", Channel: launch, Text: marker, Mention: true})
			card := f.requireVisible("bob", "answer to "+marker)
			assert.Equal(f, thread, card.Thread)
			f.deliverPress("bob", card, "Accept")
			assert.Len(f, f.agent.ListForwards(), before+2)
			assert.Empty(f, f.findCards("bob", "Accept"))
			assert.Len(f, filterByText(f.other.ListVisibleMessages("bob"), marker), 2)
		}),
		"held work and its release": crashAtEachStep(func(f *engineFixture, marker string) {
			f.deliverMessage(userMessage{User: "alice", Channel: launch, Text: "private: " + marker, Mention: true})
			f.requireOneForward(marker)
			f.assertNotVisible("bob", marker)
			f.deliverPress("alice", f.requireVisible("alice", "answer to "+marker), "Release")
			f.requireVisible("bob", "answer to "+marker)
			assert.Len(f, filterByText(f.other.ListVisibleMessages("bob"), marker), 1)
		}),
	}.runCases(t)
}

// People ask, reply, join and leave at random, while platforms and agents fail and the process crashes.
func TestGuaranteesHoldUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			storetest.Each(t, func(t *testing.T, dsn string) {
				synctest.Test(t, func(t *testing.T) { runRandomScenario(newEngineFixture(t, dsn), rand.New(rand.NewPCG(seed, 7))) })
			})
		})
	}
}

func runRandomScenario(f *engineFixture, random *rand.Rand) {
	type request struct{ marker, thread, heldFor string }
	var requests []request
	f.enableEchoReplies()
	f.enableCrashPoints()
	f.chat.ObserveMessages(func(message visibleMessage) {
		if message.To == "" && strings.Contains(message.Text, "mark") {
			assert.False(f, f.chat.CanView("nina", launch), "%q was posted while a non-member could read the channel", message.Text)
		}
	})
	setExtraMembers := func(members ...string) {
		f.chat.AddChannel(launch, true, append(members, "alice", "bob", "olga", "vera")...)
		f.deliverEvent(func() (bool, error) { return true, f.engine.RecheckAudience(f.Context(), "chat", launch) })
	}

	for i := range 60 {
		user, marker := []string{"alice", "bob"}[random.IntN(2)], fmt.Sprintf("mark%d.", i)
		switch kind := random.IntN(14); {
		case kind < 3:
			requests = append(requests, request{marker, f.deliverMessage(userMessage{User: user, Channel: launch, Text: marker, Mention: true}), ""})
		case kind < 5:
			requests = append(requests, request{marker, f.deliverMessage(userMessage{User: user, Channel: launch, Text: "private: " + marker, Mention: true}), user})
		case kind < 8 && len(requests) > 0:
			next := requests[random.IntN(len(requests))]
			if next.marker = marker; next.heldFor != "" {
				user = next.heldFor
			}
			f.deliverMessage(userMessage{User: user, Channel: launch, Thread: next.thread, Text: marker})
			requests = append(requests, next)
		case kind == 8:
			f.chat.InjectFailure([]surfacetest.Failure{
				{Code: chat.OutcomeUnknown, Stored: true}, {Code: chat.OutcomeUnknown}, {Code: chat.Unavailable, Times: 6},
				{Code: chat.Throttled, RetryAfter: time.Minute}, {Method: "GetAudience", Code: chat.Unavailable},
			}[random.IntN(5)])
		case kind == 9:
			f.agent.InjectFailure([]agenttest.Failure{{TakesEffect: true}, {}, {Err: agent.Error{Code: agent.Unavailable}, Times: 6}}[random.IntN(3)])
		case kind == 10:
			f.agent.SetSessionQuota(0, time.Now().Add(2*time.Minute))
		case kind == 11:
			setExtraMembers("nina")
		case kind == 12:
			setExtraMembers()
		default:
			f.operationsUntilCrash.Store(1 + random.Int64N(12))
		}
	}
	f.operationsUntilCrash.Store(0)
	f.chat.ClearFailures()
	f.agent.ClearFailures()
	setExtraMembers()
	f.advanceClock(20 * time.Minute)

	latest := map[string]int{}
	for _, tracked := range requests {
		var typed []int
		for i, sent := range f.agent.ListForwards() {
			if strings.Contains(sent.Text, "\n"+tracked.marker) {
				typed = append(typed, i+1)
			}
		}
		require.Len(f, typed, 1, "forwards of %s", tracked.marker)
		assert.Greater(f, typed[0], latest[tracked.thread], "%s was forwarded out of order", tracked.marker)
		latest[tracked.thread] = typed[0]
		if tracked.heldFor == "" {
			assert.Equal(f, tracked.thread, f.requireVisible("vera", "answer to "+tracked.marker).Thread)
			assert.Len(f, filterByText(f.other.ListVisibleMessages("vera"), "answer to "+tracked.marker), 1)
		} else {
			f.requireVisible(tracked.heldFor, "answer to "+tracked.marker)
			f.assertNotVisible("olga", tracked.marker)
		}
	}
}
