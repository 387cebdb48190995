package web

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClosingDuringABatchSendsWhatWasWritten(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	server, err := listener.Accept()
	require.NoError(t, err)

	conn := &batchedConn{Conn: server}
	_ = conn.batchWrites(func() {
		_, _ = conn.Write([]byte("goodbye"))
		assert.NoError(t, conn.Close())
	})
	read, err := io.ReadAll(client)
	require.NoError(t, err)
	assert.Equal(t, "goodbye", string(read))
}
