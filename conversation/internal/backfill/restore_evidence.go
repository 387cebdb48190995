package backfill

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/retry"
)

// A database restore loses the input keys and post records written after the backup, but the
// platform's history still has those messages and posts. An own post that the database cannot
// account for, called a lost post here, therefore shows that the gateway was running when the
// earlier messages of its conversation were sent. A recorded post shows nothing: it may answer an
// earlier request and still follow a message that was missed.

// findPriorOutcomes returns the prior outcome of each missing message, by id. messages are the
// history of the thread or direct conversation destination from since, oldest first.
func (h *replayer) findPriorOutcomes(
	ctx context.Context, destination chat.Destination, since time.Time, messages []chat.Message, missing map[string]bool,
) (map[string]input.PriorOutcome, error) {
	firstIndex := slices.IndexFunc(messages, func(m chat.Message) bool { return missing[m.ID] })
	if firstIndex < 0 {
		return nil, nil
	}
	isRootMissing := destination.Channel != "" && missing[destination.Thread]
	lostPosts, err := h.findLostPosts(ctx, destination, messages[firstIndex:], isRootMissing)
	if err != nil {
		return nil, err
	}
	outcomes := pairPostsWithRequests(messages, missing, lostPosts)
	if err := h.addDirectEvidence(ctx, destination, since, messages, missing, outcomes); err != nil {
		return nil, err
	}
	if restoredFrom := h.clampStart(chat.Destination{}, since); len(outcomes) > 0 && !h.checkpoint.coversRestore(restoredFrom) {
		h.app.env.Log.Warn("the platform's history shows handled messages that the database lacks, as after a restore; they are not forwarded again",
			"app", h.app.name, "since", restoredFrom)
		h.checkpoint, err = h.app.updateCheckpoint(ctx, func(current *checkpoint) {
			current.RestoredFrom = timeutil.GetEarliest(current.RestoredFrom, restoredFrom)
		})
	}
	return outcomes, err
}

func (c checkpoint) coversRestore(since time.Time) bool {
	return !c.RestoredFrom.IsZero() && !c.RestoredFrom.After(since)
}

// pairPostsWithRequests lets each own post answer the oldest unanswered request before it. A missing
// message that is not paired with a lost post, but is acknowledged or precedes one, has input.OutcomeUnknown.
func pairPostsWithRequests(messages []chat.Message, missing map[string]bool, lostPosts map[string]input.PriorOutcome) map[string]input.PriorOutcome {
	outcomes := map[string]input.PriorOutcome{}
	var unansweredIDs []string
	lastLostIndex, isMentionsOnly := -1, false
	for i := range messages {
		switch m := &messages[i]; {
		case m.OwnPost:
			if lostPosts[m.ID] != "" {
				lastLostIndex = i
			}
			if len(unansweredIDs) > 0 {
				if id := unansweredIDs[0]; missing[id] && lostPosts[m.ID] != "" {
					outcomes[id] = lostPosts[m.ID]
				}
				unansweredIDs = unansweredIDs[1:]
			}
		case !m.MayBeForRoom():
			isMentionsOnly = true
		case command.ExpectsAnswer(m) && (m.MentionsBot || !isMentionsOnly):
			unansweredIDs = append(unansweredIDs, m.ID)
		}
	}
	for i, m := range messages {
		if missing[m.ID] && outcomes[m.ID] == "" && (m.Acknowledged || i < lastLostIndex) {
			outcomes[m.ID] = input.OutcomeUnknown
		}
	}
	return outcomes
}

// findLostPosts returns the lost posts among messages, by id, with the outcome that each gives the
// request that it answers. isRootMissing says that the database lacks the request that began the thread.
func (h *replayer) findLostPosts(ctx context.Context, destination chat.Destination, messages []chat.Message, isRootMissing bool) (map[string]input.PriorOutcome, error) {
	lostPosts := map[string]input.PriorOutcome{}
	var candidates []chat.Message
	for _, m := range messages {
		switch {
		case !m.OwnPost || m.At.After(h.startedAt.Add(delivery.ClockMargin)):
			continue
		case isRootMissing || !m.At.Before(h.checkpoint.PostsRecordedFrom):
			lostPosts[m.ID] = input.OutcomeAnswered
		case !m.At.Before(h.checkpoint.LegacyPostsUntil):
			// Either format 1 posted it while it was disconnected, or its backup was restored.
			lostPosts[m.ID] = input.OutcomeUnknown
		default:
			continue
		}
		candidates = append(candidates, m)
	}
	unrecorded, err := h.filterUnrecordedPosts(ctx, destination, "", candidates)
	if err != nil || len(unrecorded) == 0 {
		return nil, err
	}
	if unrecorded, err = h.filterUnattemptedPosts(ctx, destination, unrecorded); err != nil {
		return nil, err
	}
	result := map[string]input.PriorOutcome{}
	for _, post := range unrecorded {
		result[post.ID] = lostPosts[post.ID]
	}
	return result, nil
}

// filterUnattemptedPosts removes the posts that an attempt with an unknown outcome may have made, at
// most one for each attempt. It first waits a few seconds for such attempts to be resolved, since
// their time windows can also contain a lost post.
func (h *replayer) filterUnattemptedPosts(ctx context.Context, destination chat.Destination, posts []chat.Message) ([]chat.Message, error) {
	for retryCount := 0; ; retryCount++ {
		// One commit records a post and clears its attempt. Reading the attempts before the keys
		// therefore finds every post in at least one of them.
		conversationKey, attemptTimes, err := h.listUnresolvedAttempts(ctx, destination)
		if err != nil {
			return nil, err
		}
		if posts, err = h.filterUnrecordedPosts(ctx, destination, conversationKey, posts); err != nil {
			return nil, err
		}
		remaining := slices.Clone(posts)
		for _, attemptedAt := range attemptTimes {
			remaining = removeAttemptedPost(remaining, attemptedAt)
		}
		if len(remaining) == len(posts) || retryCount == MaxReadRetries {
			return remaining, nil
		}
		if !retry.Sleep(ctx, process.Backoff.ComputeDelay(retryCount+1)) {
			return nil, ctx.Err()
		}
	}
}

// removeAttemptedPost removes the post closest in time to attemptedAt, if it is in that attempt's window.
func removeAttemptedPost(posts []chat.Message, attemptedAt time.Time) []chat.Message {
	if len(posts) == 0 {
		return posts
	}
	closest := slices.MinFunc(posts, func(a, b chat.Message) int {
		return cmp.Compare(a.At.Sub(attemptedAt).Abs(), b.At.Sub(attemptedAt).Abs())
	})
	if from, until := delivery.GetAttemptWindow(attemptedAt); closest.At.Before(from) || closest.At.After(until) {
		return posts
	}
	return slices.DeleteFunc(posts, func(post chat.Message) bool { return post.ID == closest.ID })
}

// filterUnrecordedPosts removes the posts whose ids are recorded and, unless conversationKey is
// empty, those that a recorded attempt may have made.
func (h *replayer) filterUnrecordedPosts(ctx context.Context, destination chat.Destination, conversationKey string, posts []chat.Message) ([]chat.Message, error) {
	listKeys := func(post chat.Message) []string {
		keys := []string{delivery.FormatPostKey(h.app.name, destination.Channel, post.ID)}
		if conversationKey != "" {
			keys = append(keys, delivery.FormatAttemptKey(conversationKey, post.At))
		}
		return keys
	}
	var keys []string
	for _, post := range posts {
		keys = append(keys, listKeys(post)...)
	}
	found, err := h.findKeys(ctx, keys)
	return slices.DeleteFunc(posts, func(post chat.Message) bool {
		return slices.ContainsFunc(listKeys(post), func(key string) bool { return found[key] })
	}), err
}

// listUnresolvedAttempts returns destination's key, as [delivery.Post.GetConversationKey] formats it, and the platform
// times of the stored attempts to post there whose outcome is not yet known.
func (h *replayer) listUnresolvedAttempts(ctx context.Context, destination chat.Destination) (conversationKey string, attemptTimes []time.Time, err error) {
	// Any room may post to a direct conversation.
	var match storage.Match
	conversationKey = string(chat.NewDirectKey(h.app.name, identity.NewAccount(h.app.name, destination.User)))
	if destination.Channel != "" {
		surface := chat.NewSurfaceKey(h.app.name, destination.Channel)
		var t *topic.Topic
		if match.Room, t, err = h.loadTopic(ctx, destination); err != nil {
			return "", nil, err
		}
		conversationKey = surface.FormatThreadKey(t.ID)
	}
	records, err := h.app.env.Store.ListRecords(ctx, storage.Tasks, match)
	for _, record := range records {
		if post, isPost := actor.DecodeTask(record, &delivery.Post{}).(*delivery.Post); isPost && !post.AttemptedAt.IsZero() && post.GetConversationKey() == conversationKey {
			attemptTimes = append(attemptTimes, post.GetAttemptTime())
		}
	}
	return conversationKey, attemptTimes, err
}

// loadTopic returns the room and the stored topic of a channel's thread. If none is stored, the topic has only its ID.
func (h *replayer) loadTopic(ctx context.Context, destination chat.Destination) (roomName string, t *topic.Topic, err error) {
	surface := chat.NewSurfaceKey(h.app.name, destination.Channel)
	t = &topic.Topic{ID: surface.FormatThreadKey(destination.Thread)}
	shown := h.app.getRoom(destination.Channel)
	if shown == nil {
		return "", t, nil
	}
	loadRecord := func(table storage.Table, id string, target any) error {
		records, err := h.app.env.Store.ListRecords(ctx, table, storage.Match{Room: shown.Name, IDs: []string{id}})
		if err != nil || len(records) == 0 {
			return err
		}
		return json.Unmarshal(records[0].Doc, target)
	}
	found := topic.Ref{Topic: t.ID}
	if err := loadRecord(storage.ThreadMappings, t.ID, &found); err != nil {
		return "", nil, err
	}
	t.ID = found.Topic
	return shown.Name, t, loadRecord(storage.Topics, t.ID, t)
}

// addDirectEvidence sets input.OutcomeUnknown for each missing message that has no outcome, may have been
// answered by direct message, and precedes a lost post in its author's direct conversation.
func (h *replayer) addDirectEvidence(
	ctx context.Context, destination chat.Destination, since time.Time, messages []chat.Message, missing map[string]bool, outcomes map[string]input.PriorOutcome,
) error {
	if destination.Thread == "" {
		return nil
	}
	shown := h.app.getRoom(destination.Channel)
	hasHeldRequest := map[identity.Account]bool{}
	var t *topic.Topic
	for i := range messages {
		m := &messages[i]
		if !missing[m.ID] || m.At.After(h.startedAt.Add(delivery.ClockMargin)) {
			continue
		}
		if destination.Channel == "" || shown != nil && command.MayStartHeldWork(m, shown.Agents) {
			hasHeldRequest[m.Account] = true
		}
		if outcomes[m.ID] != "" {
			continue
		}
		if !hasHeldRequest[m.Account] && m.GetRootID() != m.ID {
			if t == nil {
				var err error
				if _, t, err = h.loadTopic(ctx, destination); err != nil {
					return err
				}
			}
			hasHeldRequest[m.Account] = slices.ContainsFunc(t.Works, func(w *topic.Work) bool {
				return w.HeldFor != "" && h.app.service.people.IsSamePerson(m.Account, w.HeldFor)
			})
		}
		if !hasHeldRequest[m.Account] {
			continue
		}
		lastLostAt, err := h.findLastLostDirectPost(ctx, directRead{m.Account.User(), since})
		if err != nil {
			return err
		}
		if lastLostAt.After(m.At) {
			outcomes[m.ID] = input.OutcomeUnknown
		}
	}
	return nil
}

type directRead struct {
	user  string
	since time.Time
}

// findLastLostDirectPost returns the time of the newest lost post in a direct conversation, or zero.
func (h *replayer) findLastLostDirectPost(ctx context.Context, read directRead) (lastLostAt time.Time, err error) {
	if lastLostAt, isCached := h.lastLostDirectPosts[read]; isCached {
		return lastLostAt, nil
	}
	destination := chat.Destination{User: read.user}
	messages, err := h.listMessages(ctx, destination, read.since)
	if err != nil {
		return lastLostAt, err
	}
	lostPosts, err := h.findLostPosts(ctx, destination, messages, false)
	if err != nil {
		return lastLostAt, err
	}
	for _, m := range messages {
		if lostPosts[m.ID] != "" {
			lastLostAt = m.At
		}
	}
	maputil.Set(&h.lastLostDirectPosts, read, lastLostAt)
	return lastLostAt, nil
}
