//go:build linux

package faults

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// After every measuredKillInterval kills the test waits for all answers, so that no later kill adds
// to the measured delays. The other kills hit a gateway that is still recovering.
const measuredKillInterval = 5

// TestKills kills one gateway repeatedly under load: the only one on SQLite, and one of two
// on PostgreSQL.
func TestKills(t *testing.T) {
	t.Parallel()
	for _, p := range platforms {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			storetest.Each(t, func(t *testing.T, database string) {
				c := newFaultFixture(t, database, 8, p).startCluster(2)
				c.killUnderLoad(selectSize(2, 10), selectSize(60, 1000), func(int) int { return 0 })
			})
		})
	}
}

// TestHundredKills serves every platform at once, and on PostgreSQL kills three gateways in turn.
func TestHundredKills(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		c := newFaultFixture(t, database, 6, combinedPlatforms...).startCluster(3)
		c.killUnderLoad(selectSize(4, 100), selectSize(200, 5000), func(kill int) int { return kill % len(c.gateways) })
	})
}

// cluster is the gateways of a faultFixture.
type cluster struct {
	*faultFixture
	gateways []*e2e.Gateway
	// leases is nil on SQLite, which has one gateway and no lease to wait for.
	leases *store.Store
	shards int
}

func (f *faultFixture) startCluster(size int) *cluster {
	c := &cluster{faultFixture: f, gateways: []*e2e.Gateway{f.addGateway()}}
	database := f.Config["database"].(string)
	if !strings.HasPrefix(database, "postgres") {
		return c
	}
	var err error
	c.leases, err = store.Open(f.Context(), database, store.Options{})
	require.NoError(f, err)
	f.Cleanup(func() { c.leases.Close() })
	testutil.WaitUntil(f, "the first gateway to acquire the shards", func() bool {
		c.shards = c.countShards(c.gateways[0])
		return c.shards > 0
	})
	for len(c.gateways) < size {
		c.gateways = append(c.gateways, f.addGateway())
	}
	c.waitForRebalance(c.gateways...)
	return c
}

// countShards counts the leases that the gateways hold.
func (c *cluster) countShards(gateways ...*e2e.Gateway) (shards int) {
	holders, _ := c.leases.ListHolders(c.Context())
	for _, g := range gateways {
		if index := slices.IndexFunc(holders, func(h feed.Holder) bool { return strings.HasSuffix(h.Process, "/"+strconv.Itoa(g.GetPID())) }); index >= 0 {
			shards += len(holders[index].Shards)
		}
	}
	return shards
}

// waitForTakeover waits until these gateways hold every lease.
func (c *cluster) waitForTakeover(gateways ...*e2e.Gateway) {
	testutil.WaitUntil(c, "the takeover", func() bool { return c.leases == nil || c.countShards(gateways...) == c.shards })
}

// waitForRebalance also waits until each has its share of the shards, so that a fault in any of them matters.
func (c *cluster) waitForRebalance(gateways ...*e2e.Gateway) {
	for _, g := range gateways {
		testutil.WaitUntil(c, "a share of the rooms", func() bool { return c.leases == nil || c.countShards(g) >= c.shards/len(gateways) })
	}
	c.waitForTakeover(gateways...)
}

func (c *cluster) killUnderLoad(killCount, mentionCount int, selectTarget func(kill int) int) {
	var takeoverTimes, answerDelays, requestDelays []time.Duration
	mentionsPerKill := mentionCount / killCount
	for kill := range killCount {
		c.sendBurstAndWaitRandomly(mentionsPerKill - mentionsPerKill/5)
		index, killTime := selectTarget(kill), time.Now()
		c.killGateway(c.gateways[index])
		c.sendBurst(mentionsPerKill / 5)
		c.gateways[index] = c.addGateway()
		c.waitForTakeover(c.gateways...)
		takeoverTimes = append(takeoverTimes, time.Since(killTime))
		if kill%measuredKillInterval == measuredKillInterval-1 || kill == killCount-1 {
			c.waitForAnswers()
			forwardedDelays, unforwardedDelays := c.computeDelays(killTime)
			answerDelays, requestDelays = append(answerDelays, forwardedDelays...), append(requestDelays, unforwardedDelays...)
		}
		c.waitForRebalance(c.gateways...)
	}
	c.finishAndVerify(c.gateways...)
	c.Log("from the kill until it is replaced and every room is served again:", formatDistribution(takeoverTimes))
	c.Log("from the kill until the answer, if the agent had the request:", formatDistribution(answerDelays))
	c.Log("from the kill until the answer, if the request was not yet forwarded:", formatDistribution(requestDelays))
}

func formatDistribution(times []time.Duration) string {
	if len(times) == 0 {
		return "no cases"
	}
	slices.Sort(times)
	return fmt.Sprintf("median %.1f s, longest %.1f s, of %d", times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), len(times))
}
