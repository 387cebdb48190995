package slacktest_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

const peerVariable = "ROOMGATE_TEST_SLACK_PEER"

// TestServer_WorksWithThirdPartyClient checks the fake server against an independent client library.
func TestServer_WorksWithThirdPartyClient(t *testing.T) {
	command := strings.Fields(os.Getenv(peerVariable))
	if len(command) == 0 {
		t.Skip("set " + peerVariable + " to the command line of a bot that relays Slack mentions to Jaibber; docs/slack.md has the details")
	}
	slack := slacktest.New(slacktest.Options{})
	defer slack.Close()
	slack.PutUser(slacktest.User{ID: "U0ALICE"})
	slack.CreateChannel(slacktest.Channel{ID: "C0LAUNCH"}, "U0ALICE")
	backend := e2e.NewJaibber(t, sandbox.Options{NoLimits: true})
	agent := backend.MustAddAgent(sandbox.AgentSpec{Handle: "writer", Respond: sandbox.NewTextResponder(func(text string) string { return "Answering " + text })})
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(),
		"SLACK_API_URL="+slack.GetAPIURL(), "SLACK_BOT_TOKEN="+slacktest.BotToken, "SLACK_APP_TOKEN="+slacktest.AppToken,
		"JAIBBER_URL="+backend.URL, "JAIBBER_KEY="+backend.Key, "JAIBBER_AGENT="+agent.ID, "DATABASE_URL="+storetest.Postgres(t),
	)
	e2e.StartProcess(t, cmd)
	testutil.WaitUntil(t, "its socket", func() bool { return slack.CountSockets() == 1 })

	questionsByTS := map[string]string{}
	sendQuestions := func() {
		for range 10 {
			text := "question" + strconv.Itoa(len(questionsByTS)) + "x"
			questionsByTS[slack.SendMessage(slacktest.UserMessage{Channel: "C0LAUNCH", User: "U0ALICE", Text: slack.FormatMention() + " " + text})] = text
		}
		testutil.WaitUntil(t, "the answers", func() bool {
			return len(slack.ListPosts("C0LAUNCH")) == len(questionsByTS) && slack.GetDeliveryStats().Pending == 0
		})
	}
	sendQuestions()
	slack.SendDisconnect("refresh_requested")
	testutil.WaitUntil(t, "a new socket", func() bool { return slack.CountCalls("apps.connections.open") == 2 && slack.CountSockets() == 1 })
	sendQuestions()
	for _, post := range slack.ListPosts("C0LAUNCH") {
		assert.Contains(t, questionsByTS, post.Thread)
		assert.Contains(t, post.Text, questionsByTS[post.Thread])
	}
	assert.Zero(t, slack.GetDeliveryStats().Lost)
}
