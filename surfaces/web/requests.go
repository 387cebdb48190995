package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

const (
	maxFiles     = 10
	maxNameBytes = 255
	// maxRateViolations is how many frames in a row may exceed the rate before the connection ends.
	maxRateViolations = 100
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// badRequest is a permanent error in a request. Its text is shown to the sender.
type badRequest string

func (b badRequest) Error() string { return string(b) }

var errRateLimited = errors.New("too many frames")

func (c *connection) readRequests() {
	for violationCount := 0; ; {
		// Cancelling a read would close the socket before the close frame is sent, so the read has no context.
		_, data, err := c.socket.Read(context.Background())
		if errors.Is(err, websocket.ErrMessageTooBig) {
			// Closing with unread input resets the connection, which can discard the close frame.
			// The close handshake reads that input first.
			_ = c.socket.Close(websocket.StatusMessageTooBig, "the frame is too large")
		}
		if err != nil {
			return
		}
		if c.ctx.Err() != nil {
			continue
		}
		cost, isWithinRate := len(data), c.requestLimiter.Allow()
		if isWithinRate {
			cost = max(cost, requestCost)
		}
		c.waitForRateLimit(cost)
		request, err := parseRequest(data)
		if isWithinRate {
			violationCount = 0
		} else if violationCount, err = violationCount+1, errRateLimited; violationCount > maxRateViolations {
			c.closeWithStatus(websocket.StatusPolicyViolation, "too many frames")
		}
		if err == nil {
			err = c.handleInGoroutine(request)
		}
		if err != nil {
			c.sendError(request, err)
		}
	}
}

// handleInGoroutine keeps the stack growth of database calls off the long-lived reader goroutine.
func (c *connection) handleInGoroutine(request wire.Frame) error {
	result := make(chan error)
	go func() { result <- c.handleRequest(request) }()
	return <-result
}

func parseRequest(data []byte) (wire.Frame, error) {
	// Only the fields that a client may send are decoded, so no frame can nest.
	var sent struct {
		Type    *wire.MessageType `json:"message_type"`
		Content string            `json:"content"`
		ID      string            `json:"id"`
		Room    string            `json:"room"`
		Thread  string            `json:"thread"`
		Seq     int64             `json:"seq"`
		Files   []wire.File       `json:"files"`
		Target  string            `json:"target"`
		Query   string            `json:"query"`
		Before  int64             `json:"before"`
	}
	err := json.Unmarshal(data, &sent)
	if sent.ID != "" && !idPattern.MatchString(sent.ID) {
		return wire.Frame{}, badRequest("An id has at most 64 letters, digits, dashes and underscores.")
	}
	if err != nil || sent.Type == nil {
		return wire.Frame{ID: sent.ID}, badRequest("A frame is a JSON object with a numeric message_type and a string content.")
	}
	for _, name := range []string{sent.Thread, sent.Target, sent.Query} {
		if len(name) > maxNameBytes || strings.ContainsRune(name, 0) {
			return wire.Frame{ID: sent.ID}, badRequest("A thread, target or search has at most 255 bytes, and no NUL.")
		}
	}
	if sent.Seq < 0 || sent.Before < 0 {
		return wire.Frame{ID: sent.ID}, badRequest("A place in the feed is never negative.")
	}
	return wire.Frame{
		Type: *sent.Type, Content: sent.Content, ID: sent.ID, Room: sent.Room, Thread: sent.Thread,
		Seq: sent.Seq, Files: sent.Files, Target: sent.Target, Query: sent.Query, Before: sent.Before,
	}, nil
}

func (c *connection) handleRequest(request wire.Frame) error {
	if ok, err := c.revalidateSession(); !ok {
		return err
	}
	if err := c.authorizeRequest(request); err != nil {
		return err
	}
	switch {
	case request.Type == wire.User:
		return c.acknowledgeRequest(request, c.submitMessage(request))
	case request.Type == wire.Suggestion && request.Target != "":
		return c.acknowledgeRequest(request, c.submitPress(request))
	case request.Type == wire.Suggestion:
		return c.handleCommand(request)
	case request.Type == wire.ContextChange:
		return c.changeContext(request)
	case request.Type == wire.Continue:
		return c.resumeRoom(request)
	}
	return badRequest("A client sends only message types 1, 3, 4 and 5.")
}

func (c *connection) getRole(room string) identity.Role {
	return c.app.env.Views.GetRole(c.account, room)
}

// getChannel returns the engine's channel for room, which is "" for the direct room.
func (c *connection) getChannel(room string) string {
	if room == feed.FormatDirectRoomName(c.account) {
		return ""
	}
	return room
}

const errNeedsID = badRequest("A message or press needs an id, so that it can be sent again safely.")

func (c *connection) submitMessage(request wire.Frame) error {
	switch {
	case request.ID == "":
		return errNeedsID
	case strings.TrimSpace(request.Content) == "" && len(request.Files) == 0:
		return badRequest("The message is empty.")
	case len(request.Files) > maxFiles:
		return badRequest(fmt.Sprintf("A message can have at most %d files.", maxFiles))
	}
	message := chat.Message{
		App: c.app.env.Name, Channel: c.getChannel(request.Room), Thread: request.Thread, ID: computeScope(c.account) + request.ID,
		Account: c.account, At: time.Now(), Text: request.Content, MentionsBot: true,
	}
	size := len(request.Content)
	for _, file := range request.Files {
		size += len(file.Name) + len(file.Text)
		if file.Name == "" || len(file.Name) > maxNameBytes {
			return badRequest("A file needs a name of at most 255 bytes.")
		}
		message.Files = append(message.Files, chat.File{Name: file.Name, Type: "text/plain", Size: int64(len(file.Text)), Text: file.Text})
	}
	// The engine would reject it only after the ack, by which time the page has discarded the draft.
	if size > maxMessageBytes {
		return badRequest(fmt.Sprintf("That is %d KiB, files included, and an agent can take %d KiB. Shorten it, or send it in parts.",
			(size+1023)>>10, maxMessageBytes>>10))
	}
	_, err := c.app.env.Engine.Receive(c.ctx, message)
	return err
}

func (c *connection) submitPress(request wire.Frame) error {
	if request.ID == "" {
		return errNeedsID
	}
	if !idPattern.MatchString(request.Content) {
		return badRequest("A press has its button's action as its content.")
	}
	_, err := c.app.env.Engine.Press(c.ctx, chat.Press{
		App: c.app.env.Name, ID: computeScope(c.account) + request.ID, Account: c.account,
		Action: chat.Action(request.Content), Target: request.Target, Channel: c.getChannel(request.Room), Thread: request.Thread,
	})
	return err
}

// acknowledgeRequest sends an ack if err is nil, and returns err.
func (c *connection) acknowledgeRequest(request wire.Frame, err error) error {
	if err == nil {
		c.sendResponse(request, wire.NewEvent(wire.EventAck, struct{}{}))
	}
	return err
}

func (c *connection) sendResponse(request, sendResponse wire.Frame) {
	sendResponse.ID, sendResponse.Room, sendResponse.Thread = request.ID, request.Room, request.Thread
	c.sendFrame(sendResponse)
}

func (c *connection) sendError(request wire.Frame, err error) {
	var rejection wire.ErrorPayload
	switch badRequestErr, isBad := errors.AsType[badRequest](err); {
	case c.ctx.Err() != nil:
		return
	case isBad:
		rejection.Note = string(badRequestErr)
	case errors.Is(err, feed.ErrForbidden):
		rejection.Note = "That room does not exist, or you may not see it."
	case errors.Is(err, chat.ErrInvalid):
		rejection.Note = fmt.Sprintf("That can't be sent (%v).", err)
	case errors.Is(err, errRateLimited):
		rejection = wire.ErrorPayload{Note: fmt.Sprintf("A connection may send %d frames a second.", c.app.settings.Limits.FramesPerSecond), Retry: true}
	default:
		c.app.env.Log.Warn("web request failed", "error", err)
		rejection = wire.ErrorPayload{Note: "The gateway can't do that just now.", Retry: true}
	}
	c.sendResponse(wire.Frame{ID: request.ID}, wire.NewEvent(wire.EventWarn, rejection))
}

// maxMessageBytes bounds a message's text and attached text together, as docs/web-protocol.md states.
const maxMessageBytes = 32<<10 - 1000
