package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const writerCount = 16

// BenchmarkReading fills a room through real requests and answers, in threads of 2 to 20 messages,
// and times what a page asks of it at each size.
func BenchmarkReading(b *testing.B) {
	s, room := startFixture(b, fixtureOptions{personCount: writerCount + 1, roomCount: 1, limits: e2e.Map{"frames_per_second": 100000}}), formatRoomName(0)
	session, err := s.signIn(writerCount)
	require.NoError(b, err)
	reader := s.connectPerson(writerCount, "", nil)
	messageCount := 0
	for _, messages := range []int{100, selectSize(10000, 500), selectSize(100000, 1000)} {
		s.fillRoom(room, messageCount/2, messages/2)
		messageCount = messages
		runBenchmark := func(name string, step func(b *testing.B)) {
			b.Run(fmt.Sprintf("messages=%d/%s", messages, name), func(b *testing.B) {
				before := s.readCPUMillis()
				for b.Loop() {
					step(b)
				}
				b.ReportMetric((s.readCPUMillis()-before)/float64(b.N), "cpu-ms/op")
			})
		}
		sendCommand := func(b *testing.B, request wire.Frame) wire.Frame {
			request.Type, request.Room = wire.Suggestion, room
			page, err := reader.SendRequest(b.Context(), request)
			require.NoError(b, err)
			return page
		}
		// A page load: connect, receive the hello event, and read the room's newest threads.
		runBenchmark("open", func(b *testing.B) {
			conn, err := session.Dial(b.Context(), nil)
			require.NoError(b, err)
			defer conn.Close()
			page, err := conn.OpenRoom(b.Context(), room, "")
			require.NoError(b, err)
			require.Len(b, page.Frames, 50)
		})
		oldest := sendCommand(b, wire.Frame{Content: wire.CommandHistory, Before: 2}).Frames[0].Thread
		for _, testCase := range []struct {
			name       string
			request    wire.Frame
			hasResults bool
		}{
			{"history", wire.Frame{Content: wire.CommandHistory, Before: max(101, int64(messages/2))}, true},
			{"oldest-thread", wire.Frame{Content: wire.CommandHistory, Thread: oldest}, true},
			{"search-common", wire.Frame{Content: wire.CommandSearch, Query: "Launch Plan"}, true},
			{"search-absent", wire.Frame{Content: wire.CommandSearch, Query: "tangerine"}, false},
		} {
			runBenchmark(testCase.name, func(b *testing.B) {
				require.Equal(b, testCase.hasResults, len(sendCommand(b, testCase.request).Frames) > 0)
			})
		}
		runBenchmark("status-and-audit", func(b *testing.B) {
			sendCommand(b, wire.Frame{Content: wire.CommandStatus})
			require.Contains(b, sendCommand(b, wire.Frame{Content: wire.CommandAudit}).Content, "launch plan")
		})
	}
}

// fillRoom sends the requests with an index in [from, to), and waits for their answers. The first 50 each
// start a thread, so that even the smallest room fills a page.
func (s benchmarkFixture) fillRoom(room string, from, to int) {
	var group errgroup.Group
	answered, conns := map[string]chan string{}, make([]*webtest.Conn, writerCount)
	for writer := range writerCount {
		conns[writer] = s.connectPerson(writer, "", nil)
		answered[conns[writer].Hello.Scope] = make(chan string, 1)
	}
	senders := map[string]string{}
	watcher := s.connectPerson(writerCount, "", func(frame wire.Frame) {
		if frame.Type == wire.User {
			senders[frame.Thread] = frame.Entry.Message[:len(conns[0].Hello.Scope)]
		} else if _, ok := parseAnswerLatency(frame.Content); ok {
			answered[senders[frame.Thread]] <- frame.Thread
		}
	})
	defer watcher.Close()
	_, err := watcher.OpenRoom(s.b.Context(), room, "")
	require.NoError(s.b, err)
	for writer, conn := range conns {
		group.Go(func() error {
			defer conn.Close()
			thread, turns := "", 0
			for n := from + writer; n < to; n += writerCount {
				if turns++; n < 50 || turns > 1+writer%10 {
					thread, turns = "", 1
				}
				if err := conn.SendMessage(s.b.Context(), room, thread, fmt.Sprintf("Summarise part %d of the launch plan.", n)); err != nil {
					return err
				}
				select {
				case thread = <-answered[conn.Hello.Scope]:
				case <-time.After(testutil.Timeout):
					return fmt.Errorf("request %d was not answered", n)
				}
			}
			return nil
		})
	}
	require.NoError(s.b, group.Wait())
}

// BenchmarkWideTables measures the gateway's peak memory while eight people open a room whose nine
// messages are 30 KiB tables with 60 columns and one cell in each row.
func BenchmarkWideTables(b *testing.B) {
	const readerCount, tableCount = 8, 9
	s, room := startFixture(b, fixtureOptions{personCount: readerCount, roomCount: 1}), formatRoomName(0)
	table := strings.Repeat("|a", 60) + "|\n" + strings.Repeat("|-", 60) + "|\n" + strings.Repeat("|x\n", 10000)
	answers := make(chan struct{}, tableCount)
	writer := s.connectPerson(0, room, func(frame wire.Frame) {
		if _, isAnswer := parseAnswerLatency(frame.Content); isAnswer {
			answers <- struct{}{}
		}
	})
	for range tableCount {
		require.NoError(b, writer.SendMessage(b.Context(), room, "", table))
		receiveWithTimeout(b, answers)
	}
	readers := make([]*webtest.Conn, readerCount)
	for i := range readers {
		readers[i] = s.connectPerson(i, "", nil)
	}
	pageBytes := make([]int, readerCount)
	for b.Loop() {
		var group errgroup.Group
		for i, reader := range readers {
			group.Go(func() error {
				page, err := reader.OpenRoom(b.Context(), room, "")
				pageBytes[i] = len(page.Bytes())
				return err
			})
		}
		require.NoError(b, group.Wait())
	}
	b.ReportMetric(float64(slices.Max(pageBytes))/1024, "page-KiB")
	b.ReportMetric(s.readPeakKiB()/1024, "peak-MiB")
}
