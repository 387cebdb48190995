package store_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
)

func (d storeFixture) acquireLease() int64 {
	token, _, err := d.AcquireLease(d.Context(), "process", "")
	require.NoError(d, err)
	return token
}

func (d storeFixture) claimShards(token int64, shards ...int) []int {
	claimed, err := d.ClaimShards(d.Context(), token, shards)
	require.NoError(d, err)
	return claimed
}

func (d storeFixture) expireLeases() { d.execSQL("UPDATE holders SET expires = 1") }

func TestAShardHasOneHolder(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		first, second := d.acquireLease(), d.acquireLease()
		assert.Equal(d, []int{1, 2}, d.claimShards(first, 1, 2))
		assert.Equal(d, []int{3}, d.claimShards(second, 2, 3))
		require.NoError(d, d.ReleaseShard(d.Context(), second, 1))
		assert.Empty(d, d.claimShards(second, 1), "only its holder can release it")
		require.NoError(d, d.ReleaseShard(d.Context(), first, 1))
		assert.Equal(d, []int{1}, d.claimShards(second, 1))

		holders, err := d.RenewLease(d.Context(), first, "rules")
		require.NoError(d, err)
		assert.Equal(d, []feed.Holder{
			{FencingToken: first, Process: "process", Policy: "rules", Shards: []int{2}}, {FencingToken: second, Process: "process", Shards: []int{1, 3}},
		}, holders)
		require.NoError(d, d.ReleaseLease(d.Context(), first))
		assert.Equal(d, []int{2}, d.claimShards(second, 2))
	})
}

func TestExpiredLeaseIsFencedAndTakenOver(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		old := d.acquireLease()
		d.claimShards(old, 1)
		d.expireLeases()
		late := newInputChange("late")
		late.FencingToken = old
		assert.ErrorIs(d, d.Commit(d.Context(), &late), storage.ErrLeaseLost)
		assert.Empty(d, d.listUnhandledKeys("launch"))
		_, err := d.ClaimShards(d.Context(), old, []int{2})
		assert.ErrorIs(d, err, storage.ErrLeaseLost)
		_, err = d.RenewLease(d.Context(), old, "")
		assert.ErrorIs(d, err, storage.ErrLeaseLost)

		successor := d.acquireLease()
		assert.Greater(d, successor, old)
		_, err = d.RenewLease(d.Context(), successor, "")
		require.NoError(d, err)
		assert.Equal(d, []int{1}, d.claimShards(successor, 1))
	})
}

func TestLostLeaseFailsNoOtherChangeInItsCommit(t *testing.T) {
	runOnBothDatabases(t, func(d storeFixture) {
		lost := d.acquireLease()
		d.expireLeases()
		tokens := []int64{lost, d.acquireLease(), 0}
		var group sync.WaitGroup
		for i := range 300 {
			group.Go(func() {
				c := newInputChange(string(rune('一' + i)))
				c.FencingToken = tokens[i%3]
				err := d.Commit(d.Context(), &c)
				assert.Equal(d, c.FencingToken == lost, err != nil, "token %d: %v", c.FencingToken, err)
				assert.True(d, err != nil || c.Inputs[0].Inserted)
			})
		}
		group.Wait()
		assert.Len(d, d.listUnhandledKeys("launch"), 200)
	})
}
