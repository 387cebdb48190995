package surfacetest

import (
	"slices"
	"sync"
)

// Transcript records a gateway's posts, and implements ListVisibleMessages and ObserveMessages of
// [Platform]. The zero value is ready to use.
type Transcript struct {
	// CanView reports whether a user can see a channel's shared messages. Nil allows everyone.
	CanView func(user, channel string) bool

	mu        sync.Mutex
	messages  []Message
	indexes   map[messageKey]int
	observers []*func(Message)
}

type messageKey struct{ channel, to, id string }

// RecordPost records a post in constant time, or an edit if Channel, To and a non-empty ID are those of
// an earlier message. It then calls the observers, so hold no lock that CanView takes.
func (t *Transcript) RecordPost(message Message) {
	key := messageKey{message.Channel, message.To, message.ID}
	t.mu.Lock()
	if index, isKnown := t.indexes[key]; isKnown && message.ID != "" {
		message.Edited = true
		message.Pinged = message.Pinged || t.messages[index].Pinged
		t.messages[index] = message
	} else {
		if t.indexes == nil {
			t.indexes = map[messageKey]int{}
		}
		t.indexes[key] = len(t.messages)
		t.messages = append(t.messages, message)
	}
	observers := t.observers
	t.mu.Unlock()
	for _, observer := range observers {
		(*observer)(message)
	}
}

// ListAllMessages returns everything that has been shown to anyone, oldest first.
func (t *Transcript) ListAllMessages() []Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.messages)
}

// ListVisibleMessages implements [Platform].
func (t *Transcript) ListVisibleMessages(user string) []Message {
	return slices.DeleteFunc(t.ListAllMessages(), func(message Message) bool {
		if message.To != "" {
			return message.To != user
		}
		return t.CanView != nil && !t.CanView(user, message.Channel)
	})
}

// ObserveMessages implements [Platform].
func (t *Transcript) ObserveMessages(observer func(Message)) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observers = append(slices.Clip(t.observers), &observer)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.observers = slices.DeleteFunc(slices.Clone(t.observers), func(other *func(Message)) bool { return other == &observer })
	}
}
