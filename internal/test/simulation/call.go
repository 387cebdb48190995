package simulation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

var (
	errNotSent        = errors.New("connection refused")
	errOutcomeUnknown = errors.New("connection reset")
	errThrottled      = errors.New("429")
)

const retryAfter = 3 * time.Second

type callTarget int

const (
	toDatabase callTarget = iota
	toPlatform
	toAgents
)

// request describes a call that leaves a process.
type request struct {
	target callTarget
	// name is the same in every run, so it holds no generated id.
	name string
	// hasEffect is set if the call has an effect, which may be applied after its caller has timed out.
	hasEffect bool
	// isPeriodic calls come from timers, and have no crash points, which would outnumber the others.
	isPeriodic bool
	// stalled, if not nil, lets the process freeze in mid-send, and is then set.
	stalled *bool
}

type callOutcome int

const (
	outcomeSuccess callOutcome = iota
	outcomeRefused
	outcomeThrottled
	outcomeRequestLost
	outcomeResponseLost
	outcomeAppliedLate
	outcomeSlowResponse
	outcomeStalled
)

func (p *process) drawOutcome(random randomSource, r request) callOutcome {
	faultRate, drawn := p.plan.FaultRate, callOutcome(1+random.IntN(int(outcomeStalled)))
	if r.target == toDatabase {
		// A failed query can end a lease, so at the network's fault rate no lease would last.
		faultRate /= 15
	}
	faulty, rarely := random.drawBool(faultRate), random.drawBool(0.2)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.target == toDatabase && p.getElapsed() < p.disconnectedUntil:
		p.recordDatabaseFault()
		return outcomeRefused
	case r.target == toAgents && p.getElapsed() < p.backend.downUntil:
		return outcomeRefused
	case !faulty || !p.faultsEnabled:
		return outcomeSuccess
	case drawn == outcomeThrottled && r.target == toDatabase, drawn == outcomeStalled && (r.stalled == nil || !rarely),
		drawn == outcomeAppliedLate && (!r.hasEffect || r.target == toDatabase && p.plan.GatewayCount == 1):
		drawn = outcomeResponseLost
	}
	if r.target == toDatabase {
		p.recordDatabaseFault()
	}
	p.appendTrace("%s: %s %s", p.name, r.name, [...]string{"", "is refused", "gets a 429", "is lost", "loses its answer", "is applied late", "is answered slowly", "stalls"}[drawn])
	return drawn
}

// recordDatabaseFault needs the lock.
func (p *process) recordDatabaseFault() {
	p.History.DatabaseFaults = append(p.History.DatabaseFaults, checker.DatabaseFault{Process: p.name, At: p.getElapsed()})
}

// simulateCall simulates the latency and faults of one request. effect runs on the server side, or never.
func simulateCall[T any](ctx context.Context, p *process, r request, effect func() (T, error)) (none T, _ error) {
	random := p.newRandomSource(p.name + " " + r.name)
	// Timers run on in a simulated freeze. A frozen process would have begun no call, so none goes out.
	if froze := p.waitUntilUnfrozen(random); froze && r.target != toDatabase || p.alive.Err() != nil {
		return none, errNotSent
	}
	if !r.isPeriodic {
		p.passCrashPoint(random, "before "+r.name)
	}
	if p.alive.Err() != nil || ctx.Err() != nil {
		return none, errNotSent
	}
	latency := 40 * time.Millisecond
	if r.target == toDatabase {
		latency = 3 * time.Millisecond
	}
	requestLatency, responseLatency, delay := random.drawDuration(latency), random.drawDuration(latency), random.drawDuration(6*time.Second)
	drawn := p.drawOutcome(random, r)
	time.Sleep(requestLatency)
	switch drawn {
	case outcomeRefused:
		return none, errNotSent
	case outcomeThrottled:
		return none, errThrottled
	case outcomeRequestLost:
		return none, errOutcomeUnknown
	case outcomeAppliedLate:
		p.actors.Go(func() {
			time.Sleep(delay)
			_, _ = effect()
		})
		if r.target == toDatabase {
			return none, fmt.Errorf("%w: %w", storage.ErrOutcomeUnknown, errOutcomeUnknown)
		}
		return none, errOutcomeUnknown
	case outcomeStalled:
		p.runLocked(func() {
			*r.stalled = true
			p.freezeProcess(15*time.Second + delay)
		})
		p.waitUntilUnfrozen(random)
	case outcomeSlowResponse:
		responseLatency += delay
	}
	// An embedded database ends with its process, while a packet that was sent still arrives.
	if p.alive.Err() != nil && (drawn == outcomeStalled || r.target == toDatabase && p.plan.GatewayCount == 1) {
		return none, errOutcomeUnknown
	}
	result, err := effect()
	if !r.isPeriodic {
		p.passCrashPoint(random, "after "+r.name)
	}
	// A commit reports its outcome whatever becomes of its context.
	if r.target == toDatabase {
		ctx = p.alive
	}
	arrived := retry.Sleep(ctx, responseLatency)
	if p.waitUntilUnfrozen(random); !arrived || drawn == outcomeResponseLost || p.alive.Err() != nil {
		return none, errOutcomeUnknown
	}
	return result, err
}

// simulateVoidCall is simulateCall for an effect with no result.
func simulateVoidCall(ctx context.Context, p *process, r request, effect func() error) error {
	_, err := simulateCall(ctx, p, r, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}
