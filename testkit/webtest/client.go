// Package webtest is a client of the web surface, for tests and benchmarks. It uses the same WebSocket
// protocol as the page.
package webtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// Session is a signed-in account.
type Session struct {
	// PageURL ends in a slash.
	PageURL string
	Secret  string
	// Transport, if not nil, replaces the network.
	Transport http.RoundTripper
}

// Client starts sessions.
type Client struct {
	// Transport, if not nil, replaces the network for the sign-in and for the session.
	Transport http.RoundTripper
}

// SignIn calls [Client.SignIn] over the network.
func SignIn(ctx context.Context, link string) (Session, error) { return Client{}.SignIn(ctx, link) }

// SignInWithToken calls [Client.SignInWithToken] over the network.
func SignInWithToken(ctx context.Context, pageURL, token string) (Session, error) {
	return Client{}.SignInWithToken(ctx, pageURL, token)
}

// SignIn redeems a single-use link.
func (c Client) SignIn(ctx context.Context, link string) (Session, error) {
	pageURL, secret, _ := strings.Cut(link, "#link=")
	return c.postSignIn(ctx, pageURL, map[string]any{"link": secret, "bearer": true})
}

// SignInWithToken redeems a host token.
func (c Client) SignInWithToken(ctx context.Context, pageURL, token string) (Session, error) {
	return c.postSignIn(ctx, pageURL, map[string]any{"token": token, "bearer": true})
}

func (c Client) postSignIn(ctx context.Context, pageURL string, fields map[string]any) (Session, error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return Session{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, pageURL+"sign-in", bytes.NewReader(body))
	if err != nil {
		return Session{}, err
	}
	response, err := (&http.Client{Transport: c.Transport}).Do(request)
	if err != nil {
		return Session{}, err
	}
	defer response.Body.Close()
	var reply struct{ Session, Error string }
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Session == "" {
		return Session{}, fmt.Errorf("signing in: %s: %s", response.Status, reply.Error)
	}
	return Session{PageURL: pageURL, Secret: reply.Session, Transport: c.Transport}, nil
}

// OpenSocket opens a WebSocket without reading from it.
func (s Session) OpenSocket(ctx context.Context) (*websocket.Conn, error) {
	socket, _, err := websocket.Dial(ctx, s.PageURL+"socket", &websocket.DialOptions{ //nolint:bodyclose // Dial closes the body.
		HTTPClient:   &http.Client{Transport: s.Transport},
		Subprotocols: []string{wire.Protocol},
		HTTPHeader:   http.Header{"Authorization": {"Bearer " + s.Secret}},
	})
	if err == nil {
		socket.SetReadLimit(-1)
	}
	return socket, err
}

// Conn is one connection. Its methods may be called concurrently.
type Conn struct {
	// Hello is the first hello event of the connection.
	Hello wire.Hello

	socket          *websocket.Conn
	pendingRequests sync.Map
	done            chan struct{}
	err             error
}

// Dial connects and waits for the hello event. It calls onFrame, if not nil, with every frame in order,
// and reads no further frame until onFrame returns.
func (s Session) Dial(ctx context.Context, onFrame func(wire.Frame)) (*Conn, error) {
	socket, err := s.OpenSocket(ctx)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, done: make(chan struct{})}
	for c.Hello.Account == "" {
		frame, err := c.readFrame(ctx, onFrame)
		if event, _ := frame.ParseEvent(); event.Name == wire.EventHello {
			err = json.Unmarshal(event.Data, &c.Hello)
		}
		if err != nil {
			return nil, errors.Join(err, socket.CloseNow())
		}
	}
	go func() {
		defer close(c.done)
		for c.err == nil {
			_, c.err = c.readFrame(context.Background(), onFrame)
		}
	}()
	return c, nil
}

func (c *Conn) readFrame(ctx context.Context, onFrame func(wire.Frame)) (frame wire.Frame, err error) {
	_, data, err := c.socket.Read(ctx)
	if err != nil {
		return frame, err
	}
	if err := json.Unmarshal(data, &frame); err != nil {
		return frame, err
	}
	if onFrame != nil {
		onFrame(frame)
	}
	if replyChannel, found := c.pendingRequests.LoadAndDelete(frame.ID); found {
		replyChannel.(chan wire.Frame) <- frame
	}
	return frame, nil
}

// RequestError is the gateway's rejection of a request.
type RequestError struct{ wire.ErrorPayload }

func (r *RequestError) Error() string { return r.Note }

// SendRequest sends request, with a random ID if it has none, and returns the response or a
// [RequestError].
func (c *Conn) SendRequest(ctx context.Context, request wire.Frame) (wire.Frame, error) {
	if request.ID == "" {
		request.ID = rand.Text()
	}
	replyChannel := make(chan wire.Frame, 1)
	c.pendingRequests.Store(request.ID, replyChannel)
	defer c.pendingRequests.Delete(request.ID)
	if err := c.socket.Write(ctx, websocket.MessageText, request.Bytes()); err != nil {
		return wire.Frame{}, err
	}
	select {
	case reply := <-replyChannel:
		if event, _ := reply.ParseEvent(); event.Name == wire.EventWarn {
			requestErr := &RequestError{}
			return reply, errors.Join(requestErr, json.Unmarshal(event.Data, &requestErr.ErrorPayload))
		}
		return reply, nil
	case <-c.done:
		return wire.Frame{}, c.err
	case <-ctx.Done():
		return wire.Frame{}, ctx.Err()
	}
}

// OpenRoom follows a room, and returns its newest page, or that of one of its threads.
func (c *Conn) OpenRoom(ctx context.Context, room, thread string) (wire.Frame, error) {
	return c.SendRequest(ctx, wire.Frame{Type: wire.ContextChange, Content: room, Room: room, Thread: thread})
}

// ResumeRoom follows a room from after seq, and returns once it has caught up.
func (c *Conn) ResumeRoom(ctx context.Context, room string, seq int64) error {
	_, err := c.SendRequest(ctx, wire.Frame{Type: wire.Continue, Room: room, Seq: seq})
	return err
}

// SendMessage sends a message, and returns once it is recorded.
func (c *Conn) SendMessage(ctx context.Context, room, thread, text string) error {
	_, err := c.SendRequest(ctx, wire.Frame{Type: wire.User, Room: room, Thread: thread, Content: text})
	return err
}

// PressButton presses a button of the entry that a frame carries.
func (c *Conn) PressButton(ctx context.Context, card wire.Frame, button wire.Button) error {
	_, err := c.SendRequest(ctx, wire.Frame{Type: wire.Suggestion, Room: card.Room, Thread: card.Thread, Content: button.Action, Target: button.Target})
	return err
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err waits for the connection to end and returns the cause. [websocket.CloseStatus] gives the code.
func (c *Conn) Err() error {
	<-c.done
	return c.err
}

// Close closes the connection without a close handshake.
func (c *Conn) Close() {
	_ = c.socket.CloseNow() // It fails only when already closed.
	<-c.done
}
