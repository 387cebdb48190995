//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

const elapsedColumn = "ms"

// newCasesAtTwoSizes measures at baseSize and at ten times that.
func newCasesAtTwoSizes(baseSize int, name string, run func(s *scope, db database, size int) measurements) (cases []benchmarkCase) {
	for _, size := range []int{baseSize, 10 * baseSize} {
		cases = append(cases, newCasePerDatabase(fmt.Sprint(", ", size, " ", name), func(s *scope, db database) measurements { return run(s, db, size) })...)
	}
	return cases
}

func measureMilliseconds(action func()) float64 {
	startTime := time.Now()
	action()
	return convertToMilliseconds(time.Since(startTime))
}

func measureSurfaces() {
	var cases []benchmarkCase
	for _, platform := range []string{"slack", "discord", "teams"} {
		cases = append(cases, newThroughputCases(", "+platform, fixtureOptions{platform: platform}, load{count: *requests / 2, window: inFlight})...)
	}
	// Each answer on the web goes to every open page, so its rate is for few people.
	runCases(append(cases, newThroughputCases(", web", fixtureOptions{platform: "web", userCount: 5}, load{count: *requests / 2, window: inFlight})...))
}

func measureWorkloads() {
	const paragraph = "\n\nThe **launch** moves to Friday, as [the plan](https://example.com/plan) says:\n\n- `build` first\n- then <review> & ship"
	newLongAnswerCases := func(kib int) []benchmarkCase {
		body := strings.Repeat(paragraph, kib<<10/len(paragraph))
		return newThroughputCases(fmt.Sprint(", answers of ", kib, " KiB"), fixtureOptions{body: body}, load{count: *requests / 10, window: inFlight})
	}
	runCases(slices.Concat(
		newCasesAtTwoSizes(1000, "held requests", func(s *scope, db database, size int) measurements {
			f := newFixture(s, db.create(s), fixtureOptions{})
			f.startGateway()
			return f.measureThroughput(load{count: size, window: inFlight, held: true})
		}),
		newCasesAtTwoSizes(1000, "presses", measurePresses), newLongAnswerCases(3), newLongAnswerCases(30),
	))
}

// measurePresses accepts proposals, and counts a press as answered once its card has been edited.
func measurePresses(s *scope, db database, size int) measurements {
	f := newFixture(s, db.create(s), fixtureOptions{body: "\n```diff\n--- a/plan\n+++ b/plan\n@@ -1 +1 @@\n-Monday\n+Friday\n```"})
	f.startGateway()
	proposals, _ := f.runLoad(load{count: size, window: inFlight})
	slots := make(chan struct{}, inFlight)
	f.Platform.ObserveMessages(func(post surfacetest.Message) {
		if post.Edited && strings.Contains(post.Text, "Accepted by") {
			<-slots
		}
	})
	before := f.getUsage()
	duration := measureMilliseconds(func() {
		for i := range proposals {
			slots <- struct{}{}
			accept, _ := proposals[i].answer.FindButton("Accept")
			e2e.RequireNoError(s, f.Platform.PressButton(context.Background(), proposals[i].message.User, proposals[i].answer, accept))
		}
		testutil.WaitUntil(s, "every card to be closed", func() bool { return len(slots) == 0 })
	})
	measured := f.getUsage().computePerAnswer(before, size)
	measured[rateColumn], measured[memoryColumn] = float64(size)/duration*1000, f.getPeakMemory()
	return measured
}

// measureBackfill times a start, up to the last answer to the mentions sent during the downtime.
func measureBackfill() {
	runCases(newCasesAtTwoSizes(1000, "missed mentions", func(s *scope, db database, size int) measurements {
		f := newFixture(s, db.create(s), fixtureOptions{})
		f.startGateway()
		f.warmUp()
		f.gateway.Stop()
		_, duration := f.runLoad(load{count: size, window: size, missed: true, afterSend: func() { f.startGateway() }})
		return measurements{elapsedColumn: convertToMilliseconds(duration), memoryColumn: f.getPeakMemory()}
	}))
}

// measureLargeAudience times the first answer in a channel, which waits until all its members are known.
func measureLargeAudience() {
	runCases(newCasesAtTwoSizes(1000, "members", func(s *scope, db database, size int) measurements {
		f := newFixture(s, db.create(s), fixtureOptions{roomCount: 1, userCount: size})
		f.startGateway()
		_, first := f.runLoad(load{count: 1, window: 1})
		_, second := f.runLoad(load{count: 1, window: 1})
		return measurements{"first answer ms": convertToMilliseconds(first), "second answer ms": convertToMilliseconds(second), memoryColumn: f.getPeakMemory()}
	}))
}

func measureReload() {
	runCases(newCasesAtTwoSizes(1000, "rooms", func(s *scope, db database, size int) measurements {
		f := newFixture(s, db.create(s), fixtureOptions{roomCount: size})
		start := f.startGateway()
		f.runLoad(load{count: size, window: inFlight})
		f.SetPerson("newcomer", e2e.Map{})
		f.WriteConfig()
		return measurements{
			startupColumn:         convertToMilliseconds(start),
			"reload ms":           measureMilliseconds(func() { f.process.WaitForOutput("config reloaded") }),
			"then each room's ms": measureMilliseconds(func() { f.runLoad(load{count: size, window: inFlight}) }),
		}
	}))
}

// measureAdminCommands runs each command while a gateway runs. The retention pass deletes a tenth of the history.
func measureAdminCommands() {
	runCases(newCasesAtTwoSizes(100000, "messages", func(s *scope, db database, size int) measurements {
		dsn := createHistory(s, db, 100, size)
		f := newFixture(s, dsn, fixtureOptions{})
		f.SetPerson("leaver", e2e.Map{"slack": newHistoryAccount(1).User()})
		f.startGateway()
		measured := measurements{}
		for _, command := range [][]string{{"status"}, {"audit", formatRoomName(0), "--json"}, {"forget", "leaver", "--yes"}} {
			measured[command[0]+" ms"] = measureMilliseconds(func() {
				f.MustRunCommand(command...)
			})
		}
		opened, err := store.Open(context.Background(), dsn, store.Options{})
		e2e.RequireNoError(s, err)
		defer opened.Close()
		keepFrom := time.Now().Add(-historyAge / 10 * 9)
		measured["retention ms"] = measureMilliseconds(func() { e2e.RequireNoError(s, opened.PruneRecords(context.Background(), keepFrom, keepFrom)) })
		return measured
	}))
}
