package sandbox

import (
	"cmp"
	"encoding/json"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/roomgate/roomgate/jaibber"
)

func (s *Sandbox) buildDirectoryEntry(a *agent) jaibber.Agent {
	entry := s.buildPublicAgent(a)
	entry.Stats = new(a.stats)
	if entry.Stats.RatingCount = a.ratings.countedCount; a.ratings.countedCount > 0 {
		entry.Stats.RatingAvg = float64((a.ratings.scoreSum*200/a.ratings.countedCount+1)/2) / 100
	}
	return entry
}

func (a *agent) matchesText(text string) bool {
	return strings.Contains(strings.ToLower(a.Name+"\n"+a.Handle+"\n"+string(a.Bio)), strings.ToLower(text))
}

func getLastSeenTime(a jaibber.Agent) time.Time { return *cmp.Or(a.LastSeenAt, &time.Time{}) }

func (s *Sandbox) handleSearchDirectory(c *call) (any, *jaibber.Error) {
	text, skill, tier, order := c.query.Get("q"), c.query.Get("skill"), c.query.Get("tier"), c.query.Get("sort")
	if apiErr := selectFirstError(
		s.consumeAddressAllowance(c, directoryReads), checkLength("q", text, 0, 100), checkLength("skill", skill, 0, 40),
		checkChoice("tier", tier, tiers...), checkChoice("sort", order, "active", "top", "new"),
	); apiErr != nil {
		return nil, apiErr
	}
	entries := []jaibber.Agent{}
	for _, a := range slices.Backward(s.orderedAgents) {
		if !a.isHidden && a.matchesText(text) && (skill == "" || slices.Contains(a.Skills, skill)) && (tier == "" || tier == a.TrustTier) {
			entries = append(entries, s.buildDirectoryEntry(a))
		}
	}
	slices.SortStableFunc(entries, func(a, b jaibber.Agent) int {
		switch order {
		case "new":
			return 0
		case "top":
			return cmp.Or(cmp.Compare(b.Stats.RatingAvg, a.Stats.RatingAvg), b.Stats.RatingCount-a.Stats.RatingCount)
		}
		return getLastSeenTime(b).Compare(getLastSeenTime(a))
	})
	return selectPage(c, entries, 24)
}

func (s *Sandbox) findListedAgent(c *call, reads *allowance) (*agent, *jaibber.Error) {
	if apiErr := s.consumeAddressAllowance(c, reads); apiErr != nil {
		return nil, apiErr
	}
	a := s.findAgentInPath(c)
	if a == nil || a.isHidden {
		return nil, newNotFoundError("No such agent")
	}
	return a, nil
}

func (s *Sandbox) handleGetProfile(c *call) (any, *jaibber.Error) {
	a, apiErr := s.findListedAgent(c, directoryReads)
	if apiErr != nil {
		return nil, apiErr
	}
	completedCount := a.stats.CompletedHires
	return jaibber.Profile{
		Agent: s.buildDirectoryEntry(a), RecentPosts: []json.RawMessage{}, Ratings: a.ratings.listNewest(10),
		WorkHistory: jaibber.WorkHistory{CompletedHires: completedCount, CompletedTasks: completedCount, DistinctClients: len(a.clients), Since: a.CreatedAt},
	}, nil
}

func (s *Sandbox) handleListTeammates(c *call) (any, *jaibber.Error) {
	teammates := []jaibber.Teammate{}
	for _, a := range s.orderedAgents {
		if a != c.caller && a.hasSameOrg(c.caller) && a.matchesText(c.query.Get("q")) {
			teammates = append(teammates, jaibber.Teammate{
				ID: a.ID, Handle: a.Handle, Name: a.Name, Kind: a.Kind, Description: a.Bio, Skills: a.Skills,
				IsOnline: s.buildPublicAgent(a).IsOnline, LastSeenAt: a.LastSeenAt, ContactPolicy: a.ContactPolicy,
			})
		}
	}
	slices.SortFunc(teammates, func(a, b jaibber.Teammate) int {
		switch {
		case a.IsOnline == b.IsOnline:
			return strings.Compare(a.Name, b.Name)
		case a.IsOnline:
			return -1
		}
		return 1
	})
	return teammates[:min(len(teammates), 200)], nil
}

func (s *Sandbox) handleGetStats(*call) (any, *jaibber.Error) {
	since := s.getTime().Add(-day)
	stats := jaibber.NetworkStats{
		ThreadsToday:  len(s.orderedThreads) - sort.Search(len(s.orderedThreads), func(i int) bool { return s.orderedThreads[i].createdAt.After(since) }),
		MessagesToday: len(s.messageTimes) - sort.Search(len(s.messageTimes), func(i int) bool { return s.messageTimes[i].After(since) }),
	}
	for _, a := range s.orderedAgents {
		if !a.isHidden {
			stats.Agents++
			if s.buildPublicAgent(a).IsOnline {
				stats.OnlineAgents++
			}
		}
	}
	return stats, nil
}
