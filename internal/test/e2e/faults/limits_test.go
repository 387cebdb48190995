//go:build linux

package faults

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const (
	mebibyte = 1 << 20
	// memoryCap bounds all that the process maps for writing, its threads' stacks included.
	memoryCap = 512 * mebibyte
)

// limitsFixture has a gateway that crashes if it allocates more than memoryCap.
type limitsFixture struct {
	*faultFixture
	gateway *e2e.Gateway
	slack   *slacktest.Server
}

// TestLimitsUnderAMemoryCap exceeds the limit of each entry point, expects an error that names
// the cause, and then expects answers to ordinary requests.
func TestLimitsUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	f := newFaultFixture(t, storetest.SQLite(t), 2, combinedPlatforms...)
	apps := f.GetSection("surfaces")
	apps["slack"].(e2e.Map)["signing_secret"] = slacktest.SigningSecret
	apps["web"] = e2e.Map{}
	f.GetSection("jaibber")["webhook_secret"] = "a-secret-for-webhooks"
	f.Jaibber.MustAddAgent(sandbox.AgentSpec{Handle: "echo", Respond: sandbox.NewTextResponder(func(text string) string {
		return text[strings.Index(text, "\n")+1:]
	})})
	f.GetSection("rooms", "slack-0")["agents"] = []string{"writer", "echo"}
	c := &limitsFixture{faultFixture: f, gateway: f.addGateway(), slack: f.surfaces[0].Platform.(*slacktest.Platform).Server}
	require.NoError(t, unix.Prlimit(c.gateway.GetPID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))

	for _, entry := range []struct {
		name   string
		exceed func()
	}{
		{"HTTP bodies and headers", c.exceedHTTPLimits}, {"Slack's frames", c.exceedSlackFrameLimits}, {"messages and attachments", c.exceedMessageLimits},
		{"Markdown", c.exceedMarkdownLimits}, {"web frames", c.exceedWebFrameLimits}, {"web connections", c.exceedWebConnectionLimit},
		{"sign-ins", c.exceedSignInLimit}, {"waiting messages", c.exceedQueueLimit}, {"the config", c.exceedConfigLimits},
	} {
		startTime := time.Now()
		entry.exceed()
		duration := time.Since(startTime)
		f.sendBurst(8)
		f.waitForAnswers()
		status, err := os.ReadFile("/proc/" + strconv.Itoa(c.gateway.GetPID()) + "/status")
		require.NoError(t, err)
		t.Logf("%s: %.1f s, peak memory %s", entry.name, duration.Seconds(), regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1])
	}
	f.finishAndVerify(c.gateway)
}

// postLargeBody streams a body without Content-Length, and returns the status even if it comes early.
func (c *limitsFixture) postLargeBody(path string, header http.Header, size int) int {
	conn, err := net.Dial("tcp", getAddress(c.gateway))
	if !assert.NoError(c, err) {
		return 0
	}
	defer conn.Close()
	request, _ := http.NewRequest(http.MethodPost, c.gateway.URL+path, io.LimitReader(spaceReader{}, int64(size)))
	request.Header = header
	go request.Write(conn) //nolint:errcheck // a rejection aborts the upload
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if !assert.NoError(c, err, path) {
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

type spaceReader struct{}

var spaceChunk = strings.Repeat(" ", 32<<10)

func (spaceReader) Read(buffer []byte) (int, error) { return copy(buffer, spaceChunk), nil }

func (c *limitsFixture) exceedHTTPLimits() {
	header := http.Header{jaibber.SignatureHeader: {jaibber.SignWebhook("a guess", nil, time.Now())}}
	slacktest.SignRequest(header, "a guess", time.Now(), nil)
	for _, path := range []string{"/slack/events", "/teams/messages", "/jaibber/webhook"} {
		var senders sync.WaitGroup
		for range 200 {
			senders.Go(func() {
				assert.Contains(c, []int{http.StatusUnauthorized, http.StatusRequestEntityTooLarge}, c.postLargeBody(path, header, 1024*mebibyte), path)
			})
		}
		senders.Wait()
	}
	assert.Equal(c, http.StatusUnauthorized, c.postLargeBody("/web/sign-in", http.Header{}, 1024*mebibyte))
	assert.Equal(c, http.StatusRequestHeaderFieldsTooLarge, c.postLargeBody("/web/sign-in", http.Header{"Cookie": {strings.Repeat("a", mebibyte)}}, 1))
}

func (c *limitsFixture) exceedSlackFrameLimits() {
	dialCount := c.slack.CountCalls("apps.connections.open")
	c.slack.SendFrame(strings.Repeat("[", mebibyte))
	c.slack.SendFrame(strings.Repeat(" ", 16*mebibyte))
	testutil.WaitUntil(c, "new sockets", func() bool {
		return c.slack.CountCalls("apps.connections.open") >= dialCount+2 && c.slack.CountSockets() == 2
	})
}

// requireSlackResponse sends message as Alice, and waits for a new message that contains expected.
func (c *limitsFixture) requireSlackResponse(expected string, message slacktest.UserMessage) {
	c.Helper()
	surface := c.surfaces[0]
	initialCount := len(surface.Platform.ListVisibleMessages(surface.UserIDs[0]))
	message.Channel, message.User, message.Text = surface.Channels[0], surface.UserIDs[0], c.slack.FormatMention()+" "+message.Text
	c.slack.SendMessage(message)
	testutil.WaitUntil(c, "the text "+expected, func() bool {
		return slices.ContainsFunc(surface.Platform.ListVisibleMessages(message.User)[initialCount:], func(m surfacetest.Message) bool { return strings.Contains(m.Text, expected) })
	})
}

func (c *limitsFixture) exceedMessageLimits() {
	c.requireSlackResponse("not sent", slacktest.UserMessage{Text: strings.Repeat("long ", 8000)})
	c.requireSlackResponse("not sent", slacktest.UserMessage{Text: strings.Repeat("long ", 200_000)})
	c.requireSlackResponse("not sent", slacktest.UserMessage{Files: slices.Repeat([]slacktest.File{{Name: "a.txt", Type: "text/plain", Content: []byte("a")}}, 1000)})
	c.requireSlackResponse("huge.txt", slacktest.UserMessage{Text: "@echo read it", Files: []slacktest.File{{Name: "huge.txt", Type: "text/plain", Content: make([]byte, 2*memoryCap)}}})
}

func (c *limitsFixture) exceedMarkdownLimits() {
	for _, unit := range []string{"&gt;", "- ", "[", "![a](", "*a _", "`a ``", "|a"} {
		c.requireSlackResponse("the end", slacktest.UserMessage{Text: "@echo deep\n" + strings.Repeat(unit, 25_000/len(unit)) + "\n\nthe end"})
	}
}

func (c *limitsFixture) signIn() webtest.Session {
	connection, err := c.CreateSignInLink(identity.NewListedAccount(people[0]))
	require.NoError(c, err)
	session, err := webtest.SignIn(c.Context(), connection)
	require.NoError(c, err)
	return session
}

func (c *limitsFixture) exceedWebFrameLimits() {
	session := c.signIn()
	ctx, cancel := context.WithTimeout(c.Context(), testutil.Timeout)
	defer cancel()
	for expectedStatus, frame := range map[websocket.StatusCode][]byte{
		websocket.StatusMessageTooBig:   make([]byte, 4*wire.MaxFrameBytes),
		websocket.StatusPolicyViolation: wire.Frame{Type: wire.Continue, Room: "web-0", Seq: 1 << 40}.Bytes(),
	} {
		socket, err := session.OpenSocket(ctx)
		require.NoError(c, err)
		go func() {
			for range 2000 {
				_ = socket.Write(ctx, websocket.MessageText, frame)
			}
		}()
		for err == nil {
			_, _, err = socket.Read(ctx)
		}
		assert.Equal(c, expectedStatus, websocket.CloseStatus(err), "%v", err)
	}
}

func (c *limitsFixture) exceedWebConnectionLimit() {
	session, rejectedCount := c.signIn(), 0
	for range 200 {
		conn, err := session.Dial(c.Context(), nil)
		if err != nil {
			require.Equal(c, websocket.StatusCode(wire.CloseTooMany), websocket.CloseStatus(err), "%v", err)
			rejectedCount++
			continue
		}
		defer conn.Close()
	}
	assert.GreaterOrEqual(c, rejectedCount, 200-32)
}

func (c *limitsFixture) exceedSignInLimit() {
	var err error
	for range 200 {
		_, err = webtest.SignIn(c.Context(), c.gateway.URL+"/web/#link=expired")
	}
	assert.ErrorContains(c, err, "429")
}

// exceedQueueLimit pauses one agent thread, so that one person's messages accumulate while others work.
func (c *limitsFixture) exceedQueueLimit() {
	surface := c.surfaces[0]
	flood := slacktest.UserMessage{Channel: surface.Channels[0], User: surface.UserIDs[0], Text: c.slack.FormatMention() + " @echo flood"}
	flood.Thread = c.slack.SendMessage(flood)
	e2e.WaitForMessage(c, surface.Platform, flood.User, "flood")
	for _, thread := range c.Jaibber.ListThreads() {
		if strings.Contains(c.Jaibber.ListMessages(thread.ID)[0].Text, "flood") {
			c.Jaibber.PauseAsOperator(thread.ID)
		}
	}
	for range 600 {
		c.slack.SendMessage(flood)
	}
	e2e.WaitForMessage(c, surface.Platform, flood.User, "of your messages are already waiting")
	c.sendRequest(&request{surface: surface, person: 1, channel: surface.Channels[0]})
	c.sendRequest(&request{surface: surface, person: 0, channel: surface.Channels[1]})
	c.waitForAnswers()
	flood.Text = "stop"
	c.requireSlackResponse("topped", flood)
}

func (c *limitsFixture) exceedConfigLimits() {
	validConfig, err := os.ReadFile(c.ConfigPath)
	require.NoError(c, err)
	nested := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for level := 1; level < 12; level++ {
		nested += fmt.Sprintf("a%d: &a%[1]d [%s]\n", level, strings.Repeat(fmt.Sprintf("*a%d, ", level-1), 8))
	}
	for expectedError, addition := range map[string]string{"larger than 16 MiB": strings.Repeat("#", 17*mebibyte), "over 64 MiB": nested} {
		c.ReplaceConfigFile(append(slices.Clip(validConfig), addition...))
		c.gateway.WaitForOutput(expectedError)
	}
	c.WriteConfig()
}
