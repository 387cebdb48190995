package webtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

const (
	// directTab is the tab of direct messages. It also sends requests and opens the other tabs.
	directTab  = ""
	retryDelay = 20 * time.Millisecond
)

type user struct {
	platform   *Platform
	id         string
	account    identity.Account
	transcript surfacetest.Transcript
	tabs       sync.Map

	signInMu sync.Mutex
	secret   string
}

// tab follows one room from its first entry, across disconnects and gateway restarts.
type tab struct {
	user   *user
	room   string
	cursor atomic.Int64
	conn   atomic.Pointer[Conn]
	// helloSignal holds a pending notification that a hello event arrived.
	helloSignal chan struct{}
}

// openTab returns the user's tab for room, and opens it on first use.
func (u *user) openTab(room string) *tab {
	stored, wasOpen := u.tabs.LoadOrStore(room, &tab{user: u, room: room, helloSignal: make(chan struct{}, 1)})
	t := stored.(*tab)
	if !wasOpen {
		u.platform.workers.Go(func() { t.runConnectLoop(u.platform.ctx) })
	}
	return t
}

func (u *user) getSession(ctx context.Context) (Session, error) {
	u.platform.mu.Lock()
	gateway := u.platform.gateway
	u.platform.mu.Unlock()
	u.signInMu.Lock()
	defer u.signInMu.Unlock()
	if u.secret == "" {
		if gateway.SignInLink == nil {
			return Session{}, errors.New("webtest: the gateway has no SignInLink function")
		}
		link, err := gateway.SignInLink(u.account)
		if err != nil {
			return Session{}, err
		}
		session, err := Client{Transport: gateway.Transport}.SignIn(ctx, link)
		if err != nil {
			return Session{}, err
		}
		u.secret = session.Secret
	}
	return Session{PageURL: gateway.URL + "/" + gateway.App + "/", Secret: u.secret, Transport: gateway.Transport}, nil
}

// sendRequest resends request until it gets a response, as the page's outbox does, and returns the scope
// of its ID. A permanent error is recorded as a private message to the user.
func (u *user) sendRequest(ctx context.Context, sendRequest wire.Frame) (scope string, err error) {
	channel := sendRequest.Room
	for {
		if conn := u.openTab(directTab).conn.Load(); conn != nil {
			sendRequest.Room = cmp.Or(channel, conn.Hello.DirectRoom)
			_, err = conn.SendRequest(ctx, sendRequest)
			if requestErr, ok := errors.AsType[*RequestError](err); ok && !requestErr.Retry {
				notice := surfacetest.Message{ID: sendRequest.ID, Channel: channel, To: u.id, Text: requestErr.Note}
				u.transcript.RecordPost(notice)
				u.platform.shown.RecordPost(notice)
				err = nil
			}
			if err == nil {
				return conn.Hello.Scope, nil
			}
		} else {
			_, err = u.getSession(ctx)
		}
		if !retry.Sleep(ctx, retryDelay) {
			return "", errors.Join(ctx.Err(), err)
		}
	}
}

func (t *tab) runConnectLoop(ctx context.Context) {
	for ok := true; ok; ok = retry.Sleep(ctx, retryDelay) {
		session, err := t.user.getSession(ctx)
		if err != nil {
			continue
		}
		conn, err := session.Dial(ctx, t.handleFrame)
		if err != nil {
			continue
		}
		t.conn.Store(conn)
		t.followRoom(ctx, conn)
		conn.Close()
	}
}

// followRoom resumes after each hello event, since revoked access may have been restored.
func (t *tab) followRoom(ctx context.Context, conn *Conn) {
	for {
		select {
		case <-t.helloSignal:
			err := conn.ResumeRoom(ctx, cmp.Or(t.room, conn.Hello.DirectRoom), t.cursor.Load())
			if requestErr, ok := errors.AsType[*RequestError](err); err != nil && (!ok || requestErr.Retry) {
				return
			}
		case <-conn.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

func (t *tab) handleFrame(frame wire.Frame) {
	if entry, ok := frame.ParseEntry(); ok {
		// A second resume can overlap what was sent live since the first.
		if frame.Seq > t.cursor.Load() {
			t.cursor.Store(frame.Seq)
			t.user.platform.recordEntry(t.user, t.room, frame, entry)
		}
		return
	}
	var hello wire.Hello
	if event, _ := frame.ParseEvent(); event.Name != wire.EventHello || json.Unmarshal(event.Data, &hello) != nil {
		return
	}
	for _, room := range hello.Rooms {
		t.user.openTab(room.Name)
	}
	chanutil.TrySend(t.helloSignal, struct{}{})
}
