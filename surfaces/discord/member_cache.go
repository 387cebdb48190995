package discord

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

const (
	membersPerPage = 1000
	// largeListTTL is how long a multi-page member list is valid without events, so that doctor fetches
	// it once for all channels.
	largeListTTL = time.Minute
	listTimeout  = 15 * time.Minute
)

type member struct {
	id, name string
	account  identity.Account
	roles    []string
	isBot    bool
	// isProvisional reports a member who has not passed membership screening, or a voice-only guest.
	isProvisional bool
}

func (a *app) newMember(wire wireMember) member {
	return member{
		id: wire.User.ID, account: identity.NewAccount(a.name, wire.User.ID), name: cmp.Or(wire.Nick, wire.User.getDisplayName()),
		roles: wire.Roles, isBot: wire.User.Bot, isProvisional: wire.Pending || wire.Flags&memberIsVoiceGuest != 0,
	}
}

func (a *app) listMembers(ctx context.Context) (map[string]member, error) {
	members := map[string]member{}
	err := a.rest.visitPages(ctx, "/guilds/"+a.guildID+"/members?", membersPerPage, func(wire wireMember) string {
		members[wire.User.ID] = a.newMember(wire)
		return wire.User.ID
	})
	if err != nil {
		return nil, fmt.Errorf("listing the server's members, which needs the Server Members intent: %w", err)
	}
	return members, nil
}

// memberCache is the guild's member list. It is fetched page by page, then updated from events.
type memberCache struct {
	listMembers func(context.Context) (map[string]member, error)

	mu      sync.RWMutex
	members map[string]member
	readAt  time.Time
	fetch   *memberFetch
	// inSession reports that every event of the session has been or will be received; isConnected, that
	// events are arriving now; isReadInSession, that members was fetched during the session.
	inSession, isConnected, isReadInSession bool
}

// memberFetch is one fetch of all pages of the member list.
type memberFetch struct {
	done chan struct{}
	err  error
	// changes holds the member events received during the fetch. A nil value is a member who left.
	changes map[string]*member
	cancel  context.CancelFunc
}

// resetCache clears the list when a session starts or ends, because events between sessions are lost.
func (c *memberCache) resetCache(inSession bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetch != nil {
		c.fetch.cancel()
	}
	c.members, c.fetch, c.inSession, c.isConnected, c.isReadInSession = nil, nil, inSession, inSession, false
}

func (c *memberCache) setConnected(connected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isConnected = connected
}

// setMember applies a member event, and returns the previous value.
func (c *memberCache) setMember(id string, updated *member) (before member, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetch != nil {
		c.fetch.changes[id] = updated
	}
	if c.members != nil {
		before, known = c.members[id]
		applyMemberChange(c.members, id, updated)
	}
	return before, known
}

func applyMemberChange(members map[string]member, id string, updated *member) {
	if updated == nil {
		delete(members, id)
	} else {
		members[id] = *updated
	}
}

// findMember returns a cached member. It reports false unless events are updating the cache and it is
// within guildCacheTTL.
func (c *memberCache) findMember(id string) (member, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	m, found := c.members[id]
	return m, found && c.isReadInSession && c.isConnected && time.Since(c.readAt) < guildCacheTTL
}

// visitCachedMembers calls visit for each cached member, and reports whether a list is cached.
func (c *memberCache) visitCachedMembers(visit func(member)) (listed bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, m := range c.members {
		visit(m)
	}
	return c.members != nil
}

// visitMembers calls visit for each member, after fetching the list if it is stale.
func (c *memberCache) visitMembers(ctx context.Context, visit func(member)) error {
	for {
		if pending := c.refreshIfStale(); pending != nil {
			select {
			case <-pending.done:
			case <-ctx.Done():
				return chat.NewError(chat.Unavailable, fmt.Errorf("still listing the server's members: %w", ctx.Err()))
			}
			if pending.err != nil {
				return pending.err
			}
		}
		if c.visitCachedMembers(visit) {
			return nil
		}
	}
}

// refreshIfStale starts a fetch if the list is stale, and returns it if the caller must wait for it.
// The fetch has its own context, because for a large guild it exceeds any caller's timeout.
func (c *memberCache) refreshIfStale() *memberFetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	age, isLarge, isLive := time.Since(c.readAt), len(c.members) >= membersPerPage, c.isReadInSession && c.isConnected
	if (isLive && age < guildCacheTTL) || (isLarge && age < largeListTTL) {
		return nil
	}
	if c.fetch == nil {
		ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
		c.fetch = &memberFetch{done: make(chan struct{}), changes: map[string]*member{}, cancel: cancel}
		go c.fetchMembers(ctx, c.fetch)
	}
	if isLive && isLarge {
		return nil
	}
	return c.fetch
}

func (c *memberCache) fetchMembers(ctx context.Context, fetch *memberFetch) {
	defer close(fetch.done)
	defer fetch.cancel()
	members, err := c.listMembers(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetch != fetch {
		return
	}
	c.fetch, fetch.err = nil, err
	if err != nil {
		c.isReadInSession = false
		return
	}
	for id, updated := range fetch.changes {
		applyMemberChange(members, id, updated)
	}
	c.members, c.readAt, c.isReadInSession = members, time.Now(), c.inSession
}
