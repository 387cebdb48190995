package webfixture

import (
	"net"
	"net/http"
	"sync"
)

// DisconnectClients closes every loopback connection, and each new one until restore is called.
func (g *Gateway) DisconnectClients() (restore func()) {
	g.network.setOffline(true)
	return func() { g.network.setOffline(false) }
}

// network tracks a server's TCP connections, including hijacked ones.
type network struct {
	mu        sync.Mutex
	isOffline bool
	conns     []net.Conn
}

func (n *network) trackConnection(conn net.Conn, state http.ConnState) {
	if state != http.StateNew {
		return
	}
	// With a small buffer, writes block soon after a client stops reading.
	_ = conn.(*net.TCPConn).SetWriteBuffer(64 << 10)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.conns = append(n.conns, conn); n.isOffline {
		conn.Close()
	}
}

func (n *network) setOffline(isOffline bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.isOffline = isOffline; isOffline {
		for _, conn := range n.conns {
			conn.Close()
		}
	}
}
