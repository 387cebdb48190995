package directory

import (
	"context"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/identity"
)

// A visitor has no role, so every access check denies it unless the check calls IsVisitor.

const (
	visitorPrefix            = "visitor/"
	admissionRefreshInterval = 24 * time.Hour
	// admissionTTL is how long an admission is kept after its last use. The conversations remain.
	admissionTTL = 30 * 24 * time.Hour
)

type admission struct {
	Account identity.Account `json:"account"`
	// Rooms is sorted.
	Rooms []string `json:"rooms"`
	// AdmittedAt is rewritten at most once in admissionRefreshInterval.
	AdmittedAt time.Time `json:"admittedAt"`
}

// AdmitVisitor adds those of rooms that are configured to account's admission.
func (c *Cache) AdmitVisitor(ctx context.Context, account identity.Account, rooms []string) error {
	c.admissionMu.Lock()
	defer c.admissionMu.Unlock()
	id, admitted := visitorPrefix+string(account), c.ListVisitorRooms(account)
	rooms = slices.DeleteFunc(slices.Clone(rooms), func(name string) bool { return c.env.GetConfig().GetRoom(name) == nil })
	rooms = maputil.MergeSorted(rooms, admitted)
	if stored := c.getRecord(id).Visitor; len(rooms) == 0 || stored != nil && slices.Equal(rooms, admitted) && time.Since(stored.AdmittedAt) < admissionRefreshInterval {
		return nil
	}
	return c.commitRecords(ctx, map[string]*Record{id: {Visitor: &admission{account, rooms, time.Now()}}})
}

// CanRequest reports whether account may send requests to room's agents.
func (c *Cache) CanRequest(account identity.Account, room string) bool {
	return c.GetRoles(account, room).Current >= identity.Editor || c.IsVisitor(account, room)
}
