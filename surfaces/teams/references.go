package teams

import (
	"cmp"
	"context"
	"strings"

	"github.com/infracloudio/msbotbuilder-go/schema"

	"github.com/roomgate/roomgate/surfaces"
)

const (
	// valuesPrefix starts every key in [storage.KeyValueStore]. The app id and tenant id follow it.
	valuesPrefix      = "teams/"
	contactsPrefix    = "person/"
	objectIDsPrefix   = "object/"
	chatThreadsPrefix = "thread/"
)

// contact holds the ids needed to post to a user.
type contact struct {
	// ID is the user's "29:" id, which is specific to this bot.
	ID string `json:"id,omitempty"`
	// RosterID is the id of a conversation whose roster listed the user.
	RosterID string `json:"seenIn,omitempty"`
	// ChatID is the id of the user's 1:1 conversation with the bot.
	ChatID string `json:"chat,omitempty"`
	// IsRemoved reports that the user was removed from a roster after their last activity.
	IsRemoved bool `json:"removed,omitempty"`
}

// requiresRoster reports whether the person was seen in a team. Only a team's roster then shows
// that the account is active: their 1:1 chat lists them even after deactivation.
func (c contact) requiresRoster() bool { return c.RosterID != "" && c.RosterID != c.ChatID }

// referenceStore holds the ids that arrive in activities and that every process needs later.
type referenceStore struct {
	prefix string
	// serviceURL has one entry, under the empty key.
	serviceURL cachedStore[string]
	// teams maps the id of each team that has the app to its details.
	teams        cachedStore[teamDetails]
	channelTeams cachedStore[string]
	contacts     cachedStore[contact]
	objectIDs    cachedStore[string]
}

func newReferenceStore(env surfaces.Env, prefix string) *referenceStore {
	return &referenceStore{
		prefix:       prefix,
		serviceURL:   newCachedStore[string](env, prefix+"service"),
		teams:        newCachedStore[teamDetails](env, prefix+"team/"),
		channelTeams: newCachedStore[string](env, prefix+"channel/"),
		contacts:     newCachedStore[contact](env, prefix+contactsPrefix),
		objectIDs:    newCachedStore[string](env, prefix+objectIDsPrefix),
	}
}

// resolveObjectID returns the object id in account, else the one stored for its "29:" id, else "".
func (r *referenceStore) resolveObjectID(ctx context.Context, account schema.ChannelAccount) (string, error) {
	if account.AadObjectID != "" {
		return strings.ToLower(account.AadObjectID), nil
	}
	return r.objectIDs.getValue(ctx, account.ID)
}

func (r *referenceStore) storeTeam(ctx context.Context, team teamDetails) error {
	_, err := r.teams.updateValue(ctx, team.ID, func(old teamDetails) teamDetails {
		return teamDetails{ID: team.ID, GroupID: cmp.Or(team.GroupID, old.GroupID)}
	})
	return err
}

// updateContact never creates a contact, so that a lookup cannot restore one that was erased.
func (r *referenceStore) updateContact(ctx context.Context, user string, modify func(*contact)) error {
	_, err := r.contacts.updateValue(ctx, user, func(stored contact) contact {
		if stored != (contact{}) {
			modify(&stored)
		}
		return stored
	})
	return err
}

// storeContact merges observed into the contact of user. It keeps the first channel as RosterID, so that messages
// in alternating channels cause no writes.
func (r *referenceStore) storeContact(ctx context.Context, user string, observed contact) error {
	changed, err := r.contacts.updateValue(ctx, user, func(old contact) contact {
		if old.IsRemoved || !old.requiresRoster() && (observed.RosterID != "" || observed.ChatID != old.ChatID) {
			old.RosterID = ""
		}
		return contact{ID: cmp.Or(observed.ID, old.ID), RosterID: cmp.Or(old.RosterID, observed.RosterID), ChatID: cmp.Or(observed.ChatID, old.ChatID)}
	})
	if changed && observed.ID != "" && observed.ID != user {
		_, err = r.objectIDs.setValue(ctx, observed.ID, user)
	}
	return err
}
