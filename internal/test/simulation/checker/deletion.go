package checker

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// erasureTimeout is how long after the forget command the gateways may still drop that person's requests.
const erasureTimeout = 30 * time.Second

const unknownOutcomeNotice = "may not have been sent"

var expiryNoticePattern = regexp.MustCompile(`keeps? messages`)

// mayBeErased reports whether the forget command may have dropped m, or what was held for its author.
func (c *checker) mayBeErased(m *Message) bool {
	return c.Erasure != nil && m.Person == c.Erasure.Person && m.At < c.Erasure.At+erasureTimeout
}

// mayHaveExpired reports whether the first message of topic is older than the retention period at that time.
func (c *checker) mayHaveExpired(topic string, at time.Duration) bool {
	return c.Retention > 0 && c.messages[topic].At+c.Retention < at
}

// isExpiryReported reports whether marker is older than the retention period, and the
// gateway told the admin that it dropped something in that room, or told the requester.
func (c *checker) isExpiryReported(marker string) bool {
	createdAt := c.getStoredAt(marker)
	if m := c.messages[marker]; m != nil {
		createdAt = m.At
	}
	if c.Retention == 0 || createdAt > c.PruneAt-c.Retention {
		return false
	}
	return c.isLogged(c.findRoom(marker), "retention period") || slices.ContainsFunc(c.Posts, func(p *Post) bool {
		return p.To == c.findOriginMessage(marker).Person && expiryNoticePattern.MatchString(p.SystemText)
	})
}

// isUnknownOutcomeReported reports whether m expired before the outcome of its forward was
// recorded, and its author was told that it may have been sent.
func (c *checker) isUnknownOutcomeReported(m *Message) bool {
	return c.isExpiryReported(m.Marker) && (slices.ContainsFunc(c.Posts, func(p *Post) bool {
		return (p.To == m.Person || c.Channels[p.Channel].Room == m.Room) && strings.Contains(p.SystemText, unknownOutcomeNotice)
	}) || slices.ContainsFunc(c.FinalRows, func(row string) bool {
		// A web user reads it in the feed.
		return m.Channel == "" && strings.HasPrefix(row, "feed: "+c.findRoom(m.Marker)) && strings.Contains(row, unknownOutcomeNotice)
	}))
}

// indexFinalRows maps each marker in the final database to a row that contains it.
func (c *checker) indexFinalRows() map[string]string {
	rows := map[string]string{}
	for _, row := range c.FinalRows {
		for _, marker := range FindMarkers(row) {
			rows[marker] = row
		}
	}
	return rows
}

// checkErasure checks that forget deletes what a person said and what was held for them, and keeps
// the answers that the room was shown.
func (c *checker) checkErasure() {
	if c.Erasure == nil {
		return
	}
	rows, person := c.indexFinalRows(), c.Erasure.Person
	for _, m := range c.Messages {
		if m.Person == person && c.getStoredAt(m.Marker) < c.Erasure.Began {
			c.assertGuarantee(7, rows[m.Marker] == "", "%s is by %s, who was forgotten, and is still stored in %.300s", m.Marker, person, rows[m.Marker])
		}
	}
	for _, r := range c.Replies {
		if r.IsFromUnlistedAgent || r.Progress {
			continue
		}
		if slices.ContainsFunc(c.postsByMarker[r.Marker], func(p *Post) bool { return p.To == "" }) {
			c.assertGuarantee(4, rows[r.Marker] != "", "%s was shown to the room, and is no longer stored", r.Marker)
		} else if request := c.messages[r.RequestMarker]; request.Person == person && c.isHeld(request) && c.getStoredAt(r.Marker) < c.Erasure.Began && !c.isReleased(r.Marker, Never) {
			c.assertGuarantee(7, rows[r.Marker] == "", "%s was held for %s, who was forgotten, and is still stored in %.300s", r.Marker, person, rows[r.Marker])
		}
	}
}

// checkRetention checks that a prune deletes all text older than the retention period, and keeps
// the newer answers that the room was shown.
func (c *checker) checkRetention() {
	if c.Retention == 0 {
		return
	}
	rows := c.indexFinalRows()
	checkMark := func(marker string, mustPersist bool) {
		if writtenAt, isWritten := c.lastWrittenAt[marker]; isWritten && writtenAt+c.Retention < c.PruneAt {
			c.assertGuarantee(7, rows[marker] == "", "%s has expired, and is still stored in %.300s", marker, rows[marker])
		} else if mustPersist {
			c.assertGuarantee(4, rows[marker] != "", "%s has not expired, and is no longer stored", marker)
		}
	}
	for _, m := range c.Messages {
		checkMark(m.Marker, false)
	}
	for _, r := range c.Replies {
		checkMark(r.Marker, slices.ContainsFunc(c.postsByMarker[r.Marker], func(p *Post) bool { return p.To == "" }))
	}
}
