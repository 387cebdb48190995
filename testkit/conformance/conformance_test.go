package conformance_test

import (
	"testing"

	"github.com/roomgate/roomgate/testkit/conformance"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestInMemorySurfaceConforms(t *testing.T) {
	conformance.RunInBubble(t, func(*testing.T) surfacetest.Platform { return surfacetest.NewInMemorySurface("chat") })
}
