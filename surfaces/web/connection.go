package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

const (
	heartbeatInterval = 25 * time.Second
	signedOutReason   = "your sign-in has ended"
	stalledReason     = "the connection is not being read"
)

// connection is one WebSocket client. While idle it uses one goroutine, which reads its requests.
type connection struct {
	app        *App
	socket     *websocket.Conn
	conn       *batchedConn
	account    identity.Account
	sessionKey string
	// sessionSecret decrypts the session's OIDC refresh token.
	sessionSecret string
	// claimedRooms is the host token's rooms claim, and empty for any other session.
	claimedRooms []string
	// sessionDeadline is the result of the latest [session.getDeadline].
	sessionDeadline atomic.Pointer[time.Time]
	// followedRoom is the room whose entries are sent, or "". It is written only under writeMu.
	followedRoom atomic.Value

	ctx            context.Context
	cancel         context.CancelFunc
	closeOnce      sync.Once
	requestLimiter *rate.Limiter
	accountLimits  *accountLimits

	mailboxMu sync.Mutex
	mailbox   mailbox

	// writeMu orders history pages and live entries, and guards state.
	writeMu sync.Mutex
	state   clientState
}

// handleSocket upgrades r to a WebSocket. After the origin check it reports rejections as close codes,
// since browsers do not expose the response to a failed handshake.
func (a *App) handleSocket(w http.ResponseWriter, r *http.Request) {
	if !a.isOriginAllowed(r) {
		writeJSON(w, http.StatusForbidden, errorResponse{"Pages on that origin may not connect."})
		return
	}
	secret := a.getSessionSecret(r)
	current, err := a.authenticateSession(r.Context(), secret)
	if current != nil && len(current.Rooms) > 0 {
		// This process may not have received the admission that another one stored at sign-in.
		err = a.env.Views.AdmitVisitor(r.Context(), current.Account, current.Rooms)
	}
	if err != nil {
		a.env.Log.Warn("web failed to load a session", "error", err)
		writeJSON(w, http.StatusServiceUnavailable, errorResponse{"Try again in a moment."})
		return
	}
	network := &batchedConn{}
	socket, err := websocket.Accept(batchingWriter{w, network}, r, &websocket.AcceptOptions{Subprotocols: []string{wire.Protocol}, InsecureSkipVerify: true})
	if err != nil {
		return
	}
	if current == nil {
		_ = socket.Close(wire.CloseSignedOut, signedOutReason)
		return
	}
	socket.SetReadLimit(wire.MaxFrameBytes)
	perSecond := a.settings.Limits.FramesPerSecond
	c := &connection{
		app: a, socket: socket, conn: network, requestLimiter: rate.NewLimiter(rate.Limit(perSecond), burstSeconds*perSecond),
		account: current.Account, sessionKey: a.formatSessionKey(secret), sessionSecret: secret, claimedRooms: current.Rooms,
	}
	c.sessionDeadline.Store(new(current.getDeadline()))
	c.followedRoom.Store("")
	c.ctx, c.cancel = context.WithCancel(context.Background())
	// Held until the initial frames are sent, so that no entry precedes them.
	c.writeMu.Lock()
	if err := a.hub.addConnection(c); err != nil {
		c.cancel()
		code := websocket.StatusTryAgainLater
		if errors.Is(err, errAccountConnectionLimit) {
			code = wire.CloseTooMany
		}
		_ = socket.Close(code, err.Error())
		return
	}
	c.waitForRateLimit(connectCost)
	c.closeOnError(c.sendInitialFrames())
	c.writeMu.Unlock()
	// A new goroutine releases the HTTP request and the stack that sendInitialFrames grew.
	go c.serveRequests()
}

// isOriginAllowed prevents cross-site use of the session cookie. An origin in embedOrigins may connect
// with a bearer session.
func (a *App) isOriginAllowed(r *http.Request) bool {
	origin := strings.ToLower(r.Header.Get("Origin"))
	scheme, host, _ := strings.Cut(origin, "://")
	sameHost := strings.EqualFold(host, r.Host) && (scheme == "https" || !a.isHTTPS())
	return origin == "" || origin == a.origin || sameHost || getBearerSecret(r) != "" && slices.Contains(a.embedOrigins, origin)
}

func (c *connection) serveRequests() {
	heartbeat := c.startHeartbeat()
	c.readRequests()
	c.cancel()
	heartbeat.Stop()
	_ = c.socket.CloseNow()

	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for room := range c.state.rooms {
		c.app.hub.unsubscribeFromRoom(c, room)
	}
	c.app.hub.removeConnection(c)
}

// startHeartbeat starts the timer that prevents proxy idle timeouts, lets the client detect a dead
// connection, and detects a session that expired or was ended on another process.
func (c *connection) startHeartbeat() *time.Timer {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.state.heartbeatTimer = time.AfterFunc(c.getHeartbeatDelay(), func() { c.updateMailbox(func(pending *mailbox) { pending.isHeartbeatDue = true }) })
	return c.state.heartbeatTimer
}

// getHeartbeatDelay shortens the interval so that the connection does not outlive its session.
func (c *connection) getHeartbeatDelay() time.Duration {
	return min(heartbeatInterval, time.Until(*c.sessionDeadline.Load()))
}

func (c *connection) isFollowing(room string) bool { return c.followedRoom.Load() == room }

// revalidateSession closes the connection if its session has ended or its person is blocked.
func (c *connection) revalidateSession() (bool, error) {
	current, err := c.app.authenticateSession(c.ctx, c.sessionSecret)
	if err != nil {
		return false, err
	}
	if current == nil {
		c.closeWithStatus(wire.CloseSignedOut, signedOutReason)
		return false, nil
	}
	c.sessionDeadline.Store(new(current.getDeadline()))
	_, allowed := c.checkPerson()
	return allowed, nil
}

func (c *connection) checkPerson() (checkPerson identity.Person, allowed bool) {
	checkPerson = c.app.env.Views.GetPerson(c.ctx, c.account)
	if checkPerson.Blocked {
		c.closeWithStatus(wire.CloseBlocked, "your access has ended")
	}
	return checkPerson, !checkPerson.Blocked
}

func (c *connection) sendFrame(frame wire.Frame) { c.writeFrames(frame.Bytes()) }

func (c *connection) writeFrames(frames ...[]byte) {
	c.batchWrites(func() {
		for _, frame := range frames {
			if c.ctx.Err() == nil && c.socket.Write(context.Background(), websocket.MessageText, frame) != nil {
				c.closeWithStatus(wire.CloseTooSlow, stalledReason)
			}
		}
	})
}

// batchWrites runs send as one batch, and closes the connection if a write fails.
func (c *connection) batchWrites(send func()) {
	if c.conn.batchWrites(send) != nil {
		c.closeWithStatus(wire.CloseTooSlow, stalledReason)
	}
}

// closeOnError closes the connection if err is not nil, so that the client resumes from its cursor.
func (c *connection) closeOnError(err error) {
	if err != nil && c.ctx.Err() == nil {
		c.app.env.Log.Warn("web dropped a connection", "error", err)
		c.closeWithStatus(websocket.StatusTryAgainLater, "the gateway can't read its database just now")
	}
}

// closeWithStatus stops all sending immediately and does not block.
func (c *connection) closeWithStatus(code websocket.StatusCode, reason string) {
	c.closeOnce.Do(func() {
		c.cancel()
		go func() { _ = c.socket.Close(code, reason) }()
	})
}
