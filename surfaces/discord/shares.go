package discord

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	// leaseDuration is how long a process may use its share without renewing it.
	leaseDuration = time.Second
	// saturationTTL is how long a process's last report of waiting requests counts.
	saturationTTL = 5 * time.Second
	// shareTTL is how long the other processes leave a share free for an idle one.
	shareTTL = time.Minute
	// saturatedWeight is the weight of a process whose requests wait. Any other has weight 1.
	saturatedWeight = 8
)

// shareLease is one process's part of the bot's global rate limit.
type shareLease struct {
	RequestsPerSecond float64   `json:"requestsPerSecond"`
	IsSaturated       bool      `json:"saturated,omitempty"`
	RenewedAt         time.Time `json:"renewedAt"`
}

// shareLeases is the stored record of leases, by process id.
type shareLeases map[string]shareLease

// allocateShare gives processID its weighted part of limit, or less while others' leases hold it.
func (l shareLeases) allocateShare(processID string, limit float64, now time.Time, isSaturated bool) float64 {
	maps.DeleteFunc(l, func(id string, lease shareLease) bool {
		return id == processID || now.Sub(lease.RenewedAt).Abs() >= shareTTL
	})
	getWeight := func(isSaturated bool) float64 {
		if isSaturated {
			return saturatedWeight
		}
		return 1
	}
	available, totalWeight := limit, getWeight(isSaturated)
	for _, lease := range l {
		age := now.Sub(lease.RenewedAt).Abs()
		totalWeight += getWeight(lease.IsSaturated && age < saturationTTL)
		if age < leaseDuration {
			available -= lease.RequestsPerSecond
		}
	}
	share := max(0, min(available, limit*getWeight(isSaturated)/totalWeight))
	l[processID] = shareLease{RequestsPerSecond: share, IsSaturated: isSaturated, RenewedAt: now}
	return share
}

// shareStore divides the global rate limit among all apps that use one bot token and one database.
type shareStore struct {
	values         storage.KeyValueStore
	log            *slog.Logger
	key, processID string
	limit          float64
	isFailing      atomic.Bool
}

// newShareStore returns nil if values is nil.
func newShareStore(settings *Settings, values storage.KeyValueStore, log *slog.Logger) *shareStore {
	if values == nil {
		return nil
	}
	return &shareStore{
		values: values, log: log, processID: uuid.NewString(), limit: float64(settings.RequestsPerSecond),
		key: fmt.Sprintf("discord/rate-shares/%.8x", sha256.Sum256([]byte(settings.normalizeToken()))),
	}
}

// renewShare returns this process's requests per second for the lease that starts at now.
func (s *shareStore) renewShare(ctx context.Context, now time.Time, isSaturated bool) (share float64, isRenewed bool) {
	err := s.updateLeases(ctx, func(state shareLeases) { share = state.allocateShare(s.processID, s.limit, now, isSaturated) })
	if wasFailing := s.isFailing.Swap(err != nil); err != nil && !wasFailing {
		s.log.Warn("renewing this process's share of requests_per_second failed, so it keeps its last share", "error", err)
	}
	return share, err == nil
}

// releaseShare frees this process's share at shutdown. After a failure it expires in shareTTL.
func (s *shareStore) releaseShare(ctx context.Context) {
	if s != nil {
		_ = s.updateLeases(context.WithoutCancel(ctx), func(state shareLeases) { delete(state, s.processID) })
	}
}

func (s *shareStore) updateLeases(ctx context.Context, update func(shareLeases)) error {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration)
	defer cancel()
	return s.values.UpdateValue(ctx, s.key, shareTTL, func(stored []byte) ([]byte, error) {
		state := shareLeases{}
		if stored != nil {
			if err := json.Unmarshal(stored, &state); err != nil {
				return nil, err
			}
		}
		update(state)
		return json.Marshal(state)
	})
}
