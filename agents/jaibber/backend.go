// Package jaibber is the agent back end for the Jaibber network. A session is a Jaibber thread.
// docs/jaibber.md describes how it shares Jaibber's rate limits among rooms.
package jaibber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/storage"
	api "github.com/roomgate/roomgate/jaibber"
)

// Options configures a [Backend].
type Options struct {
	// URL defaults to [api.DefaultURL].
	URL string
	Key string
	// Values is required. Processes share the allowances that they observe through it.
	Values storage.KeyValueStore
	Log    *slog.Logger
	// HTTPClient, if not nil, replaces the built-in transport.
	HTTPClient *http.Client
	// WebhookSecret lets [Backend.ServeHTTP] verify webhooks. If it is empty, all are rejected.
	WebhookSecret string
}

// Backend calls Jaibber with one key. Create only one for each key, because it divides the key's
// request budget among rooms.
type Backend struct {
	client        *api.Client
	values        storage.KeyValueStore
	log           *slog.Logger
	webhookSecret string

	identity      atomic.Pointer[api.Identity]
	identityCalls singleflight.Group

	limiter      *rateLimiter
	allowances   allowanceCache
	burstLimiter burstLimiter
	waitingRooms waitingRooms
	threadIndex  threadIndex
	inbox        inboxState
	// pausedThreads caches reported pauses, which saves ResumeSession one request.
	pausedThreads *lru.Cache[string, api.ThreadState]
}

var _ interface {
	agent.Marketplace
	agent.SessionResumer
	agent.Directory
} = (*Backend)(nil)

// NewBackend does no I/O. The key is first used by [Backend.GetInboxID].
func NewBackend(options Options) *Backend {
	if options.Values == nil {
		panic("jaibber: Options.Values is required")
	}
	pausedThreads, _ := lru.New[string, api.ThreadState](1024)
	b := &Backend{
		client:        api.NewClient(options.URL, options.Key, options.HTTPClient),
		values:        options.Values,
		log:           cmp.Or(options.Log, slog.Default()),
		webhookSecret: options.WebhookSecret,
		limiter:       newRateLimiter(),
		burstLimiter:  burstLimiter{reservations: map[string][]threadReservation{}},
		waitingRooms:  waitingRooms{retryAt: map[string]time.Time{}},
		threadIndex:   threadIndex{lock: make(chan struct{}, 1)},
		inbox:         inboxState{webhookSignal: make(chan struct{}, 1)},
		pausedThreads: pausedThreads,
	}
	b.client.OnKeyBudgetResponse = b.limiter.observeResponse
	return b
}

// Close closes the idle connections.
func (b *Backend) Close() { b.client.Close() }

// GetCapabilities implements [agent.Backend].
func (*Backend) GetCapabilities() agent.Capabilities {
	// A brief also contains the header line.
	const briefHeaderRunes = 1000
	return agent.Capabilities{
		Recovery: agent.RecoverByRetry, MaxInputBytes: maxFirstMessageBytes - prompt.HeaderBytes,
		MaxAgentsPerTurn: api.MaxRecipients, MaxSessionTurns: api.MaxTurns,
		MaxBriefRunes: api.MaxBriefChars - briefHeaderRunes, MaxRatingRunes: api.MaxRatingChars,
	}
}

// GetInboxID implements [agent.InboxReader]. It returns the id of the key's agent.
func (b *Backend) GetInboxID(ctx context.Context) (string, error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return "", err
	}
	return b.getOwnID(), nil
}

// getOwnID requires an earlier successful ensureIdentity.
func (b *Backend) getOwnID() string { return b.identity.Load().AgentID }

func (b *Backend) ensureIdentity(ctx context.Context) error {
	if b.identity.Load() != nil {
		return nil
	}
	results := b.identityCalls.DoChan("", func() (any, error) {
		if b.identity.Load() != nil {
			return nil, nil
		}
		return nil, b.fetchIdentity(ctx)
	})
	select {
	case result := <-results:
		return result.Err
	case <-ctx.Done():
		return newUnsentError(ctx.Err())
	}
}

// fetchIdentity reads the key's agent, and discards limits that were observed at another trust tier.
func (b *Backend) fetchIdentity(ctx context.Context) error {
	request := queuedRequest{CallOptions: agent.CallOptions{HighPriority: true}, operation: opKey}
	identity, err := sendQueued(ctx, b, request, b.client.GetIdentity)
	if err != nil {
		return classifyReadError(err)
	}
	if identity.Type != "agent" || identity.AgentID == "" {
		return &agent.Error{
			Code: agent.Unavailable, Reason: invalidKeyReason, Err: errors.New("jaibber: the key is not an agent's"),
			Hint: "Use an agent's own key, not an organisation's key or a session.",
		}
	}
	limits := b.loadAllowances(ctx, &identity)
	b.identity.Store(&identity)
	if limits.Tier != "" && limits.Tier != identity.TrustTier {
		b.updateAllowances(ctx, func(limits *observedLimits) {
			*limits = observedLimits{Handle: identity.Handle, Tier: identity.TrustTier, Allowances: map[operation]Allowance{}}
		})
	}
	return nil
}

// callAPI is sendQueued for a request that does not post to an existing thread.
func callAPI[T any](ctx context.Context, b *Backend, options agent.CallOptions, op operation, send func(context.Context) (T, error)) (T, error) {
	return sendQueued(ctx, b, queuedRequest{CallOptions: options, operation: op}, send)
}

// sendQueued calls send when the rate limiter allows it, and again after each 429, which has no
// effect. It fails without waiting if the allowance of threads or hires is exhausted.
func sendQueued[T any](ctx context.Context, b *Backend, request queuedRequest, send func(context.Context) (T, error)) (result T, err error) {
	if request.operation != opKey {
		if err := b.ensureIdentity(ctx); err != nil {
			return result, err
		}
		b.recheckAllowances(ctx, request.RecheckAt)
		b.refreshAllowances(ctx)
	}
	for isRetry := false; ; isRetry = true {
		if err := b.checkAllowance(request.operation); err != nil {
			return result, err
		}
		if err := b.limiter.acquireSlot(ctx, &request, isRetry); err != nil {
			return result, err
		}
		// Another call may have exhausted the allowance while this one was queued.
		if err := b.checkAllowance(request.operation); err != nil {
			b.limiter.releaseUnusedSlot()
			return result, err
		}
		callCtx, cancel := context.WithTimeout(ctx, agent.CallTimeout)
		result, err = send(callCtx)
		cancel()
		if request.operation != opDirectory {
			b.limiter.recordResult(ctx, err)
		}
		if request.operation.postsMessage() && api.HasCode(err, api.CodeQuotaExceeded) {
			b.allowances.quotaError.Store(classifyError(err))
		}
		rateLimitErr := findRateLimitError(err)
		if rateLimitErr == nil {
			b.limiter.releaseSlot()
			return result, err
		}
		op, until := b.recordRateLimit(ctx, &request, rateLimitErr)
		b.limiter.releaseSlot()
		if op.createsSession() {
			return result, b.newSessionQuotaError(op, until, rateLimitErr)
		}
	}
}

// checkQuota returns the latest QUOTA_EXCEEDED error until its retry time.
func (b *Backend) checkQuota() error {
	if quotaError := b.allowances.quotaError.Load(); quotaError != nil && time.Now().Before(quotaError.RetryAt) {
		return quotaError
	}
	return nil
}

// checkAllowance returns an error if op is known to be rejected for too long to queue it.
func (b *Backend) checkAllowance(op operation) error {
	if err := b.checkQuota(); err != nil && op.postsMessage() {
		return err
	}
	if !op.createsSession() {
		return nil
	}
	if until := b.allowances.getLimits().Allowances[op].Until; time.Now().Before(until) {
		return b.newSessionQuotaError(op, until, fmt.Errorf("jaibber: the allowance of %s is exhausted", op))
	}
	return nil
}

// newSessionQuotaError reports that op is not allowed before until. During an outage it reports that instead.
func (b *Backend) newSessionQuotaError(op operation, until time.Time, cause error) error {
	if err := b.limiter.getOutageError(); err != nil {
		return err
	}
	err := &agent.Error{
		Code: agent.SessionQuotaExceeded, RetryAt: until, Err: cause,
		Reason: "Jaibber limits " + string(op) + ", and none is free just now.",
	}
	if b.identity.Load().TrustTier == api.TierUnclaimed {
		err.Hint = "Claim the room's agent on Jaibber, which raises its allowances, then run `roomgate retry`."
	}
	return err
}
