package conversation

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// RetryTasks has a room send its dead letters again, and try at once whatever is backing off. With no
// room named, every room that has a backlog does.
func (e *Engine) RetryTasks(ctx context.Context, room string) (err error) {
	names := []string{room}
	if definition := e.people.GetDefinition(room); room == "" {
		names, err = e.listBusyRooms(ctx, audience.PausedTag, actor.ErrorsRecordID)
	} else if e.env.GetConfig().GetRoom(room) == nil && (definition.Room == "" || definition.Removed) {
		err = fmt.Errorf("the config has no room named %q", room)
	}
	if err != nil {
		return err
	}
	return e.rooms.SendControl(ctx, names, &input.Control{Retry: true})
}

// NotifyOwners sends text to each owner of any room, by direct message. Calls with the same key,
// from any process, send it once.
func (e *Engine) NotifyOwners(ctx context.Context, key, text string) error {
	var owners []string
	for _, access := range e.env.GetConfig().Policy.Rooms {
		for id, role := range access.Members {
			if role == identity.Owner {
				owners = append(owners, id)
			}
		}
	}
	var inputs []*input.Input
	for _, id := range maputil.MergeSorted(owners) {
		person := e.people.GetPerson(identity.NewListedAccount(id))
		if index := slices.IndexFunc(person.Accounts, e.people.HasPlatform); index >= 0 && !person.Blocked {
			account := person.Accounts[index]
			inputs = append(inputs, &input.Input{
				Control: &input.Control{Notice: text, Surface: chat.NewDirectKey(account.App(), account), Deduplicate: true},
				Key:     "#notice/" + key + "/" + id, Room: feed.FormatDirectRoomName(account),
			})
		}
	}
	return e.rooms.CommitInputs(ctx, &storage.Change{}, inputs)
}

// HasStoredData reports whether the database has anything that ForgetPerson would erase for account's person.
func (e *Engine) HasStoredData(ctx context.Context, account identity.Account) (bool, error) {
	accounts := e.people.GetPerson(account).Accounts
	if slices.ContainsFunc(accounts, e.people.HasRecords) {
		return true, nil
	}
	return e.env.Store.HasEntries(ctx, accounts)
}

// ForgetPerson removes what a person said, what was held for them, their profiles and their links. What
// they decided stays in the audit trail, without their name.
func (e *Engine) ForgetPerson(ctx context.Context, account identity.Account) error {
	accounts := e.people.GetPerson(account).Accounts
	names, err := e.listBusyRooms(ctx, audience.PausedTag, actor.ErrorsRecordID)
	if err != nil {
		return err
	}
	for _, each := range accounts {
		names = append(names, feed.FormatDirectRoomName(each))
	}
	// Their unhandled inputs go first, or a room could add them to the feed after the erasure.
	var unhandled storage.Change
	for _, name := range names {
		stored, err := e.env.Store.ListInputs(ctx, name)
		if err != nil {
			return err
		}
		for _, each := range stored {
			owner, err := e.findInputOwner(ctx, each)
			if err != nil {
				return err
			}
			if slices.Contains(accounts, owner) {
				unhandled.Handled = append(unhandled.Handled, each.Key)
			}
		}
	}
	if err := e.env.Store.Commit(ctx, &unhandled); err != nil {
		return err
	}
	if err := e.env.Store.EraseAccounts(ctx, accounts); err != nil {
		return err
	}
	if err := e.rooms.SendControl(ctx, names, &input.Control{Forget: accounts, ForgetAt: time.Now()}); err != nil {
		return err
	}
	// The links go last, so that running this again after a failure finds the same accounts.
	defer e.notifyErasure()
	return e.people.EraseRecords(ctx, accounts)
}

// findInputOwner returns the author of a message or press, or the holder of an event's session, or "".
func (e *Engine) findInputOwner(ctx context.Context, stored storage.Input) (identity.Account, error) {
	in, _ := input.Decode(stored) // An unreadable input has no known owner.
	if in == nil {
		return "", nil
	}
	if in.Event == nil {
		return in.GetAccount(), nil
	}
	var session dispatch.Session
	records, err := e.env.Store.ListRecords(ctx, storage.AgentSessions, storage.Match{Room: stored.Room, IDs: []string{in.Event.SessionID}})
	if len(records) > 0 {
		err = json.Unmarshal(records[0].Doc, &session)
	}
	return session.HeldFor, err
}

// ListAuditRecords returns what people did in a room, paged like ReadFeed. Of held work it gives only who and when.
func (e *Engine) ListAuditRecords(ctx context.Context, query feed.Query) ([]feed.AuditRecord, error) {
	// Searching would let an owner test held text for a word.
	entries, err := e.env.Store.ListEntries(ctx, feed.Query{Room: query.Room, Before: query.Before, After: query.After, Limit: query.Limit}, feed.Filter{AuditOnly: true})
	records := make([]feed.AuditRecord, len(entries))
	for i, entry := range entries {
		record := &records[i]
		*record = feed.AuditRecord{
			Room: entry.Room, Seq: entry.Seq, At: entry.At, Person: e.people.GetName(entry.Actor), Account: entry.Actor,
			Action: entry.AuditAction, Held: entry.HeldFor != "",
		}
		if isReadable := query.Viewer == "" || !entry.Private || entry.Seq > e.people.GetHiddenSeq(query.Viewer, entry.Room); isReadable && !record.Held {
			record.Surface, record.Topic, record.Text = entry.Surface, entry.Topic, cmp.Or(entry.Text, render.ExpandActorName(e.people, entry.SystemText, entry.Actor))
		}
	}
	return records, err
}
