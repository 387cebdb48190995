//go:build linux

package faults

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy forwards TCP connections to its targets in round-robin order. It is the gateways' load
// balancer, and injects network faults in front of PostgreSQL.
type proxy struct {
	address string
	network string

	mu          sync.Mutex
	changed     sync.Cond
	targets     []string
	dialCount   int
	connections map[*connection]bool
	stalled     bool
}

type connection struct {
	target         string
	client, server net.Conn
	// isListening reports that the client has sent LISTEN.
	isListening bool
	// isBlackholed discards all data without closing either end.
	isBlackholed bool
}

func newProxy(t *testing.T, network string, targets ...string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{address: listener.Addr().String(), network: network, targets: targets, connections: map[*connection]bool{}}
	p.changed.L = &p.mu
	t.Cleanup(func() {
		listener.Close()
		p.resetConnections(func(*connection) bool { return true })
		p.setStalled(false)
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.handleClient(client)
		}
	}()
	return p
}

func (p *proxy) handleClient(client net.Conn) {
	c := p.connectClient(client)
	if c == nil {
		client.Close()
		return
	}
	go p.copyData(c, c.client, c.server)
	p.copyData(c, c.server, c.client)
}

func (p *proxy) connectClient(client net.Conn) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.targets) == 0 {
		return nil
	}
	p.dialCount++
	target := p.targets[p.dialCount%len(p.targets)]
	server, err := net.Dial(p.network, target)
	if err != nil {
		return nil
	}
	c := &connection{target: target, client: client, server: server}
	p.connections[c] = true
	return c
}

func (p *proxy) copyData(c *connection, from, to net.Conn) {
	buffer := make([]byte, 16<<10)
	for err := error(nil); err == nil; {
		var size int
		size, err = from.Read(buffer)
		p.mu.Lock()
		c.isListening = c.isListening || from == c.client && bytes.Contains(buffer[:size], []byte("LISTEN "))
		for p.stalled {
			p.changed.Wait()
		}
		isBlackholed := c.isBlackholed
		p.mu.Unlock()
		if err == nil && !isBlackholed {
			_, err = to.Write(buffer[:size])
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeConnection(c)
}

func (p *proxy) closeConnection(c *connection) {
	c.client.Close()
	c.server.Close()
	delete(p.connections, c)
}

func (p *proxy) addTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = append(p.targets, target)
}

// removeTarget stops new connections to target.
func (p *proxy) removeTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = slices.DeleteFunc(p.targets, func(other string) bool { return other == target })
}

// resetConnections closes the matching connections, and discards their buffered data.
func (p *proxy) resetConnections(predicate func(*connection) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.connections {
		if predicate(c) {
			p.closeConnection(c)
		}
	}
}

// setStalled(true) delays all data until setStalled(false).
func (p *proxy) setStalled(stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = stalled
	p.changed.Broadcast()
}

// blackholeListeners blackholes the connections that sent LISTEN, and returns their count.
func (p *proxy) blackholeListeners() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.connections {
		if c.isListening {
			c.isBlackholed = true
			count++
		}
	}
	return count
}
