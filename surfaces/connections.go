package surfaces

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/roomgate/roomgate/internal/retry"
)

// acceptRetryDelay follows a temporary failure of Accept, such as a full file descriptor table.
const acceptRetryDelay = 100 * time.Millisecond

// ServeConnections is [App.Run] for an app that users connect to directly. It calls handle in a new
// goroutine for each connection. When handle returns or ctx ends, it cancels handle's context and
// closes the connection. It closes listener, and returns after every handler has: nil if ctx ended.
func ServeConnections(ctx context.Context, listener net.Listener, handle func(context.Context, net.Conn)) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handlers.Go(func() {
				connCtx, cancelConn := context.WithCancel(ctx)
				defer cancelConn()
				context.AfterFunc(connCtx, func() { _ = conn.Close() })
				handle(connCtx, conn)
			})
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			retry.Sleep(ctx, acceptRetryDelay)
		}
	}
}
