package jaibber_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var (
	seed     = flag.Uint64("seed", 1, "seeds the simulated loads")
	overload = flag.Bool("overload", false, "also simulate an hour of more requests than Jaibber allows")
)

// loadRequest is one request of a loadGenerator, and its outcome.
type loadRequest struct {
	room               int
	text               string
	held               bool
	sentAt, answeredAt time.Time
	// estimates holds the send times that were announced to the requester.
	estimates []time.Time
}

func (r *loadRequest) getLatency() time.Duration { return r.answeredAt.Sub(r.sentAt) }

// loadGenerator sends requests to echo, and checks that each reply is posted once, in the request's thread.
type loadGenerator struct {
	*engineFixture
	mu       sync.Mutex
	random   *rand.Rand
	requests []*loadRequest
	byText   map[string]*loadRequest
	byThread map[string]*loadRequest
}

var estimatePattern = regexp.MustCompile(`(?:until|about) (\d\d:\d\d) UTC`)

func newLoadGenerator(f *engineFixture) *loadGenerator {
	l := &loadGenerator{engineFixture: f, random: rand.New(rand.NewPCG(*seed, 0)), byText: map[string]*loadRequest{}, byThread: map[string]*loadRequest{}}
	f.getEchoDelay = func() time.Duration { return time.Second + l.generateDuration(14*time.Second) }
	f.network.InjectFault(sandbox.Fault{Latency: 50 * time.Millisecond})
	f.chat.ObserveMessages(l.recordMessage)
	return l
}

func (l *loadGenerator) generateDuration(d time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Duration(l.random.Int64N(int64(d)))
}

// addRequest sends one request. About three in four are short enough for Jaibber's loop detection.
func (l *loadGenerator) addRequest(room int, held bool) {
	l.mu.Lock()
	r := &loadRequest{room: room, held: held, text: fmt.Sprint("job ", len(l.requests)), sentAt: time.Now()}
	if room%2 == 1 && l.random.IntN(2) == 0 {
		r.text = formatLongText(len(l.requests))
	}
	userMessage := surfacetest.UserMessage{User: "ben", Channel: formatRoomName(room), Text: r.text, Mention: true}
	if held {
		userMessage.User, userMessage.Text = "ana", "private: "+r.text
	}
	message := l.chat.RecordMessage(userMessage)
	l.requests, l.byText[r.text], l.byThread[message.ID] = append(l.requests, r), r, r
	receiver := l.running[len(l.requests)%len(l.running)]
	l.mu.Unlock()
	must(receiver.Receive(l.Context(), message))
}

func (l *loadGenerator) recordMessage(message surfacetest.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	threadRequest := l.byThread[message.Thread]
	if match := estimatePattern.FindStringSubmatch(message.Text); match != nil && threadRequest != nil {
		threadRequest.estimates = append(threadRequest.estimates, must(time.Parse(time.DateTime, time.Now().UTC().Format(time.DateOnly)+" "+match[1]+":00")))
	}
	assert.NotContains(l, message.Text, "`resume`")
	_, text, isAnswer := strings.Cut(message.Text, "re: ")
	if r := l.byText[text]; isAnswer && assert.NotNil(l, r, text) {
		assert.Zero(l, r.answeredAt, "%s was answered twice", text)
		if r.answeredAt = time.Now(); r.held {
			assert.Equal(l, "ana", message.To)
		} else {
			assert.Same(l, r, threadRequest, "%s was answered in another thread", text)
		}
	}
}

func (l *loadGenerator) listAnswered(isIncluded func(*loadRequest) bool) (found []*loadRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.requests {
		if !r.answeredAt.IsZero() && isIncluded(r) {
			found = append(found, r)
		}
	}
	return found
}

func includeAll(*loadRequest) bool { return true }

func summarizeLatency(requests []*loadRequest) (median, longest time.Duration) {
	durations := []time.Duration{0}
	for _, r := range requests {
		durations = append(durations, r.getLatency().Round(time.Second))
	}
	slices.Sort(durations)
	return durations[len(durations)/2], durations[len(durations)-1]
}

func (l *loadGenerator) measureThrottledFraction() float64 {
	count := l.network.CountRequests("")
	l.Logf("%d of %d calls were rejected with 429, and %d threads were opened", count.Throttled, count.Calls, len(l.network.ListThreads()))
	return float64(count.Throttled) / float64(count.Calls)
}

// countActiveProcesses counts the processes that have sent a forward.
func (f *engineFixture) countActiveProcesses() (count int) {
	for _, p := range f.running {
		if p.GetCounters()["forwards"] > 0 {
			count++
		}
	}
	return count
}

// At the start no limit is known, and no room has a thread.
func TestAllowancesInAnHour(t *testing.T) {
	for name, c := range map[string]struct{ processes, perMinute int }{
		"75 a minute":                 {1, 75},
		"100 a minute on 3 processes": {3, 100},
	} {
		t.Run(name, func(t *testing.T) {
			if c.perMinute > 75 && !*overload {
				t.Skip("run with -overload")
			}
			runEngineTest(t, engineOptions{shareThreads: true, rooms: 20, processes: c.processes, agents: []string{"echo"}}, func(f *engineFixture) {
				l, start := newLoadGenerator(f), time.Now()
				for held := 0; time.Since(start) < time.Hour; time.Sleep(l.generateDuration(2 * time.Minute / time.Duration(c.perMinute))) {
					if held < 20 && time.Since(start) > time.Minute+time.Duration(held)*3*time.Minute {
						l.addRequest(held, true)
						held++
					}
					l.addRequest(int(l.generateDuration(20)), false)
				}
				isWithinHour := func(r *loadRequest) bool { return r.answeredAt.Sub(start) <= time.Hour }
				answered, held := l.listAnswered(isWithinHour), l.listAnswered(func(r *loadRequest) bool { return r.held })
				median, longest := summarizeLatency(answered)
				_, longestHeld := summarizeLatency(held)
				perRoom := make([]int, 20)
				for _, r := range answered {
					perRoom[r.room]++
				}
				f.Logf("%d of %d requests answered, %d to %d in each room; median wait %s, longest %s, longest for held work %s",
					len(answered), len(l.requests), slices.Min(perRoom), slices.Max(perRoom), median, longest, longestHeld)
				assert.Less(f, l.measureThrottledFraction(), 0.05)
				assert.GreaterOrEqual(f, len(answered), 4000)
				assert.Greater(f, slices.Min(perRoom), 150)
				assert.Len(f, held, 20)
				assert.Less(f, longestHeld, 2*time.Minute)
				if c.processes > 1 {
					assert.Greater(f, f.countActiveProcesses(), 1)
				}
			})
		})
	}
}

func TestAllowancesOfAnUnclaimedKeyInABurst(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true, tier: jaibber.TierUnclaimed, rooms: 2, agents: []string{"echo"}}, func(f *engineFixture) {
		l, start := newLoadGenerator(f), time.Now()
		for i := range 100 {
			l.addRequest(i%2, false)
			time.Sleep(60 * time.Millisecond)
		}
		f.advanceTime(5*time.Minute - time.Since(start))
		answered := l.listAnswered(includeAll)
		median, longest := summarizeLatency(answered)
		f.Logf("%d of 100 requests answered; median wait %s, longest %s", len(answered), median, longest)
		l.measureThrottledFraction()
		assert.Len(f, answered, 100)
	})
}

func TestDelayedRequestsGetAnEstimate(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true, tier: jaibber.TierUnclaimed, agents: []string{"echo"}}, func(f *engineFixture) {
		l := newLoadGenerator(f)
		for range 150 {
			l.addRequest(0, false)
		}
		f.advanceTime(15 * time.Minute)
		require.Len(f, l.listAnswered(includeAll), 150)
		for _, r := range l.requests {
			if sent := f.listForwards(r.text)[0].CreatedAt; sent.Sub(r.sentAt) > 30*time.Second {
				require.NotEmpty(f, r.estimates, "%s waited %s without a notice", r.text, sent.Sub(r.sentAt))
				assert.LessOrEqual(f, len(r.estimates), 3)
				require.Less(f, sent.Sub(slices.MaxFunc(r.estimates, time.Time.Compare)), 2*time.Minute, "%s was estimated for %s", r.text, r.estimates)
			}
		}
	})
}

func TestWorkThatCannotShareIsNotStarvedByBusyRooms(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true, rooms: 2, agents: []string{"echo", "writer"}}, func(f *engineFixture) {
		f.sendRequest("@writer one")
		one := f.requireOneForward("@writer one")
		f.sendAgentReply(f.writer, one, "With a parent.")
		must(f.writer.SendMessage(f.Context(), one.ProjectID, jaibber.NewMessage{Text: "Without."}))
		l := newLoadGenerator(f)
		for i := range 200 {
			if l.addRequest(1, false); i == 60 || i == 61 {
				f.sendMention(0, "ana", fmt.Sprint("@writer ", i))
			}
			time.Sleep(time.Second)
		}
		f.requireOneForward("@writer 60")
		f.requireOneForward("@writer 61")
	})
}

func TestOverloadedRoomIsServedRoundRobin(t *testing.T) {
	for _, processes := range []int{1, 2} {
		t.Run(fmt.Sprint(processes, " processes"), func(t *testing.T) {
			runEngineTest(t, engineOptions{shareThreads: true, rooms: 6, processes: processes, agents: []string{"echo"}}, func(f *engineFixture) {
				l := newLoadGenerator(f)
				for range 450 {
					l.addRequest(0, false)
				}
				for i := range 25 {
					l.addRequest(1+i%5, false)
					f.advanceTime(10 * time.Second)
				}
				f.advanceTime(2 * time.Minute)
				quiet := l.listAnswered(func(r *loadRequest) bool { return r.room > 0 })
				_, longest := summarizeLatency(quiet)
				assert.Len(f, quiet, 25)
				assert.Less(f, longest, 90*time.Second)
				f.advanceTime(20 * time.Minute)
				assert.Len(f, l.listAnswered(includeAll), 475)
				assert.Equal(f, processes, f.countActiveProcesses())
				assert.Less(f, l.measureThrottledFraction(), 0.05)
			})
		})
	}
}
