package directory

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const (
	policyPrefix    = "policy/"
	latestPolicyKey = "policy-latest"
	// policyTTL is renewed each time that a process starts with the policy.
	policyTTL = 90 * 24 * time.Hour
)

type publishedPolicy struct {
	Hash      string          `json:"hash"`
	FirstSeen time.Time       `json:"firstSeen"`
	Policy    identity.Policy `json:"policy"`
}

// Rollout makes processes that run different configs grant only what all of them grant. The policy
// that was published last counts too, so that a removal applies even while its process is down. Only
// the lease loop calls it.
type Rollout struct {
	Cache *Cache

	// config and fencingToken are those for which own was published.
	config       *process.Config
	fencingToken int64
	own          publishedPolicy
	// comparedHashes are the running policies at the last comparison.
	comparedHashes []string
	hasPeers       bool
}

// PublishPolicy implements [lease.Listener].
func (r *Rollout) PublishPolicy(ctx context.Context, l *lease.Lease) (hash string, err error) {
	env := r.Cache.env
	config := env.GetConfig()
	if l.TTL == 0 || config == r.config && l.FencingToken == r.fencingToken {
		return r.own.Hash, nil
	}
	sum := sha256.Sum256(process.EncodeJSON(config.Policy))
	policy := publishedPolicy{Hash: hex.EncodeToString(sum[:6]), Policy: config.Policy}
	err = env.Store.UpdateValue(ctx, policyPrefix+policy.Hash, policyTTL, func(stored []byte) ([]byte, error) {
		var earlier struct{ FirstSeen time.Time }
		if policy.FirstSeen = time.Now(); json.Unmarshal(stored, &earlier) == nil {
			policy.FirstSeen = earlier.FirstSeen
		}
		return process.EncodeJSON(policy), nil
	})
	// A new lease after a failure does not mean that the admin chose this config again.
	if err == nil && r.own.Hash != policy.Hash {
		err = env.Store.UpdateValue(ctx, latestPolicyKey, 0, func([]byte) ([]byte, error) { return []byte(policy.Hash), nil })
	}
	if err != nil {
		return "", err
	}
	r.config, r.fencingToken, r.own, r.comparedHashes = config, l.FencingToken, policy, nil
	return policy.Hash, nil
}

// ComparePolicies implements [lease.Listener].
func (r *Rollout) ComparePolicies(ctx context.Context, l *lease.Lease, holders []feed.Holder) error {
	env := r.Cache.env
	var running []string
	for _, holder := range holders {
		running = append(running, holder.Policy)
	}
	if l.TTL == 0 || slices.Equal(running, r.comparedHashes) {
		return nil
	}
	latest, err := env.Store.GetValue(ctx, latestPolicyKey)
	if err != nil {
		return err
	}
	var peers []identity.Peer
	for _, hash := range maputil.MergeSorted(running, []string{string(latest)}) {
		if hash == r.own.Hash || hash == "" {
			continue
		}
		doc, err := env.Store.GetValue(ctx, policyPrefix+hash)
		if err != nil {
			return err
		}
		var other publishedPolicy
		if json.Unmarshal(doc, &other) != nil {
			continue
		}
		if isNewer := other.FirstSeen.After(r.own.FirstSeen); isNewer || slices.Contains(running, hash) {
			peers = append(peers, identity.Peer{Policy: other.Policy, Newer: isNewer})
		}
	}
	if r.comparedHashes == nil {
		env.PublishNotification(ctx, storage.Notification{Kind: storage.NotifyLeases})
	}
	if r.comparedHashes = running; len(peers) > 0 || r.hasPeers {
		r.hasPeers = len(peers) > 0
		env.Log.Info("processes' configs compared; each grants only what all grant", "differing", len(peers))
		r.Cache.SetPeers(peers)
		env.InvalidateAudiences("")
	}
	return nil
}
