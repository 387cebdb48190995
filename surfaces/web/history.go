package web

import (
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

const (
	pageSize = 50
	// pageBytes bounds the encoded frames of a page that has more than one entry.
	pageBytes = 256 << 10
)

// getSubscribedRoom returns the subscribed room with name, even if it was granted after the last recheck.
func (c *connection) getSubscribedRoom(name string) (wire.Room, error) {
	if _, isSubscribed := c.state.rooms[name]; !isSubscribed {
		if err := c.refreshAccess(); err != nil {
			return wire.Room{}, err
		}
	}
	room, isSubscribed := c.state.rooms[name]
	if !isSubscribed {
		return room, feed.ErrForbidden
	}
	return room, nil
}

// changeContext sends the newest page of a room or a thread, and follows the room from there. Opening a
// thread of the room that is already followed does not change the cursor.
func (c *connection) changeContext(request wire.Frame) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	room, err := c.getSubscribedRoom(request.Room)
	if err != nil {
		return err
	}
	isEntering := !c.isFollowing(request.Room) || request.Thread == ""
	cursor := c.state.cursor
	if isEntering {
		newest, err := c.readItems(feed.Query{Room: request.Room, Limit: 1})
		if err != nil {
			return err
		}
		cursor = getLastSeq(newest)
	}
	response := wire.Frame{Type: wire.ContextChange, Content: request.Room, Seq: cursor}
	if err := c.fillPage(&response, c.buildHistoryQuery(request, cursor+1)); err != nil {
		return err
	}
	c.followedRoom.Store(request.Room)
	c.state.cursor = cursor
	c.sendResponse(request, response)
	if isEntering && c.getChannel(room.Name) != "" && (room.Visitor || c.getRole(room.Name) >= identity.Editor) {
		for _, suggestion := range c.app.buildSuggestionFrames(room) {
			c.sendFrame(suggestion)
		}
	}
	return nil
}

// resumeRoom sends the entries after request.Seq as fast as the client reads, then follows the room.
func (c *connection) resumeRoom(request wire.Frame) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if _, err := c.getSubscribedRoom(request.Room); err != nil {
		return err
	}
	c.followedRoom.Store("")
	newest, err := c.readItems(feed.Query{Room: request.Room, Limit: 1})
	if err != nil {
		return err
	}
	// A cursor from before a restored backup would hide the entries that reuse its numbers.
	if request.Seq > getLastSeq(newest) {
		return badRequest("That place is not in the room's feed. Open the room afresh.")
	}
	cursor := request.Seq
	for cursor < getLastSeq(newest) && c.ctx.Err() == nil {
		items, err := c.readItems(feed.Query{Room: request.Room, After: convertCursorToAfter(cursor), Limit: tailPageSize})
		if err != nil {
			return err
		}
		if len(items) == 0 {
			break
		}
		c.batchWrites(func() {
			for i := range items {
				if c.canSee(&items[i]) {
					c.writeFrames(newUpdate(c.app.env.Name, &items[i]).getFrames()...)
				}
			}
		})
		cursor = getLastSeq(items)
	}
	c.followedRoom.Store(request.Room)
	c.state.cursor = cursor
	c.sendResponse(request, wire.Frame{Type: wire.Continue, Content: request.Room, Seq: cursor})
	return nil
}

// buildHistoryQuery selects a thread, a room's thread roots, or all entries of the direct room, which has
// no threads.
func (c *connection) buildHistoryQuery(request wire.Frame, before int64) feed.Query {
	rootsOnly := request.Thread == "" && c.getChannel(request.Room) != ""
	return feed.Query{Room: request.Room, Topic: request.Thread, RootsOnly: rootsOnly, Before: before}
}

func (c *connection) fillPage(page *wire.Frame, query feed.Query) error {
	query.Limit = pageSize + 1
	items, err := c.readItems(query)
	var newestFirst [][]wire.Frame
	byteCount := 0
	for i := len(items) - 1; i >= 0 && len(newestFirst) < pageSize; i-- {
		frames := buildItemFrames(c.app.env.Name, &items[i])
		for _, frame := range frames {
			byteCount += len(frame.Bytes())
		}
		if byteCount > pageBytes && len(newestFirst) > 0 {
			break
		}
		newestFirst = append(newestFirst, frames)
	}
	slices.Reverse(newestFirst)
	page.Frames, page.More = slices.Concat(newestFirst...), len(newestFirst) < len(items)
	return err
}

func (c *connection) handleCommand(request wire.Frame) error {
	switch request.Content {
	case wire.CommandHistory:
		return c.sendHistory(request)
	case wire.CommandSearch:
		searchText := strings.TrimSpace(request.Query)
		if searchText == "" {
			return badRequest("Say what to search for.")
		}
		return c.searchRoom(request, searchText)
	case wire.CommandRead:
		return c.acknowledgeRequest(request, c.markRead(request.Room, request.Seq))
	case wire.CommandStatus, wire.CommandAudit:
		if c.getChannel(request.Room) == "" || c.getRole(request.Room) < identity.Owner {
			return badRequest("Only the room's owners can see its status and audit trail.")
		}
		if request.Content == wire.CommandStatus {
			return c.sendStatus(request)
		}
		return c.sendAudit(request)
	}
	return badRequest("The commands are history, search, read, status and audit. A press needs a target.")
}

func (c *connection) searchRoom(request wire.Frame, searchText string) error {
	page := wire.NewEvent(wire.EventPage, struct{}{})
	c.accountLimits.searchMu.Lock()
	err := c.fillPage(&page, feed.Query{Room: request.Room, Search: searchText, Before: request.Before})
	c.accountLimits.searchMu.Unlock()
	if err == nil {
		c.sendResponse(request, page)
	}
	return err
}

func (c *connection) sendHistory(request wire.Frame) error {
	// The lock prevents a page from containing a card state older than an update that was already sent.
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	page := wire.NewEvent(wire.EventPage, struct{}{})
	err := c.fillPage(&page, c.buildHistoryQuery(request, request.Before))
	if err == nil {
		c.sendResponse(request, page)
	}
	return err
}
