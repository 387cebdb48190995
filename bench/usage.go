//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	"github.com/roomgate/roomgate/internal/test/e2e"
)

// usage is a process's cumulative resource use, keyed by the column that shows it per answer.
type usage map[string]float64

const (
	commitsColumn = "commits/answer"
	readsColumn   = "reads/answer"
)

var counters = map[string]string{
	commitsColumn:        "roomgate_store_commits_total",
	readsColumn:          "roomgate_store_queries_total",
	"allocations/answer": "go_memstats_mallocs_total",
}

func (f *benchmarkFixture) getProc() procfs.Proc {
	proc, err := procfs.NewProc(f.process.GetPID())
	e2e.RequireNoError(f, err)
	return proc
}

func (f *benchmarkFixture) getUsage() usage {
	stat, err := f.getProc().Stat()
	e2e.RequireNoError(f, err)
	usageTotals := usage{"CPU µs/answer": stat.CPUTime() * 1e6}
	if f.gateway == nil {
		return usageTotals
	}
	text := f.gateway.GetMetrics()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	e2e.RequireNoError(f, err)
	for column, name := range counters {
		if series := families[name].GetMetric(); len(series) == 1 {
			usageTotals[column] = series[0].GetCounter().GetValue()
		}
	}
	return usageTotals
}

func (u usage) computePerAnswer(before usage, answers int) measurements {
	perAnswer := measurements{}
	for column, total := range u {
		perAnswer[column] = (total - before[column]) / float64(answers)
	}
	return perAnswer
}

func (f *benchmarkFixture) getPeakMemory() float64 {
	status, err := f.getProc().NewStatus()
	e2e.RequireNoError(f, err)
	return float64(status.VmHWM) / (1 << 20)
}

var profileCount int

// startProfiling profiles the gateway for the first seconds of a load, if -profile is set.
func (f *benchmarkFixture) startProfiling() (wait func()) {
	if *profile == "" || f.gateway == nil {
		return func() {}
	}
	profileCount++
	profilesURL := f.gateway.GetProfilesURL()
	var downloads sync.WaitGroup
	for kind, path := range map[string]string{"cpu": "profile?seconds=4", "allocs": "allocs?seconds=4", "heap": "heap"} {
		name := fmt.Sprintf("%s%d.%s.prof", *profile, profileCount, kind)
		downloads.Go(func() {
			// Fatalf panics, which outside the main goroutine would skip the scope's cleanup.
			defer func() {
				if cause := recover(); cause != nil {
					f.Logf("no profile: %v", cause)
				}
			}()
			_, content := e2e.FetchURL(f, profilesURL+path)
			e2e.RequireNoError(f, os.WriteFile(name, []byte(content), 0o600))
		})
	}
	return downloads.Wait
}
