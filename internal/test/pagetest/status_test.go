package pagetest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces"
)

// statusStub replaces the room's status with its own, or fails while that is nil.
type statusStub struct {
	surfaces.Views
	t    *testing.T
	room atomic.Pointer[feed.RoomStatus]
}

func (s *statusStub) GetStatus(ctx context.Context, rooms ...string) (feed.Status, error) {
	assert.Equal(s.t, []string{"launch"}, rooms)
	room := s.room.Load()
	if room == nil {
		return feed.Status{}, errors.New("the database is unavailable")
	}
	status, err := s.Views.GetStatus(ctx, rooms...)
	status.Rooms = []feed.RoomStatus{*room}
	return status, err
}

func (s *statusStub) ListAuditRecords(ctx context.Context, query feed.Query) ([]feed.AuditRecord, error) {
	assert.Equal(s.t, identity.NewListedAccount("alice"), query.Viewer)
	return s.Views.ListAuditRecords(ctx, query)
}

func TestStatusPageReportsEveryFaultAndNeverAStaleResult(t *testing.T) {
	browser.SkipIfUnavailable(t)
	t.Parallel()
	stub := &statusStub{t: t}
	stub.room.Store(&feed.RoomStatus{})
	g := webfixture.Start(t, webfixture.Options{WrapViews: func(views surfaces.Views) surfaces.Views {
		stub.Views = views
		return stub
	}})
	client := g.JoinRoom("bob", "launch")
	setStatus := func(room *feed.RoomStatus) {
		stub.room.Store(room)
		client.PostMessage("launch", "a new entry refreshes the page")
	}
	page := signInAndOpenRoom(browser.OpenPage(t, g.CreateLink("alice")), "launch")
	page.ClickElement("a", "Status and audit")
	page.WaitForText(".healthy", "Nothing is paused or stuck")

	setStatus(&feed.RoomStatus{AwaitingReply: 1})
	page.WaitForText(".healthy", "unfinished")
	assert.NotContains(t, page.GetText("body"), "stuck")

	now := time.Now()
	setStatus(&feed.RoomStatus{
		Pauses: []feed.Pause{{
			Surface: "chat:C1", Reason: "the reason", Detail: "the detail", Hint: "the hint", Since: now, UnauthorizedViewers: []identity.Profile{{Name: "carol"}},
		}},
		Errors: []feed.ActiveError{{Subject: "@writer", Reason: "has not answered", Since: now}, {Subject: "thread", Reason: "is paused", Since: now}},
	})
	for _, expected := range []string{"the reason", "the detail", "the hint", "carol", "has not answered", "is paused"} {
		page.WaitForText(".findings li", expected)
	}
	page.WaitForNoText(".healthy", "")

	setStatus(&feed.RoomStatus{})
	page.WaitForText(".healthy", "Nothing is paused or stuck")
	setStatus(nil)
	page.WaitForText(".findings", "The status is unknown")
	page.WaitForNoText(".healthy", "")
}
