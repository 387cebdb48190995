package jaibber

import (
	"context"
	"iter"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	api "github.com/roomgate/roomgate/jaibber"
)

const (
	// clockMargin covers the clock skew that remains after correction by the Date header.
	clockMargin = 15 * time.Second
	// threadIndexTTL is how long the index is kept after its last use.
	threadIndexTTL = time.Minute

	threadsPerPage  = 50
	messagesPerPage = 100
)

var titlePattern = regexp.MustCompile(`^Roomgate work \[\S+\]$`)

// formatTitle omits the room and the request, because other people may see a title.
func formatTitle(turnID string) string { return "Roomgate work [" + turnID + "]" }

// extractTitle returns the title that ends the first message of a thread that the gateway created.
func extractTitle(first api.Message) string {
	return first.Text[strings.LastIndexByte(first.Text, '\n')+1:]
}

// threadIndex caches the recent part of the agent's thread list. After a crash, hundreds of
// FindSession calls can share it.
type threadIndex struct {
	// lock is a mutex whose wait can be cancelled. It guards all fields but scanCount.
	lock chan struct{}
	// scanCount counts the scans that have started at the head of the list.
	scanCount   atomic.Int64
	expiryTimer *time.Timer
	threadSnapshot
}

type threadSnapshot struct {
	threads map[string]api.Thread
	// idsByTitle holds the threads that the gateway created, by their original title.
	idsByTitle map[string]string
	// retitledIDs holds those whose title may have changed, and whose first message is unread.
	retitledIDs map[string]bool
	// validatedScan is the last scan that found the snapshot up to date.
	validatedScan int64
	// The snapshot extends back to oldestActivity. Unless isComplete, cursor is that of the next page.
	oldestActivity time.Time
	cursor         string
	isComplete     bool
}

// useThreadIndex calls use with a snapshot that has every thread that was active between since, on
// the server's clock, and now.
func (b *Backend) useThreadIndex(ctx context.Context, options agent.CallOptions, since time.Time, use func(*threadSnapshot) error) error {
	index := &b.threadIndex
	if err := b.limiter.getOutageError(); err != nil && len(index.lock) > 0 {
		return err
	}
	lastScanBeforeCall := index.scanCount.Load()
	select {
	case index.lock <- struct{}{}:
		defer func() { <-index.lock }()
	case <-ctx.Done():
		return newUnsentError(ctx.Err())
	}
	if index.expiryTimer != nil {
		index.expiryTimer.Stop()
	}
	defer func() { index.expiryTimer = time.AfterFunc(threadIndexTTL, index.clearIfUnused) }()
	if index.threads == nil {
		index.threadSnapshot = threadSnapshot{threads: map[string]api.Thread{}, idsByTitle: map[string]string{}, retitledIDs: map[string]bool{}}
	}
	if err := b.updateThreadIndex(ctx, options, since, lastScanBeforeCall); err != nil {
		// An interrupted scan leaves a gap that the next scan would not detect.
		index.threadSnapshot = threadSnapshot{}
		return err
	}
	return use(&index.threadSnapshot)
}

func (index *threadIndex) clearIfUnused() {
	select {
	case index.lock <- struct{}{}:
		index.threadSnapshot = threadSnapshot{}
		<-index.lock
	default:
	}
}

func (b *Backend) updateThreadIndex(ctx context.Context, options agent.CallOptions, since time.Time, lastScanBeforeCall int64) error {
	index := &b.threadIndex
	readPage := func(cursor string) (page api.Page[api.Thread], hasUnchangedThread bool, err error) {
		page, err = callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Page[api.Thread], error) {
			return b.client.ListThreads(ctx, cursor, threadsPerPage)
		})
		for _, thread := range page.Items {
			hasUnchangedThread = index.addThread(thread, b.getOwnID()) || hasUnchangedThread
		}
		page.HasMore = page.HasMore && len(page.Items) > 0 && page.Cursor != cursor
		return page, hasUnchangedThread, err
	}
	for !index.isComplete && (index.oldestActivity.IsZero() || !index.oldestActivity.Before(since)) {
		index.validatedScan = 0
		if index.cursor == "" {
			index.validatedScan = index.scanCount.Add(1)
		}
		page, _, err := readPage(index.cursor)
		if err != nil {
			return err
		}
		if index.cursor, index.isComplete = page.Cursor, !page.HasMore; page.HasMore {
			index.oldestActivity = page.Items[len(page.Items)-1].LastActivityAt
		}
	}
	// A thread that becomes active moves to the head of the list, which a scan of later pages misses.
	// So scan from the head to the first unchanged thread, until a scan needs only one page.
	for index.validatedScan <= lastScanBeforeCall {
		scan := index.scanCount.Add(1)
		for cursor := ""; ; {
			page, hasUnchangedThread, err := readPage(cursor)
			if err != nil {
				return err
			}
			if hasUnchangedThread || !page.HasMore {
				if cursor == "" {
					index.validatedScan = scan
				}
				break
			}
			cursor = page.Cursor
		}
	}
	return nil
}

// addThread reports whether the snapshot already had thread, with no activity since.
func (s *threadSnapshot) addThread(thread api.Thread, ownID string) (isUnchanged bool) {
	previous, isKnown := s.threads[thread.ID]
	s.threads[thread.ID] = thread
	switch {
	case isKnown || thread.CreatedByAgentID != ownID:
	case s.idsByTitle[thread.Title] != "":
		s.retitledIDs[thread.ID], s.retitledIDs[s.idsByTitle[thread.Title]] = true, true
	case titlePattern.MatchString(thread.Title):
		s.idsByTitle[thread.Title] = thread.ID
	default:
		s.retitledIDs[thread.ID] = true
	}
	return isKnown && previous.TurnCount == thread.TurnCount && previous.LastActivityAt.Equal(thread.LastActivityAt)
}

// FindSession implements [agent.InboxReader].
func (b *Backend) FindSession(ctx context.Context, turn agent.Turn, since time.Time) (*agent.CreatedSession, error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return nil, err
	}
	since = b.limiter.convertToServerTime(since).Add(-clockMargin)
	title := formatTitle(turn.ID)
	var candidate api.OpenThreadResult
	err := b.useThreadIndex(ctx, turn.CallOptions, since, func(snapshot *threadSnapshot) (err error) {
		// Any participant can set a title, even to another thread's, so the first message decides.
		checkCandidate := func(id string) (isDone bool) {
			candidate.Thread = snapshot.threads[id]
			if candidate.Message, err = b.getFirstMessage(ctx, turn.CallOptions, candidate.Thread); err == nil {
				snapshot.idsByTitle[extractTitle(candidate.Message)] = id
				delete(snapshot.retitledIDs, id)
			}
			return err != nil || extractTitle(candidate.Message) == title
		}
		if id := snapshot.idsByTitle[title]; id != "" && checkCandidate(id) {
			return err
		}
		for id := range snapshot.retitledIDs {
			if !snapshot.threads[id].CreatedAt.Before(since) && checkCandidate(id) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, classifyReadError(err)
	}
	if extractTitle(candidate.Message) != title {
		return nil, nil
	}
	return b.convertOpenedThread(ctx, turn, candidate), nil
}

func (b *Backend) getFirstMessage(ctx context.Context, options agent.CallOptions, thread api.Thread) (api.Message, error) {
	page, err := b.listMessages(ctx, options, thread.ID, api.MessageQuery{After: api.FormatTimeCursor(thread.CreatedAt.Add(-clockMargin)), Limit: 1})
	if len(page.Items) == 0 {
		return api.Message{}, err
	}
	return page.Items[0], nil
}

func (b *Backend) listMessages(ctx context.Context, options agent.CallOptions, threadID string, query api.MessageQuery) (api.Page[api.Message], error) {
	return callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Page[api.Message], error) {
		return b.client.ListMessages(ctx, threadID, query)
	})
}

// iterateMessages yields a thread's messages, oldest first. after is on the server's clock.
func (b *Backend) iterateMessages(ctx context.Context, options agent.CallOptions, threadID string, after time.Time) iter.Seq2[api.Message, error] {
	return api.IterateItems(api.FormatTimeCursor(after), func(cursor string) (api.Page[api.Message], error) {
		return b.listMessages(ctx, options, threadID, api.MessageQuery{After: cursor, Limit: messagesPerPage})
	})
}

// listActiveThreads returns the threads with activity at or after since, which is on the server's clock.
func (b *Backend) listActiveThreads(ctx context.Context, options agent.CallOptions, since time.Time) ([]api.Thread, error) {
	var threads []api.Thread
	err := b.useThreadIndex(ctx, options, since, func(snapshot *threadSnapshot) error {
		for _, thread := range snapshot.threads {
			if !thread.LastActivityAt.Before(since) {
				threads = append(threads, thread)
			}
		}
		return nil
	})
	return threads, err
}
