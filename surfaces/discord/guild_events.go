package discord

import (
	"maps"
	"slices"
	"time"

	"github.com/roomgate/roomgate/identity"
)

// handleGuildEvent applies event to the caches, and enqueues a recheck of each audience that it may
// affect.
func (l *listener) handleGuildEvent(event string, data []byte) error {
	switch event {
	case "GUILD_CREATE", "GUILD_UPDATE", "GUILD_DELETE":
		return decodeEvent(data, func(wire *wireGuild) {
			if wire.ID == l.guildID {
				l.handleGuildChange(event, wire)
			}
		})
	case "GUILD_ROLE_CREATE", "GUILD_ROLE_UPDATE", "GUILD_ROLE_DELETE":
		return decodeEvent(data, func(wire *struct {
			GuildID string   `json:"guild_id"`
			Role    wireRole `json:"role"`
			Deleted string   `json:"role_id"`
		}) {
			if l.isTrackedGuild(wire.GuildID) {
				l.handleRoleChange(l.editGuild(func(g *guild) {
					if delete(g.roles, wire.Deleted); wire.Deleted == "" {
						g.roles[wire.Role.ID] = wire.Role
					}
				}))
			}
		})
	case "GUILD_MEMBER_ADD", "GUILD_MEMBER_UPDATE", "GUILD_MEMBER_REMOVE":
		return decodeEvent(data, func(wire *struct {
			wireMember
			GuildID string `json:"guild_id"`
		}) {
			if l.isTrackedGuild(wire.GuildID) {
				l.handleMemberChange(event, l.newMember(wire.wireMember))
			}
		})
	case "CHANNEL_CREATE", "CHANNEL_UPDATE", "CHANNEL_DELETE":
		return decodeEvent(data, func(wire *wireChannel) {
			if l.isTrackedGuild(wire.GuildID) {
				l.handleChannelChange(*wire, event == "CHANNEL_DELETE")
			}
		})
	case "THREAD_CREATE", "THREAD_UPDATE", "THREAD_DELETE", "THREAD_MEMBERS_UPDATE":
		return decodeEvent(data, func(wire *wireChannel) {
			if l.isTrackedGuild(wire.GuildID) {
				l.handleThreadChange(event, *wire)
			}
		})
	case "THREAD_LIST_SYNC":
		return decodeEvent(data, func(wire *struct {
			GuildID string        `json:"guild_id"`
			Threads []wireChannel `json:"threads"`
		}) {
			if l.isTrackedGuild(wire.GuildID) {
				for _, thread := range wire.Threads {
					l.handleThreadChange(event, thread)
				}
			}
		})
	}
	return nil
}

func (l *listener) isTrackedGuild(guildID string) bool {
	return l.isGuildAvailable && guildID == l.guildID
}

func (l *listener) handleGuildChange(event string, wire *wireGuild) {
	switch {
	case event == "GUILD_DELETE" || wire.Unavailable:
		if !wire.Unavailable {
			l.logMissingGuild()
			l.removeLostViewers(&guild{}, anyChannel)
		}
		l.isGuildAvailable = false
		l.members.resetCache(false)
		l.setReceiving(false)
		l.changes.enqueueRecheck(anyChannel)
	case event == "GUILD_CREATE":
		_, g := l.guildCache.replaceSnapshot(func(*guild) *guild { return l.newGuild(*wire) })
		for _, thread := range wire.Threads {
			l.cacheThread(thread)
		}
		l.logTeamRoleErrors(g)
		l.removeLostViewers(g, anyChannel)
		l.isGuildAvailable = true
		l.members.resetCache(true)
		l.setReceiving(false)
		l.setReceiving(true)
	case l.isGuildAvailable:
		_, g := l.editGuild(func(g *guild) { g.name, g.ownerID = wire.Name, wire.OwnerID })
		l.removeLostViewers(g, anyChannel)
		l.changes.enqueueRecheck(anyChannel)
	}
}

func (l *listener) logTeamRoleErrors(g *guild) {
	for _, message := range g.teamRoleErrors {
		l.log.Warn("an entry of team_roles grants nothing", "cause", message)
	}
}

// handleRoleChange also reports each member whose account status changed, because Discord sends no
// member events for a role change.
func (l *listener) handleRoleChange(before, after *guild) {
	if !maps.Equal(before.teamRoleIDs, after.teamRoleIDs) {
		l.logTeamRoleErrors(after)
		l.members.visitCachedMembers(func(m member) {
			if profile := after.buildProfile(m); profile != before.buildProfile(m) {
				l.changes.enqueueProfile(profile)
			}
		})
	}
	l.removeLostViewers(after, anyChannel)
	l.changes.enqueueRecheck(anyChannel)
}

func (l *listener) handleMemberChange(event string, m member) {
	g, _ := l.guildCache.getSnapshot()
	updated, profile := &m, g.buildProfile(m)
	if event == "GUILD_MEMBER_REMOVE" {
		updated, profile = nil, identity.Profile{Account: m.account, Name: m.name}
	}
	before, known := l.members.setMember(m.id, updated)
	sameProfile := known && g.buildProfile(before) == profile
	if !sameProfile && !m.isBot {
		l.changes.enqueueProfile(profile)
	}
	switch hasLeft := updated == nil; {
	case m.isBot || event == "GUILD_MEMBER_ADD":
	case !known:
		l.removeMemberAccess(g, nil, m, hasLeft)
	case hasLeft || !slices.Equal(before.roles, m.roles):
		l.removeMemberAccess(g, &before, m, hasLeft)
	}
	switch {
	case sameProfile && slices.Equal(before.roles, m.roles):
	case !known && event != "GUILD_MEMBER_ADD":
		l.changes.enqueueRecheck(anyChannel)
	default:
		// Member events are frequent in a large guild, so recheck only the channels that this member can
		// or could view.
		for id, channel := range g.channels {
			if !l.env.Engine.IsChannelServed(l.name, id) {
				continue
			}
			if permissions := g.getChannelPermissions(channel); permissions.computeEffective(before) != 0 || permissions.computeEffective(m) != 0 {
				l.changes.enqueueRecheck(id)
			}
		}
		l.recheckThreads()
	}
}

func (l *listener) handleChannelChange(wire wireChannel, deleted bool) {
	before, after := l.editGuild(func(g *guild) {
		if delete(g.channels, wire.ID); !deleted {
			g.channels[wire.ID] = wire
		}
	})
	l.removeLostViewers(after, wire.ID)
	l.removeLostOverwrites(before, after, wire.ID)
	l.changes.enqueueRecheck(wire.ID)
	l.recheckThreads()
}

// recheckThreads enqueues a recheck of each thread whose audience a room uses.
func (l *listener) recheckThreads() {
	for id := range l.audienceThreadIDs.Range {
		l.changes.enqueueRecheck(id.(string))
	}
}

// invalidateCaches is called after an undecodable event, which may have changed any cached value.
func (l *listener) invalidateCaches() {
	if l.isGuildAvailable {
		l.editGuild(func(g *guild) { g.readAt = time.Time{} })
		l.members.resetCache(true)
		l.changes.enqueueRecheck(anyChannel)
	}
}

func (l *listener) handleThreadChange(event string, wire wireChannel) {
	if event == "THREAD_UPDATE" || event == "THREAD_LIST_SYNC" {
		l.activeThreads.clearCache()
	}
	switch event {
	case "THREAD_MEMBERS_UPDATE":
	case "THREAD_DELETE":
		l.threads.Add(wire.ID, thread{parentID: wire.ParentID, isDeleted: true})
	default:
		l.cacheThread(wire)
	}
	if l.env.Engine.IsChannelServed(l.name, wire.ID) {
		l.removeThreadViewers(wire.ID, wire.RemovedMemberIDs, event == "THREAD_DELETE")
		l.changes.enqueueRecheck(wire.ID)
	}
}
