package checker

import (
	"slices"
	"time"
)

// checkStoppedOutput checks that once work is stopped, no post of its earlier replies begins in a channel.
func (c *checker) checkStoppedOutput() {
	marksByWork := map[string][]string{}
	for _, commit := range c.Commits {
		for _, entry := range commit.Entries {
			if entry.Action == "" {
				marksByWork[entry.Work] = append(marksByWork[entry.Work], entry.Markers...)
			} else if entry.Action == "stopped" && !c.isRolledBack(commit.At) {
				c.checkNotPostedAfter(marksByWork[entry.Work], commit.At)
			}
		}
	}
}

func (c *checker) checkNotPostedAfter(markers []string, stoppedAt time.Duration) {
	for _, marker := range markers {
		isLate := func(p *Post) bool { return p.To == "" && !p.Edit && p.Began > stoppedAt+PropagationTimeout }
		c.assertGuarantee(4, !slices.ContainsFunc(c.postsByMarker[marker], isLate) || c.isReleased(marker, Never), "%s was posted after its work was stopped at %v", marker, stoppedAt)
	}
}
