package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
)

// findMargin is how long before its since parameter Find starts to search.
const findMargin = time.Minute

// historyApp is an app whose platform also keeps a history, timestamped by the platform's clock.
type historyApp struct{ *app }

// getMessageTime returns the timestamp that app gives to a message sent now.
func (w *simulator) getMessageTime(app string) time.Time {
	if app == web {
		return time.Now()
	}
	return time.Now().Add(w.plan.ClockSkew)
}

func (s historyApp) GetPlatformTime() time.Time {
	return s.getMessageTime(s.kind).Truncate(time.Second)
}

func (s historyApp) FindPost(ctx context.Context, post chat.Post, since time.Time) (chat.Receipt, bool, error) {
	receipt, err := callPlatform(ctx, s.app, request{name: "find " + describePost(post)}, func() (chat.Receipt, error) {
		for _, p := range s.platformState.posts {
			if p.post.Key == post.Key && p.post.Destination == post.Destination && p.at.After(since.Add(-findMargin)) {
				return p.receipt, nil
			}
		}
		return chat.Receipt{}, nil
	})
	return receipt, receipt.ID != "", err
}

func (s historyApp) AcknowledgeMessage(ctx context.Context, _ chat.Destination, messageID string) error {
	_, err := callPlatform(ctx, s.app, request{name: "react to " + messageID, hasEffect: true}, func() (bool, error) {
		// platformState.messages and History.Messages have the same order.
		index := slices.IndexFunc(s.platformState.messages, func(m chat.Message) bool { return m.ID == messageID })
		s.platformState.messages[index].Acknowledged = true
		s.simulator.History.Messages[index].ReactedAt = min(s.simulator.History.Messages[index].ReactedAt, s.getElapsed())
		s.appendTrace("%s reacts to %s", s.name, messageID)
		return true, nil
	})
	return err
}

// listMessages returns the messages and durable posts of channel, or if that is empty, of user's
// direct conversation, oldest first. It needs the lock.
func (s historyApp) listMessages(channel, user string) (messages []chat.Message) {
	for _, m := range s.platformState.messages {
		if m.App == s.kind && m.Channel == channel && (channel != "" || m.Account.User() == user) {
			messages = append(messages, m)
		}
	}
	for _, p := range s.platformState.posts {
		if destination := p.post.Destination; p.app == s.kind && destination.Channel == channel && destination.User == user {
			messages = append(messages, chat.Message{App: s.kind, Channel: channel, ID: p.receipt.ID, Thread: destination.Thread, At: p.at, OwnPost: true})
		}
	}
	slices.SortStableFunc(messages, func(a, b chat.Message) int { return a.At.Compare(b.At) })
	hasReplies := map[string]bool{}
	for index, m := range slices.Backward(messages) {
		messages[index].HasReplies, hasReplies[m.Thread] = hasReplies[m.ID], true
	}
	return messages
}

func (s historyApp) ListMessages(ctx context.Context, destination chat.Destination, since time.Time) ([]chat.Message, error) {
	return callPlatform(ctx, s.app, request{name: fmt.Sprint("history ", destination)}, func() ([]chat.Message, error) {
		return slices.DeleteFunc(s.listMessages(destination.Channel, destination.User), func(m chat.Message) bool {
			return m.ID != destination.Thread && (m.Thread != destination.Thread || !m.At.After(since))
		}), nil
	})
}

// ListUpdatedThreads knows of other threads than those given only if they began since, as a channel's history does.
func (s historyApp) ListUpdatedThreads(ctx context.Context, name string, known []string, since time.Time) ([]string, error) {
	return callPlatform(ctx, s.app, request{name: "updated threads " + name}, func() ([]string, error) {
		threads, isUpdated := slices.Clone(known), map[string]bool{}
		for _, m := range s.listMessages(name, "") {
			if m.At.After(since) {
				if isUpdated[m.Thread] = true; m.Thread == "" && !slices.Contains(threads, m.ID) {
					threads = append(threads, m.ID)
				}
			}
		}
		return slices.DeleteFunc(threads, func(thread string) bool { return !isUpdated[thread] }), nil
	})
}
