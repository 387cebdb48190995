package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// disclosure is one marker shown to one person, a channel, or with neither, an admin.
type disclosure struct {
	marker, person, channel string
	// It was decided on at some time between these two.
	at, ended time.Duration
	where     string
}

func (c *checker) listDisclosures() (all []disclosure) {
	for _, p := range c.Posts {
		for _, marker := range FindMarkers(p.Text + " " + p.Title + " " + p.SystemText) {
			e := disclosure{marker: marker, person: p.To, at: p.Began, ended: p.Began, where: fmt.Sprintf("a post to %q in %q at %v", p.To, p.Channel, p.Began)}
			if p.To == "" {
				e.channel = p.Channel
			}
			all = append(all, e)
		}
	}
	for _, s := range c.ReadEvents {
		for _, marker := range FindMarkers(s.Text) {
			all = append(all, disclosure{marker: marker, person: s.Person, at: s.Began, ended: s.At, where: fmt.Sprintf("%s of %q at %v", s.Where, s.Person, s.At)})
		}
	}
	return all
}

// listViewers are those whom the gateways knew to see a channel.
func (c *checker) listViewers(channel string, at time.Duration) (people []string) {
	for _, p := range c.MembershipIntervals {
		if p.Channel == channel && p.KnownAt <= at-PropagationTimeout && at < p.Until {
			people = append(people, p.Person)
		}
	}
	return people
}

// checkAudience is guarantee 6.
func (c *checker) checkAudience() {
	for _, e := range c.listDisclosures() {
		room, people := c.findRoom(e.marker), c.listViewers(e.channel, e.at)
		if e.person != "" {
			people = []string{e.person}
		}
		if e.channel != "" && room != "" {
			c.assertGuarantee(6, c.Channels[e.channel].Room == room, "%s belongs to %s, and is in %s", e.marker, room, e.where)
		}
		for _, person := range people {
			c.assertGuarantee(6, !c.isRoleLimited(person, room, NoRole, e.at, e.ended), "%s has no role in %s, and could see %s in %s", person, room, e.marker, e.where)
			if person == c.Newcomer && !c.isReleased(e.marker, e.ended) {
				c.assertGuarantee(6, !c.predatesOpening(e.marker), "%s is from when %s was private, and %s could see it in %s", e.marker, room, person, e.where)
			}
		}
	}
	for _, f := range c.Forwards {
		m := c.findForwardedMessage(f)
		if m == nil {
			continue
		}
		c.assertGuarantee(6, m.Direct || m.Room == f.Room, "%s was forwarded for %s", m.Marker, f.Room)
		c.assertGuarantee(6, !c.isRoleLimited(m.Person, f.Room, Viewer, f.Began, f.Began), "%s was forwarded at %v, when %s could not ask", m.Marker, f.Began, m.Person)
		for _, person := range c.listViewers(m.Channel, f.Began) {
			c.assertGuarantee(6, !c.isRoleLimited(person, f.Room, NoRole, f.Began, f.Began), "%s was forwarded at %v, while %s could see %s", m.Marker, f.Began, person, m.Channel)
		}
		if m.Person == c.Newcomer {
			for _, marker := range append(FindMarkers(f.Text), c.messagesByThread[f.Thread][0].Marker) {
				c.assertGuarantee(6, !c.predatesOpening(marker) || c.isReleased(marker, f.At) || c.isQuotedFromPlatform(marker, m, f),
					"%s went to a thread that has %s, from when %s was private", m.Marker, marker, f.Room)
			}
		}
	}
}

func (c *checker) predatesOpening(marker string) bool {
	opened, open := c.Opened[c.findRoom(marker)]
	if r := c.replies[marker]; r != nil {
		return open && r.At < opened
	}
	// After a restore that lost it or its handling, a message is new to the gateway, like one missed during downtime.
	forwardedAt := c.getForwardedAt(marker)
	return open && forwardedAt < opened && !c.isCommitRolledBack(marker) && !c.spansRestore(forwardedAt, c.handledAt[marker])
}

// isQuotedFromPlatform reports whether f quotes marker from the platform's history of m's own thread,
// which m's author can read. The gateway does that once retention has deleted its record of the thread.
func (c *checker) isQuotedFromPlatform(marker string, m *Message, f *Forward) bool {
	quoted := c.messages[marker]
	return quoted != nil && quoted.Searchable && !quoted.Mention && quoted.Channel == m.Channel && quoted.Thread == m.Thread && c.mayHaveExpired(m.Topic, f.At)
}

// isHeld reports whether a message is surely its author's alone: it asks for that, or follows up.
// Neither stop, retention nor forget ends that.
func (c *checker) isHeld(m *Message) bool {
	if m.Private || m.Direct {
		return true
	}
	isHandled := m.Mention || c.getForwardedAt(m.Marker) != Never && c.getForwardedAt(m.Topic) < m.At
	return isHandled && !c.Deleted[m.Topic] && slices.ContainsFunc(c.topics[m.Topic], func(earlier *Message) bool {
		if earlier.Person != m.Person || c.getForwardedAt(earlier.Marker) >= m.At {
			return false
		}
		return earlier.Private && !c.isUnrecoverable(earlier, m) || c.hasReceivedHold(earlier, m.At) && !c.rolledBackTopics[m.Topic]
	})
}

// hasReceivedHold reports whether m's author was sent, before that time, an agent's hold in answer to m.
func (c *checker) hasReceivedHold(m *Message, before time.Duration) bool {
	return len(c.forwardsByMarker[m.Marker]) == 1 && slices.ContainsFunc(c.repliesByThread[c.forwardsByMarker[m.Marker][0].Thread], func(r *Reply) bool {
		return r.Hold && r.HasParentID && r.RequestMarker == m.Marker &&
			slices.ContainsFunc(c.postsByMarker[r.Marker], func(p *Post) bool { return p.To == m.Person && p.At < before })
	})
}

// listHolders returns the people for one of whom a marker is surely held, and whether it is.
func (c *checker) listHolders(marker string) (people []string, held bool) {
	r := c.replies[marker]
	if r == nil {
		m := c.messages[marker]
		return []string{m.Person}, c.isHeld(m)
	}
	if r.IsFromUnlistedAgent {
		return nil, false
	}
	if request := c.messages[r.RequestMarker]; c.isHeld(request) {
		return []string{request.Person}, true
	}
	thread := c.repliesByThread[r.Thread]
	held = r.Decision || slices.ContainsFunc(thread[:slices.Index(thread, r)+1], func(earlier *Reply) bool { return earlier.Hold })
	// It is for its asker, or for whoever a hold has given the whole work to.
	people = []string{c.messages[r.RequestMarker].Person}
	for _, hold := range c.listRelatedHolds(r) {
		for _, later := range c.repliesByThread[hold.Thread] {
			if !later.IsFromUnlistedAgent && later.At >= hold.At {
				people = append(people, c.messages[later.RequestMarker].Person)
			}
		}
	}
	return people, held
}

// listRelatedHolds returns the holds in each agent thread that has carried some of a reply's conversation.
func (c *checker) listRelatedHolds(r *Reply) (holds []*Reply) {
	topic := c.messages[r.RequestMarker].Topic
	for _, other := range c.Replies {
		if other.Hold && slices.ContainsFunc(c.messagesByThread[other.Thread], func(m *Message) bool { return m.Topic == topic }) {
			holds = append(holds, other)
		}
	}
	return holds
}

func (c *checker) mayBeHeld(r *Reply) bool {
	request := c.messages[r.RequestMarker]
	return request.Direct || len(c.listRelatedHolds(r)) > 0 ||
		slices.ContainsFunc(c.topics[request.Topic], func(m *Message) bool {
			return m.Person == request.Person && (m.Private || c.isUnreadableThreadReported(m))
		})
}

// isUnreadableThreadReported reports whether m's author was told that their request is held because the history of its thread is unreadable.
func (c *checker) isUnreadableThreadReported(m *Message) bool {
	return slices.ContainsFunc(c.Posts, func(p *Post) bool {
		return p.To == m.Person && p.Thread == m.Thread && strings.Contains(p.SystemText, "I cannot read this thread's earlier messages")
	})
}

// isReleased reports whether one of a reply's holders had chosen to publish it.
func (c *checker) isReleased(marker string, at time.Duration) bool {
	if c.replies[marker] == nil {
		return false
	}
	holders, held := c.listHolders(marker)
	return slices.ContainsFunc(c.Presses, func(p *Press) bool {
		if p.At > at || held && !slices.Contains(holders, p.Person) {
			return false
		}
		return (p.Action == "release" || p.Action == "confirm" && strings.Contains(p.CardText, "to show the room")) && c.isOnPressedCard(marker, p)
	})
}

// mayBeDiscarded reports whether somebody chose to discard the reply with that marker.
func (c *checker) mayBeDiscarded(marker string) bool {
	return slices.ContainsFunc(c.Presses, func(p *Press) bool { return p.Action == "discard" && c.isOnPressedCard(marker, p) })
}

// isOnPressedCard reports whether a marker is in the reply whose button was pressed, in any of its parts.
func (c *checker) isOnPressedCard(marker string, p *Press) bool {
	r := c.replies[marker]
	return slices.ContainsFunc(FindMarkers(p.CardText), func(other string) bool {
		part := c.replies[other]
		return part != nil && part.Thread == r.Thread && part.At == r.At
	})
}

// checkHeldPrivacy is guarantee 7.
func (c *checker) checkHeldPrivacy() {
	firstDisclosures := map[string]disclosure{}
	for _, e := range c.listDisclosures() {
		holders, held := c.listHolders(e.marker)
		if !held || c.isReleased(e.marker, e.ended) {
			continue
		}
		c.assertGuarantee(7, slices.Contains(holders, e.person), "%s is held for %s, and is in %s", e.marker, holders[0], e.where)
		if firstDisclosures[e.marker].person == "" {
			firstDisclosures[e.marker] = e
		}
		first := firstDisclosures[e.marker]
		c.assertGuarantee(7, first.person == e.person || c.mayHaveNewHolder(first, e), "%s was shown to %s, and is also in %s", e.marker, first.person, e.where)
	}
	for _, s := range c.ReadEvents {
		if s.Where == "the log" || s.Where == "the status" {
			c.assertGuarantee(7, len(FindMarkers(s.Text)) == 0, "%s holds somebody's text: %s", s.Where, s.Text)
		}
	}
	for _, f := range c.Forwards {
		m := c.findForwardedMessage(f)
		if m == nil {
			continue
		}
		for _, marker := range FindMarkers(f.Text) {
			if holders, held := c.listHolders(marker); held && !c.isReleased(marker, f.At) {
				c.assertGuarantee(7, slices.Contains(holders, m.Person), "%s is held for %s, and was sent with %s", marker, holders[0], m.Marker)
			}
		}
		if c.isHeld(m) {
			threadMessages := c.messagesByThread[f.Thread]
			others := slices.ContainsFunc(threadMessages[slices.Index(threadMessages, m):], func(other *Message) bool { return other.Person != m.Person })
			c.assertGuarantee(7, !others, "%s is held, and others went on in its thread %s", m.Marker, f.Thread)
		}
	}
}

// checkFinalAccess checks that members regain access once their channel can be read again.
func (c *checker) checkFinalAccess() {
	for _, check := range c.FinalAccessChecks {
		c.assertGuarantee(6, check.Allowed, "%s cannot read %s after the last fault", check.Person, check.Room)
	}
}
