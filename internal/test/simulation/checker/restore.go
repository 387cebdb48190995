package checker

import (
	"slices"
	"time"
)

// isRolledBack reports whether a restore undid the commits made at that time.
func (c *checker) isRolledBack(at time.Duration) bool {
	// A call that precedes the backup may have its result committed after it.
	return c.Restore != nil && c.Restore.BackupAt-PropagationTimeout < at && at < c.Restore.At
}

// spansRestore reports whether the database was restored between from and to.
func (c *checker) spansRestore(from, to time.Duration) bool {
	return c.Restore != nil && from < c.Restore.At && c.Restore.At < to
}

// isCommitRolledBack reports whether a restore undid the commit that first stored marker.
func (c *checker) isCommitRolledBack(marker string) bool {
	return c.Restore != nil && c.Restore.BackupAt < c.getStoredAt(marker) && c.getStoredAt(marker) < c.Restore.At
}

func (c *checker) findRolledBackTopics() map[string]bool {
	topics := map[string]bool{}
	addMarks := func(at time.Duration, markers []string) {
		for _, marker := range markers {
			if m := c.findOriginMessage(marker); m != nil && c.isRolledBack(at) {
				topics[m.Topic] = true
			}
		}
	}
	for _, commit := range c.Commits {
		addMarks(commit.At, append(listWrittenMarkers(commit), commit.HandledMarkers...))
	}
	for _, p := range c.Posts {
		addMarks(p.At, FindMarkers(p.Text))
	}
	return topics
}

// isAnsweredInHistory reports whether, at the restore, the platform's history had a later post of
// the gateway's in m's thread or direct conversation.
func (c *checker) isAnsweredInHistory(m *Message) bool {
	return m.Searchable && slices.ContainsFunc(c.Posts, func(p *Post) bool {
		inThread := !m.Direct && p.To == "" && p.Channel == m.Channel && p.Thread == m.Thread
		inDirectConversation := m.Direct && p.Findable && p.To == m.Person
		return !p.Edit && m.At < p.At && p.At < c.Restore.At && (inThread || inDirectConversation)
	})
}

// isResendRequested reports whether the gateway quoted m to its author after the restore, or could not reach them.
func (c *checker) isResendRequested(m *Message) bool {
	return c.Unreachable[m.Person] || slices.ContainsFunc(c.postsByMarker[m.Marker], func(p *Post) bool { return p.To == m.Person && p.At > c.Restore.At })
}

// mayBeLostByRestore reports whether a restore excuses the gateway from forwarding m.
func (c *checker) mayBeLostByRestore(m *Message) bool {
	switch {
	case c.Restore == nil:
		return false
	case !m.Mention && !m.Direct:
		// The restored database may not know that its thread is work.
		return c.rolledBackTopics[m.Topic]
	case m.Direct && m.At < c.Restore.At:
		// Catch-up reads only the direct conversations that the database knows.
		return c.getStoredAt(m.Marker) > c.Restore.BackupAt
	case !m.Missed && c.spansRestore(m.At, c.handledAt[m.Marker]) && len(c.postsByMarker[m.Marker]) > 0 && c.isResendRequested(m):
		// No gateway handled it before the restore, but a later lost post is evidence that one may have.
		return true
	}
	return c.isCommitRolledBack(m.Marker) && (!m.Searchable || c.isAnsweredInHistory(m) || c.isResendRequested(m))
}

// checkRepeatAfterRestore checks f, which repeats a forward of m that preceded the restore.
func (c *checker) checkRepeatAfterRestore(m *Message, f *Forward) {
	if c.getStoredAt(m.Marker) < c.Restore.BackupAt {
		// The backup holds it as unsent, unless it was sent before the backup.
		c.assertGuarantee(2, c.isRolledBack(c.getForwardedAt(m.Marker)) || c.isSessionAbandoned(c.forwardsByMarker[m.Marker][0], f.At), "%s was forwarded before the backup, and again at %v", m.Marker, f.At)
		return
	}
	c.assertGuarantee(2, m.ReactedAt > c.Restore.At && !c.isAnsweredInHistory(m), "%s is handled in the platform's history, and was forwarded again after the restore, at %v", m.Marker, f.At)
}

// isRequestRolledBack reports whether the restored database may have no record of the forward that r answers.
func (c *checker) isRequestRolledBack(r *Reply) bool {
	return slices.ContainsFunc(c.forwardsByMarker[r.RequestMarker], func(f *Forward) bool { return f.Thread == r.Thread && c.isRolledBack(f.At) })
}

// mayHaveNewHolder reports whether a restore undid the hold that caused one of two disclosures of a
// reply, whose request is in the backup. The next reply with a known parent then decides the holder.
func (c *checker) mayHaveNewHolder(first, second disclosure) bool {
	r := c.replies[first.marker]
	return r != nil && c.isRolledBack(min(first.at, second.at)) && c.spansRestore(min(first.at, second.at), max(first.at, second.at)) &&
		c.getStoredAt(r.RequestMarker) < c.Restore.BackupAt
}

// isLeaveRolledBack reports whether a restore undid l's leave event, and the grant in the backup may still be valid at that time.
func (c *checker) isLeaveRolledBack(l *RoleLimit, at time.Duration) bool {
	return l.GrantTimeout > 0 && c.isRolledBack(l.KnownAt) && c.Restore.At < at && at < c.Restore.At+l.GrantTimeout
}

// isRepostAfterRestore reports whether p repeats a post of marker whose record a restore undid.
func (c *checker) isRepostAfterRestore(marker string, p *Post) bool {
	return slices.ContainsFunc(c.postsByMarker[marker], func(earlier *Post) bool { return c.isRolledBack(earlier.At) && c.spansRestore(earlier.At, p.At) })
}

// isUnrecoverable reports whether a restore left the gateway unable to relate later to earlier:
// the database lost the relation, and the history of later's thread does not contain earlier.
func (c *checker) isUnrecoverable(earlier, later *Message) bool {
	if !c.spansRestore(earlier.At, c.lastWrittenAt[later.Marker]) {
		return false
	}
	if earlier.Channel != later.Channel || earlier.Thread != later.Thread {
		return c.rolledBackTopics[later.Topic]
	}
	return !earlier.Searchable && c.isCommitRolledBack(earlier.Marker)
}
