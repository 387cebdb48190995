package web

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// An account's rate limit is counted in bytes. A request and a new connection have a minimum cost, because
// both query the database.
const (
	bytesPerFrame = 64 << 10
	requestCost   = 16 << 10
	connectCost   = 64 << 10
	// burstSeconds is the burst size of each limiter, in seconds of its rate.
	burstSeconds = 3
)

// accountLimits is shared by an account's connections, so that opening more does not raise its limits.
type accountLimits struct {
	// connectionCount is guarded by hub.mu.
	connectionCount int
	byteLimiter     *rate.Limiter
	// searchMu allows one search at a time, since each can read a whole room.
	searchMu sync.Mutex
}

func newAccountLimits(limits Limits) *accountLimits {
	perSecond := limits.FramesPerSecond * bytesPerFrame
	return &accountLimits{byteLimiter: rate.NewLimiter(rate.Limit(perSecond), max(burstSeconds*perSecond, wire.MaxFrameBytes))}
}

// waitForRateLimit blocks until the account may use byteCount bytes. The socket is not read meanwhile, so
// TCP flow control slows the sender.
func (c *connection) waitForRateLimit(byteCount int) {
	retry.Sleep(c.ctx, c.accountLimits.byteLimiter.ReserveN(time.Now(), byteCount).Delay())
}
