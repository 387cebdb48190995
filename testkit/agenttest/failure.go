package agenttest

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/roomgate/roomgate/conversation/agent"
)

// Failures, hooks and call counts identify a call by its method's name, except that a call of
// [Backend.RunTurn] has one of these two names.
const (
	// CreateSession is a turn that has no session.
	CreateSession = "CreateSession"
	// SendMessage is a turn in an existing session.
	SendMessage = "SendMessage"
)

// Always is the [Failure.Times] that makes every call fail until [Backend.ClearFailures].
const Always = -1

// Failure makes calls to a [Backend] fail.
type Failure struct {
	// Method is the name of the calls that fail. Empty means [CreateSession] and [SendMessage].
	Method string
	// Err is what the call returns. The zero value has the code [agent.OutcomeUnknown].
	Err agent.Error
	// TakesEffect makes the call take effect before it fails.
	TakesEffect bool
	// Times is how many calls fail. Zero means one.
	Times int
}

// InjectFailure adds failure. The first one that matches a call applies.
func (b *Backend) InjectFailure(failure Failure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = append(b.failures, failure)
}

// ClearFailures removes every failure.
func (b *Backend) ClearFailures() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = nil
}

// SetHook sets a function that runs before each call, and may block or fail it. Nil removes it.
func (b *Backend) SetHook(hook func(ctx context.Context, method string) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hook = hook
}

// GetCallCounts returns the number of calls by name, including failed ones.
func (b *Backend) GetCallCounts() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.callCounts)
}

// runCall runs effect under the lock, unless the hook or a failure prevents it. The script replies
// to any new forward before runCall returns, as a fast agent can.
func (b *Backend) runCall(ctx context.Context, method string, effect func() error) error {
	b.mu.Lock()
	b.callCounts[method]++
	hook := b.hook
	b.mu.Unlock()
	if hook != nil {
		if err := hook(ctx, method); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return &agent.Error{Code: agent.Unavailable, Err: err}
	}

	b.mu.Lock()
	previousCount := len(b.forwards)
	err := b.applyEffectOrFailure(method, effect)
	newForwards, script := b.forwards[previousCount:], b.script
	b.mu.Unlock()
	for _, forward := range newForwards {
		if script != nil && len(forward.To) > 0 {
			b.SendReplies(forward, script(forward)...)
		}
	}
	return err
}

// runCallWithResult is runCall for an effect that has a result. After any error the result is zero.
func runCallWithResult[T any](ctx context.Context, b *Backend, method string, effect func() (T, error)) (T, error) {
	var result, zero T
	if err := b.runCall(ctx, method, func() (err error) {
		result, err = effect()
		return err
	}); err != nil {
		return zero, err
	}
	return result, nil
}

func (b *Backend) applyEffectOrFailure(method string, effect func() error) error {
	index := slices.IndexFunc(b.failures, func(failure Failure) bool {
		return failure.Method == method || failure.Method == "" && (method == CreateSession || method == SendMessage)
	})
	if index < 0 {
		return effect()
	}
	failure := b.failures[index]
	if failure.Times > 1 {
		b.failures[index].Times--
	} else if failure.Times != Always {
		b.failures = slices.Delete(b.failures, index, index+1)
	}
	if failure.TakesEffect {
		if err := effect(); err != nil {
			return err
		}
	}
	if failure.Err.Err == nil {
		failure.Err.Err = errors.New("agenttest: injected failure")
	}
	return &failure.Err
}
