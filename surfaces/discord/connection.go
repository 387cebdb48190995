package discord

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/bwmarrin/discordgo"
	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

const (
	opDispatch       = 0
	opHeartbeat      = 1
	opIdentify       = 2
	opResume         = 6
	opReconnect      = 7
	opInvalidSession = 9
	opHello          = 10

	// handshakeTimeout limits the time without an event before READY or RESUMED.
	handshakeTimeout = 30 * time.Second
	// closeTimeout limits the wait for the close handshake.
	closeTimeout = time.Second
)

// connection is one WebSocket connection to the gateway.
type connection struct {
	*gateway
	conn       *websocket.Conn
	socketCtx  context.Context
	goroutines sync.WaitGroup
	// hasReceivedFrame reports that a frame has arrived since the last heartbeat. Any frame counts,
	// because the acknowledgement may be queued behind events.
	hasReceivedFrame atomic.Bool
}

// closeSocket ends the session only if isShutdown: a code other than 1000 or 1001 keeps it
// resumable. It calls abortSocket after the close handshake, or after closeTimeout.
func (c *connection) closeSocket(isShutdown bool, abortSocket context.CancelFunc) {
	code := websocket.StatusServiceRestart
	if isShutdown {
		code = websocket.StatusNormalClosure
	}
	defer abortSocket()
	go func() {
		defer abortSocket()
		_ = c.conn.Close(code, "")
	}()
	retry.Sleep(c.socketCtx, closeTimeout)
}

// sendFrame ignores a write error, because the next read fails too and reports the close code.
func (c *connection) sendFrame(op int, data any) {
	_ = wsjson.Write(c.socketCtx, c.conn, map[string]any{"op": op, "d": data})
}

func (c *connection) readFrames(ctx context.Context, cancel context.CancelCauseFunc) error {
	handshakeTimer := time.AfterFunc(handshakeTimeout, func() { cancel(errors.New("the gateway did not finish its handshake")) })
	defer handshakeTimer.Stop()
	for hasHello, isEstablished := false, false; ; {
		_, raw, err := c.conn.Read(c.socketCtx)
		if err != nil {
			return err
		}
		c.hasReceivedFrame.Store(true)
		var frame discordgo.Event
		if err := json.Unmarshal(raw, &frame); err != nil {
			c.log.Warn("skipped a gateway frame that could not be decoded", "error", err)
			continue
		}
		switch frame.Operation {
		case opHello:
			if !hasHello {
				hasHello, err = true, c.handleHello(ctx, frame.RawData, cancel)
			}
		case opHeartbeat:
			c.sendHeartbeat()
		case opReconnect:
			err = errors.New("the gateway requested a reconnect (op 7)")
		case opInvalidSession:
			if string(frame.RawData) != "true" {
				c.sessionID = ""
			}
			err = errors.New("the gateway invalidated the session (op 9)")
		case opDispatch:
			if frame.Type == "READY" || frame.Type == "RESUMED" {
				isEstablished, c.failedResumeCount = true, 0
				handshakeTimer.Stop()
			} else if !isEstablished {
				handshakeTimer.Reset(handshakeTimeout)
			}
			err = c.handleDispatch(&frame)
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) handleHello(ctx context.Context, data []byte, cancel context.CancelCauseFunc) error {
	var hello struct {
		Interval int32 `json:"heartbeat_interval"`
	}
	if err := json.Unmarshal(data, &hello); err != nil || hello.Interval <= 0 {
		return errors.New("the gateway's Hello has no heartbeat interval")
	}
	// Discord requires jitter before the first heartbeat, to spread the load of clients that reconnect
	// together.
	interval := time.Duration(hello.Interval) * time.Millisecond
	c.goroutines.Go(func() {
		for delay := rand.N(interval); retry.Sleep(ctx, delay); delay = interval {
			if !c.hasReceivedFrame.Swap(false) {
				cancel(errors.New("the gateway did not acknowledge a heartbeat"))
				return
			}
			c.sendHeartbeat()
		}
	})
	token := c.settings.normalizeToken()
	if c.sessionID != "" {
		c.sendFrame(opResume, map[string]any{"token": token, "session_id": c.sessionID, "seq": c.sequence.Load()})
	} else {
		c.sendFrame(opIdentify, map[string]any{
			"token": token, "intents": computeIntents(),
			"properties": map[string]string{"os": runtime.GOOS, "browser": "roomgate", "device": "roomgate"},
		})
	}
	return nil
}

func (c *connection) sendHeartbeat() {
	if sequence := c.sequence.Load(); sequence > 0 {
		c.sendFrame(opHeartbeat, sequence)
	} else {
		c.sendFrame(opHeartbeat, nil)
	}
}

func (c *connection) handleDispatch(frame *discordgo.Event) error {
	c.sequence.Store(frame.Sequence)
	if frame.Type != "READY" {
		c.events.handleEvent(frame.Type, frame.RawData)
		return nil
	}
	var ready struct {
		SessionID string      `json:"session_id"`
		ResumeURL string      `json:"resume_gateway_url"`
		User      wireUser    `json:"user"`
		Guilds    []wireGuild `json:"guilds"`
	}
	if err := json.Unmarshal(frame.RawData, &ready); err != nil || ready.User.ID == "" {
		return errors.New("the gateway's READY is invalid JSON or has no user ID")
	}
	c.sessionID, c.resumeURL = ready.SessionID, ready.ResumeURL
	c.events.handleReady(ready.User.ID, ready.Guilds)
	return nil
}
