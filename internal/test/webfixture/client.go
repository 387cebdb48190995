package webfixture

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

// Client is a connection that records every frame, and fails the test when a request fails.
type Client struct {
	*webtest.Conn
	Session webtest.Session

	t      *testing.T
	mu     sync.Mutex
	frames []wire.Frame
	// frameSignal holds a pending notification that frames has grown.
	frameSignal chan struct{}
}

// SignIn signs a listed person in.
func (g *Gateway) SignIn(person string) webtest.Session {
	session, err := g.Web.SignIn(g.t.Context(), g.CreateLink(person))
	require.NoError(g.t, err)
	return session
}

// Dial connects session to this gateway, even if another gateway created it.
func (g *Gateway) Dial(session webtest.Session) *Client {
	g.t.Helper()
	session.PageURL, session.Transport = g.PageURL, g.Transport
	c := &Client{t: g.t, Session: session, frameSignal: make(chan struct{}, 1)}
	var err error
	c.Conn, err = session.Dial(c.NewContext(), func(frame wire.Frame) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.frames = append(c.frames, frame)
		chanutil.TrySend(c.frameSignal, struct{}{})
	})
	require.NoError(g.t, err)
	g.t.Cleanup(c.Close)
	return c
}

// JoinRoom signs a listed person in and opens a room.
func (g *Gateway) JoinRoom(person, room string) *Client {
	g.t.Helper()
	c := g.Dial(g.SignIn(person))
	c.RequireResponse(wire.Frame{Type: wire.ContextChange, Room: room})
	return c
}

// NewContext returns a context with the timeout for one request.
func (c *Client) NewContext() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), testutil.Timeout)
	c.t.Cleanup(cancel)
	return ctx
}

// RequireResponse sends a request that must succeed, and returns the response.
func (c *Client) RequireResponse(request wire.Frame) wire.Frame {
	c.t.Helper()
	response, err := c.SendRequest(c.NewContext(), request)
	require.NoError(c.t, err)
	return response
}

// RequireError sends a request that must fail, and returns the error payload.
func (c *Client) RequireError(request wire.Frame) wire.ErrorPayload {
	c.t.Helper()
	_, err := c.SendRequest(c.NewContext(), request)
	var requestErr *webtest.RequestError
	require.ErrorAs(c.t, err, &requestErr)
	return requestErr.ErrorPayload
}

// PostMessage sends text at the top level of room.
func (c *Client) PostMessage(room, text string) {
	c.t.Helper()
	c.RequireResponse(wire.Frame{Type: wire.User, Room: room, Content: text})
}

// PressLabel presses the button with a label on a card.
func (c *Client) PressLabel(card wire.Frame, label string) {
	c.t.Helper()
	entry, _ := card.ParseEntry()
	index := slices.IndexFunc(entry.Buttons, func(button wire.Button) bool { return button.Label == label })
	require.GreaterOrEqual(c.t, index, 0, "no %s button on %s", label, card.Content)
	require.NoError(c.t, c.PressButton(c.NewContext(), card, entry.Buttons[index]))
}

// ListFrames returns every frame received.
func (c *Client) ListFrames() []wire.Frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.frames)
}

// GetTranscript returns every frame received, as JSON lines.
func (c *Client) GetTranscript() string {
	var all strings.Builder
	for _, frame := range c.ListFrames() {
		all.Write(append(frame.Bytes(), '\n'))
	}
	return all.String()
}

// WaitForFrame returns the first frame that matches, once there is one.
func (c *Client) WaitForFrame(matches func(wire.Frame) bool) wire.Frame {
	c.t.Helper()
	for timeout := time.After(testutil.Timeout); ; {
		frames := c.ListFrames()
		if index := slices.IndexFunc(frames, matches); index >= 0 {
			return frames[index]
		}
		select {
		case <-c.frameSignal:
		case <-timeout:
			require.FailNow(c.t, "no frame matched", "%.8000s", c.GetTranscript())
		}
	}
}

// WaitForText returns the first live entry that contains text.
func (c *Client) WaitForText(text string) wire.Frame {
	c.t.Helper()
	return c.WaitForFrame(func(frame wire.Frame) bool { return frame.Seq > 0 && strings.Contains(frame.Content, text) })
}

// WaitForEvent returns the first event with name that contains text.
func (c *Client) WaitForEvent(name wire.EventName, text string) wire.Frame {
	c.t.Helper()
	return c.WaitForFrame(func(frame wire.Frame) bool {
		event, _ := frame.ParseEvent()
		return event.Name == name && strings.Contains(string(frame.Bytes()), text)
	})
}

// WaitForClose returns the code with which the gateway closed the connection.
func (c *Client) WaitForClose() websocket.StatusCode {
	c.t.Helper()
	select {
	case <-c.Done():
	case <-time.After(testutil.Timeout):
		require.FailNow(c.t, "the connection stayed open")
	}
	return websocket.CloseStatus(c.Err())
}
