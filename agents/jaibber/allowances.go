package jaibber

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/storage"
	api "github.com/roomgate/roomgate/jaibber"
)

const allowancesPrefix = "jaibber/allowances/"

// The maximum age of allowanceCache, under high load and otherwise.
const (
	highLoadCacheTTL = 2 * time.Second
	defaultCacheTTL  = time.Minute
)

// Allowance is a limit that a 429 response reported.
type Allowance struct {
	// Agent is the handle of the room agent that it limits.
	Agent     string `json:"agent,omitempty"`
	Operation string `json:"operation,omitempty"`
	// Limit is zero if the response did not state it.
	Limit         int `json:"limit"`
	WindowSeconds int `json:"windowSeconds"`
	// Until is the retry time of the latest 429.
	Until time.Time `json:"until"`
}

func (a Allowance) getWindow() time.Duration { return time.Duration(a.WindowSeconds) * time.Second }

// ListAllowances returns the allowances that any process has stored in values.
func ListAllowances(ctx context.Context, values storage.KeyValueStore) ([]Allowance, error) {
	stored, err := values.ListByPrefix(ctx, allowancesPrefix)
	if err != nil {
		return nil, fmt.Errorf("reading Jaibber's allowances: %w", err)
	}
	var allowances []Allowance
	for _, value := range stored {
		limits := decodeLimits(value)
		for op, allowance := range limits.Allowances {
			allowance.Agent, allowance.Operation = limits.Handle, string(op)
			allowances = append(allowances, allowance)
		}
	}
	slices.SortFunc(allowances, func(a, b Allowance) int {
		return cmp.Or(strings.Compare(a.Agent, b.Agent), strings.Compare(a.Operation, b.Operation))
	})
	return allowances, nil
}

// observedLimits is the stored record of one agent's allowances, which all processes share. It
// omits the key budget, which every response reports.
type observedLimits struct {
	Handle string `json:"handle"`
	// Tier is the trust tier at which the limits were observed.
	Tier       string                  `json:"tier"`
	Allowances map[operation]Allowance `json:"allowances"`
	// Reservations covers one window of the thread allowance, oldest first, once its size is known.
	Reservations []threadReservation `json:"opens,omitempty"`
}

// decodeLimits returns an empty record for an invalid value, because the limits can be observed again.
func decodeLimits(value []byte) observedLimits {
	var limits observedLimits
	if json.Unmarshal(value, &limits) != nil || limits.Allowances == nil {
		return observedLimits{Allowances: map[operation]Allowance{}}
	}
	return limits
}

// allowanceCache is this process's copy of observedLimits.
type allowanceCache struct {
	mu       sync.Mutex
	limits   observedLimits
	loadedAt time.Time
	// recheckedAt is the latest [agent.CallOptions.RecheckAt] that has been applied.
	recheckedAt atomic.Pointer[time.Time]
	// quotaError is the latest QUOTA_EXCEEDED for a message. It is not shared between processes.
	quotaError atomic.Pointer[agent.Error]
}

func (c *allowanceCache) getLimits() observedLimits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limits
}

// refreshAllowances reloads the cache if it has expired. A failure does not delay the caller, whose
// request gets a 429 at worst.
func (b *Backend) refreshAllowances(ctx context.Context) {
	identity, now, ttl := b.identity.Load(), time.Now(), defaultCacheTTL
	if now.Before(b.limiter.getUtilization().highLoadUntil) {
		ttl = highLoadCacheTTL
	}
	b.allowances.mu.Lock()
	isExpired := identity != nil && now.Sub(b.allowances.loadedAt) >= ttl
	if isExpired {
		b.allowances.loadedAt = now
	}
	b.allowances.mu.Unlock()
	if isExpired {
		b.loadAllowances(ctx, identity)
	}
}

// recheckAllowances reads the agent's trust tier again and clears the recorded rejections of new
// threads, hires and the daily quota, so that the next such call reaches Jaibber. It does so once for each requestedAt.
func (b *Backend) recheckAllowances(ctx context.Context, requestedAt time.Time) {
	isApplied := func() bool {
		recheckedAt := b.allowances.recheckedAt.Load()
		return requestedAt.IsZero() || recheckedAt != nil && !recheckedAt.Before(requestedAt)
	}
	if isApplied() {
		return
	}
	result := b.identityCalls.DoChan("recheck", func() (any, error) {
		if isApplied() {
			return nil, nil
		}
		if err := b.fetchIdentity(ctx); err != nil {
			return nil, err
		}
		b.updateAllowances(ctx, func(limits *observedLimits) {
			for _, op := range []operation{opOpen, opHire} {
				if allowance := limits.Allowances[op]; allowance.Until.After(time.Now()) {
					allowance.Until = time.Now()
					limits.Allowances[op] = allowance
				}
			}
		})
		b.allowances.quotaError.Store(nil)
		b.allowances.recheckedAt.Store(&requestedAt)
		return nil, nil
	})
	// After an error, the recorded allowances still apply and the next call rechecks them.
	select {
	case <-result:
	case <-ctx.Done():
	}
}

func (b *Backend) loadAllowances(ctx context.Context, identity *api.Identity) observedLimits {
	value, err := b.values.GetValue(ctx, allowancesPrefix+identity.AgentID)
	if err != nil {
		b.log.WarnContext(ctx, "can't read the stored Jaibber allowances", "error", err)
		return b.allowances.getLimits()
	}
	limits := decodeLimits(value)
	b.applyLimits(limits)
	return limits
}

func (b *Backend) applyLimits(limits observedLimits) {
	b.allowances.mu.Lock()
	b.allowances.limits, b.allowances.loadedAt = limits, time.Now()
	b.allowances.mu.Unlock()
	for op, allowance := range limits.Allowances {
		// A request that creates a session fails in checkAllowance instead of waiting.
		if !op.createsSession() {
			b.limiter.blockOperation(op, allowance.Until)
		}
	}
}

// updateAllowances applies update to the stored limits, or only to the cache if the database fails.
func (b *Backend) updateAllowances(ctx context.Context, update func(*observedLimits)) {
	identity, now := b.identity.Load(), time.Now()
	var limits observedLimits
	updateValue := func(old []byte) ([]byte, error) {
		limits = decodeLimits(old)
		limits.Handle, limits.Tier = identity.Handle, cmp.Or(limits.Tier, identity.TrustTier)
		maps.DeleteFunc(limits.Allowances, func(op operation, allowance Allowance) bool {
			return strings.HasPrefix(string(op), string(formatThreadOperation(""))) && !now.Before(allowance.Until)
		})
		limits.Reservations = filterReservations(limits.Reservations, now.Add(-limits.Allowances[opOpen].getWindow()))
		update(&limits)
		return json.Marshal(limits)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), agent.CallTimeout)
	defer cancel()
	if err := b.values.UpdateValue(ctx, allowancesPrefix+identity.AgentID, 0, updateValue); err != nil {
		b.log.WarnContext(ctx, "can't store the Jaibber allowances", "error", err)
		cached, _ := json.Marshal(b.allowances.getLimits())
		_, _ = updateValue(cached)
	}
	b.applyLimits(limits)
}

// recordRateLimit blocks the operation that a 429 applies to, and returns it with its retry time.
func (b *Backend) recordRateLimit(ctx context.Context, request *queuedRequest, apiErr *api.Error) (operation, time.Time) {
	reported := Allowance{
		Limit: apiErr.Details.Limit, WindowSeconds: apiErr.Details.WindowSeconds,
		Until: time.Now().Add(max(apiErr.GetRetryDelay(), time.Second)),
	}
	// A 429 does not name its allowance. It is the key budget if it has that size, or no size, as
	// when a proxy sends it.
	isKeyBudget := reported.Limit == 0 || apiErr.IsLimitExhausted && reported.Limit == b.limiter.getUtilization().limit
	if request.operation == opKey || isKeyBudget && request.operation != opDirectory {
		b.limiter.blockOperation(opKey, reported.Until)
		return opKey, reported.Until
	}
	op := request.operation
	b.updateAllowances(ctx, func(limits *observedLimits) {
		if op = request.operation; op == opSend && !limits.isAgentWideLimit(reported, request.threadID) {
			op = formatThreadOperation(request.threadID)
		}
		limits.Allowances[op] = reported
	})
	b.log.InfoContext(ctx, "a Jaibber allowance is exhausted", "operation", op, "limit", reported.Limit, "window", reported.getWindow(), "until", reported.Until)
	return op, reported.Until
}

// isAgentWideLimit distinguishes the agent's message allowance from a thread's, whose 429s have the
// same form. It is the agent's if two other threads are blocked with the same limit and retry time.
func (l *observedLimits) isAgentWideLimit(reported Allowance, threadID string) bool {
	matchCount := 0
	for op, other := range l.Allowances {
		if op != formatThreadOperation(threadID) && strings.HasPrefix(string(op), string(opSend)) &&
			other.Limit == reported.Limit && other.Until.Sub(reported.Until).Abs() <= 2*time.Second {
			matchCount++
		}
	}
	return matchCount >= 2
}
