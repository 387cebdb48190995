package conformance_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/testkit/conformance"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestInMemoryFixture_PostsAReplyAsPlainText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := conformance.NewInMemoryFixture(t, surfacetest.NewInMemorySurface("chat"))
		_, forward := f.StartWork("The printer is stuck")
		f.Backend.SendReplies(forward, agent.Reply{Text: "Try turning it **off** and on."})
		assert.Equal(t, "@writer\nTry turning it off and on.", f.Bob.WaitForMessage("Try").Text)
	})
}
