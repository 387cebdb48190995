package pagetest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/browser"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
)

func TestOnlyAnAllowedSiteCanEmbedARoom(t *testing.T) {
	browser.SkipIfUnavailable(t)
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "embed")
	output, err := exec.Command("go", "build", "-C", "../../../examples", "-o", binary, "./embed").CombinedOutput()
	require.NoError(t, err, "%s", output)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	// The gateway is on 127.0.0.1, so localhost is a different site, whose frames get no cookies.
	unlisted := "http://" + address
	allowed := strings.Replace(unlisted, "127.0.0.1", "localhost", 1)
	g := webfixture.Start(t, webfixture.Options{Settings: func(s *web.Settings) {
		s.EmbedOrigins, s.HostTokens = []string{allowed}, &web.HostTokens{Secret: hostSecret}
	}})
	cmd := exec.Command(binary, "-gateway", g.URL, "-listen", address)
	cmd.Env = append(os.Environ(), "ROOMGATE_HOST_SECRET="+hostSecret)
	require.NoError(t, listener.Close())
	e2e.StartProcess(t, cmd).WaitForOutput(`open (http\S+)`)

	page := browser.OpenPage(t, allowed)
	room := page.FindFrame(findFrame)
	room.WaitForText(".welcome", "helpdesk")
	room.SendMessage("Ask the agents", "echo embedded")
	room.WaitForText(".thread", "heard embedded")
	room.WaitForText(".thread .byline", "Example User")
	room.WaitForNoText("button", "Release")
	page.SaveScreenshot("embedded")

	g.AgeSessions(time.Hour)
	room.SendMessage("Reply in this thread", "echo renewed")
	room.WaitForText(".thread", "heard renewed")

	unlistedPage := browser.OpenPage(t, unlisted)
	unlistedPage.FindFrame(findFrame).WaitUntil(`() => location.protocol === "chrome-error:"`)
	assert.NotContains(t, unlistedPage.ListRequests(), unlisted+"/roomgate-token")
}
