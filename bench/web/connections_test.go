package web

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// BenchmarkConnections keeps 5,000 people connected. Each iteration is one request, whose answer is
// timed from the agent to every connection in its room. Memory is the growth of the gateway's
// resident set from before the first sign-in to after the last answer.
func BenchmarkConnections(b *testing.B) {
	personCount := selectSize(5000, 200)
	for _, perRoom := range []int{10, 100, personCount} {
		b.Run(fmt.Sprintf("open=%d/per-room=%d", personCount, perRoom), func(b *testing.B) {
			rooms := personCount / perRoom
			// Long enough for the request itself to reach every connection in the room.
			s := startFixture(b, fixtureOptions{personCount: personCount, roomCount: rooms, agentDelay: 60*time.Millisecond + time.Duration(perRoom)*50*time.Microsecond})
			memoryBefore, cpuBefore := s.readResidentKiB(), s.readCPUMillis()
			pool := &clientPool{benchmarkFixture: s, latencies: make(chan time.Duration, personCount)}
			sockets := make([]*websocket.Conn, personCount)
			var group errgroup.Group
			group.SetLimit(16)
			for person := range personCount {
				group.Go(func() (err error) {
					sockets[person], err = pool.connectClient(person, formatRoomName(person%rooms))
					return err
				})
			}
			require.NoError(b, group.Wait())
			cpuConnected := s.readCPUMillis()

			var samples []time.Duration
			for n := 0; b.Loop(); n++ {
				sender := n % personCount
				request := wire.Frame{Type: wire.User, ID: fmt.Sprint("m", n), Room: formatRoomName(sender % rooms), Content: "Summarise the launch plan."}
				require.NoError(b, sockets[sender].Write(b.Context(), websocket.MessageText, request.Bytes()))
				for range perRoom {
					samples = append(samples, receiveWithTimeout(b, pool.latencies))
				}
			}
			require.Zero(b, pool.droppedCount.Load(), "connections were dropped")
			reportLatency(b, samples)
			b.ReportMetric((s.readResidentKiB()-memoryBefore)/float64(personCount), "KiB/conn")
			b.ReportMetric(s.readResidentKiB()/1024, "MiB")
			b.ReportMetric((cpuConnected-cpuBefore)/float64(personCount), "cpu-ms/sign-in")
			b.ReportMetric((s.readCPUMillis()-cpuConnected)/float64(b.N), "cpu-ms/op")
		})
	}
}

// clientPool reads each frame without decoding it, since real browsers decode on their own machines.
type clientPool struct {
	benchmarkFixture
	latencies    chan time.Duration
	droppedCount atomic.Int64
}

func (c *clientPool) connectClient(person int, room string) (*websocket.Conn, error) {
	ctx := c.b.Context()
	session, err := c.signIn(person)
	if err != nil {
		return nil, err
	}
	socket, err := session.OpenSocket(ctx)
	if err != nil {
		return nil, err
	}
	err = socket.Write(ctx, websocket.MessageText, wire.Frame{Type: wire.ContextChange, Room: room}.Bytes())
	for data := []byte(nil); err == nil && !bytes.HasPrefix(data, fmt.Appendf(nil, `{"message_type":%d`, wire.ContextChange)); {
		_, data, err = socket.Read(ctx)
	}
	go func() {
		defer c.droppedCount.Add(1)
		for frame := new(bytes.Buffer); ; frame.Reset() {
			_, reader, err := socket.Reader(ctx)
			if err == nil {
				_, err = frame.ReadFrom(reader)
			}
			if err != nil {
				return
			}
			if latency, ok := parseAnswerLatency(string(frame.Next(len(timestampPrefix) + 64))); ok {
				c.latencies <- latency
			}
		}
	}()
	return socket, err
}

// BenchmarkFlood times one room's answers under the default limits, while a person in another keeps
// all 32 of their connections full of the largest frames, and reconnects whenever they are dropped.
func BenchmarkFlood(b *testing.B) {
	s := startFixture(b, fixtureOptions{personCount: 2, roomCount: 2, agentDelay: 60 * time.Millisecond})
	latencies := make(chan time.Duration, 1)
	conn := s.connectPerson(0, formatRoomName(0), func(frame wire.Frame) {
		if latency, ok := parseAnswerLatency(frame.Content); ok {
			latencies <- latency
		}
	})
	session, err := s.signIn(1)
	require.NoError(b, err)
	ctx := b.Context()
	largest := []byte(`{"message_type":1,"id":"a","room":"r1","files":[` + strings.Repeat("{},", wire.MaxFrameBytes/3-30) + `{}]}`)
	for range 32 {
		go func() {
			for ctx.Err() == nil {
				socket, err := session.OpenSocket(ctx)
				if err != nil {
					continue
				}
				go func() {
					for err := error(nil); err == nil; {
						_, _, err = socket.Read(ctx)
					}
				}()
				for err == nil {
					err = socket.Write(ctx, websocket.MessageText, largest)
				}
			}
		}()
	}
	var samples []time.Duration
	for b.Loop() {
		require.NoError(b, conn.SendMessage(ctx, formatRoomName(0), "", "Summarise the launch plan."))
		samples = append(samples, receiveWithTimeout(b, latencies))
	}
	reportLatency(b, samples)
	b.ReportMetric(s.readPeakKiB()/1024, "peak-MiB")
	b.ReportMetric(100*s.readCPUMillis()/float64(b.Elapsed().Milliseconds()), "cpu-%")
}
