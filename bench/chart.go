//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
)

// drawChart draws a panel of bars for the rate, the latency and the memory.
func drawChart(path string, cases []benchmarkCase, medians map[string]measurements) error {
	const labels, panel, maxBarWidth, row = 170, 230, 165, 26
	panels := []struct{ column, title string }{{rateColumn, "Answers a second"}, {p99Column, "Mention to answer, p99, ms"}, {memoryColumn, "Peak memory, MiB"}}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+
		`<rect width="100%%" height="100%%" fill="white"/>`+"\n", labels+len(panels)*panel, 44+len(cases)*row)
	for p, panelSpec := range panels {
		current, maxValue := labels+p*panel, 0.0
		for _, measured := range medians {
			maxValue = max(maxValue, measured[panelSpec.column])
		}
		fmt.Fprintf(&svg, `<text x="%d" y="22" font-weight="bold">%s</text>`+"\n", current, panelSpec.title)
		for i, t := range cases {
			y, value, name, colour := 36+i*row, medians[t.name][panelSpec.column], t.name, "#9aa3ad"
			if i < len(databases) {
				name, colour = "Roomgate, "+name, "#2f6fde"
			}
			if p == 0 {
				fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text>`, y+14, name)
			}
			width := int(value / maxValue * maxBarWidth)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="18" fill="%s"/><text x="%d" y="%d">%s</text>`+"\n",
				current, y, width, colour, current+width+6, y+14, formatValue(value))
		}
	}
	return os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644)
}
