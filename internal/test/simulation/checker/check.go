package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// PropagationTimeout is how long an event may take to reach every process: one that receives
// nothing loses its lease.
const PropagationTimeout = 6 * time.Second

// Violation is a violated guarantee.
type Violation struct {
	Guarantee   int
	Description string
}

func (v Violation) String() string {
	return fmt.Sprintf("guarantee %d: %s", v.Guarantee, v.Description)
}

// Report is the outcome of [CheckHistory].
type Report struct {
	Violations []Violation
	// AssertionCounts counts, for each guarantee, the assertions that were evaluated.
	AssertionCounts [11]int
}

// CheckHistory verifies the history of a run that ended idle.
func CheckHistory(history *History) Report {
	c := newChecker(history)
	c.checkRecordedFirst()
	c.checkNoMessageLost()
	c.checkHandledOnce()
	c.checkHandledInOrder()
	c.checkPostedOnce()
	c.checkNoPostSkipped()
	c.checkPostedInOrder()
	c.checkSinglePoster()
	c.checkAudience()
	c.checkHeldPrivacy()
	c.checkDecisions()
	c.checkTextEscaping()
	c.checkUnlistedAgents()
	c.checkThreadSharing()
	c.checkAddressees()
	c.checkAttachments()
	c.checkStoppedOutput()
	c.checkLeaseLosses()
	c.checkFinalAccess()
	c.checkErasure()
	c.checkRetention()
	return c.Report
}

type checker struct {
	*History
	Report
	reported         map[string]bool
	messages         map[string]*Message
	replies          map[string]*Reply
	topics           map[string][]*Message
	storedAtByMarker map[string]time.Duration
	// handledAt and lastWrittenAt hold the last commit that completed each marker's input, or wrote its text.
	handledAt, lastWrittenAt map[string]time.Duration
	// rolledBackTopics were active between a backup and its restore.
	rolledBackTopics map[string]bool
	// forwardsByMarker holds the forwards of each message; messagesByThread and repliesByThread, what each agent thread received and sent.
	forwardsByMarker map[string][]*Forward
	messagesByThread map[string][]*Message
	repliesByThread  map[string][]*Reply
	// postsByMarker holds the posts and edits that contain each marker.
	postsByMarker map[string][]*Post
}

func newChecker(history *History) *checker {
	c := &checker{
		History: history, reported: map[string]bool{}, messages: map[string]*Message{}, replies: map[string]*Reply{}, topics: map[string][]*Message{},
		storedAtByMarker: map[string]time.Duration{}, forwardsByMarker: map[string][]*Forward{}, messagesByThread: map[string][]*Message{},
		repliesByThread: map[string][]*Reply{}, postsByMarker: map[string][]*Post{},
		handledAt: map[string]time.Duration{}, lastWrittenAt: map[string]time.Duration{},
	}
	for _, m := range c.Messages {
		c.messages[m.Marker] = m
		c.topics[m.Topic] = append(c.topics[m.Topic], m)
	}
	for _, r := range c.Replies {
		c.replies[r.Marker] = r
		c.repliesByThread[r.Thread] = append(c.repliesByThread[r.Thread], r)
	}
	for _, commit := range slices.Backward(c.Commits) {
		for _, marker := range commit.Markers {
			c.storedAtByMarker[marker] = commit.At
		}
	}
	for _, commit := range c.Commits {
		for _, marker := range commit.HandledMarkers {
			c.handledAt[marker] = commit.At
		}
		for _, marker := range listWrittenMarkers(commit) {
			c.lastWrittenAt[marker] = commit.At
		}
	}
	for _, f := range c.Forwards {
		if m := c.findForwardedMessage(f); m != nil {
			c.forwardsByMarker[m.Marker] = append(c.forwardsByMarker[m.Marker], f)
			c.messagesByThread[f.Thread] = append(c.messagesByThread[f.Thread], m)
		}
	}
	for _, p := range c.Posts {
		for _, marker := range FindMarkers(p.Text) {
			c.postsByMarker[marker] = append(c.postsByMarker[marker], p)
		}
	}
	c.rolledBackTopics = c.findRolledBackTopics()
	return c
}

// listWrittenMarkers returns the markers in commit's inputs and feed entries.
func listWrittenMarkers(commit *Commit) []string {
	markers := slices.Clone(commit.Markers)
	for _, entry := range commit.Entries {
		markers = append(markers, entry.Markers...)
	}
	return markers
}

func (c *checker) assertGuarantee(guarantee int, isSatisfied bool, format string, args ...any) {
	c.AssertionCounts[guarantee]++
	if isSatisfied {
		return
	}
	// One fault is reported once, however often it occurs.
	if id := fmt.Sprint(format, args[0]); !c.reported[id] {
		c.reported[id] = true
		c.Violations = append(c.Violations, Violation{guarantee, fmt.Sprintf(format, args...)})
	}
}

// findForwardedMessage is the message that a forward passes on, in its second line. Later lines quote others.
func (c *checker) findForwardedMessage(f *Forward) *Message {
	_, rest, _ := strings.Cut(f.Text, "\n")
	line, _, _ := strings.Cut(rest, "\n")
	if markers := FindMarkers(line); len(markers) > 0 {
		return c.messages[markers[0]]
	}
	return nil
}

func (c *checker) getStoredAt(marker string) time.Duration {
	if at, stored := c.storedAtByMarker[marker]; stored {
		return at
	}
	return Never
}

func (c *checker) getForwardedAt(marker string) time.Duration {
	if sent := c.forwardsByMarker[marker]; len(sent) > 0 {
		return sent[0].At
	}
	return Never
}

// findOriginMessage is the message that contains marker, or that the reply with marker answers.
func (c *checker) findOriginMessage(marker string) *Message {
	if r := c.replies[marker]; r != nil {
		marker = r.RequestMarker
	}
	return c.messages[marker]
}

// findRoom is empty for a direct message that has gone to no room.
func (c *checker) findRoom(marker string) string {
	m := c.findOriginMessage(marker)
	switch {
	case m == nil:
		return ""
	case m.Direct && len(c.forwardsByMarker[m.Marker]) > 0:
		// A restore can undo the author's choice of a room, and they may then choose another.
		forwards, r := c.forwardsByMarker[m.Marker], c.replies[marker]
		return forwards[max(0, slices.IndexFunc(forwards, func(f *Forward) bool { return r != nil && f.Thread == r.Thread }))].Room
	}
	return m.Room
}

// mayBeStopped reports whether a stop may have been handled after m was sent, and in m's work. A
// direct message can continue any held work of its author's.
func (c *checker) mayBeStopped(m *Message) bool {
	return slices.ContainsFunc(c.Messages, func(stop *Message) bool {
		return stop.Command == "stop" && c.handledAt[stop.Marker] > m.At && (stop.Topic == m.Topic || m.Direct && stop.Person == m.Person)
	})
}

// isLogged reports whether a log line about room contains text.
func (c *checker) isLogged(room, text string) bool {
	return slices.ContainsFunc(c.ReadEvents, func(e *ReadEvent) bool {
		return strings.Contains(e.Text, " room="+room+" ") && strings.Contains(e.Text, text)
	})
}

// isRoleLimited reports whether the gateways surely knew, from one time to another, that a person had at
// most a role.
func (c *checker) isRoleLimited(person, room string, role Role, from, to time.Duration) bool {
	return slices.ContainsFunc(c.RoleLimits, func(l *RoleLimit) bool {
		return l.Person == person && l.Room == room && l.Role <= role && l.KnownAt <= from-PropagationTimeout && to < l.Until && !c.isLeaveRolledBack(l, to)
	})
}

// isAlwaysEditor reports whether a person was an editor throughout: of the room, or with none, of all rooms.
func (c *checker) isAlwaysEditor(person, room string) bool {
	return !slices.ContainsFunc(c.RoleLimits, func(l *RoleLimit) bool { return l.Person == person && (room == "" || l.Room == room) })
}
