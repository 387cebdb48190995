package conformance

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func (f *Fixture) skipUnless(isSupported bool, capability string) {
	f.Helper()
	if !isSupported {
		f.Skip("this platform does not support " + capability)
	}
}

func (f *Fixture) isPullApp() bool { return f.config.Apps[0].Kind.IsPull }

func hasInterface[Interface any](app surfaces.App) bool {
	_, ok := app.(Interface)
	return ok
}

func (f *Fixture) getRoomStatus() feed.RoomStatus {
	status, err := f.GetGateway().GetEngine().GetStatus(f.Context(), RoomName)
	require.NoError(f, err)
	require.Len(f, status.Rooms, 1)
	return status.Rooms[0]
}

func (f *Fixture) isRoomPaused() bool { return len(f.getRoomStatus().Pauses) > 0 }

func matchButton(label string) func(surfacetest.Message) bool {
	return func(message surfacetest.Message) bool {
		_, found := message.FindButton(label)
		return found
	}
}

func isPrivate(message surfacetest.Message) bool { return message.To != "" }

func waitForButton(user *surfacetest.User, label string) surfacetest.Message {
	user.T.Helper()
	return user.WaitForMatch("the button "+label, matchButton(label))
}

// requirePrivateReply runs action, and waits until user sees one more private message.
func (f *Fixture) requirePrivateReply(user *surfacetest.User, action func()) {
	f.Helper()
	initialCount := len(user.FilterMessages(isPrivate))
	action()
	testutil.WaitUntil(f, "a private reply to "+user.ID, func() bool { return len(user.FilterMessages(isPrivate)) > initialCount })
}

// requireCardClosed waits until user sees that Bob decided and, if posts can be edited, sees no
// button with this label.
func (f *Fixture) requireCardClosed(user *surfacetest.User, label string) {
	f.Helper()
	if hasInterface[chat.Editor](f.App) || f.isPullApp() {
		testutil.WaitUntil(f, "the removal of the button "+label, func() bool { return len(user.FilterMessages(matchButton(label))) == 0 })
	}
	user.WaitForMessage("bob")
}

var markerPattern = regexp.MustCompile(`item\d+x`)

// generateLines returns count lines that grow when escaped, and the unique marker of each.
func generateLines(count int) (text string, markers []string) {
	for i := range count {
		markers = append(markers, fmt.Sprintf("item%dx", i))
	}
	return "+" + strings.Join(markers, " is a & b & c < d 🚀\n+"), markers
}

// requireMarkers checks that the matching messages contain each marker once, in order.
func (f *Fixture) requireMarkers(user *surfacetest.User, matches func(surfacetest.Message) bool, expected []string) {
	f.Helper()
	user.WaitForMatch("the last marker", func(message surfacetest.Message) bool {
		return matches(message) && strings.Contains(message.Text, expected[len(expected)-1])
	})
	var actual []string
	for _, message := range user.FilterMessages(matches) {
		actual = append(actual, markerPattern.FindAllString(message.Text, -1)...)
	}
	assert.Equal(f, expected, actual)
}
