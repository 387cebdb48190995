package web

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

const (
	// The interval after a recheck coalesces consecutive access changes, and grows with the number of
	// connections. Each entry is authorized when it is written, so the interval delays only the room list.
	recheckInterval              = 250 * time.Millisecond
	recheckIntervalPerConnection = time.Millisecond
	retryDelay                   = time.Second
)

var (
	errStopping               = errors.New("this gateway is stopping")
	errConnectionLimit        = errors.New("this gateway has as many connections as it allows")
	errAccountConnectionLimit = errors.New("you have too many pages open; close some")
)

// hub tracks the open connections and their feed subscriptions.
type hub struct {
	env    surfaces.Env
	limits Limits
	// recheckSignal holds a pending notification that any room or permission may have changed.
	recheckSignal chan struct{}
	workers       sync.WaitGroup

	mu          sync.Mutex
	isStopped   bool
	connections map[*connection]struct{}
	accounts    map[identity.Account]*accountLimits
	feeds       map[string]*roomFeed
}

func newHub(env surfaces.Env, limits Limits) *hub {
	return &hub{
		env: env, limits: limits,
		recheckSignal: make(chan struct{}, 1),
		connections:   map[*connection]struct{}{}, accounts: map[identity.Account]*accountLimits{}, feeds: map[string]*roomFeed{},
	}
}

func (h *hub) runRecheckLoop(ctx context.Context) {
	h.setStopped(false)
	stopWatching := h.env.Views.WatchFeeds(h.handleFeedChange)
	// The first recheck covers the connections that opened before WatchFeeds.
	for ctx.Err() == nil {
		if connectionCount := h.recheckConnections(ctx); connectionCount > 0 {
			retry.Sleep(ctx, recheckInterval+time.Duration(connectionCount)*recheckIntervalPerConnection)
		}
		select {
		case <-h.recheckSignal:
		case <-ctx.Done():
		}
	}
	stopWatching()
	h.setStopped(true)
	for _, c := range h.listConnections() {
		c.closeWithStatus(websocket.StatusServiceRestart, errStopping.Error())
	}
	h.workers.Wait()
}

func (h *hub) setStopped(stopped bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isStopped = stopped
}

func (h *hub) handleFeedChange(room string) {
	if room == "" {
		chanutil.TrySend(h.recheckSignal, struct{}{})
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.feeds[room]; f != nil {
		h.scheduleRead(f)
	}
}

// recheckConnections makes every connection recompute its access, and returns the connection count.
func (h *hub) recheckConnections(ctx context.Context) int {
	connections := h.listConnections()
	for _, c := range connections {
		c.updateMailbox(func(pending *mailbox) { pending.isRecheckDue = true })
	}
	if h.probeFeeds(ctx) != nil {
		h.handleFeedChange("")
	}
	return len(connections)
}

func (h *hub) listConnections() []*connection {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.connections))
}

// addConnection registers c. If it returns nil, the caller must later call removeConnection.
func (h *hub) addConnection(c *connection) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	limits := h.accounts[c.account]
	if limits == nil {
		limits = newAccountLimits(h.limits)
	}
	switch {
	case h.isStopped:
		return errStopping
	case len(h.connections) >= h.limits.Connections:
		return errConnectionLimit
	case limits.connectionCount >= h.limits.ConnectionsPerAccount:
		return errAccountConnectionLimit
	}
	h.connections[c] = struct{}{}
	limits.connectionCount++
	h.accounts[c.account], c.accountLimits = limits, limits
	h.workers.Add(1)
	return nil
}

func (h *hub) removeConnection(c *connection) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.connections, c)
	if c.accountLimits.connectionCount--; c.accountLimits.connectionCount == 0 {
		delete(h.accounts, c.account)
	}
	h.workers.Done()
}

func (h *hub) endSession(key string) {
	for _, c := range h.listConnections() {
		if c.sessionKey == key {
			c.closeWithStatus(wire.CloseSignedOut, signedOutReason)
		}
	}
}
