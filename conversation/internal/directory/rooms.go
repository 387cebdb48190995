package directory

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// A room's data is keyed by its name, which the config can give to a different group of people. The
// stored definition lets the engine detect that, and keep the earlier history from the new members.

const (
	grantPrefix      = "grant/"
	definitionPrefix = "room/"
)

// Grant is the members that a room has taken from a channel. It is immutable once written.
type Grant struct {
	Room string          `json:"room"`
	From chat.SurfaceKey `json:"from"`
	// Accounts is sorted.
	Accounts []identity.Account `json:"accounts"`
	// FailingSince is the time of the first failed read of From since the last successful one.
	FailingSince time.Time `json:"failingSince,omitzero"`
	// Expired reports that Accounts have no access until From is read again.
	Expired bool `json:"expired,omitempty"`
}

func (g *Grant) listActiveAccounts() []identity.Account {
	if g.Expired {
		return nil
	}
	return g.Accounts
}

// GetGrant returns a room's grant. Its From is empty if there is none.
func (c *Cache) GetGrant(room string) *Grant {
	if grant, found := c.grants.Load(room); found {
		return grant.(*Grant)
	}
	return &Grant{}
}

// WriteGrant adds grant to change and applies it at once. Call afterCommit once that is committed.
func (c *Cache) WriteGrant(change *storage.Change, grant Grant) (afterCommit func()) {
	return c.writeRoomRecord(change, grantPrefix+grant.Room, &Record{Grant: &grant})
}

// Definition is what the config last said about a room. It is immutable once written.
type Definition struct {
	Room    string `json:"room"`
	Removed bool   `json:"removed,omitempty"`
	// MembersFrom is the latest channel that the room has taken members from.
	MembersFrom chat.SurfaceKey `json:"membersFrom,omitempty"`
	// Members are the sorted accounts of the listed members.
	Members []identity.Account `json:"members,omitempty"`
	// Surfaces are all those, sorted, on which the room has ever been shown.
	Surfaces   []chat.SurfaceKey `json:"surfaces,omitempty"`
	Boundaries []boundary        `json:"boundaries,omitempty"`
}

// boundary restricts the private entries up to Seq to Readers, the sorted members at that time.
type boundary struct {
	Seq     int64              `json:"seq"`
	Readers []identity.Account `json:"readers"`
}

// isRedefinedBy reports whether config gives the room's name to a different group.
func (d *Definition) isRedefinedBy(config *process.Config) bool {
	from := config.GetMembersFrom(d.Room)
	return d.Removed || d.MembersFrom != "" && from != "" && from != d.MembersFrom
}

// computeNext returns the definition of room under config, without a new boundary, and whether it differs from d.
func (d *Definition) computeNext(config *process.Config, room string) (next Definition, isChanged bool) {
	next = *d
	configured := config.GetRoom(room)
	if next.Removed = configured == nil; next.Removed {
		return next, d.Room != "" && !d.Removed
	}
	next.Room, next.Members, next.MembersFrom = room, nil, cmp.Or(config.GetMembersFrom(room), d.MembersFrom)
	for id := range config.Policy.Rooms[room].Members {
		next.Members = append(append(next.Members, identity.NewListedAccount(id)), config.Policy.People[id].Accounts...)
	}
	next.Members, next.Surfaces = maputil.MergeSorted(next.Members), maputil.MergeSorted(d.Surfaces, configured.Surfaces)
	return next, d.Room == "" || d.Removed || next.MembersFrom != d.MembersFrom ||
		!slices.Equal(next.Members, d.Members) || !slices.Equal(next.Surfaces, d.Surfaces)
}

var noDefinition = &Definition{}

// GetDefinition returns a room's definition. A room with only a grant is defined by that, and one
// with neither has an empty Room.
func (c *Cache) GetDefinition(room string) *Definition {
	if definition, found := c.definitions.Load(room); found {
		return definition.(*Definition)
	}
	if from := c.GetGrant(room).From; from != "" {
		return &Definition{Room: room, MembersFrom: from}
	}
	return noDefinition
}

// ListDefinitions returns the stored definitions, in no order.
func (c *Cache) ListDefinitions() (definitions []*Definition) {
	for _, definition := range c.definitions.Range {
		definitions = append(definitions, definition.(*Definition))
	}
	return definitions
}

// ListChangedRooms returns the rooms whose definition differs from the config.
func (c *Cache) ListChangedRooms() (names []string) {
	config := c.env.GetConfig()
	for _, definition := range c.ListDefinitions() {
		if config.GetRoom(definition.Room) == nil && !definition.Removed {
			names = append(names, definition.Room)
		}
	}
	for _, room := range config.Rooms {
		if _, isChanged := c.GetDefinition(room.Name).computeNext(config, room.Name); isChanged {
			names = append(names, room.Name)
		}
	}
	return names
}

// UpdateDefinition writes room's definition under config to change, if it differs. If config has
// redefined the room, it adds a boundary at lastSeq, and the caller must then empty the room's grant.
func (c *Cache) UpdateDefinition(change *storage.Change, config *process.Config, room string, lastSeq int64) (afterCommit func(), isRedefined bool) {
	previous := c.GetDefinition(room)
	next, isChanged := previous.computeNext(config, room)
	if !isChanged {
		return func() {}, false
	}
	if isRedefined = !next.Removed && previous.isRedefinedBy(config); isRedefined && lastSeq > c.GetBoundarySeq(room) {
		next.Boundaries = c.appendBoundary(previous, lastSeq)
	}
	return c.writeRoomRecord(change, definitionPrefix+room, &Record{Definition: &next}), isRedefined
}

func (c *Cache) appendBoundary(d *Definition, seq int64) []boundary {
	return append(slices.Clone(d.Boundaries), boundary{seq, maputil.MergeSorted(d.Members, c.GetGrant(d.Room).Accounts)})
}

// GetGeneration returns the number of times that room has been redefined.
func (c *Cache) GetGeneration(room string) int { return len(c.GetDefinition(room).Boundaries) }

// GetBoundarySeq returns the Seq of the last entry before room was last redefined, or 0.
func (c *Cache) GetBoundarySeq(room string) int64 {
	if boundaries := c.GetDefinition(room).Boundaries; len(boundaries) > 0 {
		return boundaries[len(boundaries)-1].Seq
	}
	return 0
}

// GetHiddenSeq returns the highest Seq of the private entries in room that were written while the
// name belonged to a group without account's person, or 0.
func (c *Cache) GetHiddenSeq(account identity.Account, room string) int64 {
	definition := c.GetDefinition(room)
	boundaries := definition.Boundaries
	if definition.isRedefinedBy(c.env.GetConfig()) {
		// The lease holder has yet to store the boundary.
		boundaries = c.appendBoundary(definition, math.MaxInt64)
	}
	for _, each := range slices.Backward(boundaries) {
		if !slices.ContainsFunc(c.GetPerson(account).Accounts, func(own identity.Account) bool {
			_, found := slices.BinarySearch(each.Readers, own)
			return found
		}) {
			return each.Seq
		}
	}
	return 0
}

// GetEntryRole returns the one of account's roles that governs the entry at seq in room.
func (c *Cache) GetEntryRole(account identity.Account, room string, isPrivate bool, seq int64) identity.Role {
	if isPrivate && seq <= c.GetHiddenSeq(account, room) {
		return identity.NoRole
	}
	return c.GetRoles(account, room).SelectRole(isPrivate)
}
