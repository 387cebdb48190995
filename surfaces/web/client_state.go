package web

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

const (
	readMarkLifetime = 365 * 24 * time.Hour
	// maxWaitingBytes bounds the encoded entries that a waiting event carries with their content.
	maxWaitingBytes = 1 << 20
)

// clientState is the state that has been sent to a client.
type clientState struct {
	// rooms are the subscribed rooms, including the direct room.
	rooms map[string]wire.Room
	// accessDigest is a hash of the access in the last hello. It determines only whether to send another.
	accessDigest string
	// cursor is the last entry sent from the followed room.
	cursor int64
	// erasureCount is the last value of GetErasureCount that the client's entries reflect.
	erasureCount   int64
	waitingCount   int
	heartbeatTimer *time.Timer
}

func (c *connection) sendInitialFrames() error {
	c.state.rooms, c.state.erasureCount = map[string]wire.Room{}, c.app.env.Views.GetErasureCount()
	c.sendFrame(wire.NewEvent(wire.EventChangeTheme, c.app.getTheme()))
	return c.refreshAccess()
}

// refreshAccess recomputes the person's rooms, and sends a new hello if they changed.
func (c *connection) refreshAccess() error {
	person, allowed := c.checkPerson()
	if !allowed {
		return nil
	}
	rooms := c.listRooms()
	access := computeAccessDigest(person, rooms)
	if access == c.state.accessDigest {
		return nil
	}
	directRoom := feed.FormatDirectRoomName(c.account)
	if err := c.updateSubscriptions(append(rooms, wire.Room{Name: directRoom})); err != nil {
		return err
	}
	// Read after subscribing, so that no entry is missed between the read and the subscription.
	if err := c.fillUnread(person, rooms); err != nil {
		return err
	}
	erasureID, err := c.app.env.Values.GetValue(c.ctx, erasureIDKey)
	if err != nil {
		return err
	}
	c.state.accessDigest = access
	c.sendFrame(wire.NewEvent(wire.EventHello, wire.Hello{
		Account: string(c.account), Name: cmp.Or(person.Name, c.account.User()), Scope: computeScope(c.account), DirectRoom: directRoom, Rooms: rooms,
		Restricted: c.isRestricted(), ErasureID: string(erasureID),
	}))
	return c.sendWaiting()
}

func (c *connection) listRooms() []wire.Room {
	views := c.listRoomViews()
	rooms := make([]wire.Room, len(views))
	for i, room := range views {
		rooms[i] = wire.Room{Name: room.Name, Role: room.Role.String(), Private: room.Private, Visitor: room.Visitor, Agents: []wire.Agent{}}
		for _, agent := range room.Agents {
			rooms[i].Agents = append(rooms[i].Agents, wire.Agent{Handle: agent.Handle, Held: agent.Held, About: agent.About})
		}
	}
	return rooms
}

// fillUnread sets LastSeq and ReadSeq in each of rooms.
func (c *connection) fillUnread(person identity.Person, rooms []wire.Room) error {
	// Enough to skip the card updates and the ended entry that can follow an answer.
	const lookBackCount = 5
	marks, err := c.app.env.Values.ListByPrefix(c.ctx, c.formatReadMarkKey(person, ""))
	if err != nil {
		return err
	}
	for i := range rooms {
		room := &rooms[i]
		room.ReadSeq, _ = strconv.ParseInt(string(marks[c.formatReadMarkKey(person, room.Name)]), 10, 64)
		newest, err := c.readItems(feed.Query{Room: room.Name, Limit: lookBackCount})
		// Revoked access causes a recheck, and so another hello.
		if err != nil && !errors.Is(err, feed.ErrForbidden) {
			return err
		}
		for index, item := range newest {
			if index == 0 || countsAsUnread(item.Kind) {
				room.LastSeq = item.Seq
			}
		}
	}
	return nil
}

func computeAccessDigest(person identity.Person, rooms []wire.Room) string {
	var description strings.Builder
	fmt.Fprintln(&description, person)
	for _, room := range rooms {
		fmt.Fprintln(&description, room.Name, room.Role, room.Private, room.Visitor, room.Agents)
	}
	return computeDigest(description.String())
}

func (c *connection) updateSubscriptions(rooms []wire.Room) error {
	isAccessible := make(map[string]bool, len(rooms))
	for _, room := range rooms {
		isAccessible[room.Name] = true
		if err := c.app.hub.subscribeToRoom(c.ctx, c, room.Name); err != nil {
			return err
		}
		c.state.rooms[room.Name] = room
	}
	for name := range c.state.rooms {
		if !isAccessible[name] {
			c.app.hub.unsubscribeFromRoom(c, name)
			delete(c.state.rooms, name)
			c.followedRoom.CompareAndSwap(name, "")
		}
	}
	return nil
}

func (c *connection) sendWaiting() error {
	items, err := c.listWaitingItems()
	if err != nil {
		return err
	}
	frame := wire.NewEvent(wire.EventWaiting, struct{}{})
	byteCount := 0
	for i := range items {
		if byteCount >= maxWaitingBytes {
			// The buttons are omitted too, so that nobody decides on content that they were not shown.
			items[i].Post = chat.Post{Author: items[i].Post.Author, SystemText: "Open the thread to read this."}
		}
		entry := buildEntryFrame(c.app.env.Name, &items[i])
		frame.Frames, byteCount = append(frame.Frames, entry), byteCount+len(entry.Bytes())
	}
	c.state.waitingCount = len(items)
	c.sendFrame(frame)
	return nil
}

// formatReadMarkKey uses the person's ID, so that all of their accounts share a read mark.
func (c *connection) formatReadMarkKey(person identity.Person, room string) string {
	return c.app.formatValueKey("read", hashPersonID(cmp.Or(person.ID, string(c.account))), room)
}

func hashPersonID(id string) string { return computeDigest(id)[:32] }

func (c *connection) markRead(room string, seq int64) error {
	person, _ := c.checkPerson()
	return c.app.env.Values.UpdateValue(c.ctx, c.formatReadMarkKey(person, room), readMarkLifetime, func(old []byte) ([]byte, error) {
		previous, _ := strconv.ParseInt(string(old), 10, 64)
		return strconv.AppendInt(nil, max(previous, seq), 10), nil
	})
}
