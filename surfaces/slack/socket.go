package slack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/settings"
)

const (
	maxEventBytes = 4 << 20
	// readTimeout is the longest wait for a frame or a ping.
	readTimeout  = 35 * time.Second
	writeTimeout = 10 * time.Second
	closeTimeout = time.Second
	// drainTimeout is how long a socket is still read after Slack's disconnect frame.
	drainTimeout = 15 * time.Second
	// minStableUptime is how long a socket must stay open to reset the reconnect back-off.
	minStableUptime = 10 * time.Second
)

var errReadTimeout = errors.New("no frame or ping within " + readTimeout.String())

// frame is any Socket Mode message. slack-go's client is not used, because it closes a socket before
// it dials the next, cannot acknowledge an unknown event type, and decodes each event several times.
type frame struct {
	Type            string  `json:"type"`
	EnvelopeID      string  `json:"envelope_id"`
	Reason          string  `json:"reason"`
	ConnectionCount int     `json:"num_connections"`
	Payload         payload `json:"payload"`
}

var disconnectHints = map[string]string{
	"link_disabled":       "enable Socket Mode in the Slack app's settings",
	"too_many_websockets": "Slack allows an app 10 sockets: stop unused processes, lower `sockets`, or use events over HTTP",
}

// runSocketLoop keeps one socket open until ctx ends or Slack rejects the app. After a disconnect
// frame, the old socket is still served in socketGroup while its replacement is dialed.
func (a *App) runSocketLoop(ctx context.Context, socketGroup *sync.WaitGroup) error {
	var rejections rejectionCounter
	for failureCount := 0; ctx.Err() == nil; {
		startTime := time.Now()
		s, err := a.dialSocket(ctx)
		if isBadToken(err) || getSlackCode(err) == "missing_scope" {
			return a.reportDiagnostics([]settings.Diagnostic{diagnoseTokenError("app_token", err, appTokenHint)})
		}
		if err := rejections.recordResult(err); err != nil {
			return err
		}
		if err == nil {
			socketGroup.Go(func() { s.serveConnection(ctx) })
			if err = <-s.reconnectCauses; time.Since(startTime) >= minStableUptime {
				failureCount = 0
			}
		}
		// Only the first reconnect is immediate, so that repeated failures are not a busy loop.
		if failureCount++; failureCount > 1 {
			a.waitBeforeRetry(ctx, failureCount-1, err)
		}
	}
	return nil
}

// getSocketURL returns a URL that is valid for one dial.
func (c *apiClient) getSocketURL(ctx context.Context) (socketURL string, err error) {
	err = c.callReadMethod(ctx, "apps.connections.open", func(ctx context.Context) (err error) {
		_, socketURL, err = c.api.StartSocketModeContext(ctx)
		return err
	})
	return socketURL, err
}

func (a *App) dialSocket(ctx context.Context) (*socket, error) {
	socketURL, err := a.client.getSocketURL(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s := &socket{app: a, reconnectCauses: make(chan error, 2)}
	s.conn, _, err = websocket.Dial(ctx, socketURL, &websocket.DialOptions{ //nolint:bodyclose // Dial closes the body.
		HTTPClient: a.client.http,
		OnPingReceived: func(context.Context, []byte) bool {
			s.readTimer.Reset(readTimeout)
			return true
		},
	})
	if err != nil {
		return nil, classifyError("opening the socket", err)
	}
	s.conn.SetReadLimit(maxEventBytes)
	return s, nil
}

type socket struct {
	app  *App
	conn *websocket.Conn
	// reconnectCauses receives one error for Slack's disconnect frame, and one when the socket closes.
	reconnectCauses chan error
	readTimer       *time.Timer
	pendingAcks     sync.WaitGroup

	hasReceivedHello, isDraining bool
}

// serveConnection handles frames until ctx ends, the connection fails or drainTimeout expires. It
// closes the connection after every accepted event has been committed and acknowledged.
func (s *socket) serveConnection(ctx context.Context) {
	acceptCtx, stopAccepting := context.WithCancelCause(ctx)
	defer stopAccepting(nil)
	// Cancelling a read closes the connection, so readCtx must outlive the pending acknowledgements.
	readCtx, cancelRead := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRead()
	s.readTimer = time.AfterFunc(readTimeout, func() { stopAccepting(errReadTimeout) })
	defer s.readTimer.Stop()
	frames := make(chan *frame)
	go func() {
		err := s.readFrames(readCtx, frames, acceptCtx.Done())
		cancelRead()
		stopAccepting(err)
	}()

	for acceptCtx.Err() == nil {
		select {
		case f := <-frames:
			s.handleFrame(acceptCtx, f, stopAccepting)
		case <-acceptCtx.Done():
		}
	}
	if s.hasReceivedHello {
		s.app.connections.handleDisconnect(!s.isDraining && ctx.Err() == nil)
	}
	s.reconnectCauses <- fmt.Errorf("the socket closed: %w", context.Cause(acceptCtx))
	s.pendingAcks.Wait()
	if readCtx.Err() == nil {
		defer time.AfterFunc(closeTimeout, cancelRead).Stop()
		_ = s.conn.Close(websocket.StatusNormalClosure, "")
	}
	_ = s.conn.CloseNow()
}

// readFrames decodes messages into frames until a read fails. Once stopped is closed it discards them,
// and Slack redelivers their events. readTimer is stopped while frames is blocked, so backpressure
// does not cause a timeout.
func (s *socket) readFrames(ctx context.Context, frames chan<- *frame, stopped <-chan struct{}) error {
	var buffer bytes.Buffer
	for {
		s.readTimer.Reset(readTimeout)
		_, reader, err := s.conn.Reader(ctx)
		if err == nil {
			buffer.Reset()
			_, err = buffer.ReadFrom(reader)
		}
		s.readTimer.Stop()
		if err != nil {
			return err
		}
		var f frame
		if err := decodeLeniently(buffer.Bytes(), &f); err != nil {
			s.app.env.Log.Warn("Slack sent a frame that is not JSON", "bytes", buffer.Len())
			continue
		}
		select {
		case frames <- &f:
		case <-stopped:
		}
	}
}

func (s *socket) handleFrame(ctx context.Context, f *frame, stopAccepting context.CancelCauseFunc) {
	switch {
	case f.EnvelopeID != "":
		s.pendingAcks.Add(1)
		s.app.handlePayload(ctx, &f.Payload, func(isCommitted bool) {
			defer s.pendingAcks.Done()
			if isCommitted {
				s.sendAck(f.EnvelopeID)
			}
		})
	case f.Type == "hello" && !s.hasReceivedHello:
		s.hasReceivedHello = true
		s.app.env.Log.Info("Slack socket open", "sockets_of_all_processes", f.ConnectionCount)
		s.app.connections.handleConnect()
	case f.Type == "disconnect" && !s.isDraining:
		s.isDraining = true
		time.AfterFunc(drainTimeout, func() { stopAccepting(nil) })
		if hint := disconnectHints[f.Reason]; hint != "" {
			s.app.env.Log.Error("Slack closed the socket", "reason", f.Reason, "remedy", hint)
		}
		s.reconnectCauses <- fmt.Errorf("received a disconnect frame with reason %q", f.Reason)
	}
}

func (s *socket) sendAck(envelopeID string) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	if s.conn.Write(ctx, websocket.MessageText, []byte(`{"envelope_id":`+encodeJSON(envelopeID)+`}`)) != nil {
		// Closing fails the pending read, which causes a reconnect. Slack redelivers the event.
		_ = s.conn.CloseNow()
	}
}
