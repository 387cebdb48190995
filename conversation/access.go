package conversation

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/room"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// UpdateProfile applies a change of an account's name, email or status on every process.
func (e *Engine) UpdateProfile(ctx context.Context, profile identity.Profile) error {
	if err := input.ValidateIDs(profile.Account, "profile", profile.Email); err != nil {
		return err
	}
	return e.people.UpdateProfile(ctx, profile)
}

// AdmitVisitor lets account use those of rooms in which it has no role, as a visitor: it sees only
// its own conversations and cannot release them. Admissions accumulate.
func (e *Engine) AdmitVisitor(ctx context.Context, account identity.Account, rooms []string) error {
	if err := input.ValidateIDs(account, "visitor", rooms...); err != nil {
		return err
	}
	return e.people.AdmitVisitor(ctx, account, rooms)
}

// GetPerson returns who an account belongs to, after refreshing a stale profile.
func (e *Engine) GetPerson(ctx context.Context, account identity.Account) identity.Person {
	_ = e.people.RefreshProfile(ctx, account) // If the platform can't be asked, the last known profile applies.
	return e.people.GetPerson(account)
}

// FindAccountsByEmail returns the accounts whose stored profile has email, in any letter case.
func (e *Engine) FindAccountsByEmail(email string) []identity.Account {
	return e.people.FindAccountsByEmail(email)
}

// GetRole returns an account's role in a room.
func (e *Engine) GetRole(account identity.Account, room string) identity.Role {
	return e.people.GetRoles(account, room).Current
}

// CheckAudience asks key's platform who can see it now, and returns why its room may not be shown there, or nil.
func (e *Engine) CheckAudience(ctx context.Context, key chat.SurfaceKey) *feed.Pause {
	return audience.CheckOnce(ctx, e.env, e.people, key)
}

// RemoveMember reports that user can no longer see channel. Each room that takes its members from
// that channel revokes the user's access without a platform call, then checks its audience again.
func (e *Engine) RemoveMember(ctx context.Context, app, channel, user string) error {
	key := chat.NewSurfaceKey(app, channel)
	var names []string
	for _, each := range e.env.GetConfig().ListRoomsOfSource(key) {
		names = append(names, each.Name)
	}
	if len(names) > 0 {
		if err := e.rooms.SendControl(ctx, names, &input.Control{Left: identity.NewAccount(app, user), Surface: key}); err != nil {
			return err
		}
	}
	return e.RecheckAudience(ctx, app, channel)
}

// RecheckAudience reports that who can see a channel, or with none any of the app's, may have
// changed. The room checks at once, whichever process serves it.
func (e *Engine) RecheckAudience(ctx context.Context, app, channel string) error {
	if channel != "" && !e.IsChannelServed(app, channel) {
		return nil
	}
	key := chat.NewSurfaceKey(app, channel)
	e.invalidateAudience(key)
	return e.env.Store.Commit(ctx, &storage.Change{Notifications: []storage.Notification{{Kind: storage.NotifyAudience, Subject: string(key)}}})
}

func (e *Engine) invalidateAudience(key chat.SurfaceKey) {
	if e.backfill.RetryDeferredReads(key); key.Channel() == "" {
		e.env.InvalidateAudiences(key.App())
		return
	}
	config := e.env.GetConfig()
	for _, each := range append([]*process.Room{config.GetRoomOfSurface(key)}, config.ListRoomsOfSource(key)...) {
		if each != nil {
			e.rooms.Send(each.Name, func(handler actor.Handler, _ *actor.Tx) { handler.(*room.Room).GetAudience().Invalidate(key) })
		}
	}
}

// refreshAudiences checks the rooms in use, and those that take members from app. The others check before their next post.
func (e *Engine) refreshAudiences(app string) {
	e.rooms.Broadcast(func(handler actor.Handler) { handler.(*room.Room).GetAudience().Refresh() })
	for _, each := range e.env.GetConfig().ListSourcedRooms(app) {
		e.refreshRoomAudience(each.Name)
	}
}

// refreshRoomAudience returns false if another process serves the room.
func (e *Engine) refreshRoomAudience(name string) bool {
	return e.rooms.Send(name, func(handler actor.Handler, _ *actor.Tx) { handler.(*room.Room).GetAudience().Refresh() })
}

// requestGrantRefresh has a room's lease holder read its members_from channel if the last read is
// stale, because reading a feed triggers no audience check. It does not block.
func (e *Engine) requestGrantRefresh(name string) {
	if e.env.GetConfig().GetMembersFrom(name) == "" || !e.env.IsStarted.Load() {
		return
	}
	if last, found := e.grantRefreshTimes.Load(name); found && time.Since(last.(time.Time)) < audience.RecheckInterval {
		return
	}
	if e.grantRefreshTimes.Store(name, time.Now()); !e.refreshRoomAudience(name) {
		go e.env.PublishNotification(e.env.Ctx, storage.Notification{Kind: storage.NotifyMembers, Subject: name})
	}
}
