package checker

import (
	"slices"
	"strings"
	"time"
)

// checkPostedOnce is the first half of guarantee 4.
func (c *checker) checkPostedOnce() {
	byKey := map[string][]*Post{}
	for _, p := range c.Posts {
		if !p.Edit {
			byKey[p.Key] = append(byKey[p.Key], p)
		}
	}
	for _, posts := range byKey {
		allowed := 1
		for _, p := range posts {
			if p.Stalled || c.isRolledBack(p.At) || !p.Findable && (p.OutcomeUnknown || c.mayBeUnrecorded(p)) {
				allowed++
			}
		}
		last := posts[len(posts)-1]
		c.assertGuarantee(4, len(posts) <= allowed, "%q %q was posted %d times in %s, last at %v", last.SystemText, last.Text, len(posts), last.Channel, last.At)
	}
	for marker, posts := range c.postsByMarker {
		keys := map[string]string{}
		for _, p := range posts {
			if r := c.replies[marker]; p.To == "" && !p.Edit && (r == nil || !r.Progress) {
				c.assertGuarantee(4, keys[p.Channel] == "" || keys[p.Channel] == p.Key, "%s is in two posts in %s", marker, p.Channel)
				if keys[p.Channel] = p.Key; c.isRolledBack(p.At) {
					// The restored database has no record of this post.
					delete(keys, p.Channel)
				}
			}
		}
	}
}

// mayBeUnrecorded reports whether the poster's lease ended, or one of its queries failed, too soon
// after p for it to record the outcome. Time for which it froze just then doesn't count.
func (c *checker) mayBeUnrecorded(p *Post) bool {
	resumedAt := p.At
	for _, freeze := range c.Freezes {
		if freeze.Process == p.Process && freeze.From < p.At+PropagationTimeout {
			resumedAt = max(resumedAt, freeze.Until)
		}
	}
	for _, lease := range c.Leases {
		if lease.Process == p.Process && lease.From <= p.Began && p.Began <= lease.Until && min(lease.Until, lease.Abandoned) < resumedAt+2*PropagationTimeout {
			return true
		}
	}
	return slices.ContainsFunc(c.DatabaseFaults, func(f DatabaseFault) bool {
		return f.Process == p.Process && p.Began <= f.At && f.At < resumedAt+PropagationTimeout
	})
}

// isMisdirectedHold reports whether a hold answers one person in a thread where an earlier hold answered another.
func (c *checker) isMisdirectedHold(r *Reply) bool {
	return r.Hold && slices.ContainsFunc(c.repliesByThread[r.Thread], func(earlier *Reply) bool {
		request := c.messages[earlier.RequestMarker]
		return earlier.Hold && earlier.At <= r.At && request != nil && request.Person != c.messages[r.RequestMarker].Person
	})
}

// checkNoPostSkipped is the second half of guarantee 4: each answer is in its thread on every surface.
func (c *checker) checkNoPostSkipped() {
	for _, r := range c.Replies {
		request, room := c.messages[r.RequestMarker], c.findRoom(r.Marker)
		if _, opened := c.Opened[room]; request == nil || r.IsFromUnlistedAgent || r.Progress || opened || c.mayBeStopped(request) {
			continue
		}
		if c.isRequestRolledBack(r) || c.isExpiryReported(r.Marker) || c.isUnknownOutcomeReported(request) {
			continue
		}
		if r.Decision || c.mayBeHeld(r) {
			if r.HasParentID && c.areHoldersReachable(r, room) && !c.isMisdirectedHold(r) && !c.mayBeDiscarded(r.Marker) && !c.isDirectRejectionReported(r, room) {
				c.assertGuarantee(4, len(c.postsByMarker[r.Marker]) > 0, "%s was shown to nobody", r.Marker)
			}
			continue
		}
		for name, channel := range c.Channels {
			if channel.Room != room {
				continue
			}
			at := slices.IndexFunc(c.postsByMarker[r.Marker], func(p *Post) bool { return p.Channel == name && p.To == "" && !p.Edit })
			c.assertGuarantee(4, at >= 0, "%s was never posted in %s", r.Marker, name)
			mayLackThread := c.Deleted[request.Topic] || c.mayBeErased(request) || c.rolledBackTopics[request.Topic] || c.isExpiryReported(request.Marker)
			// Retention may delete the thread's record before an admin retries a dead letter.
			mayLackThread = mayLackThread || r.IsRejectable && c.mayHaveExpired(request.Topic, c.PruneAt)
			if at >= 0 && r.HasParentID && !mayLackThread {
				c.assertGuarantee(4, c.isInSameThread(request, c.postsByMarker[r.Marker][at]), "%s is not in the thread of %s in %s", r.Marker, request.Marker, name)
			}
		}
	}
}

// isDirectRejectionReported reports whether the platforms rejected r, and the gateway either told
// the admin so or offered its holder a button to fetch it.
func (c *checker) isDirectRejectionReported(r *Reply, room string) bool {
	return r.IsRejectable && (c.isLogged(room, "refused a direct message") || slices.ContainsFunc(c.Posts, func(p *Post) bool {
		return p.At > r.At && c.Channels[p.Channel].Room == room && strings.Contains(p.SystemText, "I can't send them a direct message")
	}))
}

// isInSameThread reports whether a post is in the thread where a message was typed or repeated.
func (c *checker) isInSameThread(m *Message, p *Post) bool {
	if m.Channel == p.Channel {
		return m.Thread == p.Thread
	}
	return slices.ContainsFunc(c.postsByMarker[m.Marker], func(copied *Post) bool { return copied.Channel == p.Channel && copied.Thread == p.Thread })
}

// areHoldersReachable reports whether everyone for whom a reply could be held takes it by direct message.
func (c *checker) areHoldersReachable(r *Reply, room string) bool {
	return !slices.ContainsFunc(slices.Concat(c.messagesByThread[r.Thread], c.topics[c.messages[r.RequestMarker].Topic]), func(m *Message) bool {
		onWeb := m.Channel == "" && !m.Direct
		return onWeb || c.mayBeErased(m) || c.Unreachable[m.Person] || !c.isAlwaysEditor(m.Person, room)
	})
}

// checkPostedInOrder checks that one agent's answers in one thread keep their order.
func (c *checker) checkPostedInOrder() {
	latest := map[[3]string]*Reply{}
	seen := map[string]bool{}
	for _, p := range c.Posts {
		for _, marker := range FindMarkers(p.Text) {
			r := c.replies[marker]
			if r == nil || p.To != "" || p.Edit || seen[p.Key] || r.IsFromUnlistedAgent || r.Progress || r.IsRejectable || c.mayBeHeld(r) || c.isRepostAfterRestore(marker, p) {
				continue
			}
			orderKey := [3]string{p.Channel, p.Thread, r.Thread}
			if before := latest[orderKey]; before != nil {
				c.assertGuarantee(4, slices.Index(c.repliesByThread[r.Thread], before) < slices.Index(c.repliesByThread[r.Thread], r), "%s was posted after %s in %s", marker, before.Marker, p.Channel)
			}
			latest[orderKey] = r
		}
		seen[p.Key] = true
	}
}

// checkSinglePoster is guarantee 5.
func (c *checker) checkSinglePoster() {
	writes := map[string][]*Commit{}
	for _, commit := range c.Commits {
		if commit.FencingToken == 0 {
			c.assertGuarantee(5, len(commit.Rooms) == 0, "%s wrote to %v under no lease at %v", commit.Process, commit.Rooms, commit.At)
			continue
		}
		c.assertGuarantee(5, commit.At <= c.Leases[commit.FencingToken].Until, "%s committed at %v under a lease that had ended", commit.Process, commit.At)
		for _, room := range commit.Rooms {
			writes[room] = append(writes[room], commit)
		}
	}
	for _, p := range c.Posts {
		c.assertGuarantee(5, c.hasLease(p.Process, p.Began), "%s began a post at %v without a lease", p.Process, p.Began)
		if p.To != "" || p.Edit {
			continue
		}
		writer := ""
		for _, commit := range writes[c.Channels[p.Channel].Room] {
			if commit.At <= p.Began {
				writer = commit.Process
			}
		}
		c.assertGuarantee(5, writer == p.Process, "%s began a post in %s at %v, while %s had the room", p.Process, p.Channel, p.Began, writer)
	}
}

func (c *checker) hasLease(process string, at time.Duration) bool {
	for _, lease := range c.Leases {
		if lease.Process == process && lease.From <= at && at <= lease.Until {
			return true
		}
	}
	return false
}

// checkLeaseLosses checks that a failure in one task does not interrupt the process's other rooms:
// only a shutdown, a freeze or a database fault makes a process abandon its lease.
func (c *checker) checkLeaseLosses() {
	for number, lease := range c.Leases {
		if lease.Abandoned == Never {
			continue
		}
		// A delayed response arrives up to PropagationTimeout late, and ReleaseLease waits for calls in flight.
		from := lease.Abandoned - 3*PropagationTimeout
		hasCause := lease.Shutdown ||
			slices.ContainsFunc(c.DatabaseFaults, func(f DatabaseFault) bool {
				return f.Process == lease.Process && from < f.At && f.At <= lease.Abandoned
			}) ||
			slices.ContainsFunc(c.Freezes, func(f Freeze) bool { return f.Process == lease.Process && from < f.Until && f.From <= lease.Abandoned })
		c.assertGuarantee(5, hasCause, "lease %d was abandoned by %s at %v, with no shutdown, freeze or database fault", number, lease.Process, lease.Abandoned)
	}
}
