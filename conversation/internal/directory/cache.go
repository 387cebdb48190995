// Package directory keeps what every process knows about people: profiles, links, the members that
// rooms take from channels, visitors and room definitions. It answers who may read and write what.
package directory

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// Record is a stored part of the directory. It has exactly one field.
type Record struct {
	Profile    *identity.Profile  `json:"profile,omitempty"`
	Link       []identity.Account `json:"link,omitempty"`
	Grant      *Grant             `json:"grant,omitempty"`
	Visitor    *admission         `json:"visitor,omitempty"`
	Definition *Definition        `json:"definition,omitempty"`
}

func formatLinkID(a, b identity.Account) string {
	return "link/" + string(min(a, b)) + " " + string(max(a, b))
}

// Cache is one process's copy of the directory. It is safe for concurrent use.
type Cache struct {
	*identity.Directory

	env          *process.Env
	profileReads singleflight.Group
	// loadMu keeps an older read of the records from being applied after a newer one.
	loadMu sync.Mutex
	// admissionMu serialises AdmitVisitor, which reads and rewrites a record.
	admissionMu sync.Mutex
	// grants and definitions map a room's name to its *Grant and its *Definition.
	grants, definitions sync.Map

	mu sync.Mutex
	// fetchedAt is when each account's profile last came from its platform.
	fetchedAt map[identity.Account]time.Time
	// docs holds the stored documents by id, to detect what a read changes.
	docs map[string]string
}

// NewCache returns an empty cache.
func NewCache(env *process.Env) *Cache {
	return &Cache{Directory: identity.NewDirectory(), env: env, fetchedAt: map[identity.Account]time.Time{}, docs: map[string]string{}}
}

// LoadRecords reads the records with ids, or with none, all of them.
func (c *Cache) LoadRecords(ctx context.Context, ids ...string) error {
	c.loadMu.Lock()
	defer c.loadMu.Unlock()
	previous := make(map[string]string, len(ids))
	c.mu.Lock()
	if ids == nil {
		maps.Copy(previous, c.docs)
	}
	for _, id := range ids {
		previous[id] = c.docs[id]
	}
	c.mu.Unlock()
	records, err := c.env.Store.ListRecords(ctx, storage.Directory, storage.Match{IDs: ids})
	if err != nil {
		return err
	}
	stored := make(map[string]string, len(records))
	for id := range previous {
		stored[id] = ""
	}
	for _, record := range records {
		stored[record.ID] = string(record.Doc)
	}
	affectsAccess := false
	for id, doc := range stored {
		c.mu.Lock()
		// A record that was written during the read is newer than doc.
		if c.docs[id] == previous[id] && previous[id] != doc && c.applyLocked(id, doc) {
			affectsAccess = true
		}
		c.mu.Unlock()
	}
	if affectsAccess {
		c.env.InvalidateAudiences("")
	}
	return nil
}

// applyLocked applies a record's document, or with "" its deletion. It reports whether audiences may have changed.
func (c *Cache) applyLocked(id, doc string) bool {
	isKept := doc != ""
	if isKept {
		c.docs[id] = doc
	} else {
		doc = c.docs[id]
		delete(c.docs, id)
	}
	var record Record
	if json.Unmarshal([]byte(doc), &record) != nil {
		return false
	}
	switch {
	case record.Profile != nil && isKept:
		previous, isKnown := c.GetProfile(record.Profile.Account)
		c.SetProfile(*record.Profile)
		return isKnown && affectsAccess(previous, *record.Profile) || !isKnown && record.Profile.Status == identity.Deactivated
	case record.Profile != nil:
		c.DropProfile(record.Profile.Account)
		delete(c.fetchedAt, record.Profile.Account)
		return true
	case len(record.Link) == 2:
		c.SetLink(record.Link[0], record.Link[1], isKept)
		return true
	case record.Visitor != nil && isKept:
		c.SetVisitorRooms(record.Visitor.Account, record.Visitor.Rooms)
	case record.Visitor != nil:
		c.SetVisitorRooms(record.Visitor.Account, nil)
	case record.Definition != nil && isKept:
		if c.definitions.Store(record.Definition.Room, record.Definition); len(record.Definition.Boundaries) > 0 {
			c.env.NotifyWatchers("")
		}
	case record.Definition != nil:
		c.definitions.Delete(record.Definition.Room)
	case record.Grant != nil:
		// Only that room's audiences depend on a grant, and its lease holder has invalidated them.
		if !isKept {
			record.Grant = &Grant{Room: record.Grant.Room}
		}
		c.grants.Store(record.Grant.Room, record.Grant)
		c.SetGrant(record.Grant.Room, string(record.Grant.From), record.Grant.listActiveAccounts())
		c.env.NotifyWatchers("")
	}
	return false
}

// addWrite adds record, or with nil its deletion, to change. The function that it returns applies the
// write to the cache, and reports whether audiences may have changed.
func (c *Cache) addWrite(change *storage.Change, id string, record *Record) (apply func() bool) {
	stored := storage.Record{Table: storage.Directory, ID: id, At: time.Now()}
	if record != nil {
		stored.Doc = process.EncodeJSON(record)
	}
	change.Records = append(change.Records, stored)
	change.Notifications = append(change.Notifications, storage.Notification{Kind: storage.NotifyDirectory, Subject: id})
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.applyLocked(id, string(stored.Doc))
	}
}

// commitRecords writes records, of which a nil one is deleted, and then applies them.
func (c *Cache) commitRecords(ctx context.Context, records map[string]*Record, notifications ...storage.Notification) error {
	change := storage.Change{Notifications: notifications}
	var applies []func() bool
	for id, record := range records {
		applies = append(applies, c.addWrite(&change, id, record))
	}
	if len(change.Notifications) == 0 {
		return nil
	}
	if err := c.env.Store.Commit(ctx, &change); err != nil {
		return err
	}
	affectsAccess := false
	for _, apply := range applies {
		affectsAccess = apply() || affectsAccess
	}
	if affectsAccess {
		c.env.InvalidateAudiences("")
	}
	return nil
}

// writeRoomRecord adds a record that only its room writes to change, and applies it at once.
func (c *Cache) writeRoomRecord(change *storage.Change, id string, record *Record) (afterCommit func()) {
	apply := c.addWrite(change, id, record)
	apply()
	return func() {
		// A load that read the database before the commit may have restored the old document.
		c.loadMu.Lock()
		defer c.loadMu.Unlock()
		apply()
	}
}

// ReloadRoomRecords undoes the writes of a room's step that was not committed.
func (c *Cache) ReloadRoomRecords(ctx context.Context, room string) error {
	return c.LoadRecords(ctx, grantPrefix+room, definitionPrefix+room)
}

// WriteLink adds a link between two accounts to change. Call afterCommit once that is committed.
func (c *Cache) WriteLink(change *storage.Change, a, b identity.Account) (afterCommit func()) {
	apply := c.addWrite(change, formatLinkID(a, b), &Record{Link: []identity.Account{a, b}})
	return func() {
		apply()
		c.env.InvalidateAudiences("")
	}
}

func (c *Cache) getDoc(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.docs[id]
}

// getRecord decodes the stored record with id. All of its fields are nil if there is none.
func (c *Cache) getRecord(id string) (record Record) {
	_ = json.Unmarshal([]byte(c.getDoc(id)), &record) // A missing record has an empty document.
	return record
}
