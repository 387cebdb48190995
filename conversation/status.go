package conversation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/room"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
)

// maxListedErrors bounds the errors in one room's status.
const maxListedErrors = 10

// GetStatus describes the named rooms. With no names it describes every room that the config or the
// database has. It reads only the database, so it gives the same answer on every process.
func (e *Engine) GetStatus(ctx context.Context, names ...string) (feed.Status, error) {
	var match storage.Match
	if len(names) == 1 {
		match.Room = names[0]
	}
	backlog, backlogErr := e.env.Store.CountBacklog(ctx)
	tasks, tasksErr := e.env.Store.ListRecords(ctx, storage.Tasks, match)
	states, statesErr := e.env.Store.ListRecords(ctx, storage.States, storage.Match{Room: match.Room, Tags: []string{audience.PausedTag, actor.ErrorsRecordID}})
	holders, holdersErr := e.env.Store.ListHolders(ctx)
	globalErrors, globalErr := e.env.Store.ListByPrefix(ctx, process.ErrorKeyPrefix)
	err, isScoped := errors.Join(backlogErr, tasksErr, statesErr, holdersErr, globalErr), len(names) > 0
	if !isScoped {
		names = e.listKnownRooms(backlog)
	}

	status := feed.Status{Rooms: make([]feed.RoomStatus, len(names)), Holders: append([]feed.Holder{}, holders...), Errors: []feed.ActiveError{}}
	byName := make(map[string]*feed.RoomStatus, len(names))
	for i, name := range names {
		status.Rooms[i] = feed.RoomStatus{Name: name, Pauses: []feed.Pause{}, DeadLetters: []feed.DeadLetter{}, Errors: []feed.ActiveError{}}
		if byName[name] = &status.Rooms[i]; backlog[name] > 0 {
			err = errors.Join(err, e.countInputs(ctx, byName[name]))
		}
	}
	// The errors of direct rooms are listed as the gateway's own.
	var direct feed.RoomStatus
	for _, record := range append(tasks, states...) {
		target := byName[record.Room]
		if feed.IsDirectRoom(record.Room) && !isScoped {
			target = &direct
		}
		if target != nil && record.Table == storage.Tasks {
			countTask(target, record)
		} else if target != nil {
			addState(target, record)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(globalErrors)) {
		var report feed.ActiveError
		if json.Unmarshal(globalErrors[key], &report) != nil {
			continue
		}
		if report.Rooms = slices.DeleteFunc(report.Rooms, func(name string) bool { return byName[name] == nil }); !isScoped || len(report.Rooms) > 0 {
			status.Errors = append(status.Errors, report)
		}
	}
	status.Errors = append(status.Errors, direct.Errors...)
	return status, err
}

// listKnownRooms returns the sorted names of the rooms that are configured, are stored as configured, or have a backlog.
func (e *Engine) listKnownRooms(backlog map[string]int) []string {
	names := slices.Collect(maps.Keys(backlog))
	for _, each := range e.env.GetConfig().Rooms {
		names = append(names, each.Name)
	}
	for _, definition := range e.people.ListDefinitions() {
		if !definition.Removed {
			names = append(names, definition.Room)
		}
	}
	return slices.DeleteFunc(maputil.MergeSorted(names), func(name string) bool { return feed.IsDirectRoom(name) || actor.IsInbox(name) })
}

// countInputs sets status.Unhandled. It omits replies in threads that are not work, which are
// stored only in case the thread's mention arrives late.
func (e *Engine) countInputs(ctx context.Context, status *feed.RoomStatus) error {
	stored, err := e.env.Store.ListInputs(ctx, status.Name)
	replyCounts := map[string]int{}
	for _, each := range stored {
		switch in, decodeErr := input.Decode(each); {
		case decodeErr != nil:
			status.Unhandled++
			addError(status, &feed.ActiveError{Subject: "database", Reason: "A stored message can't be read by this version of Roomgate. It is kept for a newer one.", Since: time.Now()})
		case in.MayBeUnrelatedReply() && !e.env.GetConfig().IsPullApp(in.Message.App):
			replyCounts[in.Message.GetSurface().FormatThreadKey(in.Message.GetRootID())]++
		default:
			status.Unhandled++
		}
	}
	if len(replyCounts) == 0 {
		return err
	}
	for _, table := range []storage.Table{storage.Topics, storage.ThreadMappings} {
		records, readErr := e.env.Store.ListRecords(ctx, table, storage.Match{Room: status.Name, IDs: slices.Collect(maps.Keys(replyCounts))})
		for _, record := range records {
			var t topic.Topic
			if json.Unmarshal(record.Doc, &t) != nil || !t.MentionsOnly {
				status.Unhandled += replyCounts[record.ID]
			}
		}
		err = errors.Join(err, readErr)
	}
	return err
}

func countTask(status *feed.RoomStatus, record storage.Record) {
	payload := actor.DecodeTask(record, room.TaskPrototypes...)
	switch task := payload.(type) {
	case nil:
		addError(status, &feed.ActiveError{Subject: "database", Reason: "A stored task can't be read by this version of Roomgate. It is kept for a newer one.", Since: record.At})
		return
	case *delivery.Post:
		if cause := cmp.Or(task.Error, &feed.ActiveError{}); task.DeadLettered {
			status.DeadLetters = append(status.DeadLetters, feed.DeadLetter{ID: task.ID, Surface: task.Surface, Reason: cause.Reason, Since: cause.Since})
			return
		}
		status.Posts++
	case dispatch.Call:
		status.Forwards++
	case *dispatch.ReplyDeadline:
		status.AwaitingReply++
	}
	addError(status, payload.GetTask().Error)
}

// addState adds the pauses or the errors that record has.
func addState(status *feed.RoomStatus, record storage.Record) {
	var state struct {
		audience.State
		actor.ErrorSet
	}
	_ = json.Unmarshal(record.Doc, &state) // The room itself reports a record that it can't decode.
	for _, key := range slices.Sorted(maps.Keys(state.Pauses)) {
		status.Pauses = append(status.Pauses, *state.Pauses[key])
	}
	for _, key := range slices.Sorted(maps.Keys(state.ByKey)) {
		addError(status, state.ByKey[key])
	}
}

func addError(status *feed.RoomStatus, report *feed.ActiveError) {
	if report != nil && len(status.Errors) < maxListedErrors && !slices.ContainsFunc(status.Errors, func(other feed.ActiveError) bool {
		return other.Subject == report.Subject && other.Reason == report.Reason
	}) {
		status.Errors = append(status.Errors, *report)
	}
}
