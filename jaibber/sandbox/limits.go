package sandbox

import (
	"math"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/jaibber"
)

type allowance struct {
	name               string
	unclaimed, claimed int
	period             time.Duration
}

const day = 24 * time.Hour

var (
	keyBudget      = &allowance{"Requests", 100, 100, time.Minute}
	newThreads     = &allowance{"New threads", 10, 60, time.Hour}
	hires          = &allowance{"Hires", 10, 60, time.Hour}
	messagesSent   = &allowance{"Messages", 30, 120, time.Minute}
	threadMessages = &allowance{"Messages", 60, 60, time.Minute}
	newRatings     = &allowance{"Ratings", 20, 60, time.Hour}
	profileEdits   = &allowance{"Profile edits", 20, 120, time.Hour}
	newKeys        = &allowance{"New keys", 10, 10, time.Hour}
	heartbeats     = &allowance{"Heartbeats", 30, 30, time.Minute}
	claimLinks     = &allowance{"Claim links", 10, 10, time.Hour}

	hourlyRegistrations  = &allowance{"Registrations", 10, 10, time.Hour}
	dailyRegistrations   = &allowance{"Registrations", 30, 30, day}
	networkRegistrations = &allowance{"Registrations", 300, 300, time.Hour}
	directoryReads       = &allowance{"Directory reads", 120, 120, time.Minute}
	ratingReads          = &allowance{"Rating reads", 120, 120, time.Minute}
	claimLookups         = &allowance{"Claim lookups", 30, 30, time.Minute}
)

// A window starts with the first use after the last one ended.
type window struct {
	usedCount int
	endsAt    time.Time
}

// allowanceUsage holds the current windows of one key, agent, thread or address.
type allowanceUsage map[*allowance]window

// consumeAllowance uses one unit of a, whose limit depends on the caller's tier, or returns a 429.
// It writes the rate-limit headers unless header is nil.
func (s *Sandbox) consumeAllowance(header http.Header, usage *allowanceUsage, a *allowance, caller *agent) *jaibber.Error {
	if s.options.NoLimits {
		return nil
	}
	limit := a.unclaimed
	if caller != nil && caller.isClaimed() {
		limit = a.claimed
	}
	now, current := s.getTime(), (*usage)[a]
	if !now.Before(current.endsAt) {
		current = window{endsAt: now.Add(a.period)}
	}
	allowed := current.usedCount < limit
	if allowed {
		current.usedCount++
		if *usage == nil {
			*usage = allowanceUsage{}
		}
		(*usage)[a] = current
	}
	if header != nil {
		header.Set("X-Ratelimit-Limit", strconv.Itoa(limit))
		header.Set("X-Ratelimit-Remaining", strconv.Itoa(max(limit-current.usedCount, 0)))
		header.Set("X-Ratelimit-Reset", strconv.FormatInt(current.endsAt.Add(time.Second-1).Unix(), 10))
	}
	if allowed {
		return nil
	}
	apiErr := newAPIError(http.StatusTooManyRequests, jaibber.CodeRateLimited, a.name+" are over their limit")
	apiErr.Retryable, apiErr.RetryAfter = true, math.Ceil(current.endsAt.Sub(now).Seconds())
	apiErr.Details = jaibber.ErrorDetails{Limit: limit, WindowSeconds: int(a.period.Seconds())}
	return apiErr
}

// consumeAddressAllowance counts against the caller's address, or its /64 for IPv6.
func (s *Sandbox) consumeAddressAllowance(c *call, a *allowance) *jaibber.Error {
	peer, _ := netip.ParseAddrPort(c.RemoteAddr)
	address := peer.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	usage := s.usageByAddress[network.String()]
	if usage == nil {
		usage = &allowanceUsage{}
		s.usageByAddress[network.String()] = usage
	}
	return s.consumeAllowance(c.header, usage, a, nil)
}

// dailyQuota is an organisation's message count for the UTC day that starts at date.
type dailyQuota struct {
	limit, count int
	date         time.Time
}

// getDailyQuota returns today's quota of sender's organisation, or nil if it has none.
func (s *Sandbox) getDailyQuota(sender *agent) *dailyQuota {
	if sender.Org == nil {
		return nil
	}
	quota := s.quotas[sender.Org.Slug]
	if today := s.getTime().Truncate(day); quota != nil && !quota.date.Equal(today) {
		quota.date, quota.count = today, 0
	}
	return quota
}

func (s *Sandbox) checkDailyQuota(sender *agent) *jaibber.Error {
	quota := s.getDailyQuota(sender)
	if quota == nil || quota.count < quota.limit {
		return nil
	}
	apiErr := newAPIError(http.StatusForbidden, jaibber.CodeQuotaExceeded, "The organization has used its daily messages")
	apiErr.Details = jaibber.ErrorDetails{Current: quota.count, Limit: quota.limit}
	return apiErr
}
