package web

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// writeTimeout bounds one write of at most batchBytes.
	writeTimeout = 15 * time.Second
	batchBytes   = 64 << 10
	// closeFlushTimeout bounds the final flush in Close.
	closeFlushTimeout = 100 * time.Millisecond
)

var batchBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// batchedConn writes consecutive frames in one system call, which is the main per-connection cost of a
// broadcast. It holds a buffer only during a batch.
type batchedConn struct {
	net.Conn
	mu             sync.Mutex
	openBatchCount int
	pending        *bytes.Buffer
	// writeErr is permanent, since no frame can follow a partly written one.
	writeErr error
}

// batchWrites buffers the writes that send makes, then flushes them. Send must not block on anything else.
func (b *batchedConn) batchWrites(send func()) error {
	b.mu.Lock()
	b.openBatchCount++
	b.mu.Unlock()
	send()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.openBatchCount--; b.openBatchCount == 0 {
		b.flushPending()
	}
	return b.writeErr
}

func (b *batchedConn) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Chunks keep a large frame from growing the pooled buffer.
	for chunk := range slices.Chunk(data, batchBytes) {
		if b.pending == nil {
			b.pending = batchBuffers.Get().(*bytes.Buffer)
		}
		if b.pending.Write(chunk); b.openBatchCount == 0 || b.pending.Len() >= batchBytes {
			b.flushPending()
		}
	}
	return len(data), b.writeErr
}

// Close first flushes an open batch, which may end with the WebSocket close frame.
func (b *batchedConn) Close() error {
	// Closing Conn also interrupts a blocked write, which releases mu.
	timeoutTimer := time.AfterFunc(closeFlushTimeout, func() { _ = b.Conn.Close() })
	defer timeoutTimer.Stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flushPending()
	return b.Conn.Close()
}

func (b *batchedConn) flushPending() {
	if b.pending == nil {
		return
	}
	for b.pending.Len() > 0 && b.writeErr == nil {
		_ = b.SetWriteDeadline(time.Now().Add(writeTimeout)) // The write reports a closed connection.
		_, b.writeErr = b.Conn.Write(b.pending.Next(batchBytes))
	}
	b.pending.Reset()
	batchBuffers.Put(b.pending)
	b.pending = nil
}

// batchingWriter gives the WebSocket a [batchedConn] in place of the request's connection.
type batchingWriter struct {
	http.ResponseWriter
	conn *batchedConn
}

func (w batchingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	const controlFrameBytes = 128
	w.conn.Conn = conn
	return w.conn, bufio.NewReadWriter(buffers.Reader, bufio.NewWriterSize(w.conn, controlFrameBytes)), nil
}
