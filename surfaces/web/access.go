package web

import (
	"slices"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// The engine decides what an account may access. A session that was started by a host token is
// further restricted to the token's rooms claim, so a connection reads only through this file.

// errNoDirectMessages exists because a direct message can be routed to any room of the account,
// and `link` would give another account all of them.
const errNoDirectMessages = badRequest("Direct messages are not available in a session that was started by a host token. Send the message in a room.")

// isRestricted reports whether the session is limited to a host token's rooms claim.
func (c *connection) isRestricted() bool { return len(c.claimedRooms) > 0 }

func (c *connection) isInScope(room string) bool {
	return !c.isRestricted() || slices.Contains(c.claimedRooms, room)
}

// authorizeRequest returns an error unless the session may send request to request.Room.
func (c *connection) authorizeRequest(request wire.Frame) error {
	if request.Room == feed.FormatDirectRoomName(c.account) {
		if c.isRestricted() && (request.Type == wire.User || request.Target != "") {
			return errNoDirectMessages
		}
		return nil
	}
	if !c.isInScope(request.Room) || !c.app.env.Engine.IsChannelServed(c.app.env.Name, request.Room) {
		return feed.ErrForbidden
	}
	isVisitorRoom := func(room feed.RoomView) bool { return room.Visitor && room.Name == request.Room }
	if c.getRole(request.Room) == identity.NoRole && !slices.ContainsFunc(c.listRoomViews(), isVisitorRoom) {
		return feed.ErrForbidden
	}
	return nil
}

func (c *connection) listRoomViews() []feed.RoomView {
	views := c.app.env.Views.ListRooms(c.app.env.Name, c.account)
	return slices.DeleteFunc(views, func(room feed.RoomView) bool { return !c.isInScope(room.Name) })
}

func (c *connection) canSee(item *feed.Item) bool {
	return c.isInScope(item.Room) && c.app.env.Views.CanSee(c.app.env.Name, c.account, &item.Entry)
}

// readItems returns no items outside the session's scope, so a restricted client that opens its
// direct messages gets an empty page.
func (c *connection) readItems(query feed.Query) ([]feed.Item, error) {
	if !c.isInScope(query.Room) {
		return nil, nil
	}
	return c.app.env.Views.ReadFeed(c.ctx, c.app.env.Name, c.account, query)
}

func (c *connection) listWaitingItems() ([]feed.Item, error) {
	items, err := c.app.env.Views.ListWaitingItems(c.ctx, c.app.env.Name, c.account)
	return slices.DeleteFunc(items, func(item feed.Item) bool { return !c.isInScope(item.Room) }), err
}
