package backfill

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

const (
	// maxConcurrentReceives is how many top-level messages are received at once, and so share commits.
	maxConcurrentReceives = 64
	// MaxReadRetries is how often a failed platform read is repeated before its fallback applies.
	MaxReadRetries = 4
)

// replayer passes messages from one app's history to the rooms. It is not safe for concurrent use.
type replayer struct {
	app        *App
	history    chat.HistoryReader
	checkpoint checkpoint
	servedFrom map[string]time.Time
	// limit is MaxDowntime ago, and startedAt is [App.createdAt]. Both are platform times.
	limit, startedAt time.Time
	// lastLostDirectPosts caches findLastLostDirectPost.
	lastLostDirectPosts map[directRead]time.Time
}

// newReplayer returns nil if a has no history, or on an error.
func (a *App) newReplayer(ctx context.Context) (*replayer, error) {
	history := a.getReader()
	if history == nil {
		return nil, nil
	}
	current, _, err := a.loadCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	servedFrom, err := a.syncServedChannels(ctx)
	if err != nil {
		return nil, err
	}
	return &replayer{
		app: a, history: history, checkpoint: current, servedFrom: servedFrom,
		limit:     a.convertToPlatformTime(time.Now().Add(-MaxDowntime)),
		startedAt: a.convertToPlatformTime(a.createdAt),
	}, nil
}

// clampStart moves since past the time before the app's first connection, before a room listed
// destination's channel, and before MaxDowntime.
func (h *replayer) clampStart(destination chat.Destination, since time.Time) time.Time {
	return timeutil.GetLatest(since, h.checkpoint.First, h.servedFrom[destination.Channel], h.limit)
}

// listMessages returns destination's history from since. A thread or direct conversation that no longer exists is empty.
func (h *replayer) listMessages(ctx context.Context, destination chat.Destination, since time.Time) ([]chat.Message, error) {
	since = h.clampStart(destination, since)
	messages, err := h.history.ListMessages(ctx, destination, since)
	if code, _ := chat.ClassifyError(err); code == chat.DestinationNotFound && !isTopLevel(destination) || code == chat.ChannelUnavailable && destination.Channel == "" {
		return nil, nil
	}
	// A thread's first message may be returned whatever its age, and its input key may have been pruned.
	return slices.DeleteFunc(messages, func(m chat.Message) bool { return m.At.Before(since) }), err
}

// findMissingIDs returns the ids of the messages that may be for a room and have no input key.
func (h *replayer) findMissingIDs(ctx context.Context, messages []chat.Message) (map[string]bool, error) {
	idsByKey := map[string]string{}
	var keys []string
	for i := range messages {
		if m := &messages[i]; !m.OwnPost && m.MayBeForRoom() {
			idsByKey[input.FormatMessageKey(m)], keys = m.ID, append(keys, input.FormatMessageKey(m))
		}
	}
	found, err := h.findKeys(ctx, keys)
	missing := map[string]bool{}
	for key, id := range idsByKey {
		if !found[key] {
			missing[id] = true
		}
	}
	return missing, err
}

func (h *replayer) findKeys(ctx context.Context, keys []string) (found map[string]bool, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	stored, err := h.app.env.Store.FindInputKeys(ctx, keys)
	for _, key := range stored {
		maputil.Set(&found, key, true)
	}
	return found, err
}

// replayTopLevel receives the missing messages at channel's top level that have no thread. It
// returns the others, grouped by thread, for replayConversation: the thread shows whether they were
// already answered, and a reply that also shows in its channel must not overtake earlier replies.
func (h *replayer) replayTopLevel(ctx context.Context, channel string, since time.Time) (threads [][]chat.Message, err error) {
	messages, err := h.listMessages(ctx, chat.Destination{Channel: channel}, since)
	if err != nil {
		return nil, err
	}
	missing, err := h.findMissingIDs(ctx, messages)
	if err != nil {
		return nil, err
	}
	var receiving errgroup.Group
	receiving.SetLimit(maxConcurrentReceives)
	for _, listed := range groupByThread(messages) {
		first := listed[0]
		switch {
		case !slices.ContainsFunc(listed, func(m chat.Message) bool { return missing[m.ID] }):
		case len(listed) > 1 || first.HasReplies || first.GetRootID() != first.ID:
			threads = append(threads, listed)
		default:
			outcomes, err := h.findPriorOutcomes(ctx, chat.Destination{Channel: channel, Thread: first.ID}, since, listed, missing)
			if err != nil {
				return threads, errors.Join(err, receiving.Wait())
			}
			receiving.Go(func() error { return h.receiveMessage(ctx, first, outcomes[first.ID]) })
		}
	}
	return threads, receiving.Wait()
}

// replayConversation receives, in order, the missing messages of a thread or direct conversation.
// listed are messages of destination that the caller has already read. unhandledID, if not empty, is a
// message that is stored but not yet handled; the result is its prior outcome.
func (h *replayer) replayConversation(
	ctx context.Context, destination chat.Destination, since time.Time, listed []chat.Message, unhandledID string,
) (input.PriorOutcome, error) {
	messages, err := h.listMessages(ctx, destination, since)
	if err != nil {
		return "", err
	}
	for _, each := range listed {
		if !slices.ContainsFunc(messages, func(m chat.Message) bool { return m.ID == each.ID }) {
			messages = append(messages, each)
		}
	}
	slices.SortStableFunc(messages, func(a, b chat.Message) int { return a.At.Compare(b.At) })
	missing, err := h.findMissingIDs(ctx, messages)
	if err != nil {
		return "", err
	}
	if unhandledID != "" {
		missing[unhandledID] = true
	}
	outcomes, err := h.findPriorOutcomes(ctx, destination, since, messages, missing)
	if err != nil {
		return "", err
	}
	for _, m := range messages {
		if missing[m.ID] && m.ID != unhandledID {
			if err := h.receiveMessage(ctx, m, outcomes[m.ID]); err != nil {
				return "", err
			}
		}
	}
	return outcomes[unhandledID], nil
}

func (h *replayer) receiveMessage(ctx context.Context, m chat.Message, outcome input.PriorOutcome) error {
	if _, err := h.app.service.commitMessage(ctx, &input.Input{Message: &m, PriorOutcome: outcome}); !errors.Is(err, chat.ErrInvalid) {
		return err
	}
	return nil
}

// groupByThread keeps the order of messages, within each thread and among the threads.
func groupByThread(messages []chat.Message) (threads [][]chat.Message) {
	indexByRoot := map[string]int{}
	for _, message := range messages {
		root := message.GetRootID()
		if _, seen := indexByRoot[root]; !seen {
			indexByRoot[root], threads = len(threads), append(threads, nil)
		}
		threads[indexByRoot[root]] = append(threads[indexByRoot[root]], message)
	}
	return threads
}
