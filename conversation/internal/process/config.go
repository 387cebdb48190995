package process

import (
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/identity"
)

// Room is a configured room.
type Room struct {
	Name        string
	Agents      []agent.RoomAgent
	Surfaces    []chat.SurfaceKey
	Marketplace agent.Marketplace
}

// FindAgent returns the room's agent with handle, or nil.
func (r *Room) FindAgent(handle string) *agent.RoomAgent {
	for i := range r.Agents {
		if r.Agents[i].Handle == handle {
			return &r.Agents[i]
		}
	}
	return nil
}

// HasHeldAgent reports whether any of handles is a held agent.
func (r *Room) HasHeldAgent(handles []string) bool {
	return slices.ContainsFunc(r.Agents, func(each agent.RoomAgent) bool { return each.Held && slices.Contains(handles, each.Handle) })
}

// HasSurface reports whether the room is shown on key.
func (r *Room) HasSurface(key chat.SurfaceKey) bool { return slices.Contains(r.Surfaces, key) }

// Config is the active configuration. It is immutable after [Env.SetConfig].
type Config struct {
	Policy     identity.Policy
	Rooms      []*Room
	Surfaces   map[string]chat.Surface
	PullApps   []string
	SignInLink func(account identity.Account) (string, error)
	Retention  time.Duration

	byName    map[string]*Room
	bySurface map[chat.SurfaceKey]*Room
	bySource  map[chat.SurfaceKey][]*Room
}

func (c *Config) buildIndexes() {
	for _, each := range c.Rooms {
		maputil.Set(&c.byName, each.Name, each)
		for _, surface := range each.Surfaces {
			maputil.Set(&c.bySurface, surface, each)
		}
		if from := c.GetMembersFrom(each.Name); from != "" {
			maputil.Set(&c.bySource, from, append(c.bySource[from], each))
		}
	}
}

// GetRoom returns the room with name, or nil.
func (c *Config) GetRoom(name string) *Room { return c.byName[name] }

// GetRoomOfSurface returns the room that is shown on key, or nil.
func (c *Config) GetRoomOfSurface(key chat.SurfaceKey) *Room { return c.bySurface[key] }

// ListRoomsOfSource returns the rooms that take their members from key.
func (c *Config) ListRoomsOfSource(key chat.SurfaceKey) []*Room { return c.bySource[key] }

// ListSourcedRooms returns the rooms that take their members from a channel of app, or of any app if it is empty.
func (c *Config) ListSourcedRooms(app string) (rooms []*Room) {
	for from, sourced := range c.bySource {
		if app == "" || app == from.App() {
			rooms = append(rooms, sourced...)
		}
	}
	return rooms
}

// GetMembersFrom returns the channel that a room takes its members from, or "".
func (c *Config) GetMembersFrom(name string) chat.SurfaceKey {
	return chat.SurfaceKey(c.Policy.Rooms[name].MembersFrom)
}

// IsPrivate reports whether a room is closed to the rest of the team.
func (c *Config) IsPrivate(name string) bool { return c.Policy.Rooms[name].TeamRole == identity.NoRole }

// IsPullApp reports whether app reads the feed for each person instead of getting posts.
func (c *Config) IsPullApp(app string) bool { return slices.Contains(c.PullApps, app) }

// IsInSharedChannel reports whether m was typed where other people can see it.
func (c *Config) IsInSharedChannel(m *chat.Message) bool {
	return m.Channel != "" && !c.IsPullApp(m.App)
}

// GetHistoryReader returns nil if app has no history.
func (c *Config) GetHistoryReader(app string) chat.HistoryReader {
	reader, _ := c.Surfaces[app].(chat.HistoryReader)
	return reader
}
