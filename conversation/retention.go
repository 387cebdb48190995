package conversation

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/backfill"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/room"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

const pruneInterval = time.Hour

// runPruneLoop keeps the tables bounded, on the one process that leases the name "#prune".
func (e *Engine) runPruneLoop() {
	ctx := e.env.Ctx
	for delay := time.Minute; retry.Sleep(ctx, delay); delay = pruneInterval {
		if e.leases.GetLease().GetShard("#prune") == nil {
			continue
		}
		if err := e.pruneData(ctx); ctx.Err() == nil {
			e.env.ReportError(ctx, "deleting old records", err)
		}
	}
}

func (e *Engine) pruneData(ctx context.Context) (err error) {
	var keepFrom time.Time
	if retention := e.env.GetConfig().Retention; retention > 0 {
		keepFrom = time.Now().Add(-retention)
		err = e.expireBacklogs(ctx, keepFrom)
	}
	return errors.Join(err, e.env.Store.PruneRecords(ctx, time.Now().Add(-backfill.MaxDowntime-24*time.Hour), keepFrom), e.people.PruneRecords(ctx, keepFrom))
}

// expireBacklogs has each room with waiting text drop what is older than keepFrom, and tell its people.
func (e *Engine) expireBacklogs(ctx context.Context, keepFrom time.Time) error {
	names, err := e.listBusyRooms(ctx, actor.ErrorsRecordID)
	routers, routersErr := e.env.Store.ListRecords(ctx, storage.States, storage.Match{IDs: []string{room.RouterStateID}})
	if err = errors.Join(err, routersErr); err != nil {
		return err
	}
	for _, record := range routers {
		var state room.RouterState
		if json.Unmarshal(record.Doc, &state) == nil && len(state.Pending) > 0 {
			names = append(names, record.Room)
		}
	}
	return e.rooms.SendControl(ctx, maputil.MergeSorted(names), &input.Control{ExpireBefore: keepFrom})
}
