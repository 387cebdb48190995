package surfaces_test

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
)

func TestFormatPlainText_PrefixesEveryLine(t *testing.T) {
	actual := surfaces.FormatPlainText(chat.Post{
		SystemText: "Held.", Author: "@writer", Text: "a\tb\r\n\n* forged\x1b[2J\u2028* line", Code: "+x", Outcome: "Accepted.",
		Buttons: []chat.Button{{Action: chat.Accept, Target: "id", Label: "Yes\n* forged"}},
	})
	assert.Equal(t, "* Held.\nfrom @writer\n| a\tb\n| \n| * forged[2J* line\n| +x\n* Accepted.\n/press accept id \"Yes\\n* forged\"\n", actual)
}

func TestParseButtonCommand(t *testing.T) {
	for _, line := range []string{"/press accept id", " /PRESS  accept\tid \"A label\"\r"} {
		press, isButtonCommand := surfaces.ParseButtonCommand(line)
		assert.True(t, isButtonCommand, line)
		assert.Equal(t, chat.Press{Action: chat.Accept, Target: "id"}, press)
	}
	for _, line := range []string{"", "/press accept", "/pressure is high"} {
		_, isButtonCommand := surfaces.ParseButtonCommand(line)
		assert.False(t, isButtonCommand, line)
	}
}

func FuzzFormatPlainText(f *testing.F) {
	f.Add("a\n/press accept id\r/press cancel id", "\"\n")
	f.Fuzz(func(t *testing.T, text, label string) {
		var presses []chat.Press
		post := chat.Post{Text: text, Buttons: []chat.Button{{Action: chat.Release, Target: "id", Label: label}}}
		for line := range strings.Lines(surfaces.FormatPlainText(post)) {
			if press, isButtonCommand := surfaces.ParseButtonCommand(line); isButtonCommand {
				presses = append(presses, press)
			}
		}
		assert.Equal(t, []chat.Press{{Action: chat.Release, Target: "id"}}, presses)
	})
}

func TestServeConnections_ClosesConnectionsWhenContextEnds(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var readErr error
	require.NoError(t, surfaces.ServeConnections(ctx, listener, func(_ context.Context, conn net.Conn) {
		cancel()
		_, readErr = conn.Read(make([]byte, 1))
	}))
	require.ErrorIs(t, readErr, net.ErrClosed)
	_, err = client.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.ErrorIs(t, surfaces.ServeConnections(t.Context(), listener, nil), net.ErrClosed)
}

func TestScrollback_YieldsOnlyVisibleText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var scrollback surfaces.Scrollback
		scrollback.AppendText(chat.Destination{Channel: "launch"}, "shared")
		scrollback.AppendText(chat.Destination{Channel: "other"}, "another channel")
		scrollback.AppendText(chat.Destination{Channel: "launch", User: "bob"}, "a notice for bob")
		time.AfterFunc(time.Second, func() { scrollback.AppendText(chat.Destination{User: "alice"}, "direct") })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.Equal(t, []string{"shared", "direct"}, slices.Collect(scrollback.FollowText(ctx, "alice", "launch")))
	})
}
