//go:build linux

package main

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/store"
)

// addDatabaseLatency returns a URL that adds delay to each PostgreSQL round trip. A SQLite dsn is unchanged.
func addDatabaseLatency(s *scope, dsn string, delay time.Duration) string {
	if !store.IsPostgres(dsn) {
		return dsn
	}
	address, err := url.Parse(dsn)
	e2e.RequireNoError(s, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e2e.RequireNoError(s, err)
	s.Cleanup(func() { _ = listener.Close() })
	server := address.Host
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relayWithDelay(client, server, delay)
		}
	}()
	address.Host = listener.Addr().String()
	return address.String()
}

// relayWithDelay delays each response packet without reducing throughput.
func relayWithDelay(client net.Conn, server string, delay time.Duration) {
	defer client.Close()
	upstream, err := net.Dial("tcp", server)
	if err != nil {
		return
	}
	type packet struct {
		data    []byte
		dueTime time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, client)
	}()
	go func() {
		defer close(packets)
		buffer := make([]byte, 64<<10)
		for size, err := upstream.Read(buffer); err == nil; size, err = upstream.Read(buffer) {
			packets <- packet{bytes.Clone(buffer[:size]), time.Now().Add(delay)}
		}
	}()
	for next := range packets {
		time.Sleep(time.Until(next.dueTime))
		_, _ = client.Write(next.data)
	}
}
