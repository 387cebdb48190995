package discord

import (
	"sync"

	"github.com/bwmarrin/discordgo"
)

// viewerIndex holds the users that GetAudience has reported for each private channel or thread, who
// may therefore be members of a room. Discord's events rarely name the users who lose access to a
// channel, so the listener evaluates these users after each event, without a platform call. The index
// persists across gateway sessions.
type viewerIndex struct {
	mu   sync.Mutex
	sets map[string]*viewerSet
}

type viewerSet struct {
	// permissionChannelID is the channel whose overwrites apply: the parent, for a thread.
	permissionChannelID string
	// threadMemberIDs is nil except for a private thread.
	threadMemberIDs map[string]bool
	rolesByUser     map[string][]string
}

// addViewers keeps earlier viewers, since the engine may discard the audience that omits them.
func (x *viewerIndex) addViewers(channelID string, current channelView, rolesByUser map[string][]string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if previous := x.sets[channelID]; previous != nil {
		for user, roles := range previous.rolesByUser {
			if _, isCurrent := rolesByUser[user]; !isCurrent {
				rolesByUser[user] = roles
			}
		}
	}
	x.sets[channelID] = &viewerSet{permissionChannelID: current.channelID, threadMemberIDs: current.threadMemberIDs, rolesByUser: rolesByUser}
}

// updateSet calls update with the viewers of channelID, and reports whether the index has them.
func (x *viewerIndex) updateSet(channelID string, update func(*viewerSet)) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	set := x.sets[channelID]
	if set != nil {
		update(set)
	}
	return set != nil
}

// buildView returns the view of the set's channel in g. Nobody can see a channel that g lacks.
func (s *viewerSet) buildView(g *guild) channelView {
	channel, exists := g.channels[s.permissionChannelID]
	if !exists {
		g = &guild{}
	}
	return channelView{channelPermissions: g.getChannelPermissions(channel), threadMemberIDs: s.threadMemberIDs}
}

// isViewer reports whether GetAudience would count user as a member of v's channel.
func (a *app) isViewer(v channelView, user string, roles []string) bool {
	isGranted, isAdmin := v.checkAccess(user, roles)
	return isGranted || (isAdmin && !a.settings.AdminsMaySee)
}

func (l *listener) removeViewer(channelID string, set *viewerSet, user string) {
	delete(set.rolesByUser, user)
	l.changes.enqueueRemoval(channelID, user)
}

// removeLostViewers reports each viewer who has no access in g. A permissionChannelID other than
// anyChannel restricts it to that channel and its threads.
func (l *listener) removeLostViewers(g *guild, permissionChannelID string) {
	l.viewers.mu.Lock()
	defer l.viewers.mu.Unlock()
	for channelID, set := range l.viewers.sets {
		if permissionChannelID != anyChannel && permissionChannelID != set.permissionChannelID {
			continue
		}
		current := set.buildView(g)
		for user, roles := range set.rolesByUser {
			if !l.isViewer(current, user, roles) {
				l.removeViewer(channelID, set, user)
			}
		}
	}
}

// removeLostOverwrites covers a channel whose audience this process has not read. It reports each
// user whose own overwrite no longer gives access. If a role still does, the recheck restores it.
func (l *listener) removeLostOverwrites(before, after *guild, channelID string) {
	if l.viewers.updateSet(channelID, func(*viewerSet) {}) || !l.env.Engine.IsChannelServed(l.name, channelID) {
		return
	}
	current := (&viewerSet{permissionChannelID: channelID}).buildView(after)
	for user, overwrite := range before.getChannelPermissions(before.channels[channelID]).members {
		if overwrite.Allow&discordgo.PermissionViewChannel != 0 && !l.isViewer(current, user, nil) {
			l.changes.enqueueRemoval(channelID, user)
		}
	}
}

// removeMemberAccess reports the channels that m lost by a change of roles or by leaving the server.
// previous is nil if the member list does not have m.
func (l *listener) removeMemberAccess(g *guild, previous *member, m member, hasLeft bool) {
	checkChannel := func(channelID string) {
		if !l.env.Engine.IsChannelServed(l.name, channelID) {
			return
		}
		isIndexed := l.viewers.updateSet(channelID, func(set *viewerSet) {
			if _, wasViewer := set.rolesByUser[m.id]; !wasViewer {
				return
			}
			set.rolesByUser[m.id] = m.roles
			if hasLeft || !l.isViewer(set.buildView(g), m.id, m.roles) {
				l.removeViewer(channelID, set, m.id)
			}
		})
		if isIndexed {
			return
		}
		// Without its audience, a thread's permissions are unknown.
		channel, isChannel := g.channels[channelID]
		current := channelView{channelPermissions: g.getChannelPermissions(channel)}
		wasViewer := previous == nil || !isChannel || l.isViewer(current, m.id, previous.roles)
		if wasViewer && (hasLeft || isChannel && !l.isViewer(current, m.id, m.roles)) {
			l.changes.enqueueRemoval(channelID, m.id)
		}
	}
	for channelID := range g.channels {
		checkChannel(channelID)
	}
	for threadID := range l.audienceThreadIDs.Range {
		checkChannel(threadID.(string))
	}
}

// removeThreadViewers reports who lost a thread by its deletion, or by being among removedIDs.
func (l *listener) removeThreadViewers(threadID string, removedIDs []string, isDeleted bool) {
	g, _ := l.guildCache.getSnapshot()
	isIndexed := l.viewers.updateSet(threadID, func(set *viewerSet) {
		for _, user := range removedIDs {
			delete(set.threadMemberIDs, user)
		}
		current := set.buildView(g)
		for user, roles := range set.rolesByUser {
			if isDeleted || !l.isViewer(current, user, roles) {
				l.removeViewer(threadID, set, user)
			}
		}
	})
	if !isIndexed {
		for _, user := range removedIDs {
			l.changes.enqueueRemoval(threadID, user)
		}
	}
}
