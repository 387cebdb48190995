package gateway

import (
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const connectionLimitResponse = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 5\r\nConnection: close\r\nContent-Length: 21\r\n\r\ntoo many connections\n"

// limitedListener rejects connections over limit. netutil.LimitListener would queue them, so a proxy could not
// fail over to another gateway.
type limitedListener struct {
	*net.TCPListener
	limit          int64
	log            *slog.Logger
	openCount      atomic.Int64
	warningLimiter rate.Sometimes
}

func limitConnections(listener *net.TCPListener, limit int64, log *slog.Logger) *limitedListener {
	return &limitedListener{TCPListener: listener, limit: limit, log: log, warningLimiter: rate.Sometimes{Interval: time.Minute}}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if l.openCount.Load() < l.limit {
			l.openCount.Add(1)
			return &countedConn{TCPConn: conn, openCount: &l.openCount}, nil
		}
		l.warningLimiter.Do(func() { l.log.Warn("rejecting connections: add another gateway", "limit", l.limit) })
		// A new socket's send buffer is empty, so this write does not block.
		_, _ = io.WriteString(conn, connectionLimitResponse)
		_ = conn.Close()
	}
}

type countedConn struct {
	*net.TCPConn
	openCount *atomic.Int64
	isClosed  atomic.Bool
}

func (c *countedConn) Close() error {
	if !c.isClosed.Swap(true) {
		c.openCount.Add(-1)
	}
	return c.TCPConn.Close()
}
