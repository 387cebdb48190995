package gateway_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func TestOnlyServingUpgradesTheDatabase(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		cfg := f.parseConfig()
		storetest.CreateReleasedSchema(t, cfg.Database, 1)
		var log testutil.LockedBuffer
		_, err := gateway.Open(t.Context(), cfg, gateway.Options{Log: &log})
		require.ErrorContains(t, err, "run `roomgate serve` to upgrade it")
		assert.Empty(t, log.String())

		f.startGateway()
		f.waitForLog("upgrading the database")
	})
}
