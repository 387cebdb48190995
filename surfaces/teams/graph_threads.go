package teams

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
)

const threadsPath = "/messages?$top=50&$expand=replies"

// readMessages returns the undeleted messages created after since, oldest first: the top-level
// messages of destination.Channel or, if destination.Thread is set, that thread's root and replies.
func (a *app) readMessages(ctx context.Context, destination chat.Destination, since time.Time) ([]graphMessage, error) {
	resource, err := a.resolveChannelResource(ctx, destination.Channel)
	if err != nil {
		return nil, err
	}
	stored, _ := a.graph.activeReads.LoadOrStore(destination.Channel, new(atomic.Int64))
	activeReads := stored.(*atomic.Int64)
	isConcurrent := activeReads.Add(1) > 1
	defer activeReads.Add(-1)

	var messages []graphMessage
	isComplete := false
	if isConcurrent {
		messages, isComplete, err = a.graph.readFromFirstPage(ctx, resource, destination.Thread, since)
	}
	switch {
	case isComplete || err != nil:
	case destination.Thread == "":
		messages, err = a.graph.readRoots(ctx, resource, since)
	default:
		messages, err = a.graph.readThread(ctx, resource, destination.Thread, since)
	}
	if err != nil {
		return nil, err
	}
	messages = slices.DeleteFunc(messages, func(message graphMessage) bool { return !message.isVisibleAfter(since) })
	slices.SortFunc(messages, compareCreationTime)
	// A message that arrives during a listing can shift an earlier one to the next page.
	return slices.CompactFunc(messages, func(left, right graphMessage) bool { return left.ID == right.ID }), nil
}

// readFromFirstPage reports isComplete if the shared first page holds every requested message.
func (g *graphClient) readFromFirstPage(ctx context.Context, resource graphResource, thread string, since time.Time) (messages []graphMessage, isComplete bool, err error) {
	page, err := g.firstPages.readShared(ctx, resource.channel, func(ctx context.Context) (page graphPage[graphMessage], err error) {
		err = g.readResource(ctx, resource, threadsPath, &page)
		return page, err
	})
	if err != nil {
		return nil, false, err
	}
	if thread == "" {
		return slices.Clone(page.Items), page.NextURL == "" || endsWithIdleThread(page.Items, since), nil
	}
	for _, root := range page.Items {
		if root.ID == thread {
			return slices.Concat([]graphMessage{root}, root.Replies), root.includesRepliesAfter(since), nil
		}
	}
	return nil, false, nil
}

// readRoots stops at an idle thread. Whether Graph orders threads by creation or by modification,
// a root created after since precedes every idle thread.
func (g *graphClient) readRoots(ctx context.Context, resource graphResource, since time.Time) (roots []graphMessage, err error) {
	err = g.visitPages(ctx, resource, threadsPath, func(page graphPage[graphMessage]) bool {
		roots = append(roots, page.Items...)
		return !endsWithIdleThread(page.Items, since)
	})
	return roots, err
}

func (g *graphClient) readThread(ctx context.Context, resource graphResource, thread string, since time.Time) ([]graphMessage, error) {
	path := "/messages/" + escapePathSegment(thread)
	var replies []graphMessage
	err := g.visitPages(ctx, resource, path+"/replies?$top=50", func(page graphPage[graphMessage]) bool {
		replies = append(replies, page.Items...)
		return !coversRepliesAfter(page.Items, since)
	})
	// A message id is its creation time in milliseconds, so an old root needs no request.
	createdMillis, parseErr := strconv.ParseInt(thread, 10, 64)
	if err != nil || parseErr == nil && time.UnixMilli(createdMillis).Add(time.Second).Before(since) {
		return replies, err
	}
	root := graphMessage{Replies: replies}
	if err := g.readResource(ctx, resource, path, &root); err != nil {
		return nil, err
	}
	return append(replies, root), nil
}

// coversRepliesAfter reports whether replies is ordered newest first and has an element not modified after since, so that
// later pages hold nothing newer.
func coversRepliesAfter(replies []graphMessage, since time.Time) bool {
	return len(replies) > 1 && !replies[len(replies)-1].getModificationTime().After(since) &&
		slices.IsSortedFunc(replies, func(left, right graphMessage) int { return compareCreationTime(right, left) })
}

func (m graphMessage) includesRepliesAfter(since time.Time) bool {
	return m.NextRepliesURL == "" || coversRepliesAfter(m.Replies, since)
}

func (m graphMessage) mayHaveRepliesAfter(since time.Time) bool {
	return !m.includesRepliesAfter(since) ||
		slices.ContainsFunc(m.Replies, func(reply graphMessage) bool { return reply.CreatedDateTime.After(since) })
}

// getThreadModificationTime returns the latest modification time of root m and its inlined replies.
func (m graphMessage) getThreadModificationTime() time.Time {
	latest := m.getModificationTime()
	for _, reply := range m.Replies {
		if modifiedAt := reply.getModificationTime(); modifiedAt.After(latest) {
			latest = modifiedAt
		}
	}
	return latest
}

// endsWithIdleThread reports whether the last of roots has had no modification after since.
func endsWithIdleThread(roots []graphMessage, since time.Time) bool {
	if len(roots) == 0 {
		return false
	}
	last := roots[len(roots)-1]
	return last.includesRepliesAfter(since) && !last.getThreadModificationTime().After(since)
}
