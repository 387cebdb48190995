package discord

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

type threadList struct {
	Threads []wireChannel `json:"threads"`
	HasMore bool          `json:"has_more"`
}

// ListUpdatedThreads implements [chat.HistoryReader], using each thread's last_message_id.
func (a *app) ListUpdatedThreads(ctx context.Context, channel string, known []string, since time.Time) ([]string, error) {
	active, err := a.listActiveThreads(ctx)
	if err != nil {
		return nil, err
	}
	archived, err := a.listArchivedThreads(ctx, channel, since)
	if err != nil {
		return nil, err
	}
	var updatedIDs []string
	cursor := computeCursor(since)
	for _, thread := range slices.Concat(active, archived) {
		if thread.ParentID == channel && thread.Type != discordgo.ChannelTypeGuildPrivateThread && compareIDs(thread.LastMessageID, cursor) > 0 {
			updatedIDs = append(updatedIDs, thread.ID)
		}
	}
	return apiutil.OrderThreads(known, updatedIDs), nil
}

// activeThreadCache lets a backfill fetch the guild's active threads once for all channels. It is
// valid only while events arrive, because they deliver any later message.
type activeThreadCache struct {
	last atomic.Pointer[activeThreadList]
}

type activeThreadList struct {
	threads []wireChannel
	readAt  time.Time
}

const activeThreadTTL = time.Minute

func (t *activeThreadCache) clearCache() { t.last.Store(&activeThreadList{}) }

func (a *app) listActiveThreads(ctx context.Context) ([]wireChannel, error) {
	last := a.activeThreads.last.Load()
	if _, isLive := a.guildCache.getSnapshot(); isLive && time.Since(last.readAt) < activeThreadTTL {
		return last.threads, nil
	}
	var active threadList
	if err := a.rest.getJSON(ctx, "/guilds/"+a.guildID+"/threads/active", &active); err != nil {
		return nil, err
	}
	a.activeThreads.last.CompareAndSwap(last, &activeThreadList{active.Threads, time.Now()})
	return active.Threads, nil
}

// listArchivedThreads stops paging at the first thread archived before since, which can have no later
// message.
func (a *app) listArchivedThreads(ctx context.Context, channel string, since time.Time) (threads []wireChannel, err error) {
	for before := ""; ; {
		var page threadList
		if err := a.rest.getJSON(ctx, fmt.Sprintf("/channels/%s/threads/archived/public?limit=%d%s", channel, pageSize, before), &page); err != nil {
			return nil, err
		}
		threads = append(threads, page.Threads...)
		if !page.HasMore || len(page.Threads) == 0 {
			return threads, nil
		}
		oldest := page.Threads[len(page.Threads)-1].Thread.ArchivedAt
		if oldest.Before(since) {
			return threads, nil
		}
		before = "&before=" + url.QueryEscape(oldest.Format(time.RFC3339Nano))
	}
}
