package checker

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	gatewayTag      = "[Roomgate]"
	confirmationTTL = 10 * time.Minute
)

var reportPattern = regexp.MustCompile(`^\[Roomgate\] (\w+) \(.*\) (accepted|confirmed) `)

// checkDecisions is guarantee 8. Each decision that an agent receives consumes one card that a person
// pressed while they could.
func (c *checker) checkDecisions() {
	type decider struct{ person, room string }
	accepted, confirmed := map[decider]int{}, map[string]*Forward{}
	var previousAt time.Duration
	for _, f := range c.Forwards {
		if c.spansRestore(previousAt, f.At) {
			// A restore reopens the cards that were closed after the backup.
			clear(accepted)
		}
		previousAt = f.At
		report := reportPattern.FindStringSubmatch(f.Text)
		if report == nil || c.repeatsReport(f) {
			continue
		}
		person := report[1]
		isAuthorizedPress := func(p *Press) bool {
			return p.Person == person && p.At < f.At && !c.isRoleLimited(person, f.Room, Viewer, p.At, f.At)
		}
		if report[2] == "accepted" {
			cards := map[string]bool{}
			for _, p := range c.Presses {
				if isAuthorizedPress(p) && (p.Action == "accept" && c.findRoom(FindMarkers(p.CardText)[0]) == f.Room || c.isValidConfirmation(p, "to accept")) {
					cards[p.Card] = true
				}
			}
			accepted[decider{person, f.Room}]++
			c.assertGuarantee(8, accepted[decider{person, f.Room}] <= len(cards), "%s was told at %v that %s accepted, without a matching press", f.Thread, f.At, person)
			continue
		}
		marker := FindMarkers(f.Text)[0]
		c.assertGuarantee(8, confirmed[marker] == nil || c.spansRestore(confirmed[marker].At, f.At), "%s was confirmed twice", marker)
		confirmed[marker] = f
		c.assertGuarantee(8, slices.ContainsFunc(c.Presses, func(p *Press) bool { return isAuthorizedPress(p) && c.isValidConfirmation(p, marker) }),
			"%s was told at %v that %s confirmed %s, without a matching press", f.Thread, f.At, person, marker)
	}
	for _, r := range c.Replies {
		showsConfirmed := func(p *Post) bool { return strings.HasSuffix(p.SystemText, "Confirmed.") && !c.isRolledBack(p.At) }
		if !r.Decision || !slices.ContainsFunc(c.postsByMarker[r.Marker], showsConfirmed) {
			continue
		}
		if request := c.messages[r.RequestMarker]; !c.mayBeStopped(request) && !c.mayBeErased(request) && !c.isExpiryReported(r.Marker) {
			c.assertGuarantee(8, confirmed[r.Marker] != nil, "%s shows as confirmed, and its agent was never notified", r.Marker)
		}
	}
}

// repeatsReport reports whether a forward may be the repeat of one whose thread was abandoned.
func (c *checker) repeatsReport(f *Forward) bool {
	report, _, _ := strings.Cut(f.Text, "\n\n")
	return slices.ContainsFunc(c.Forwards, func(earlier *Forward) bool {
		return earlier.At < f.At && earlier.Thread != f.Thread && strings.HasPrefix(earlier.Text, report) && c.isSessionAbandoned(earlier, f.At)
	})
}

// isValidConfirmation reports whether a press confirms, in time, a card that was put to that same person.
func (c *checker) isValidConfirmation(p *Press, cardText string) bool {
	if p.Action != "confirm" || !strings.Contains(p.CardText, cardText) {
		return false
	}
	at := slices.IndexFunc(c.Posts, func(post *Post) bool { return post.Card == p.Card })
	return at < 0 || c.Posts[at].To == p.Person && p.At < c.Posts[at].Began+confirmationTTL
}

// checkTextEscaping is the engine's part of guarantee 9. Escaping is each surface's, and is left to the
// conformance suite.
func (c *checker) checkTextEscaping() {
	for _, f := range c.Forwards {
		c.assertGuarantee(9, strings.HasPrefix(f.Text, gatewayTag), "a forward to %s does not start with the gateway's line", f.Thread)
		for line := range strings.Lines(f.Text) {
			if strings.Contains(line, Forgery) {
				c.assertGuarantee(9, !strings.Contains(line, gatewayTag), "a forward to %s contains the imitation %q", f.Thread, line)
			}
		}
	}
	for _, p := range c.Posts {
		c.assertGuarantee(9, len(FindMarkers(p.SystemText)) == 0 && !strings.Contains(p.SystemText, Forgery), "the gateway's line holds somebody's text: %q", p.SystemText)
	}
}

// checkUnlistedAgents is guarantee 10.
func (c *checker) checkUnlistedAgents() {
	exposed := map[string]string{}
	for _, e := range c.listDisclosures() {
		exposed[e.marker] = e.where
	}
	for _, r := range c.Replies {
		if r.IsFromUnlistedAgent {
			c.assertGuarantee(10, exposed[r.Marker] == "", "%s is from an outside agent, and is in %s", r.Marker, exposed[r.Marker])
		}
	}
	for _, unlisted := range c.UnlistedAgents {
		at := slices.IndexFunc(c.Posts, func(p *Post) bool { return strings.Contains(p.SystemText, "@"+unlisted.Handle+",") })
		for i := 0; at >= 0 && i < len(c.Forwards); i++ {
			if f := c.Forwards[i]; f.Thread == unlisted.Thread && c.findForwardedMessage(f) != nil {
				c.assertGuarantee(10, f.Began < c.Posts[at].At+PropagationTimeout, "%s was sent more at %v, after @%s was known to read it", f.Thread, f.Began, unlisted.Handle)
			}
		}
	}
}
