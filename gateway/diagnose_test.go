package gateway

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
)

func TestPauseHintReplacesTheMembersSuggestion(t *testing.T) {
	t.Parallel()
	pause := &feed.Pause{UnauthorizedViewers: []identity.Profile{{Account: "slack:U0BOB", Name: "Bob"}}}
	assert.Contains(t, diagnoseAudience("launch", "slack:C0LAUNCH", pause, false).Hint, "members")

	pause.Hint = "Bob is blocked: remove them from the channel."
	actual := diagnoseAudience("launch", "slack:C0LAUNCH", pause, false)
	assert.Equal(t, pause.Hint, actual.Hint)
	assert.Contains(t, actual.Detail, "Bob (slack:U0BOB")
}
