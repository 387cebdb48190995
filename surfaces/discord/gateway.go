package discord

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	// stableConnectionAge is the connection age after which the next reconnect has no delay.
	stableConnectionAge = 30 * time.Second
	// maxResumeAttempts is the number of failed Resumes after which a new session starts. With
	// reconnectBackoff, the attempts span at least 38 seconds.
	maxResumeAttempts = 10
	maxFrameBytes     = 64 << 20
)

var reconnectBackoff = retry.Backoff{Min: 100 * time.Millisecond, Max: time.Minute}

// gateway maintains one session with Discord's gateway across reconnects.
type gateway struct {
	*app
	events *listener

	sessionID, resumeURL string
	sequence             atomic.Int64
	failedResumeCount    int
}

// Run implements [surfaces.App].
func (a *app) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	g := &gateway{app: a, events: newListener(ctx, a)}
	defer a.shares.releaseShare(ctx)
	defer g.events.drainEvents()
	defer cancel()

	for failureCount := 0; ; failureCount++ {
		startedAt := time.Now()
		err := g.runConnection(ctx)
		g.events.setReceiving(false)
		if ctx.Err() != nil {
			return nil
		}
		if fatal := getFatalError(err); fatal != nil {
			return fatal
		}
		if code := websocket.CloseStatus(err); code == closeInvalidSequence || code == closeSessionTimedOut || g.failedResumeCount >= maxResumeAttempts {
			g.sessionID = ""
		}
		if time.Since(startedAt) > stableConnectionAge {
			failureCount = 0
		}
		if failureCount == 0 {
			a.log.Info("reconnecting to Discord", "cause", err)
			continue
		}
		delay := reconnectBackoff.ComputeDelay(failureCount)
		a.log.Warn("reconnecting to Discord", "cause", err, "wait", delay)
		if !retry.Sleep(ctx, delay) {
			return nil
		}
	}
}

const (
	closeInvalidSequence = 4007
	closeSessionTimedOut = 4009
	closeInvalidToken    = 4004
)

var fatalCloseMessages = map[websocket.StatusCode]string{
	closeInvalidToken: "Discord rejected the token: " + tokenHint,
	4010:              "Discord rejected the shard: use a bot that serves only this server",
	4011:              "the bot is in too many servers to connect without sharding: use a bot that serves only this server",
	4012:              "Discord no longer offers version 10 of its gateway: upgrade Roomgate",
	4013:              "Discord no longer supports an intent that Roomgate requests: upgrade Roomgate",
	4014:              "a privileged intent is off: " + formatIntentHint(privilegedIntents...),
}

// getFatalError returns nil if reconnecting may fix err.
func getFatalError(err error) error {
	if extractAPIError(err).isInvalidToken() {
		return errors.New(fatalCloseMessages[closeInvalidToken])
	}
	if code := websocket.CloseStatus(err); fatalCloseMessages[code] != "" {
		return fmt.Errorf("close code %d: %s", code, fatalCloseMessages[code])
	}
	return nil
}

// runConnection opens one connection, reads it until it closes and returns the cause.
func (g *gateway) runConnection(ctx context.Context) error {
	address := g.resumeURL
	if g.sessionID == "" {
		var err error
		if address, err = g.waitForIdentify(ctx); err != nil {
			return err
		}
		g.sequence.Store(0)
		g.failedResumeCount = 0
	} else {
		g.failedResumeCount++
	}
	conn, err := g.dialGateway(ctx, address)
	if err != nil {
		return err
	}

	// Cancelling a read closes the socket without a close frame, so reads have their own context.
	socketCtx, abortSocket := context.WithCancel(context.WithoutCancel(ctx))
	defer abortSocket()
	c := &connection{gateway: g, conn: conn, socketCtx: socketCtx}
	connectionCtx, cancel := context.WithCancelCause(ctx)
	c.goroutines.Go(func() {
		<-connectionCtx.Done()
		c.closeSocket(ctx.Err() != nil, abortSocket)
	})
	defer c.goroutines.Wait()
	cancel(c.readFrames(connectionCtx, cancel))
	return context.Cause(connectionCtx)
}

func (g *gateway) dialGateway(ctx context.Context, address string) (*websocket.Conn, error) {
	target, err := url.Parse(address)
	if err != nil || !apiutil.IsSecureURL(address, "ws") {
		return nil, fmt.Errorf("gateway URL %q must use wss, or ws on loopback", address)
	}
	target.RawQuery = "v=10&encoding=json"
	client := &http.Client{Transport: g.rest.transport, Timeout: callTimeout, CheckRedirect: rejectRedirect}
	conn, _, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial owns the body.
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(maxFrameBytes)
	return conn, nil
}
