package slacktest

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	maxSockets   = 10
	maxAckBytes  = 20 << 10
	pingInterval = 5 * time.Second
	// disconnectGracePeriod is how long a socket stays open after its disconnect frame.
	disconnectGracePeriod = 10 * time.Second
)

type socket struct {
	cancel context.CancelFunc
	queue  *fakeserver.Queue[frame]
}

type frame struct {
	data []byte
	// payload is an envelope's last field. If it is set, data is an unterminated JSON object.
	payload []byte
}

// CountSockets returns the number of open sockets that receive events.
func (s *Server) CountSockets() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.delivery.sockets)
}

// SendDisconnect sends every socket a disconnect frame with a reason such as "warning" or
// "refresh_requested". Each socket still receives events until it closes, 10 seconds later.
func (s *Server) SendDisconnect(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.delivery.sockets {
		client.queue.PushItem(frame{data: fakeserver.EncodeJSON(object{"type": "disconnect", "reason": reason})})
		time.AfterFunc(disconnectGracePeriod, client.cancel)
	}
}

// DropSockets closes every socket without a disconnect or close frame.
func (s *Server) DropSockets() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.delivery.sockets {
		client.cancel()
	}
	s.delivery.sockets = nil
}

// SendFrame writes raw bytes to every socket.
func (s *Server) SendFrame(data string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.delivery.sockets {
		client.queue.PushItem(frame{data: []byte(data)})
	}
}

func (api *webAPI) openConnection(arguments) (any, *apiError) {
	ticket := api.newID("ticket-")
	api.delivery.tickets[ticket] = true
	return object{"ok": true, "url": "ws" + strings.TrimPrefix(api.baseURL, "http") + "/link/?ticket=" + ticket + "&app_id=" + AppID}, nil
}

func (d *delivery) serveSocket(w http.ResponseWriter, r *http.Request) {
	ticket := r.URL.Query().Get("ticket")
	d.mu.Lock()
	valid := d.tickets[ticket] && d.ctx.Err() == nil
	delete(d.tickets, ticket)
	if valid {
		d.running.Add(1)
		defer d.running.Done()
	}
	d.mu.Unlock()
	if !valid {
		http.Error(w, "the ticket is unknown or already used", http.StatusUnauthorized)
		return
	}
	// Slack accepts any Origin header.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.CloseNow() })

	client := &socket{cancel: cancel, queue: fakeserver.NewQueue[frame]()}
	if !d.registerSocket(client) {
		_ = conn.Write(ctx, websocket.MessageText, fakeserver.EncodeJSON(object{"type": "disconnect", "reason": "too_many_websockets"}))
		return
	}
	d.running.Go(func() { d.writeFrames(ctx, conn, client) })
	if !d.options.NoPings {
		d.running.Go(func() { sendPings(ctx, conn) })
	}
	d.readAcks(conn)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sockets = slices.DeleteFunc(d.sockets, func(open *socket) bool { return open == client })
}

func (d *delivery) registerSocket(client *socket) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.sockets) == maxSockets {
		return false
	}
	d.sockets = append(d.sockets, client)
	client.queue.PushItem(frame{data: fakeserver.EncodeJSON(object{
		"type": "hello", "num_connections": len(d.sockets),
		"connection_info": object{"app_id": AppID}, "debug_info": object{"approximate_connection_time": 18060},
	})})
	return true
}

func (d *delivery) readAcks(conn *websocket.Conn) {
	for {
		_, data, err := conn.Read(context.Background())
		if err != nil {
			return
		}
		var ack struct {
			ID string `json:"envelope_id"`
		}
		if len(data) < maxAckBytes && json.Unmarshal(data, &ack) == nil {
			d.handleAck(ack.ID)
		}
	}
}

func sendPings(ctx context.Context, conn *websocket.Conn) {
	for retry.Sleep(ctx, pingInterval) {
		_ = conn.Ping(ctx) // A failed connection also ends readAcks, which cancels ctx.
	}
}

func (d *delivery) writeFrames(ctx context.Context, conn *websocket.Conn, client *socket) {
	defer client.cancel()
	var buffer []byte
	for f := range client.queue.ConsumeItems(ctx) {
		if buffer = append(buffer[:0], f.data...); f.payload != nil {
			d.runHook(Call{Method: Event})
			buffer = append(append(buffer, f.payload...), '}')
		}
		if conn.Write(context.Background(), websocket.MessageText, buffer) != nil {
			return
		}
		if f.payload != nil {
			d.runHook(Call{Method: Event, After: true})
		}
	}
}
