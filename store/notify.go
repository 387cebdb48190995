package store

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

const (
	// PostgreSQL refuses a payload of 8,000 bytes.
	maxPayloadBytes = 7900
	// pingInterval is how long a connection may be idle before it is pinged.
	pingInterval   = 5 * time.Second
	reconnectDelay = 500 * time.Millisecond
)

// prepareNotifications packs notifications into payloads: the sender on the first line, then one notification on each line.
func (p *postgres) prepareNotifications(notifications []storage.Notification) (statements []statement, _ func()) {
	payload := p.clientID
	flush := func() {
		statements = append(statements, statement{sql: "SELECT pg_notify($1, $2)", args: []any{p.channel, payload}})
		payload = p.clientID
	}
	seen := map[storage.Notification]bool{}
	for _, notification := range notifications {
		if seen[notification] {
			continue
		}
		seen[notification] = true
		line, _ := json.Marshal(notification)
		if len(p.clientID)+len(line) >= maxPayloadBytes {
			line, _ = json.Marshal(storage.Notification{Kind: storage.NotifyAll})
		}
		if len(payload)+len(line) >= maxPayloadBytes {
			flush()
		}
		payload += "\n" + string(line)
	}
	if len(seen) > 0 {
		flush()
	}
	return statements, nil
}

func (p *postgres) listenForNotifications(ctx context.Context, handle func(storage.Notification)) {
	listenWithReconnect(ctx, func() error {
		conn, err := pgx.ConnectConfig(ctx, p.readers.Config().ConnConfig)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		err = callWithTimeout(ctx, func(ctx context.Context) error {
			_, err := conn.Exec(ctx, "LISTEN "+p.channel)
			return err
		})
		if err == nil {
			handle(storage.Notification{Kind: storage.NotifyAll})
		}
		for err == nil {
			err = callWithTimeout(ctx, func(ctx context.Context) error {
				received, err := conn.WaitForNotification(ctx)
				if err == nil {
					p.dispatchPayload(received.Payload, handle)
				}
				return err
			})
			if errors.Is(err, context.DeadlineExceeded) {
				err = callWithTimeout(ctx, conn.Ping)
			}
		}
		return err
	})
}

func callWithTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pingInterval)
	defer cancel()
	return call(ctx)
}

func (p *postgres) dispatchPayload(payload string, handle func(storage.Notification)) {
	sender, lines, _ := strings.Cut(payload, "\n")
	if sender == p.clientID {
		return
	}
	for line := range strings.Lines(lines) {
		var notification storage.Notification
		if json.Unmarshal([]byte(line), &notification) != nil {
			notification.Kind = storage.NotifyAll
		}
		handle(notification)
	}
}

// listenWithReconnect starts listen again whenever it fails. The engine reports an unreachable database
// when it can't renew its lease, so the error adds nothing.
func listenWithReconnect(ctx context.Context, listen func() error) {
	for ctx.Err() == nil {
		_ = listen()
		retry.Sleep(ctx, reconnectDelay)
	}
}
