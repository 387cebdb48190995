package discord

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/bwmarrin/discordgo"
)

// Discord resets the token of a bot that sends 1,000 Identifies in a day. A burst of 200 plus one
// every 3 minutes is at most 680 a day, across all processes and restarts.
const (
	identifyBurst          = 200
	identifyRefillInterval = 3 * time.Minute
	// identifyReserve is the part of Discord's session limit that is left for other programs that use
	// the token.
	identifyReserve = 50
	// identifyInterval is the 5-second window of max_concurrency, plus time for the handshake.
	identifyInterval = 6 * time.Second
)

// identifyBucket is the stored token bucket that limits Identifies.
type identifyBucket struct {
	// FullAt is when the bucket will contain identifyBurst tokens again.
	FullAt           time.Time   `json:"repaid"`
	RecentIdentifies []time.Time `json:"recent"`
}

// takeToken records an Identify at now, or returns the positive delay until one is allowed.
func (l *identifyBucket) takeToken(now time.Time, concurrency int) time.Duration {
	l.RecentIdentifies = slices.DeleteFunc(l.RecentIdentifies, func(at time.Time) bool { return now.Sub(at) >= identifyInterval })
	timeUntilFull := max(0, l.FullAt.Sub(now))
	wait := timeUntilFull - (identifyBurst-1)*identifyRefillInterval
	if len(l.RecentIdentifies) >= max(1, concurrency) {
		wait = max(wait, identifyInterval-now.Sub(l.RecentIdentifies[0]))
	}
	if wait <= 0 {
		l.FullAt, l.RecentIdentifies = now.Add(timeUntilFull+identifyRefillInterval), append(l.RecentIdentifies, now)
	}
	return wait
}

var errIdentifyLimited = errors.New("the Identify rate limit is reached")

// waitForIdentify waits until it has reserved an Identify, and returns the gateway URL.
func (a *app) waitForIdentify(ctx context.Context) (address string, err error) {
	for {
		var gateway discordgo.GatewayBotResponse
		if err := a.rest.getJSON(ctx, "/gateway/bot", &gateway); err != nil {
			return "", err
		}
		limit := gateway.SessionStartLimit
		wait := max(time.Duration(limit.ResetAfter)*time.Millisecond, identifyRefillInterval)
		if limit.Remaining > identifyReserve {
			if wait, err = a.reserveIdentify(ctx, limit.MaxConcurrency); err != nil || wait <= 0 {
				return gateway.URL, err
			}
		}
		if wait > identifyInterval {
			a.log.Warn("waiting to connect, because too many new sessions would make Discord reset the token",
				"wait", wait.Round(time.Second), "sessions_left_today", limit.Remaining)
		}
		if !retry.Sleep(ctx, wait) {
			return "", ctx.Err()
		}
	}
}

func (a *app) reserveIdentify(ctx context.Context, concurrency int) (wait time.Duration, err error) {
	err = a.env.Values.UpdateValue(ctx, "discord/"+a.name+"/identifies", 24*time.Hour, func(stored []byte) ([]byte, error) {
		var state identifyBucket
		if stored != nil {
			if err := json.Unmarshal(stored, &state); err != nil {
				return nil, err
			}
		}
		if wait = state.takeToken(time.Now(), concurrency); wait > 0 {
			return nil, errIdentifyLimited
		}
		return json.Marshal(state)
	})
	if err != nil && !errors.Is(err, errIdentifyLimited) {
		return 0, fmt.Errorf("recording a new session: %w", err)
	}
	return wait, nil
}
