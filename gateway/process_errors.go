package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/chanutil"
)

const (
	processErrorsPrefix = "gateway/errors/"
	// processErrorsTTL expires the record of a process that was killed. A running one renews it.
	processErrorsTTL        = 48 * time.Hour
	processErrorsRetryDelay = 5 * time.Second
	// reconnectGracePeriod excludes short disconnections from the status.
	reconnectGracePeriod = time.Minute
	reloadSubject        = "config"
)

// processError is an error that only this process can observe, such as a failed reload.
type processError struct {
	feed.ActiveError
	// GracePeriod is how long the error must last before it is reported.
	GracePeriod time.Duration `json:"gracePeriod,omitempty"`
}

// processErrors mirrors this process's errors to the database, where `roomgate status` reads them.
type processErrors struct {
	changed chan struct{}

	mu        sync.Mutex
	bySubject map[string]processError
}

func newProcessErrors() *processErrors {
	return &processErrors{changed: make(chan struct{}, 1), bySubject: map[string]processError{}}
}

// setError records reason for subject, or clears subject if reason is empty.
func (p *processErrors) setError(subject, reason string, gracePeriod time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch reason {
	case p.bySubject[subject].Reason:
		return
	case "":
		delete(p.bySubject, subject)
	default:
		p.bySubject[subject] = processError{feed.ActiveError{Subject: subject, Reason: reason, Since: time.Now()}, gracePeriod}
	}
	chanutil.TrySend(p.changed, struct{}{})
}

// encodeErrors returns nil, which deletes the stored value, if there are no errors.
func (p *processErrors) encodeErrors([]byte) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.bySubject) == 0 {
		return nil, nil
	}
	return json.Marshal(p.bySubject)
}

// publishErrors stores the errors after each change, until ctx ends.
func (p *processErrors) publishErrors(ctx context.Context, values storage.KeyValueStore) {
	// The key ends in this process's [feed.Holder.Process].
	host, _ := os.Hostname()
	key := fmt.Sprintf("%s%s/%d", processErrorsPrefix, host, os.Getpid())
	for {
		delay := processErrorsTTL / 2
		if values.UpdateValue(ctx, key, processErrorsTTL, p.encodeErrors) != nil {
			delay = processErrorsRetryDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-time.After(delay):
		}
	}
}

// GetStatus is [conversation.Engine.GetStatus], plus each running gateway's failed reload and its
// stopped or disconnected apps.
func (g *Gateway) GetStatus(ctx context.Context, rooms ...string) (feed.Status, error) {
	status, err := g.engine.GetStatus(ctx, rooms...)
	if err != nil {
		return status, err
	}
	for _, holder := range status.Holders {
		encoded, err := g.store.GetValue(ctx, processErrorsPrefix+holder.Process)
		var bySubject map[string]processError
		if err == nil && encoded != nil {
			err = json.Unmarshal(encoded, &bySubject)
		}
		if err != nil {
			return status, fmt.Errorf("reading the errors of gateway %s: %w", holder.Process, err)
		}
		for _, subject := range slices.Sorted(maps.Keys(bySubject)) {
			if entry := bySubject[subject]; entry.GracePeriod == 0 || time.Since(entry.Since) >= entry.GracePeriod {
				entry.Subject += " on " + holder.Process
				status.Errors = append(status.Errors, entry.ActiveError)
			}
		}
	}
	return status, nil
}
