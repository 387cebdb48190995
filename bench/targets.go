//go:build linux

package main

import (
	"maps"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
)

// newCasePerDatabase creates a case for each database, named after it.
func newCasePerDatabase(name string, run func(s *scope, db database) measurements) (cases []benchmarkCase) {
	for _, db := range databases {
		cases = append(cases, benchmarkCase{db.name + name, func(s *scope) measurements { return run(s, db) }})
	}
	return cases
}

// newThroughputCases measures a new gateway under a load.
func newThroughputCases(name string, options fixtureOptions, spec load) []benchmarkCase {
	return newCasePerDatabase(name, func(s *scope, db database) measurements {
		f := newFixture(s, db.create(s), options)
		f.startGateway()
		return f.measureThroughput(spec)
	})
}

func measurePeers() {
	measure := func(f *benchmarkFixture, start time.Duration) measurements {
		measured := f.measureThroughput(newFullLoad())
		maps.Copy(measured, f.measureLatency())
		measured[startupColumn] = convertToMilliseconds(start)
		return measured
	}
	cases := newCasePerDatabase("", func(s *scope, db database) measurements {
		f := newFixture(s, db.create(s), fixtureOptions{})
		return measure(f, f.startGateway())
	})
	if *chatSDK != "" {
		cases = append(cases, benchmarkCase{"Chat SDK", func(s *scope) measurements {
			f := newFixture(s, storetest.Postgres(s), fixtureOptions{})
			return measure(f, f.startPeer(*chatSDK))
		}})
	}
	if *bolt != "" {
		cases = append(cases, benchmarkCase{"Bolt", func(s *scope) measurements {
			f := newFixture(s, "", fixtureOptions{})
			return measure(f, f.startPeer(*bolt))
		}})
	}
	medians := runCases(cases)
	printTarget("Answers a second, PostgreSQL to Chat SDK", medians["PostgreSQL"][rateColumn], medians["Chat SDK"][rateColumn], atLeast, 4)
	printTarget("Answers a second, SQLite to Bolt", medians["SQLite"][rateColumn], medians["Bolt"][rateColumn], atLeast, 1)
	for _, db := range databases {
		for _, column := range []string{medianColumn, p99Column} {
			printTarget(column+", "+db.name+" to Chat SDK", medians[db.name][column], medians["Chat SDK"][column], atMost, 1)
		}
		for _, peer := range []string{"Chat SDK", "Bolt"} {
			printTarget("Peak memory, "+db.name+" to "+peer, medians[db.name][memoryColumn], medians[peer][memoryColumn], atMost, 1.0/3)
			printTarget("Start to ready, "+db.name+" to "+peer, medians[db.name][startupColumn], medians[peer][startupColumn], atMost, 0.5)
		}
	}
	if *chart != "" {
		runInScope(func(s *scope) { e2e.RequireNoError(s, drawChart(*chart, cases, medians)) })
	}
}

// measureIdleQueries samples gateways whose rooms have all been used, so that each is in memory.
func measureIdleQueries() {
	const column, settleTime, sampleTime = "queries/s", 6 * time.Second, 10 * time.Second
	newIdleCases := func(name string, roomCount int) []benchmarkCase {
		return newCasePerDatabase(name, func(s *scope, db database) measurements {
			f := newFixture(s, db.create(s), fixtureOptions{roomCount: roomCount})
			f.startGateway()
			f.runLoad(load{count: roomCount, window: inFlight})
			// Reading the counters makes queries too: as many as over any other two readings.
			var totals []float64
			for _, interval := range []time.Duration{settleTime, settleTime, settleTime + sampleTime} {
				time.Sleep(interval)
				usageTotals := f.getUsage()
				totals = append(totals, usageTotals[commitsColumn]+usageTotals[readsColumn])
			}
			return measurements{column: max(0, totals[2]-2*totals[1]+totals[0]) / sampleTime.Seconds()}
		})
	}
	runCases(append(newIdleCases(", 10 rooms", 10), newIdleCases(", 10,000 rooms", 10000)...))
}

func measureLargeTeam() {
	const small, large = ", 100 rooms", ", 10,000 rooms and a million messages"
	runInScope(func(shared *scope) {
		historyDSNs := map[string]string{}
		for _, db := range databases {
			historyDSNs[db.name] = createHistory(shared, db, 10000, 1000000)
		}
		cases := newCasePerDatabase(large, func(s *scope, db database) measurements {
			f := newFixture(s, historyDSNs[db.name], fixtureOptions{roomCount: 10000})
			f.startGateway()
			defer f.gateway.Stop()
			return f.measureThroughput(newFullLoad())
		})
		printRateTargets(runCases(append(newThroughputCases(small, fixtureOptions{}, newFullLoad()), cases...)), large, small, 0.8)
	})
}

func measureOneRoom() {
	const many, one = ", 100 rooms", ", one room with 1,000 open threads"
	printRateTargets(runCases(append(
		newThroughputCases(many, fixtureOptions{}, newFullLoad()),
		newThroughputCases(one, fixtureOptions{roomCount: 1}, load{count: *requests, window: 1000})...,
	)), one, many, 0.5)
}

func printRateTargets(medians map[string]measurements, actual, baseline string, minRatio float64) {
	for _, db := range databases {
		printTarget(db.name+actual+" to"+baseline[1:], medians[db.name+actual][rateColumn], medians[db.name+baseline][rateColumn], atLeast, minRatio)
	}
}

// measureDistantServices adds 50 ms to calls to the platform and Jaibber, and 1 ms to PostgreSQL.
func measureDistantServices() {
	newDistantCases := func(name string, roomCount int) []benchmarkCase {
		return newCasePerDatabase(name, func(s *scope, db database) measurements {
			f := newFixture(s, addDatabaseLatency(s, db.create(s), time.Millisecond), fixtureOptions{roomCount: roomCount, delay: 50 * time.Millisecond})
			f.startGateway()
			measured := f.measureThroughput(load{count: *requests / 4, window: inFlight})
			maps.Copy(measured, f.measureLatency())
			return measured
		})
	}
	runCases(append(newDistantCases(", 100 channels", 100), newDistantCases(", one channel", 1)...))
}
