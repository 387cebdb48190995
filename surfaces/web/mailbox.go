package web

import (
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// A connection whose backlog exceeds either limit is closed. The client then resumes from the database.
const (
	maxBacklogEntries = 2000
	maxBacklogBytes   = 8 << 20
)

// mailbox holds a connection's pending work. Adding to it never blocks on the client.
type mailbox struct {
	updates        []*update
	byteCount      int
	isRecheckDue   bool
	isHeartbeatDue bool
	isDraining     bool
}

// updateMailbox applies change and starts drainMailbox unless it is running.
func (c *connection) updateMailbox(change func(pending *mailbox)) {
	c.mailboxMu.Lock()
	defer c.mailboxMu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	change(&c.mailbox)
	if !c.mailbox.isDraining {
		c.mailbox.isDraining = true
		go c.drainMailbox()
	}
}

// enqueueUpdates skips other people's private entries, so that they do not count towards the backlog.
func (c *connection) enqueueUpdates(updates []*update) {
	isHeldForOther := func(u *update) bool { return u.item.HeldFor != "" && !c.canSee(u.item) }
	if slices.ContainsFunc(updates, isHeldForOther) {
		if updates = slices.DeleteFunc(slices.Clone(updates), isHeldForOther); len(updates) == 0 {
			return
		}
	}
	c.updateMailbox(func(pending *mailbox) {
		for _, u := range updates {
			pending.updates = append(pending.updates, u)
			pending.byteCount += u.byteCount
		}
		if len(pending.updates) > maxBacklogEntries || pending.byteCount > maxBacklogBytes {
			pending.updates = nil
			c.closeWithStatus(wire.CloseTooSlow, "the connection fell too far behind; resume it")
		}
	})
}

func (c *connection) drainMailbox() {
	for {
		c.mailboxMu.Lock()
		pending := c.mailbox
		isEmpty := len(pending.updates) == 0 && !pending.isRecheckDue && !pending.isHeartbeatDue
		c.mailbox = mailbox{isDraining: !isEmpty}
		c.mailboxMu.Unlock()
		if isEmpty {
			return
		}
		c.writeMu.Lock()
		if c.ctx.Err() == nil {
			c.closeOnError(c.deliverPending(pending))
		}
		c.writeMu.Unlock()
	}
}

func (c *connection) deliverPending(pending mailbox) error {
	if pending.isHeartbeatDue {
		if ok, err := c.revalidateSession(); !ok {
			return err
		}
		c.sendFrame(wire.NewEvent(wire.EventHeartbeat, struct{}{}))
		c.state.heartbeatTimer.Reset(c.getHeartbeatDelay())
	}
	var waitingChanged bool
	c.batchWrites(func() { waitingChanged = c.deliverUpdates(pending.updates) })
	if waitingChanged {
		if err := c.sendWaiting(); err != nil {
			return err
		}
	}
	if pending.isRecheckDue {
		if err := c.reportErasure(); err != nil {
			return err
		}
		return c.refreshAccess()
	}
	return nil
}

// deliverUpdates authorizes each entry as it is written, since access can end while it is queued.
func (c *connection) deliverUpdates(updates []*update) (waitingChanged bool) {
	unread := map[string]int64{}
	for _, u := range updates {
		item := u.item
		if !c.canSee(item) {
			continue
		}
		waitingChanged = waitingChanged || item.Card != "" && item.Kind != feed.KindProgress && (item.HeldFor != "" || c.state.waitingCount > 0)
		switch {
		case !c.isFollowing(item.Room) && countsAsUnread(item.Kind):
			unread[item.Room] = item.Seq
			if c.isDirectMessageResult(item) {
				c.sendFrame(wire.Frame{Type: wire.ContextChange, Content: item.Room, Room: item.Room, Thread: item.Topic, Frames: []wire.Frame{buildEntryFrame(c.app.env.Name, item)}})
			}
		case c.isFollowing(item.Room) && item.Seq > c.state.cursor:
			c.writeFrames(u.getFrames()...)
			c.state.cursor = item.Seq
		}
	}
	for room, seq := range unread {
		frame := wire.NewEvent(wire.EventUnread, wire.Unread{LastSeq: seq})
		frame.Room = room
		c.sendFrame(frame)
	}
	return waitingChanged
}

// isDirectMessageResult reports whether the connection follows its direct room and item is a request from
// there, or a reply to one. The engine stores such entries in the room that handles them.
func (c *connection) isDirectMessageResult(item *feed.Item) bool {
	if item.HeldFor == "" || c.isRestricted() || !c.isFollowing(feed.FormatDirectRoomName(c.account)) {
		return false
	}
	isDirect := func(key chat.SurfaceKey) bool { return key.App() == c.app.env.Name && key.IsDirect() }
	return isDirect(item.OnlySurface) || item.Kind == feed.KindUserMessage && isDirect(item.Surface)
}
