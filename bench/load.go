//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

const (
	inFlight      = 256
	requestMarker = "request no"
	answerMarker  = "Answer no"
)

// parseMarker returns the number that follows marker in text.
func parseMarker(text, marker string) (int, bool) {
	_, rest, found := strings.Cut(text, marker)
	digits, _, _ := strings.Cut(rest, " ")
	number, err := strconv.Atoi(digits)
	return number, found && err == nil
}

// load is a stream of requests, each a mention that starts a thread.
type load struct {
	count int
	// window is how many may be unanswered at once. spacing is the minimum interval between requests.
	window  int
	spacing time.Duration
	held    bool
	// missed requests are left in the platform's history, and afterSend is called after the last.
	missed    bool
	afterSend func()
}

type exchange struct {
	message  surfacetest.UserMessage
	thread   string
	sendTime time.Time
	duration time.Duration
	answers  int
	answer   surfacetest.Message
}

// runLoad sends the requests, checks every answer, and returns them and the time from first request to last answer.
func (f *benchmarkFixture) runLoad(spec load) ([]exchange, time.Duration) {
	var mu sync.Mutex
	exchanges, first := make([]exchange, spec.count), f.requestCount
	f.requestCount += spec.count
	slots := make(chan struct{}, spec.window)
	// The observer stays registered until the run ends, to detect a late repeat.
	f.Platform.ObserveMessages(func(post surfacetest.Message) {
		number, isAnswer := parseMarker(post.Text, answerMarker)
		if number -= first; !isAnswer || post.Edited || number < 0 || number >= spec.count {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		current := &exchanges[number]
		if current.answers++; current.answers == 1 {
			current.duration, current.answer = time.Since(current.sendTime), post
			<-slots
		}
	})
	stallTimer := time.NewTimer(testutil.Timeout)
	defer stallTimer.Stop()
	acquireSlot := func() {
		stallTimer.Reset(testutil.Timeout)
		select {
		case slots <- struct{}{}:
		case <-stallTimer.C:
			f.Fatalf("no answer for %s, with %d requests open", testutil.Timeout, len(slots))
		}
	}

	var senders sync.WaitGroup
	var sendErr error
	sendRequest := func(current *exchange) {
		thread, err := f.Platform.SendMessage(context.Background(), current.message)
		mu.Lock()
		defer mu.Unlock()
		if current.thread = thread; err != nil {
			sendErr = err
		}
	}
	startTime := time.Now()
	for i := range exchanges {
		acquireSlot()
		time.Sleep(time.Until(startTime.Add(time.Duration(i) * spec.spacing)))
		current := &exchanges[i]
		current.message = surfacetest.UserMessage{
			User: f.UserIDs[(first+i)%len(f.UserIDs)], Channel: f.Channels[(first+i)%len(f.Channels)], Mention: true, Missed: spec.missed,
			Text: fmt.Sprint(requestMarker, first+i, " is to draft a short note about the launch"),
		}
		if spec.held {
			current.message.Text = "private: " + current.message.Text
		}
		mu.Lock()
		current.sendTime = time.Now()
		mu.Unlock()
		senders.Go(func() { sendRequest(current) })
	}
	senders.Wait()
	e2e.RequireNoError(f, sendErr)
	if spec.afterSend != nil {
		startTime = time.Now()
		spec.afterSend()
	}
	for range spec.window {
		acquireSlot()
	}
	duration := time.Since(startTime)
	f.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		for i := 0; i < len(exchanges) && !f.Failed(); i++ {
			f.verifyExchange(&exchanges[i], spec.held)
		}
	})
	return exchanges, duration
}

func (f *benchmarkFixture) verifyExchange(current *exchange, held bool) {
	misplaced := current.answer.Thread != current.thread || current.answer.Channel != current.message.Channel
	if held {
		misplaced = current.answer.To != current.message.User
	}
	if current.answers != 1 || misplaced {
		f.recordFailure("%+v received %d answers, the first %.200v", current.message, current.answers, current.answer)
	}
}

// warmUp sends requests in each room and from each user, to fill the caches.
func (f *benchmarkFixture) warmUp() {
	f.runLoad(load{count: max(2*len(f.Channels), *requests/10), window: inFlight})
}

// measureThroughput runs a load on a warm process.
func (f *benchmarkFixture) measureThroughput(spec load) measurements {
	f.warmUp()
	defer f.startProfiling()()
	before := f.getUsage()
	_, duration := f.runLoad(spec)
	measured := f.getUsage().computePerAnswer(before, spec.count)
	measured[rateColumn], measured[memoryColumn] = float64(spec.count)/duration.Seconds(), f.getPeakMemory()
	return measured
}

// measureLatency measures from mention to answer, at 50 a second for 10 seconds.
func (f *benchmarkFixture) measureLatency() measurements {
	exchanges, _ := f.runLoad(load{count: 500, window: inFlight, spacing: 20 * time.Millisecond})
	var times []float64
	for i := range exchanges {
		times = append(times, convertToMilliseconds(exchanges[i].duration))
	}
	return measurements{medianColumn: computeQuantile(times, 0.5), p99Column: computeQuantile(times, 0.99)}
}

func convertToMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func newFullLoad() load { return load{count: *requests, window: inFlight} }
