package web

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
)

const (
	tailPageSize = 200
	readTimeout  = 30 * time.Second
	// maxBroadcastBytes bounds how much is rendered before the subscribers can start to send it.
	maxBroadcastBytes = 256 << 10
)

// roomFeed reads a room once for all of its subscribers. Its fields are guarded by hub.mu.
type roomFeed struct {
	room        string
	subscribers map[*connection]struct{}
	// cursor is the seq of the last entry broadcast. It is initialized before the first subscriber reads the
	// room, so the subscriber receives every entry after that read.
	cursor              int64
	isCursorInitialized bool
	// cursorInitMu serializes the initialization of cursor.
	cursorInitMu sync.Mutex
	isStale      bool
	isReading    bool
}

// update is one entry that is queued on many connections and encoded once, on first use.
type update struct {
	item      *feed.Item
	getFrames func() [][]byte
	// byteCount is the memory that the update retains while it is queued.
	byteCount int
}

func newUpdate(app string, item *feed.Item) *update {
	return &update{item: item, byteCount: len(item.Post.Text) + len(item.Post.Code), getFrames: sync.OnceValue(func() (encoded [][]byte) {
		for _, frame := range buildItemFrames(app, item) {
			encoded = append(encoded, frame.Bytes())
		}
		return encoded
	})}
}

// subscribeToRoom subscribes c to room. After it returns, every new entry is queued on c.
func (h *hub) subscribeToRoom(ctx context.Context, c *connection, room string) error {
	h.mu.Lock()
	f := h.feeds[room]
	if f == nil {
		f = &roomFeed{room: room, subscribers: map[*connection]struct{}{}}
		h.feeds[room] = f
	}
	f.subscribers[c] = struct{}{}
	h.mu.Unlock()

	f.cursorInitMu.Lock()
	defer f.cursorInitMu.Unlock()
	if f.isCursorInitialized {
		return nil
	}
	newest, err := h.env.Views.TailFeed(ctx, feed.Query{Room: room, Limit: 1})
	if err != nil {
		h.unsubscribeFromRoom(c, room)
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	f.cursor, f.isCursorInitialized = getLastSeq(newest), true
	if f.isStale {
		h.scheduleRead(f)
	}
	return nil
}

func (h *hub) unsubscribeFromRoom(c *connection, room string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.feeds[room]; f != nil {
		if delete(f.subscribers, c); len(f.subscribers) == 0 {
			delete(h.feeds, room)
		}
	}
}

// scheduleRead starts a read of f unless one is running. The caller must hold h.mu.
func (h *hub) scheduleRead(f *roomFeed) {
	f.isStale = true
	if f.isCursorInitialized && !f.isReading && !h.isStopped {
		f.isReading = true
		h.workers.Go(func() { h.broadcastNewEntries(f) })
	}
}

// broadcastNewEntries reads and broadcasts the entries after f.cursor until none remain.
func (h *hub) broadcastNewEntries(f *roomFeed) {
	for {
		h.mu.Lock()
		if !f.isStale || h.isStopped || len(f.subscribers) == 0 {
			f.isReading = false
			h.mu.Unlock()
			return
		}
		cursor := f.cursor
		f.isStale = false
		h.mu.Unlock()

		items, err := h.tailFeed(f.room, cursor, tailPageSize)
		if err != nil {
			h.env.Log.Warn("web failed to read a room's feed", "room", f.room, "error", err)
			time.Sleep(retryDelay)
		}

		h.mu.Lock()
		f.isStale = f.isStale || err != nil || len(items) == tailPageSize
		f.cursor = max(cursor, getLastSeq(items))
		var subscribers []*connection
		if len(items) > 0 {
			subscribers = slices.Collect(maps.Keys(f.subscribers))
		}
		h.mu.Unlock()

		h.broadcastItems(f.room, items, subscribers)
	}
}

// broadcastItems queues items on each of subscribers. It renders them first, to count their size, unless
// no subscriber follows room.
func (h *hub) broadcastItems(room string, items []feed.Item, subscribers []*connection) {
	isFollowed := slices.ContainsFunc(subscribers, func(c *connection) bool { return c.isFollowing(room) })
	var updates []*update
	byteCount := 0
	for i := range items {
		next := newUpdate(h.env.Name, &items[i])
		if isFollowed {
			for _, frame := range next.getFrames() {
				next.byteCount += len(frame)
			}
		}
		updates, byteCount = append(updates, next), byteCount+next.byteCount
		if byteCount >= maxBroadcastBytes || i == len(items)-1 {
			for _, c := range subscribers {
				c.enqueueUpdates(updates)
			}
			updates, byteCount = nil, 0
		}
	}
}

// probeFeeds schedules a read of each feed that has entries for which no notification arrived. It queries
// the rooms sequentially to limit the load on the database.
func (h *hub) probeFeeds(ctx context.Context) error {
	h.mu.Lock()
	cursors := make(map[string]int64, len(h.feeds))
	for room, f := range h.feeds {
		cursors[room] = f.cursor
	}
	h.mu.Unlock()
	for room, cursor := range cursors {
		items, err := h.tailFeed(room, cursor, 1)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if len(items) > 0 {
			h.handleFeedChange(room)
		}
	}
	return nil
}

func (h *hub) tailFeed(room string, cursor int64, limit int) ([]feed.Item, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	return h.env.Views.TailFeed(ctx, feed.Query{Room: room, After: convertCursorToAfter(cursor), Limit: limit})
}

// convertCursorToAfter returns the [feed.Query.After] for cursor, where 0 is before the first entry.
func convertCursorToAfter(cursor int64) int64 { return cmp.Or(cursor, -1) }

func getLastSeq(items []feed.Item) int64 {
	if len(items) == 0 {
		return 0
	}
	return items[len(items)-1].Seq
}
