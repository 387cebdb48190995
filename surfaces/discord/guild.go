package discord

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bwmarrin/discordgo"
	"golang.org/x/sync/singleflight"

	"github.com/roomgate/roomgate/conversation/chat"
)

// guildCacheTTL limits how long a cache is updated from events alone, because Discord may drop an
// event.
const guildCacheTTL = 5 * time.Minute

// guild is an immutable snapshot of the guild's owner, roles and channels.
type guild struct {
	id, name, ownerID string
	roles             map[string]wireRole
	channels          map[string]wireChannel
	// teamRoleIDs holds the resolved team_roles. teamRoleErrors has a message for each unresolved entry.
	teamRoleIDs    map[string]bool
	teamRoleErrors []string
	readAt         time.Time
	refreshGroup   *singleflight.Group
}

func (a *app) newGuild(wire wireGuild) *guild {
	g := &guild{
		id: wire.ID, name: wire.Name, ownerID: wire.OwnerID, readAt: time.Now(), refreshGroup: &singleflight.Group{},
		roles: map[string]wireRole{}, channels: map[string]wireChannel{},
	}
	for _, role := range wire.Roles {
		g.roles[role.ID] = role
	}
	for _, channel := range wire.Channels {
		g.channels[channel.ID] = channel
	}
	g.resolveTeamRoles(a.settings.TeamRoles)
	return g
}

// resolveTeamRoles resolves team_roles to role IDs. An ambiguous name matches no role; otherwise
// creating a second role named "Staff" would grant membership.
func (g *guild) resolveTeamRoles(input []string) {
	g.teamRoleIDs, g.teamRoleErrors = map[string]bool{}, nil
	for _, entry := range input {
		name := normalizeRoleName(entry)
		var matches []string
		for id, role := range g.roles {
			if id == name || strings.EqualFold(normalizeRoleName(role.Name), name) {
				matches = append(matches, id)
			}
		}
		switch {
		case strings.EqualFold(name, "everyone"):
			g.teamRoleIDs[g.id] = true
		case slices.Contains(matches, name):
			g.teamRoleIDs[name] = true
		case len(matches) == 1:
			g.teamRoleIDs[matches[0]] = true
		case len(matches) == 0:
			g.teamRoleErrors = append(g.teamRoleErrors, fmt.Sprintf("the server has no role %q", name))
		default:
			slices.Sort(matches)
			g.teamRoleErrors = append(g.teamRoleErrors, fmt.Sprintf("several roles are named %q: %s", name, strings.Join(matches, ", ")))
		}
	}
}

// guildCache holds the latest guild snapshot.
type guildCache struct {
	mu      sync.RWMutex
	current *guild
	// isLive reports that gateway events are updating the snapshot.
	isLive bool
}

// getSnapshot returns the latest snapshot regardless of its age, or nil if there is none.
func (c *guildCache) getSnapshot() (g *guild, isLive bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.current, c.isLive
}

func (c *guildCache) setLive(isLive bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isLive = isLive
}

// replaceSnapshot stores the result of change, and returns the previous and new snapshots.
func (c *guildCache) replaceSnapshot(change func(old *guild) *guild) (before, after *guild) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, c.current = c.current, change(c.current)
	return before, c.current
}

// editGuild applies edit to a copy of the snapshot and stores the copy.
func (a *app) editGuild(edit func(*guild)) (before, after *guild) {
	return a.guildCache.replaceSnapshot(func(old *guild) *guild {
		g := *old
		g.roles, g.channels, g.refreshGroup = maps.Clone(old.roles), maps.Clone(old.channels), &singleflight.Group{}
		edit(&g)
		g.resolveTeamRoles(a.settings.TeamRoles)
		return &g
	})
}

// getGuild returns the cached snapshot if it is live and within guildCacheTTL, and otherwise fetches
// one.
func (a *app) getGuild(ctx context.Context) (*guild, error) {
	cached, isLive := a.guildCache.getSnapshot()
	if !isLive {
		return a.fetchGuild(ctx, cached)
	}
	if time.Since(cached.readAt) < guildCacheTTL {
		return cached, nil
	}
	// The snapshot expires for all rooms at the same time, so they share one fetch.
	select {
	case result := <-cached.refreshGroup.DoChan("", func() (any, error) { return a.fetchGuild(context.WithoutCancel(ctx), cached) }):
		return result.Val.(*guild), result.Err
	case <-ctx.Done():
		return nil, chat.NewError(chat.Unavailable, ctx.Err())
	}
}

func (a *app) fetchGuild(ctx context.Context, cached *guild) (*guild, error) {
	var wire wireGuild
	if err := a.rest.getJSON(ctx, "/guilds/"+a.guildID, &wire); err != nil {
		return nil, err
	}
	if err := a.rest.getJSON(ctx, "/guilds/"+a.guildID+"/channels", &wire.Channels); err != nil {
		return nil, err
	}
	fetched := a.newGuild(wire)
	a.guildCache.replaceSnapshot(func(current *guild) *guild {
		if current != cached {
			// An event arrived during the fetch, and may be newer than the response.
			return current
		}
		return fetched
	})
	return fetched, nil
}

// getChannel returns a channel or thread of g. It fails if the bot cannot view it.
func (a *app) getChannel(ctx context.Context, g *guild, id string) (wireChannel, error) {
	channel, cached := g.channels[id]
	if !cached {
		if err := a.rest.getJSON(ctx, "/channels/"+id, &channel); err != nil {
			return channel, err
		}
		if channel.GuildID != g.id {
			return channel, chat.NewError(chat.ChannelUnavailable, fmt.Errorf("channel %s is not in server %s", id, g.id))
		}
	}
	if channel.Flags&channelIsHidden != 0 {
		return channel, chat.NewError(chat.ChannelUnavailable, fmt.Errorf("the bot can't view channel %s", id))
	}
	return channel, nil
}

// thread is an entry of the thread cache.
type thread struct {
	parentID             string
	isPrivate, isDeleted bool
}

func (a *app) cacheThread(wire wireChannel) {
	a.threads.Add(wire.ID, thread{parentID: wire.ParentID, isPrivate: wire.Type == discordgo.ChannelTypeGuildPrivateThread})
}

// lookUpThread fetches and caches thread id if it is not cached, as for an archived thread. It returns
// nil if the thread does not exist.
func (a *app) lookUpThread(ctx context.Context, id string) error {
	if a.threads.Contains(id) {
		return nil
	}
	var wire wireChannel
	err := a.rest.getJSON(ctx, "/channels/"+id, &wire)
	if err == nil && isThread(wire.Type) {
		a.cacheThread(wire)
	}
	if isPermanent(err) {
		return nil
	}
	return err
}
