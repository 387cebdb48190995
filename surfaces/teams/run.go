package teams

import (
	"context"
	"errors"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/internal/retry"
)

// maxKeysURLAttempts is the number of attempts after which errKeysURLInvalid is permanent.
const maxKeysURLAttempts = 8

var retryBackoff = retry.Backoff{Min: 250 * time.Millisecond, Max: 30 * time.Second}

// Run implements [surfaces.App]. Activities arrive through RegisterRoutes, and Teams redelivers one at most
// once. After signalGap, Run reports a disconnection until the database accepts a write. The
// reconnection makes the engine backfill and recheck audiences.
func (a *app) Run(ctx context.Context) error {
	defer a.client.CloseIdleConnections()
	// Refreshing before keysTTL expires keeps the fetch out of the request path.
	refreshTicks := time.Tick(keysTTL / 2)
	if err := a.retryUntilSuccess(ctx, "cannot fetch the Teams signing keys; activities are rejected", a.verifier.keys.refreshKeys); err != nil || ctx.Err() != nil {
		return err
	}
	a.markConnectedOnce()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-refreshTicks:
			if err := a.verifier.keys.refreshKeys(ctx); err != nil && ctx.Err() == nil {
				a.env.Log.Warn("cannot refresh the Teams signing keys; using the cached keys", "error", err)
			}
		case <-a.gapSignal:
			a.env.Engine.MarkDisconnected(a.env.Name)
			if err := a.retryUntilSuccess(ctx, "cannot write to the database; Teams activities are rejected", a.probeDatabase); err != nil || ctx.Err() != nil {
				return err
			}
			a.env.Engine.MarkConnected(a.env.Name)
		}
	}
}

// signalGap notifies Run if err is transient, and returns err. Call it for the failures from which
// the engine does not recover: those that precede [surfaces.Engine.Receive], and those of membership events.
func (a *app) signalGap(err error) error {
	if isTransient(err) {
		chanutil.TrySend(a.gapSignal, struct{}{})
	}
	return err
}

// isTransient reports whether err is a failure that a redelivery of the activity may not have.
func isTransient(err error) bool { return err != nil && !errors.Is(err, chat.ErrInvalid) }

// probeDatabase writes a value, because reads still succeed on a full disk.
func (a *app) probeDatabase(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, messageTimeout)
	defer cancel()
	return a.env.Values.UpdateValue(ctx, valuesPrefix+"probe", time.Minute, func([]byte) ([]byte, error) { return time.Now().MarshalText() })
}

// retryUntilSuccess repeats attempt until it succeeds or ctx ends, and logs warning for each failure.
// It returns an error only for errKeysURLInvalid, after maxKeysURLAttempts.
func (a *app) retryUntilSuccess(ctx context.Context, warning string, attempt func(context.Context) error) error {
	for failureCount := 1; ; failureCount++ {
		err := attempt(ctx)
		if err == nil || ctx.Err() != nil {
			return nil
		}
		if failureCount >= maxKeysURLAttempts && errors.Is(err, errKeysURLInvalid) {
			return err
		}
		a.env.Log.Warn(warning, "error", err)
		if !retry.Sleep(ctx, retryBackoff.ComputeDelay(failureCount)) {
			return nil
		}
	}
}
