package checker

import (
	"slices"
	"time"
)

// checkRecordedFirst is guarantee 1.
func (c *checker) checkRecordedFirst() {
	checkCommitted := func(d Delivery) {
		if d.AckedAt != Never {
			c.assertGuarantee(1, c.getStoredAt(d.Marker) <= d.AckedAt, "%s was acknowledged at %v, before it was committed", d.Marker, d.AckedAt)
		}
	}
	for _, p := range c.Presses {
		checkCommitted(p.Delivery)
	}
	for _, m := range c.Messages {
		if m.Mention || m.Direct {
			checkCommitted(m.Delivery)
		} else if m.Topic == m.Marker {
			c.assertGuarantee(1, c.getStoredAt(m.Marker) == Never, "%s is a top-level message without a mention, and was stored", m.Marker)
		} else if root := c.messages[m.Topic]; !root.Mention && m.Channel == root.Channel {
			c.assertGuarantee(1, c.getForwardedAt(m.Marker) == Never, "%s has no mention in a thread that people began, and was forwarded", m.Marker)
		}
	}
}

// checkNoMessageLost is guarantee 1 for what was acknowledged, and guarantee 3 for what only history holds.
func (c *checker) checkNoMessageLost() {
	for _, m := range c.Messages {
		isHandled := m.Mention || m.Direct || c.messages[m.Topic].Mention && c.getForwardedAt(m.Topic) != Never
		if !isHandled || m.Command != "" || m.IsRejected || c.mayBeStopped(m) || c.Deleted[m.Topic] || !c.isAlwaysEditor(m.Person, m.Room) {
			continue
		}
		switch sent := c.getForwardedAt(m.Marker) != Never; {
		case c.mayBeErased(m) || c.mayBeLostByRestore(m) || c.isExpiryReported(m.Marker):
		case !m.Mention && !m.Direct && c.mayHaveExpired(m.Topic, max(m.At, c.lastWrittenAt[m.Marker])):
			// Retention has deleted the record that its thread is work.
		case m.Direct && c.Unreachable[m.Person]:
			// They can't be asked which room it is for.
		case !m.Direct && m.Topic != m.Marker && c.getStoredAt(m.Marker) == Never && m.AckedAt == Never && !m.Missed && c.mayHaveExpired(m.Topic, m.At):
			// Catch-up cannot list an old thread whose record retention has deleted.
		case m.AckedAt != Never:
			c.assertGuarantee(1, sent, "%s was acknowledged and never forwarded", m.Marker)
		case m.Searchable && (!m.Direct || c.isKnownDirectConversation(m)):
			c.assertGuarantee(3, sent, "%s was missed and never caught up", m.Marker)
		}
	}
}

// isKnownDirectConversation reports whether the database has a record of m's conversation. The forget command erases that record.
func (c *checker) isKnownDirectConversation(m *Message) bool {
	return slices.ContainsFunc(c.Messages, func(earlier *Message) bool {
		return earlier.Direct && earlier.Searchable && earlier.Person == m.Person && c.getForwardedAt(earlier.Marker) < m.At && !c.mayBeErased(earlier)
	})
}

// checkHandledOnce is the first half of guarantee 2.
func (c *checker) checkHandledOnce() {
	for _, m := range c.Messages {
		sent := c.forwardsByMarker[m.Marker]
		for i, f := range sent {
			// A message that may or may not have reached a thread that is then abandoned goes to the next one.
			moved := i > 0 && sent[i-1].Thread != f.Thread && c.isSessionAbandoned(sent[i-1], f.At)
			if i > 0 && c.spansRestore(sent[i-1].At, f.At) {
				c.checkRepeatAfterRestore(m, f)
				continue
			}
			c.assertGuarantee(2, i == 0 || moved, "%s was forwarded again at %v, to %s", m.Marker, f.At, f.Thread)
		}
	}
	for _, item := range c.Backlog {
		c.assertGuarantee(4, false, "still waiting at the end: %s", item)
	}
}

// isSessionAbandoned reports whether a forward's thread may no longer carry its work.
func (c *checker) isSessionAbandoned(f *Forward, at time.Duration) bool {
	opened, open := c.Opened[f.Room]
	return open && opened < at ||
		slices.ContainsFunc(c.UnlistedAgents, func(i UnlistedAgent) bool { return i.Thread == f.Thread && i.At < at }) ||
		slices.ContainsFunc(c.repliesByThread[f.Thread], func(r *Reply) bool { return r.Hold && r.At < at })
}

// checkHandledInOrder is the second half of guarantee 2, and guarantee 3's order. Two messages are ordered
// if the gateway had acknowledged the earlier one first, or could have read it in history.
func (c *checker) checkHandledInOrder() {
	for _, threadMessages := range c.messagesByThread {
		for i, first := range threadMessages {
			for _, second := range threadMessages[i+1:] {
				if first.Direct || first.Channel != second.Channel || first.Thread != second.Thread || len(c.forwardsByMarker[second.Marker]) > 1 {
					continue
				}
				if c.getStoredAt(second.Topic) > c.getStoredAt(second.Marker) || c.getStoredAt(first.Topic) > c.getStoredAt(first.Marker) {
					continue
				}
				isReordered := first.At > second.At
				c.assertGuarantee(2, !isReordered || c.getStoredAt(first.Marker) <= second.AckedAt, "%s was forwarded ahead of %s", first.Marker, second.Marker)
				if second.Missed && second.Searchable {
					c.assertGuarantee(3, !isReordered, "%s was forwarded ahead of %s, which was missed", first.Marker, second.Marker)
				}
			}
		}
	}
}
