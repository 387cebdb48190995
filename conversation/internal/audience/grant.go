package audience

import (
	"cmp"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/identity"
)

const grantErrorKey = "members_from"

func (c *Checker) getSource() chat.SurfaceKey { return c.tx.Config.GetMembersFrom(c.tx.Name) }

// EnsureMembersCurrent reports whether the room's members_from channel, if any, has a valid check.
// If not, it starts one, after which the room's inputs are tried again.
func (c *Checker) EnsureMembersCurrent() bool {
	source := c.getSource()
	if source == "" || c.isValid(c.getCheck(source)) {
		return true
	}
	c.startCheck(c.getCheck(source))
	return false
}

// IsRoleKnown reports whether account's role is current. If not, t waits until it is.
func (c *Checker) IsRoleKnown(account identity.Account, t *actor.Task) bool {
	if c.EnsureMembersCurrent() && !c.HasExpiredGrant(account) {
		return true
	}
	c.tx.Tasks.WaitFor(formatWaitKey(c.getSource()), t)
	return false
}

func (c *Checker) isGrantFailing() bool {
	grant := c.people.GetGrant(c.tx.Name)
	return !grant.FailingSince.IsZero() && grant.From == c.getSource()
}

// HasExpiredGrant reports whether account has no role only because the room's grant has expired.
// Its messages and private posts then wait, so that an outage of the platform loses nothing.
func (c *Checker) HasExpiredGrant(account identity.Account) bool {
	grant := c.people.GetGrant(c.tx.Name)
	if !grant.Expired || !c.isGrantFailing() || c.people.GetRoles(account, c.tx.Name).Current != identity.NoRole {
		return false
	}
	person := c.people.GetPerson(account)
	return !person.Blocked && slices.ContainsFunc(person.Accounts, func(each identity.Account) bool { return slices.Contains(grant.Accounts, each) })
}

// RevokeGrant ends the access that the channel from gave account.
func (c *Checker) RevokeGrant(from chat.SurfaceKey, account identity.Account) {
	grant := *c.people.GetGrant(c.tx.Name)
	if index := slices.Index(grant.Accounts, account); index >= 0 && grant.From == from {
		grant.Accounts = slices.Delete(slices.Clone(grant.Accounts), index, index+1)
		c.writeGrant(grant)
		// A read in flight may still list the account, and the account may have rejoined.
		c.Invalidate(from)
	}
}

// UpdateDefinition stores the room's definition, and reports whether the config has given the
// room's name to a different group.
func (c *Checker) UpdateDefinition() bool {
	afterCommit, isRedefined := c.people.UpdateDefinition(&c.tx.Change, c.tx.Config, c.tx.Name, c.tx.GetLastSeq())
	if c.tx.RunAfterCommit(afterCommit); isRedefined {
		c.writeGrant(directory.Grant{Room: c.tx.Name})
	}
	return isRedefined
}

// writeGrant applies grant at once, and invalidates the checks that used the previous one.
func (c *Checker) writeGrant(grant directory.Grant) {
	c.tx.RunAfterCommit(c.people.WriteGrant(&c.tx.Change, grant))
	for key, ch := range c.checks {
		if key != grant.From {
			ch.epoch = -1
		}
	}
}

// updateGrant grants the room to the full members of from. A channel that can't be read, or is shared
// outside the team, is retried, and its grant expires after checkTTL.
func (c *Checker) updateGrant(from chat.SurfaceKey, s snapshot) {
	previous, next := c.people.GetGrant(c.tx.Name), directory.Grant{Room: c.tx.Name, From: from}
	if previous.From == from {
		next.Accounts, next.FailingSince = previous.Accounts, previous.FailingSince
	}
	if s.err == nil && s.visibility != chat.VisibilityExternal {
		next.Accounts, next.FailingSince = s.listGrantees(next.Accounts), time.Time{}
		c.tx.Errors.Clear(grantErrorKey)
	} else {
		next.FailingSince = cmp.Or(next.FailingSince, c.tx.Now)
		next.Expired = c.tx.Now.Sub(next.FailingSince) >= checkTTL
		reason := "The channel is shared with another organisation."
		if s.err != nil {
			reason = "The channel can't be read: " + s.err.Error() + "."
		}
		c.tx.Errors.Set(grantErrorKey, "members_from "+string(from), reason+" After 5 minutes of this, it gives nobody access.")
	}
	if previous.From != from || previous.Expired != next.Expired || !previous.FailingSince.Equal(next.FailingSince) || !slices.Equal(previous.Accounts, next.Accounts) {
		c.writeGrant(next)
	}
}
