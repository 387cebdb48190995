package discordtest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	intentGuilds         = 1 << 0
	intentMessages       = 1 << 9
	intentDirectMessages = 1 << 12

	// HeartbeatInterval is the interval that the gateway sends in Hello.
	HeartbeatInterval = 41250 * time.Millisecond
	// replayLimit is how many sent events a session keeps at least, for a resume.
	replayLimit = 4096
)

// HandshakeFault is a failure that the gateway simulates on a new connection.
type HandshakeFault int

// The handshake faults.
const (
	NoHandshakeFault HandshakeFault = iota
	// NoHello never sends Hello. NoReady sends Hello, but neither READY nor RESUMED.
	NoHello
	NoReady
	// ReconnectFirst and AckFirst send op 7 or op 11 in place of Hello.
	ReconnectFirst
	AckFirst
	// ReconnectForReady and InvalidForReady answer an Identify or Resume with op 7 or op 9.
	ReconnectForReady
	InvalidForReady
	// NoAcks connects, and then ignores heartbeats.
	NoAcks
)

// ConnectionCounts holds the gateway's counters.
type ConnectionCounts struct {
	// Opened counts every connection, and Live those that now get events.
	Opened, Live                    int
	Identifies, Resumes, Heartbeats int
}

// gateway serves Discord's WebSocket gateway. Server.mu guards its fields.
type gateway struct {
	*Server

	sessions         map[string]*session
	connections      []*connection
	handshakeFaults  []HandshakeFault
	counts           ConnectionCounts
	identifiesUsed   int
	recentIdentifies []time.Time
	isDroppingEvents bool
}

// session persists after its connection closes, and buffers events for a Resume.
type session struct {
	intents int
	// frames[i] has the sequence number evictedCount+i+1.
	frames       [][]byte
	evictedCount int
	connection   *connection
}

// connection is one connection. Frames are queued under the server's lock and written outside it.
type connection struct {
	conn *websocket.Conn
	// abort closes the socket without a close frame.
	abort     context.CancelFunc
	handshake HandshakeFault
	session   *session
	queue     *fakeserver.Queue[[]byte]
}

// closeSocket sends code in a close frame, or aborts the connection if code is zero. It does not block.
func (c *connection) closeSocket(code int) {
	if code == 0 {
		c.abort()
		return
	}
	go c.conn.Close(websocket.StatusCode(code), "")
}

// GetConnectionCounts returns the gateway's counters.
func (s *Server) GetConnectionCounts() ConnectionCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := s.gateway.counts
	for _, client := range s.gateway.connections {
		if client.session != nil {
			counts.Live++
		}
	}
	return counts
}

// SetHandshakeFaults sets one fault for each of the next connections.
func (s *Server) SetHandshakeFaults(handshakes ...HandshakeFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway.handshakeFaults = handshakes
}

// SetEventLoss sets whether the gateway drops every event.
func (s *Server) SetEventLoss(isDropping bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway.isDroppingEvents = isDropping
}

// Disconnect closes every connection with a code, or drops them if it is zero. Sessions can be
// resumed, except after 4007 and 4009.
func (s *Server) Disconnect(code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if code == 4007 || code == 4009 {
		clear(s.gateway.sessions)
	}
	for _, client := range s.gateway.connections {
		client.detachSession()
		client.closeSocket(code)
	}
}

// SendFrame writes a frame, such as `{"op":7}`, to every connection.
func (s *Server) SendFrame(frame string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.gateway.connections {
		client.queue.PushItem([]byte(frame))
	}
}

// DispatchEvent sends any event to every session.
func (s *Server) DispatchEvent(event string, data json.RawMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway.dispatchRaw(0, event, data)
}

func (g *gateway) dispatchJSON(intent int, event string, data any) {
	if len(g.sessions) > 0 {
		g.dispatchRaw(intent, event, fakeserver.EncodeJSON(data))
	}
}

func (g *gateway) dispatchRaw(intent int, event string, data []byte) {
	for id, session := range g.sessions {
		if session.intents&intent == intent && !g.isDroppingEvents {
			session.appendEvent(event, data)
		}
		if session.connection == nil && len(session.frames) == 2*replayLimit {
			delete(g.sessions, id)
		}
	}
}

func (s *session) appendEvent(event string, data []byte) {
	frame := fmt.Appendf(nil, `{"op":0,"t":%q,"s":%d,"d":%s}`, event, s.evictedCount+len(s.frames)+1, data)
	if len(s.frames) == 2*replayLimit {
		s.frames, s.evictedCount = slices.Delete(s.frames, 0, replayLimit), s.evictedCount+replayLimit
	}
	s.frames = append(s.frames, frame)
	if s.connection != nil {
		s.connection.queue.PushItem(frame)
	}
}

func (c *connection) detachSession() {
	if c.session != nil && c.session.connection == c {
		c.session.connection = nil
	}
	c.session = nil
}

func (g *gateway) formatGatewayURL(kind string) string {
	return "ws" + strings.TrimPrefix(g.baseURL, "http") + "/gateway/" + kind
}

func (g *gateway) getGateway(*Call) any {
	return object{"url": g.formatGatewayURL("new"), "shards": 1, "session_start_limit": object{
		"total": 1000, "remaining": 1000 - g.identifiesUsed, "reset_after": time.Hour.Milliseconds(),
		"max_concurrency": g.options.MaxConcurrency,
	}}
}

func (g *gateway) serveGateway(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	conn.SetReadLimit(4096)
	ctx, abort := context.WithCancel(g.ctx)
	c := &connection{conn: conn, abort: abort, queue: fakeserver.NewQueue[[]byte]()}
	g.sendHello(c, r)

	var writer sync.WaitGroup
	writer.Go(func() {
		for frame := range c.queue.ConsumeItems(ctx) {
			if conn.Write(ctx, websocket.MessageText, frame) != nil {
				return
			}
		}
	})
	for err == nil {
		var frame []byte
		if _, frame, err = conn.Read(ctx); err == nil {
			g.handleFrame(c, frame, r.PathValue("kind") == "resume")
		}
	}
	abort()
	defer conn.CloseNow() //nolint:errcheck // The socket may be closed already.
	writer.Wait()

	g.mu.Lock()
	defer g.mu.Unlock()
	code := websocket.CloseStatus(err)
	for id, session := range g.sessions {
		if session == c.session && (code == websocket.StatusNormalClosure || code == websocket.StatusGoingAway) {
			delete(g.sessions, id)
		}
	}
	c.detachSession()
	g.connections = slices.DeleteFunc(g.connections, func(other *connection) bool { return other == c })
}

func (g *gateway) sendHello(c *connection, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.connections = append(g.connections, c)
	g.counts.Opened++
	if len(g.handshakeFaults) > 0 {
		c.handshake, g.handshakeFaults = g.handshakeFaults[0], g.handshakeFaults[1:]
	}
	switch query := r.URL.Query(); {
	case query.Get("v") != "10" || query.Get("encoding") != "json":
		c.closeSocket(4012)
	case c.handshake == ReconnectFirst:
		c.queue.PushItem([]byte(`{"op":7,"d":null}`))
	case c.handshake == AckFirst:
		c.queue.PushItem([]byte(`{"op":11}`))
	case c.handshake != NoHello:
		c.queue.PushItem(fakeserver.EncodeJSON(object{"op": 10, "d": object{"heartbeat_interval": HeartbeatInterval.Milliseconds()}}))
	}
}

// handshakePayload is the data of an Identify or a Resume.
type handshakePayload struct {
	Token      string            `json:"token"`
	Intents    int               `json:"intents"`
	Properties map[string]string `json:"properties"`
	SessionID  string            `json:"session_id"`
	Seq        int               `json:"seq"`
}

func (g *gateway) handleFrame(c *connection, raw []byte, resumeURL bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var frame struct {
		Op   int             `json:"op"`
		Data json.RawMessage `json:"d"`
	}
	var payload handshakePayload
	switch {
	case json.Unmarshal(raw, &frame) != nil:
		c.closeSocket(4002)
	case frame.Op == 1:
		g.counts.Heartbeats++
		if c.handshake != NoAcks {
			c.queue.PushItem([]byte(`{"op":11}`))
		}
	case frame.Op != 2 && frame.Op != 6:
		c.closeSocket(4001)
	case json.Unmarshal(frame.Data, &payload) != nil:
		c.closeSocket(4002)
	case c.session != nil:
		c.closeSocket(4005)
	case strings.TrimPrefix(payload.Token, "Bot ") != Token:
		c.closeSocket(4004)
	case frame.Op == 2:
		g.handleIdentify(c, payload)
	default:
		g.handleResume(c, payload, resumeURL)
	}
}

var invalidSession = []byte(`{"op":9,"d":false}`)

// applyHandshakeFault simulates the connection's fault instead of sending READY or RESUMED, and
// reports whether it has one.
func (c *connection) applyHandshakeFault() bool {
	switch c.handshake {
	case ReconnectForReady:
		c.queue.PushItem([]byte(`{"op":7,"d":null}`))
	case InvalidForReady:
		c.queue.PushItem(invalidSession)
	default:
		return c.handshake == NoReady
	}
	return true
}

func (g *gateway) handleIdentify(c *connection, payload handshakePayload) {
	g.counts.Identifies++
	g.identifiesUsed++
	g.recentIdentifies = append(slices.DeleteFunc(g.recentIdentifies, func(at time.Time) bool { return g.getTime().Sub(at) >= 5*time.Second }), g.getTime())
	switch {
	case g.identifiesUsed >= 1000:
		g.violations = append(g.violations, "the daily Identify limit was exceeded, which resets the token")
		c.closeSocket(4004)
	case len(g.recentIdentifies) > g.options.MaxConcurrency:
		g.violations = append(g.violations, "too many Identifies in 5 seconds")
		c.queue.PushItem(invalidSession)
	case payload.Properties == nil:
		c.closeSocket(4002)
	case payload.Intents&g.options.IntentsOff != 0:
		c.closeSocket(4014)
	case !c.applyHandshakeFault():
		id := "session-" + g.newID()
		c.session = &session{intents: payload.Intents, connection: c}
		g.sessions[id] = c.session
		g.sendReady(c.session, id)
	}
}

func (g *gateway) sendReady(session *session, id string) {
	guilds := []object{}
	if g.findMember(g.Bot) != nil {
		guilds = append(guilds, object{"id": g.Guild, "unavailable": true})
	}
	session.appendEvent("READY", fakeserver.EncodeJSON(object{
		"v": 10, "session_id": id, "resume_gateway_url": g.formatGatewayURL("resume"), "user": buildUserBody(g.users[g.Bot]),
		"application": object{"id": g.Bot}, "guilds": guilds,
	}))
	if len(guilds) == 0 {
		return
	}
	var channels []channelBody
	for _, c := range g.channels {
		if c.Type != Direct && !c.isThread() {
			channels = append(channels, g.buildChannelBody(c))
		}
	}
	guild := g.buildGuildBody()
	guild["channels"], guild["threads"], guild["members"] = channels, g.listVisibleChannels(isActiveThread), []*memberBody{buildMemberBody(g.users[g.Bot])}
	session.appendEvent("GUILD_CREATE", fakeserver.EncodeJSON(guild))
}

func (g *gateway) handleResume(c *connection, payload handshakePayload, resumeURL bool) {
	g.counts.Resumes++
	switch session := g.sessions[payload.SessionID]; {
	case c.applyHandshakeFault():
	case session == nil || !resumeURL || payload.Seq < session.evictedCount:
		c.queue.PushItem(invalidSession)
	case payload.Seq > session.evictedCount+len(session.frames):
		c.closeSocket(4007)
	default:
		c.session, session.connection = session, c
		for _, frame := range session.frames[payload.Seq-session.evictedCount:] {
			c.queue.PushItem(frame)
		}
		session.appendEvent("RESUMED", []byte("{}"))
	}
}
