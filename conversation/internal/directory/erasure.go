package directory

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// HasRecords reports whether EraseRecords would remove anything of account.
func (c *Cache) HasRecords(account identity.Account) bool {
	profile := c.getRecord(profilePrefix + string(account)).Profile
	return profile != nil && profile.Name+profile.Email != "" || len(c.ListLinks(account))+len(c.ListVisitorRooms(account)) > 0
}

// EraseRecords removes the profiles, links and admissions of accounts, and notifies every process.
func (c *Cache) EraseRecords(ctx context.Context, accounts []identity.Account) error {
	records := map[string]*Record{}
	for _, account := range accounts {
		id := profilePrefix + string(account)
		records[id], records[visitorPrefix+string(account)] = nil, nil
		// Without its status, the access of a listed person who is deactivated or a guest would widen.
		if profile := c.getRecord(id).Profile; profile != nil && c.GetPerson(account).IsListed() &&
			(profile.Status == identity.Deactivated || profile.Status == identity.Guest) {
			records[id] = &Record{Profile: new(c.minimizeProfile(*profile))}
		}
		for _, other := range c.ListLinks(account) {
			records[formatLinkID(account, other)] = nil
		}
	}
	return c.commitRecords(ctx, records, storage.Notification{Kind: storage.NotifyErasure})
}

// minimizeProfile keeps what access depends on: the status, and an email that the config has too.
func (c *Cache) minimizeProfile(profile identity.Profile) identity.Profile {
	minimal := identity.Profile{Account: profile.Account, Status: profile.Status}
	if listed := c.env.GetConfig().Policy.People[c.GetPerson(profile.Account).ID]; strings.EqualFold(listed.Email, profile.Email) {
		minimal.Email = profile.Email
	}
	return minimal
}

// PruneRecords removes expired admissions, and minimizes the profiles that were last written before
// keepFrom and whose accounts have no entry.
func (c *Cache) PruneRecords(ctx context.Context, keepFrom time.Time) error {
	stored, err := c.env.Store.ListRecords(ctx, storage.Directory, storage.Match{})
	var actors []identity.Account
	if err == nil && !keepFrom.IsZero() {
		actors, err = c.env.Store.ListActors(ctx)
	}
	if err != nil {
		return err
	}
	slices.Sort(actors)
	records := map[string]*Record{}
	for _, each := range stored {
		var record Record
		switch {
		case json.Unmarshal(each.Doc, &record) != nil:
		case record.Visitor != nil && time.Since(record.Visitor.AdmittedAt) > admissionTTL:
			records[each.ID] = nil
		case record.Profile != nil && each.At.Before(keepFrom):
			minimal := c.minimizeProfile(*record.Profile)
			if _, hasEntries := slices.BinarySearch(actors, minimal.Account); !hasEntries && minimal != *record.Profile {
				records[each.ID] = &Record{Profile: &minimal}
			}
		}
	}
	return c.commitRecords(ctx, records)
}
