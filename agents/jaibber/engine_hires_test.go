package jaibber_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// listHires returns the hire announcements in client's inbox, and their task ids.
func (f *engineFixture) listHires(client *jaibber.Client) (announcements []jaibber.Message, tasks []string) {
	for _, event := range must(client.ReadInbox(f.Context(), "", 0, 100)).Items {
		if message := event.Payload.Message; message != nil && strings.HasPrefix(message.Text, "Hire request: ") {
			_, task, _ := strings.Cut(message.Text, "\nTask: ")
			announcements, tasks = append(announcements, *message), append(tasks, task)
		}
	}
	return announcements, tasks
}

func (f *engineFixture) setTaskStatus(client *jaibber.Client, task, status string) {
	must(client.UpdateTask(f.Context(), task, jaibber.TaskUpdate{Status: status}))
	f.waitUntilIdle()
}

func TestAHireFromConfirmationToRating(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		auditor := f.addAgent("auditor")
		thread := f.sendRequest("hire @Auditor: check the books")
		assert.Empty(f, f.network.ListThreads())
		f.pressButton("ana", "Confirm")
		announcements, tasks := f.listHires(auditor)
		require.Len(f, tasks, 1)
		task := must(auditor.GetTask(f.Context(), tasks[0]))
		assert.Equal(f, f.hirer.ID, task.CreatedByAgentID)
		assert.Equal(f, "check the books", extractUserText(string(task.Description)))
		getStatusText := func() string {
			lines := f.filterMessages(func(message surfacetest.Message) bool { return strings.Contains(message.Text, "Hire of @auditor") })
			require.Len(f, lines, 1)
			assert.Equal(f, thread, lines[0].Thread)
			return lines[0].Text
		}
		assert.Contains(f, getStatusText(), "waiting for it to start")
		f.setTaskStatus(auditor, task.ID, jaibber.TaskWorking)
		assert.Contains(f, getStatusText(), "working")
		f.sendInThread("ana", thread, "rate 5")
		assert.Contains(f, f.getPrivateText("ana"), "Only a completed hire")

		f.sendAgentReply(auditor, announcements[0], "Which year?")
		f.setTaskStatus(auditor, task.ID, jaibber.TaskInputRequired)
		assert.Contains(f, f.getPublicText(thread), "Which year?")
		assert.Contains(f, f.getPublicText(thread), "@auditor has a question")
		f.sendInThread("ben", thread, "last year")
		reply := f.requireOneForward("last year")
		assert.Equal(f, task.ProjectID, reply.ProjectID)
		assert.Equal(f, []string{task.AssignedAgentID}, reply.Metadata.AddressedTo)
		f.sendAgentReply(auditor, reply, "They balance.")
		f.setTaskStatus(auditor, task.ID, jaibber.TaskCompleted)
		assert.Contains(f, getStatusText(), "completed")
		assert.Contains(f, f.getPublicText(thread), "They balance.")

		f.sendInThread("ben", thread, "rate 4: thorough")
		assert.Empty(f, must(auditor.CallEndpoint[[]jaibber.Rating](f.Context(), http.MethodGet, "/api/agents/{}/ratings", nil, "auditor")))
		f.pressButton("ben", "Confirm")
		ratings := must(auditor.CallEndpoint[[]jaibber.Rating](f.Context(), http.MethodGet, "/api/agents/{}/ratings", nil, "auditor"))
		require.Len(f, ratings, 1)
		assert.True(f, ratings[0].Verified && ratings[0].Counted)
		assert.Equal(f, 4, ratings[0].Score)
		assert.EqualValues(f, "thorough", ratings[0].Text)
		f.advanceTime(10 * time.Minute)
		assert.NotContains(f, f.getPublicText(thread), "said nothing")
	})
}

func TestOneOpenHireForEachAgentUntilItIsCancelled(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		f.network.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteHire, Times: 1})
		first := f.sendRequest("hire @writer: the first job")
		f.pressButton("ana", "Confirm")
		f.sendRequest("hire @writer: the second job")
		assert.Contains(f, f.getPrivateText("ana"), "already has an open hire")
		f.sendInThread("ben", first, "stop")
		second := f.sendRequest("hire @writer: the third job")
		f.pressButton("ana", "Confirm")
		announcements, tasks := f.listHires(f.writer)
		require.Len(f, tasks, 2)
		assert.Equal(f, jaibber.TaskCancelled, must(f.writer.GetTask(f.Context(), tasks[0])).Status)

		f.sendAgentReply(f.writer, announcements[0], "Late for the first.")
		f.sendAgentReply(f.writer, announcements[1], "For the third.")
		f.setTaskStatus(f.writer, tasks[1], jaibber.TaskFailed)
		assert.Contains(f, f.getPublicText(second), "For the third.")
		assert.Contains(f, f.getPublicText(second), "failed")
		assert.NotContains(f, f.getPublicText(first), "For the third.")
		assert.NotContains(f, f.getPublicText(second), "Late for the first.")
	})
}

func TestRejectedHires(t *testing.T) {
	runEngineTest(t, engineOptions{rooms: 2}, func(f *engineFixture) {
		f.sendMention(1, "ben", "hire @writer: a job")
		must(f.chat.SendMessage(f.Context(), surfacetest.UserMessage{User: "ana", Text: "room room0"}))
		must(f.chat.SendMessage(f.Context(), surfacetest.UserMessage{User: "ana", Text: "hire @writer: a job"}))
		f.waitUntilIdle()
		assert.Contains(f, f.getPrivateText("ben"), "hire_key")
		assert.Contains(f, f.getPrivateText("ana"), "can't be private")
		f.sendRequest("hire @writer: a job")
		f.pressButton("ana", "Cancel")
		unknown := f.sendRequest("hire @nobody: a job")
		f.pressButton("ana", "Confirm")
		assert.Contains(f, f.getPublicText(unknown), "can't find @nobody")
		assert.Empty(f, f.network.ListThreads())
	})
}

func TestAgentsAndFind(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo", "mate", "gone"}}, func(f *engineFixture) {
		f.network.MustAddAgent(sandbox.AgentSpec{Handle: "mate", Org: "acme", Hidden: true, Bio: "Does code review"})
		reviewer := f.network.MustAddAgent(sandbox.AgentSpec{Handle: "reviewer", Skills: []string{"code-review"}})
		client := f.network.NewClient(f.hirer.Key)
		task := must(client.HireAgent(f.Context(), "reviewer", jaibber.NewHire{Title: "Job", Brief: "Job"})).Task.ID
		f.setTaskStatus(f.network.NewClient(reviewer.Key), task, jaibber.TaskCompleted)
		must(client.RateAgent(f.Context(), "reviewer", jaibber.NewRating{Score: 4, TaskID: task}))

		thread := f.sendMention(0, "vera", "agents")
		f.sendMention(0, "ben", "find: Code review")
		f.waitUntilIdle()
		assert.Regexp(f, `@echo.? \(online, claimed, no ratings yet\).*@mate.? \(offline.*teammate\).*@gone.? \(not listed`, f.getPrivateText("vera"))
		assert.Regexp(f, `@mate.*teammate.*@reviewer.? \(offline, claimed, rated 4.0 from 1\)`, f.getPrivateText("ben"))
		assert.Empty(f, f.getPublicText(thread))
	})
}

func TestStoppingAHireThatWaitsFreesItsAgent(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		auditor := f.addAgent("auditor")
		thread := f.sendRequest("hire @auditor: check the books")
		clearFault := f.network.InjectFault(sandbox.Fault{Kind: sandbox.Down})
		f.pressButton("ana", "Confirm")
		f.sendInThread("ana", thread, "stop")
		clearFault()
		f.advanceTime(2 * time.Minute)
		f.sendRequest("hire @auditor: check them now")
		f.pressButton("ana", "Confirm")
		_, tasks := f.listHires(auditor)
		assert.Len(f, tasks, 1)
	})
}

func TestLateRepliesToAnEarlierHireStayWithItsPerson(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		const hold = "\n```room\n{\"event\": \"hold\"}\n```"
		auditor := f.addAgent("auditor")
		f.sendRequest("hire @auditor: check my books")
		f.pressButton("ana", "Confirm")
		announcements, tasks := f.listHires(auditor)
		own := f.sendAgentReply(auditor, announcements[0], "On it.")
		f.setTaskStatus(auditor, tasks[0], jaibber.TaskCompleted)
		f.sendMention(0, "ben", "hire @auditor: check mine")
		f.waitUntilIdle()
		f.pressButton("ben", "Confirm")
		announcements, _ = f.listHires(auditor)

		f.sendAgentReply(auditor, own, "Ana's figures."+hold)
		f.sendAgentReply(auditor, announcements[1], "Ben's figures.")
		assert.Contains(f, f.getPrivateText("ana"), "Ana's figures.")
		assert.Contains(f, f.getPrivateText("ben"), "Ben's figures.")
		assert.NotContains(f, joinTexts(f.chat.ListVisibleMessages("ana")), "Ben's figures.")
		assert.NotContains(f, joinTexts(f.chat.ListVisibleMessages("ben")), "Ana's figures.")
	})
}

func TestAPausedHireInTheAgentsOwnThreadSaysToHireAgain(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		existing := must(f.writer.OpenThread(f.Context(), jaibber.NewThread{To: []string{"hirer"}, Text: "Hire me.", MaxTurns: 3}))
		thread := f.sendRequest("hire @writer: the first job")
		f.pressButton("ana", "Confirm")
		announcements, _ := f.listHires(f.writer)
		require.Equal(f, existing.Thread.ID, announcements[0].ProjectID)
		f.sendAgentReply(f.writer, announcements[0], "On it.")
		assert.Contains(f, f.getPublicText(thread), "type `stop`, then `hire` it again")
		assert.NotContains(f, f.getPublicText(thread), "`resume`")
		assert.Contains(f, f.getActiveErrors(), existing.Thread.ID)

		f.sendInThread("ana", thread, "stop")
		assert.Empty(f, f.getActiveErrors())
		thread = f.sendRequest("hire @writer: the second job")
		f.pressButton("ana", "Confirm")
		announcements, _ = f.listHires(f.writer)
		f.sendAgentReply(f.writer, announcements[1], "Done.")
		assert.Contains(f, f.getPublicText(thread), "Done.")
	})
}

func TestTeammatesBeyondTheListLimitAreFound(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"zoe"}}, func(f *engineFixture) {
		f.network.MustAddAgent(sandbox.AgentSpec{Handle: "aaa", NoHandle: true, Org: "acme", Bio: "Does payroll"})
		for i := range 210 {
			f.network.MustAddAgent(sandbox.AgentSpec{Handle: fmt.Sprint("agent-", i), Org: "acme", Hidden: true})
		}
		f.network.MustAddAgent(sandbox.AgentSpec{Handle: "zoe", Org: "acme", Hidden: true, Bio: "Does payroll"})
		backend := f.running[0].backend
		expected := []agent.Listing{{Handle: "zoe", Known: true, Name: "zoe", Bio: "Does payroll", Skills: []string{}, Teammate: true}}
		assert.Equal(f, expected, must(backend.DescribeAgents(f.Context(), normalPriority, []string{"zoe"})))
		assert.Equal(f, expected, must(backend.SearchAgents(f.Context(), normalPriority, "payroll")))
	})
}
