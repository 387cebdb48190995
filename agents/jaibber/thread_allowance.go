package jaibber

import (
	"context"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
)

// The fraction of the thread allowance, once its size is known, that each kind of turn may use. Held
// work and a room's first shareable thread may use all of it.
const (
	// exclusiveFraction applies to work that can't share a thread.
	exclusiveFraction = 0.9
	// additionalFraction applies to shareable work that none of its room's threads can accept.
	additionalFraction = 5.0 / 6
	// optionalFraction applies to work that could continue in an existing thread.
	optionalFraction = 2.0 / 3
)

// roomBurstFraction, of the key budget, is how many shareable threads one room may create in that
// budget's window. It prevents one busy room from exhausting an allowance whose size is not known yet.
const roomBurstFraction = 0.05

// threadReservation is one unit of the thread allowance.
type threadReservation struct {
	At time.Time `json:"at"`
	// ShareKey is the room and the agents. Work can only continue in a thread that has the same one.
	ShareKey string `json:"for"`
	TurnID   string `json:"reference"`
}

func (r threadReservation) hasSameTurn(other threadReservation) bool { return r.TurnID == other.TurnID }

// filterReservations returns those made after since. reservations must be sorted by At.
func filterReservations(reservations []threadReservation, since time.Time) []threadReservation {
	return reservations[sort.Search(len(reservations), func(i int) bool { return reservations[i].At.After(since) }):]
}

// reserveThread counts a new thread for turn against the allowance and returns a function that
// reverses that. If turn may not create a thread yet, it returns nil and the time to retry.
func (b *Backend) reserveThread(ctx context.Context, turn agent.Turn) (cancel func(), retryAt time.Time) {
	b.refreshAllowances(ctx)
	now, limits, usage := time.Now(), b.allowances.getLimits(), b.limiter.getUtilization()
	if until := limits.Allowances[opOpen].Until; now.Before(until) {
		return nil, until
	}
	if !usage.isLimited() {
		return func() {}, time.Time{}
	}
	reservation := threadReservation{At: now, ShareKey: turn.Room + " " + strings.Join(slices.Sorted(slices.Values(turn.Handles)), " "), TurnID: turn.ID}
	if retryAt = limits.computeAvailableTime(reservation, turn); now.Before(retryAt) {
		return nil, retryAt
	}
	if !mayUseWholeAllowance(turn) && !turn.IsExclusive {
		if retryAt = b.burstLimiter.addReservation(reservation, turn.MayUseReservedQuota, usage); now.Before(retryAt) {
			return nil, retryAt
		}
	}
	if limits.Allowances[opOpen].Limit == 0 {
		return func() { b.burstLimiter.removeReservation(reservation) }, time.Time{}
	}
	b.updateAllowances(ctx, func(limits *observedLimits) {
		retryAt = selectLater(limits.Allowances[opOpen].Until, limits.computeAvailableTime(reservation, turn))
		if !now.Before(retryAt) {
			limits.Reservations = append(limits.Reservations, reservation)
		}
	})
	if now.Before(retryAt) {
		b.burstLimiter.removeReservation(reservation)
		return nil, retryAt
	}
	return func() {
		b.burstLimiter.removeReservation(reservation)
		b.updateAllowances(ctx, func(limits *observedLimits) {
			limits.Reservations = slices.DeleteFunc(limits.Reservations, reservation.hasSameTurn)
		})
	}, time.Time{}
}

func mayUseWholeAllowance(turn agent.Turn) bool { return turn.HighPriority && turn.MayUseReservedQuota }

// computeAvailableTime returns when enough reservations will have expired for turn's fraction of the
// allowance to have space for reservation, or zero if it has space now.
func (l *observedLimits) computeAvailableTime(reservation threadReservation, turn agent.Turn) time.Time {
	allowance := l.Allowances[opOpen]
	active := filterReservations(l.Reservations, reservation.At.Add(-allowance.getWindow()))
	isFirst := !slices.ContainsFunc(active, func(other threadReservation) bool { return other.ShareKey == reservation.ShareKey })
	if allowance.Limit == 0 || mayUseWholeAllowance(turn) || turn.MayUseReservedQuota && !turn.IsExclusive && isFirst {
		return time.Time{}
	}
	fraction := optionalFraction
	if turn.IsExclusive {
		fraction = exclusiveFraction
	} else if turn.MayUseReservedQuota {
		fraction = additionalFraction
	}
	excess := len(active) - allowance.computeCapacity(fraction)
	if excess < 0 {
		return time.Time{}
	}
	return active[excess].At.Add(allowance.getWindow())
}

func (a Allowance) computeCapacity(fraction float64) int {
	return max(int(fraction*float64(a.Limit)), 1)
}

// waitingRooms holds, for each room with a rejected exclusive turn, the time of its next attempt.
type waitingRooms struct {
	mu      sync.Mutex
	retryAt map[string]time.Time
}

// addRoom records room and returns the number of rooms that are waiting.
func (w *waitingRooms) addRoom(room string, retryAt time.Time) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	cutoff := time.Now().Add(-time.Minute)
	maps.DeleteFunc(w.retryAt, func(_ string, at time.Time) bool { return at.Before(cutoff) })
	w.retryAt[room] = retryAt
	return len(w.retryAt)
}

// addRetryEstimate sets EstimateRetryTime if err is [agent.SessionQuotaExceeded] and turn is exclusive.
// The estimate assumes that the rooms now waiting in this process get equal parts of the allowance.
func (b *Backend) addRetryEstimate(err *agent.Error, turn agent.Turn) error {
	limits := b.allowances.getLimits()
	allowance, until := limits.Allowances[opOpen], err.RetryAt
	if err.Code != agent.SessionQuotaExceeded || !turn.IsExclusive || allowance.Limit == 0 {
		return err
	}
	capacity, roomCount := allowance.Limit, 1
	var active []threadReservation
	if !turn.HighPriority {
		capacity, roomCount = allowance.computeCapacity(exclusiveFraction), b.waitingRooms.addRoom(turn.Room, until)
		active = filterReservations(limits.Reservations, time.Now().Add(-allowance.getWindow()))
	}
	err.EstimateRetryTime = func(queueIndex int) time.Time {
		position, retryAt := queueIndex*roomCount, until
		if index := len(active) - capacity + position%capacity; index >= 0 {
			retryAt = selectLater(retryAt, active[index].At.Add(allowance.getWindow()))
		}
		return retryAt.Add(time.Duration(position/capacity) * allowance.getWindow())
	}
	return err
}

// burstLimiter holds this process's reservations within the key budget's window, by ShareKey.
type burstLimiter struct {
	mu           sync.Mutex
	reservations map[string][]threadReservation
}

// addReservation records reservation, or returns the time to retry. Under high load no allowance
// covers a thread for each piece of work, so it accepts only required threads, and one per window for
// each ShareKey: the room's other work can share that thread.
func (l *burstLimiter) addReservation(reservation threadReservation, isRequired bool, usage utilization) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	recent := filterReservations(l.reservations[reservation.ShareKey], reservation.At.Add(-usage.window))
	isHighLoad := reservation.At.Before(usage.highLoadUntil)
	switch {
	case isHighLoad && !isRequired:
		return usage.highLoadUntil
	case isHighLoad && len(recent) > 0:
		return recent[len(recent)-1].At.Add(usage.window)
	case len(recent) >= max(int(roomBurstFraction*float64(usage.limit)), 1):
		return recent[0].At.Add(usage.window)
	}
	l.reservations[reservation.ShareKey] = append(recent, reservation)
	return time.Time{}
}

func (l *burstLimiter) removeReservation(reservation threadReservation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if recent := l.reservations[reservation.ShareKey]; recent != nil {
		l.reservations[reservation.ShareKey] = slices.DeleteFunc(recent, reservation.hasSameTurn)
	}
}
