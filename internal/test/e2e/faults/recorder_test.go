//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var (
	requestPattern = regexp.MustCompile(`request(\d+)`)
	answerPattern  = regexp.MustCompile(`answer(\d+)`)
	markerPattern  = regexp.MustCompile(`(?:request|answer)(\d+)`)
)

// request is one user message, with its observed forwards and answers.
type request struct {
	number  int
	surface *testSurface
	person  int
	channel string
	// thread is empty until a mention has been given its id.
	thread string
	held   bool
	// first is the mention that a reply follows.
	first         *request
	hasLaterReply bool

	sendTime time.Time
	forwards []forward
	answers  []answer
}

type forward struct {
	thread string
	time   time.Time
}

type answer struct {
	surfacetest.Message
	surface *testSurface
	time    time.Time
}

func (r *request) newReply() *request {
	r.hasLaterReply = true
	return &request{surface: r.surface, person: r.person, channel: r.channel, thread: r.thread, held: r.held, first: r.first}
}

// eventRecorder records what users and the agent received, from outside the gateway.
type eventRecorder struct {
	// progress counts forwards and answers.
	progress atomic.Int64

	mu       sync.Mutex
	requests []*request
	// faults are the times at which a post's outcome may have become unknown. After one of the
	// suspensions it may be repeated even on a platform that can search for it.
	faults, suspensions []time.Time
}

func (e *eventRecorder) recordRequest(r *request) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	r.number, r.first, r.sendTime = len(e.requests), cmp.Or(r.first, r), time.Now()
	e.requests = append(e.requests, r)
	return r.number
}

func (e *eventRecorder) recordMessageID(r *request, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.thread == "" {
		r.thread = id
	}
}

func (e *eventRecorder) recordFault() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.faults = append(e.faults, time.Now())
}

func (e *eventRecorder) findRequests(pattern *regexp.Regexp, text string) (matches []*request) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.Atoi(match[1])
		matches = append(matches, e.requests[number])
	}
	return matches
}

// recordForward returns the agent's answer.
func (e *eventRecorder) recordForward(thread, text string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Jaibber would classify a run of short messages as a loop, and pause the thread.
	reply := strings.Repeat("Done. ", 25)
	for _, r := range e.findRequests(requestPattern, text) {
		r.forwards = append(r.forwards, forward{thread, time.Now()})
		reply += " answer" + strconv.Itoa(r.number)
		e.progress.Add(1)
	}
	return reply
}

func (e *eventRecorder) recordAnswer(surface *testSurface, message surfacetest.Message) {
	if message.Edited {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.findRequests(answerPattern, message.Text) {
		r.answers = append(r.answers, answer{message, surface, time.Now()})
		e.progress.Add(1)
	}
}

func (e *eventRecorder) filterRequests(predicate func(*request) bool) (matches []*request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.requests {
		if predicate(r) {
			matches = append(matches, r)
		}
	}
	return matches
}

func (e *eventRecorder) countRequests() int {
	return len(e.filterRequests(func(*request) bool { return true }))
}

func (e *eventRecorder) listUnanswered() []*request {
	return e.filterRequests(func(r *request) bool { return len(r.answers) == 0 })
}

// listAnsweredThreads returns the last request of each thread that has no unanswered one.
func (e *eventRecorder) listAnsweredThreads() []*request {
	return e.filterRequests(func(r *request) bool { return len(r.answers) > 0 && r.thread != "" && !r.hasLaterReply })
}

// computeDelays returns the time from faultTime to the answer, for each request pending at faultTime:
// answerDelays for those that the agent had received, and requestDelays for the rest.
func (e *eventRecorder) computeDelays(faultTime time.Time) (answerDelays, requestDelays []time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.requests {
		switch delay := r.answers[0].time.Sub(faultTime); {
		case delay < 0 || r.sendTime.After(faultTime):
		case r.forwards[0].time.Before(faultTime):
			answerDelays = append(answerDelays, delay)
		default:
			requestDelays = append(requestDelays, delay)
		}
	}
	return answerDelays, requestDelays
}

func (e *eventRecorder) formatRequests(requests ...*request) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var lines []string
	for _, r := range requests {
		lines = append(lines, r.String())
	}
	return strings.Join(lines, "\n")
}

func (r *request) String() string {
	const timeLayout = "15:04:05.000"
	text := fmt.Sprintf("request %d (%s %s, thread %s, held %t, reply %t) asked %s", r.number, r.surface.name, r.channel, r.thread, r.held, r.first != r, r.sendTime.Format(timeLayout))
	for _, f := range r.forwards {
		text += fmt.Sprintf("; forwarded %s in %s", f.time.Format(timeLayout), f.thread)
	}
	for _, a := range r.answers {
		text += fmt.Sprintf("; answered %s on %s in %q, thread %q, to %q", a.time.Format(timeLayout), a.surface.name, a.Channel, a.Thread, a.To)
	}
	return text
}

// findViolations returns each violated guarantee, and by platform the repeats that the guarantees allow.
func (e *eventRecorder) findViolations(surfaces []*testSurface) (violations []string, repeats map[string]int) {
	violations, repeats = e.findLeaks(surfaces), map[string]int{}
	e.mu.Lock()
	defer e.mu.Unlock()
	threadRoots := map[string]*request{}
	for _, r := range e.requests {
		addViolation := func(what string) { violations = append(violations, what+": "+r.String()) }
		if len(r.forwards) != 1 {
			addViolation("not forwarded once")
			continue
		}
		thread := r.forwards[0].thread
		if threadRoots[thread] = cmp.Or(threadRoots[thread], r.first); threadRoots[thread] != r.first || thread != r.first.forwards[0].thread {
			addViolation("forwarded in the wrong thread")
		}
		if extra := len(r.answers) - 1; extra > e.countAllowedRepeats(r) {
			addViolation("answered more than once")
		} else if extra > 0 {
			repeats[r.surface.name] += extra
		}
		if slices.ContainsFunc(r.answers, r.isMisplaced) {
			addViolation("answered at the wrong destination")
		}
	}
	return violations, repeats
}

func (r *request) isMisplaced(a answer) bool {
	if r.held {
		return a.surface != r.surface || a.To != r.surface.UserIDs[r.person]
	}
	return a.surface != r.surface || a.To != "" || a.Channel != r.channel || a.Thread != r.thread
}

// countAllowedRepeats returns the number of faults that occurred while the answer was in flight.
func (e *eventRecorder) countAllowedRepeats(r *request) (count int) {
	faultTimes := e.suspensions
	if r.held && r.surface.mayRepeatPrivatePosts {
		faultTimes = e.faults
	}
	for _, faultTime := range faultTimes {
		if faultTime.After(r.forwards[0].time) && faultTime.Before(r.answers[len(r.answers)-1].time) {
			count++
		}
	}
	return count
}

// findLeaks searches each person's visible messages for another person's held work.
func (e *eventRecorder) findLeaks(surfaces []*testSurface) (leaks []string) {
	for _, surface := range surfaces {
		for person, user := range surface.UserIDs {
			visibleMessages := surface.Platform.ListVisibleMessages(user)
			e.mu.Lock()
			for _, message := range visibleMessages {
				for _, r := range e.findRequests(markerPattern, message.Text) {
					if r.held && r.person != person {
						leaks = append(leaks, "shown to "+people[person]+": "+r.String())
					}
				}
			}
			e.mu.Unlock()
		}
	}
	return leaks
}
