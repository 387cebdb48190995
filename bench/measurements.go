//go:build linux

package main

import (
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
)

// The columns that more than one part reads.
const (
	rateColumn    = "answers/s"
	medianColumn  = "p50 ms"
	p99Column     = "p99 ms"
	memoryColumn  = "peak MiB"
	startupColumn = "ready ms"
)

// measurements are one run's results, by column.
type measurements map[string]float64

type benchmarkCase struct {
	name string
	run  func(*scope) measurements
}

// runCases interleaves the runs of the cases, so that machine load affects them equally, and
// prints and returns their medians.
func runCases(cases []benchmarkCase) map[string]measurements {
	samples := make([]map[string][]float64, len(cases))
	columns := map[string]bool{}
	for range *runs {
		for i, testCase := range cases {
			if samples[i] == nil {
				samples[i] = map[string][]float64{}
			}
			runInScope(func(s *scope) {
				for column, value := range testCase.run(s) {
					samples[i][column], columns[column] = append(samples[i][column], value), true
				}
			})
			debug.FreeOSMemory()
		}
	}
	names := slices.Sorted(maps.Keys(columns))
	fmt.Printf("\n| | %s |\n|---|%s\n", strings.Join(names, " | "), strings.Repeat("---:|", len(names)))
	medians := map[string]measurements{}
	for i, testCase := range cases {
		medians[testCase.name] = measurements{}
		fmt.Print("| ", testCase.name)
		for _, column := range names {
			if fmt.Print(" | "); samples[i][column] != nil {
				medians[testCase.name][column] = computeQuantile(samples[i][column], 0.5)
				fmt.Print(formatValue(medians[testCase.name][column]))
			}
		}
		fmt.Println(" |")
	}
	fmt.Println()
	return medians
}

func computeQuantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[min(int(q*float64(len(values))), len(values)-1)]
}

func formatValue(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// printTarget prints whether actual/baseline is within bound. It prints nothing if either was not measured.
func printTarget(name string, actual, baseline float64, relation string, bound float64) {
	if actual == 0 || baseline == 0 {
		return
	}
	ratio, outcome := actual/baseline, "MISSED"
	if relation == atLeast && ratio >= bound || relation == atMost && ratio <= bound {
		outcome = "met"
	}
	fmt.Printf("- %s: %.2fx, target %s %.2fx: %s\n", name, ratio, relation, bound, outcome)
}

const (
	atLeast = "at least"
	atMost  = "at most"
)
