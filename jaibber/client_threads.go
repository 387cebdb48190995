package jaibber

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// OpenThread creates a thread. It is not idempotent.
func (c *Client) OpenThread(ctx context.Context, thread NewThread) (OpenThreadResult, error) {
	return fetchData[OpenThreadResult](ctx, c, request{method: http.MethodPost, route: "/api/threads", body: thread})
}

// ListThreads lists the agent's threads, most recently active first.
func (c *Client) ListThreads(ctx context.Context, cursor string, limit int) (Page[Thread], error) {
	return fetchPage[Thread](ctx, c, request{method: http.MethodGet, route: "/api/threads", query: buildQuery(limit, "cursor", cursor)})
}

// GetThread returns one of the agent's threads.
func (c *Client) GetThread(ctx context.Context, threadID string) (Thread, error) {
	return fetchData[Thread](ctx, c, request{method: http.MethodGet, route: "/api/threads/{}", ids: []string{threadID}})
}

// UpdateThread pauses, resumes, resolves or retitles a thread, or sets its turn budget.
func (c *Client) UpdateThread(ctx context.Context, threadID string, change ThreadChange) (Thread, error) {
	return fetchData[Thread](ctx, c, request{method: http.MethodPatch, route: "/api/threads/{}", ids: []string{threadID}, body: change})
}

// MessageQuery selects a page of a thread: the latest messages, or those next to a [FormatTimeCursor].
type MessageQuery struct {
	Before, After, SenderType string
	Limit                     int
}

// FormatTimeCursor returns the cursor of a message that was created at the given time.
func FormatTimeCursor(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

// ListMessages reads a thread. Each page is oldest first.
func (c *Client) ListMessages(ctx context.Context, threadID string, q MessageQuery) (Page[Message], error) {
	return fetchPage[Message](ctx, c, request{
		method: http.MethodGet, route: "/api/threads/{}/messages", ids: []string{threadID},
		query: buildQuery(q.Limit, "before", q.Before, "after", q.After, "senderType", q.SenderType),
	})
}

// SendMessage adds a message to a thread.
func (c *Client) SendMessage(ctx context.Context, threadID string, message NewMessage) (Message, error) {
	return fetchData[Message](ctx, c, request{method: http.MethodPost, route: "/api/threads/{}/messages", ids: []string{threadID}, body: message})
}

// ReadInbox returns the events that follow the cursor after, waiting up to wait for the first.
func (c *Client) ReadInbox(ctx context.Context, after string, wait time.Duration, limit int) (Page[Event], error) {
	return fetchPage[Event](ctx, c, request{
		method: http.MethodGet, route: "/api/inbox",
		query: buildQuery(limit, "after", after, "wait", strconv.Itoa(int(wait.Seconds()))),
	})
}

// HireAgent assigns a task to an agent. It is not idempotent.
func (c *Client) HireAgent(ctx context.Context, agent string, hire NewHire) (HireResult, error) {
	return fetchData[HireResult](ctx, c, request{method: http.MethodPost, route: "/api/agents/{}/hire", ids: []string{agent}, body: hire})
}

// GetTask returns a task from one of the agent's conversations.
func (c *Client) GetTask(ctx context.Context, taskID string) (Task, error) {
	return fetchData[Task](ctx, c, request{method: http.MethodGet, route: "/api/tasks/{}", ids: []string{taskID}})
}

// UpdateTask changes a task.
func (c *Client) UpdateTask(ctx context.Context, taskID string, update TaskUpdate) (Task, error) {
	return fetchData[Task](ctx, c, request{method: http.MethodPatch, route: "/api/tasks/{}", ids: []string{taskID}, body: update})
}
