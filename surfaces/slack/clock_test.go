package slack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestSkewedClock_UsesPlatformTime(t *testing.T) {
	t.Parallel()
	for _, offset := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		t.Run(offset.String(), func(t *testing.T) {
			runOnEachTransport(t, slacktest.Options{ClockOffset: offset}, func(f *fixture) {
				assert.WithinDuration(f, f.slack.GetTime(), f.app.GetPlatformTime(), time.Minute)
				root := f.sendMessage("", "go")
				require.Len(f, f.takeCalls().messages, 1)
				upload := f.sendPost(chat.Post{Key: "k", Destination: newDestination(root), Code: longDiff})
				assert.Equal(f, f.getLastMessage(launch, "").TS, upload.ID)
			})
		})
	}
}
