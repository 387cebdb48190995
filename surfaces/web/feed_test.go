package web

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
)

func TestQueuedEntriesCountTheirRenderedBytes(t *testing.T) {
	t.Parallel()
	const textBytes = 30000
	items := []feed.Item{{Entry: feed.Entry{Room: "launch", Kind: feed.KindAnswer}, Post: chat.Post{Text: strings.Repeat("&", textBytes)}}}
	countQueuedBytes := func(followedRoom string) int {
		stalled := &connection{ctx: context.Background(), mailbox: mailbox{isDraining: true}}
		stalled.followedRoom.Store(followedRoom)
		new(hub).broadcastItems("launch", items, []*connection{stalled})
		return stalled.mailbox.byteCount
	}
	assert.Greater(t, countQueuedBytes("launch"), len("&amp;")*textBytes)
	assert.Equal(t, textBytes, countQueuedBytes("helpdesk"), "an entry that nobody follows is not rendered")
}
