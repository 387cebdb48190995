package web

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"
)

// computeDigest returns the SHA-256 of secret. Only digests are stored, so a copy of the database contains
// no credential.
func computeDigest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func (a *App) loadJSON(ctx context.Context, key string, target any) (found bool, err error) {
	stored, err := a.env.Values.GetValue(ctx, key)
	if err != nil || stored == nil {
		return false, err
	}
	return true, json.Unmarshal(stored, target)
}

func (a *App) saveJSON(ctx context.Context, key string, ttl time.Duration, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = a.swapValue(ctx, key, ttl, encoded)
	return err
}

// swapValue stores value at key, or deletes key if value is nil, and returns the previous value.
func (a *App) swapValue(ctx context.Context, key string, ttl time.Duration, value []byte) (old []byte, err error) {
	err = a.env.Values.UpdateValue(ctx, key, ttl, func(stored []byte) ([]byte, error) {
		old = stored
		return value, nil
	})
	return old, err
}
