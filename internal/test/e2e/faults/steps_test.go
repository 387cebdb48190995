//go:build linux

package faults

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// step is a point between a mention and its answer that is observable from outside the gateway. A
// lost call never takes effect. A late call does, after the gateway has restarted.
type step string

const (
	eventSent           step = "event sent"
	ackLost             step = "acknowledgement lost"
	ackReceived         step = "acknowledgement received"
	createThreadLost    step = "agent thread lost"
	createThreadLate    step = "agent thread late"
	createThreadApplied step = "agent thread applied"
	agentWorking        step = "agent working"
	answerRead          step = "answer read"
	chatThreadLost      step = "chat thread lost"
	chatThreadApplied   step = "chat thread applied"
	postLost            step = "post lost"
	postLate            step = "post late"
	postApplied         step = "post applied"

	// lateCallDelay is longer than a lease takeover, and shorter than chat.CallTimeout.
	lateCallDelay = 6 * time.Second
)

var jaibberSteps = []step{createThreadLost, createThreadLate, createThreadApplied, agentWorking, answerRead}

// failpoint runs an action, once, when the gateway reaches a step.
type failpoint struct {
	trigger atomic.Pointer[failpointTrigger]
}

type failpointTrigger struct {
	step   step
	action func()
}

func (t *failpoint) triggerAt(currentStep step) (triggered bool) {
	trigger := t.trigger.Load()
	if trigger == nil || trigger.step != currentStep || !t.trigger.CompareAndSwap(trigger, nil) {
		return false
	}
	trigger.action()
	return true
}

// interceptCall runs in a fake server's handler, before the call takes effect.
func (t *failpoint) interceptCall(lost, late step) {
	if t.triggerAt(lost) {
		panic(http.ErrAbortHandler)
	}
	if arrival := time.Now().Add(lateCallDelay); t.triggerAt(late) {
		time.Sleep(time.Until(arrival))
	}
}

func TestKillAtEachStep(t *testing.T) {
	t.Parallel()
	for _, p := range platforms {
		steps := p.steps
		// Jaibber's steps are the same whichever platform asked.
		if *isFullSize || p.name == slack.name || p.name == web.name {
			steps = slices.Concat(steps, jaibberSteps)
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for _, targetStep := range steps {
				t.Run(string(targetStep), func(t *testing.T) {
					t.Parallel()
					storetest.Each(t, func(t *testing.T, database string) { killAtStep(newFaultFixture(t, database, 1, p), targetStep) })
				})
			}
		})
	}
}

// installJaibberHooks reports Jaibber's steps to the failpoint.
func (f *faultFixture) installJaibberHooks() {
	f.Jaibber.SetHooks(sandbox.Hooks{
		Before: func(r *http.Request) {
			if r.Pattern == sandbox.RouteOpenThread {
				f.failpoint.interceptCall(createThreadLost, createThreadLate)
			}
		},
		After: func(r *http.Request, _ int) {
			if r.Pattern == sandbox.RouteOpenThread {
				f.failpoint.triggerAt(createThreadApplied)
			} else if r.Pattern == sandbox.RouteInbox && f.progress.Load() > 0 {
				f.failpoint.triggerAt(answerRead)
			}
		},
	})
}

func killAtStep(f *faultFixture, targetStep step) {
	f.installJaibberHooks()
	target := f.addGateway()
	f.failpoint.trigger.Store(&failpointTrigger{targetStep, func() { f.killGateway(target) }})
	f.sendMention(false)
	testutil.WaitUntil(f, "the gateway to reach the step", target.HasExited)
	f.finishAndVerify(f.addGateway())
	assert.Len(f, f.Jaibber.ListThreads(), 1, "agent threads")
}
