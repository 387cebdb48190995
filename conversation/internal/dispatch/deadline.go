package dispatch

import (
	"fmt"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	// replyTimeout is how long an agent may send nothing before its requester is told.
	replyTimeout = 5 * time.Minute
	// silentAgentPrefix starts the key of an error that the agent's next message clears.
	silentAgentPrefix = "silent/"
)

// ReplyDeadline exists while agents owe a piece of work a reply.
type ReplyDeadline struct {
	actor.Task
	Due     time.Time `json:"due"`
	Handles []string  `json:"handles,omitempty"`
}

// GetKind implements [actor.Payload].
func (*ReplyDeadline) GetKind() string { return "reply_deadline" }

func formatDeadlineQueueKey(workID string) string { return "await/" + workID }

func (s *Turns) getDeadline(workID string) *ReplyDeadline {
	deadline, _ := s.Tx.Tasks.GetHead(formatDeadlineQueueKey(workID)).(*ReplyDeadline)
	return deadline
}

// startDeadline replaces turn, which has been sent, with the wait for its reply.
func (s *Turns) startDeadline(turn *Turn) {
	if earlier := s.getDeadline(turn.Work); earlier != nil {
		s.Tx.Tasks.Finish(&earlier.Task)
	}
	s.calls.countCall(turn, -1)
	s.quota.leaveQueue(turn)
	s.Tx.Tasks.Replace(&turn.Task, &ReplyDeadline{
		Task: actor.Task{Queue: formatDeadlineQueueKey(turn.Work), Topic: turn.Topic, Work: turn.Work},
		Due:  s.Tx.Now.Add(replyTimeout), Handles: turn.Handles,
	})
}

// RecordActivity records that handle has sent something.
func (s *Turns) RecordActivity(handle string) {
	s.Tx.Env.Counters.Replies.Add(1)
	if len(s.Tx.Errors.ByKey) > 0 {
		s.Tx.Errors.Clear(silentAgentPrefix + handle)
	}
}

// ExtendDeadline gives an agent that has reported progress its full timeout again.
func (s *Turns) ExtendDeadline(w *topic.Work) {
	if deadline := s.getDeadline(w.ID); deadline != nil {
		deadline.Due = s.Tx.Now.Add(replyTimeout)
		s.Tx.Tasks.Save(&deadline.Task)
	}
}

// EndPendingReply reports whether w was still owed a reply.
func (s *Turns) EndPendingReply(w *topic.Work) bool {
	deadline := s.getDeadline(w.ID)
	if deadline != nil {
		s.Tx.Tasks.Finish(&deadline.Task)
	}
	// The reply can arrive before the result of the call that requested it.
	if turn, isPending := s.Tx.Tasks.GetHead(formatTurnQueueKey(w.ID)).(*Turn); isPending && !turn.AttemptedAt.IsZero() {
		turn.Answered = true
		s.Tx.Tasks.Save(&turn.Task)
	}
	return deadline != nil
}

// CompleteWork ends work that its agent has finished. A later message from a person continues it.
func (s *Turns) CompleteWork(t *topic.Topic, w *topic.Work) {
	if !w.HasOpenHire() {
		s.Publisher.EndProgress(w, "Finished.")
	}
	if s.EndPendingReply(w) {
		s.Publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindNote, SystemText: "The agent has ended this work.", EndsPendingReply: true})
	}
}

// CountAwaitingReply returns the number of replies that are owed to work which account's person began.
func (s *Turns) CountAwaitingReply(account identity.Account) (count int) {
	for _, deadline := range s.Tx.Tasks.ListKind[*ReplyDeadline]() {
		if _, w := s.Topics.GetWork(deadline.Topic, deadline.Work); w != nil && s.People.IsSamePerson(account, w.SoleAuthor) {
			count++
		}
	}
	return count
}

func (s *Turns) handleDeadline(deadline *ReplyDeadline) {
	tx := s.Tx
	if tx.Now.Before(deadline.Due) {
		tx.Tasks.Postpone(&deadline.Task, deadline.Due)
		return
	}
	tx.Tasks.Finish(&deadline.Task)
	t, w := s.Topics.GetWork(deadline.Topic, deadline.Work)
	if w == nil || w.Stopped {
		return
	}
	minutes := int(replyTimeout.Minutes())
	for _, handle := range deadline.Handles {
		tx.Errors.Set(silentAgentPrefix+handle, "@"+handle, fmt.Sprintf("@%s has not answered a request for over %d minutes. Check that it is running.", handle, minutes))
	}
	s.Publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindWarning, EndsPendingReply: true, SystemText: fmt.Sprintf(
		"%s has said nothing for %d minutes. An answer will still be shown if it comes; `stop` ends this work.", render.FormatHandles(deadline.Handles), minutes)})
}
