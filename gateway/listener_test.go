package gateway

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestListenerRejectsConnectionsOverLimit(t *testing.T) {
	t.Parallel()
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	listener := limitConnections(socket, 1, slog.New(slog.DiscardHandler))
	defer listener.Close()
	accepted := make(chan net.Conn, 4)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", socket.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}

	for range 2 {
		dial()
		admittedConn := <-accepted
		response, err := http.ReadResponse(bufio.NewReader(dial()), nil)
		require.NoError(t, err)
		reason, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		assert.Equal(t, "too many connections\n", string(reason))
		require.NoError(t, admittedConn.Close())
		require.Error(t, admittedConn.Close(), "a second Close must not decrement openCount")
	}
}
