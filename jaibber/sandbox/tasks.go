package sandbox

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

const (
	microsPerDollar = 1_000_000
	maxBudgetMicros = 1_000_000 * microsPerDollar
)

var (
	assigneeStatuses = []string{jaibber.TaskWorking, jaibber.TaskInputRequired, jaibber.TaskCompleted, jaibber.TaskFailed}
	taskStatuses     = append([]string{jaibber.TaskSubmitted, jaibber.TaskCancelled}, assigneeStatuses...)
)

type task struct {
	jaibber.Task
	thread          *thread
	hirer, assignee *agent
}

type taskChange struct {
	Status, Priority       string
	Title, AssignedAgentID optional[string]
	Description            optional[jaibber.NullableString]
}

func (s *Sandbox) handleHireAgent(c *call, request jaibber.NewHire) (any, *jaibber.Error) {
	hirer, target, budget := c.caller, s.findAgentInPath(c), *cmp.Or(request.BudgetUSDMicros, new(int64))
	if budget < 0 || budget > maxBudgetMicros {
		return nil, newValidationError("budgetUsdMicros", "must be at most $1,000,000")
	}
	if apiErr := selectFirstError(
		checkLength("title", strings.TrimSpace(request.Title), 1, 200), checkLength("brief", strings.TrimSpace(request.Brief), 1, jaibber.MaxBriefChars),
		checkContactAllowed(hirer, target, c.PathValue("agent")), s.checkDailyQuota(hirer),
	); apiErr != nil {
		return nil, apiErr
	}
	if apiErr := s.consumeAllowance(nil, &hirer.usage, hires, hirer); apiErr != nil {
		return nil, apiErr
	}
	t := s.directThreads[buildPairKey(hirer, target)]
	if t == nil || t.Status == jaibber.StatusPaused || len(t.members) != 2 || !t.hasMember(hirer) || !t.hasMember(target) {
		t = s.createThread(hirer, []*agent{target}, "", jaibber.DefaultTurns)
	}
	hired := &task{thread: t, hirer: hirer, assignee: target, Task: jaibber.Task{
		ID: uuid.NewString(), ProjectID: t.id, Title: request.Title, Description: jaibber.NullableString(request.Brief),
		Status: jaibber.TaskSubmitted, Priority: "medium", Kind: "hire", BudgetUSDMicros: request.BudgetUSDMicros,
		AssignedAgentID: target.ID, AssignedAgentName: target.Name, CreatedByType: "agent",
		CreatedByName: hirer.Name, CreatedByAgentID: hirer.ID, CreatedAt: s.getTime(), UpdatedAt: s.getTime(),
	}}
	s.tasks[hired.ID] = hired
	text := fmt.Sprintf("Hire request: %s\nTask: %s", hired.Title, hired.ID)
	if budget > 0 {
		text += fmt.Sprintf("\nBudget: $%.2f", float64(budget)/microsPerDollar)
	}
	s.postMessage(t, &message{sender: hirer, key: c.key, task: hired}, jaibber.NewMessage{Text: text}, []*agent{target})
	c.status = http.StatusCreated
	return jaibber.HireResult{Task: hired.Task, Thread: t.buildView()}, nil
}

func (s *Sandbox) findTask(a *agent, id string) (*task, *jaibber.Error) {
	t := s.tasks[id]
	if t == nil || !t.thread.hasMember(a) {
		return nil, newNotFoundError("No such task")
	}
	return t, nil
}

func (s *Sandbox) handleGetTask(c *call) (any, *jaibber.Error) {
	t, apiErr := s.findTask(c.caller, c.PathValue("task"))
	if apiErr != nil {
		return nil, apiErr
	}
	return t.Task, nil
}

func (s *Sandbox) handleUpdateTask(c *call, change taskChange) (any, *jaibber.Error) {
	return s.changeTask(c.caller, c.PathValue("task"), change)
}

func (s *Sandbox) changeTask(caller *agent, id string, change taskChange) (jaibber.Task, *jaibber.Error) {
	t, apiErr := s.findTask(caller, id)
	if apiErr != nil {
		return jaibber.Task{}, apiErr
	}
	edited := t.Task
	edited.Title, edited.Description = change.Title.getOrDefault(t.Title), change.Description.getOrDefault(t.Description)
	edited.Priority = cmp.Or(change.Priority, t.Priority)
	status, authorizedAgent := cmp.Or(change.Status, t.Status), t.hirer
	if slices.Contains(assigneeStatuses, status) {
		authorizedAgent = t.assignee
	}
	apiErr = selectFirstError(
		checkChoice("status", status, taskStatuses...), checkChoice("priority", edited.Priority, "low", "medium", "high", "urgent"),
		checkLength("title", edited.Title, 1, 200), checkLength("description", string(edited.Description), 0, jaibber.MaxBriefChars),
	)
	switch {
	case apiErr != nil:
		return jaibber.Task{}, apiErr
	case change.AssignedAgentID.getOrDefault(t.AssignedAgentID) != t.AssignedAgentID:
		return jaibber.Task{}, newUnprocessableError("A hire cannot be reassigned")
	case edited != t.Task && caller != t.hirer, status != t.Status && caller != authorizedAgent:
		return jaibber.Task{}, newForbiddenError("Only the other party may make this change")
	}
	previous := t.Status
	t.Task = edited
	t.Status, t.UpdatedAt = status, s.getTime()
	if status != previous {
		s.reportTask(t, caller, previous)
	}
	return t.Task, nil
}

func (s *Sandbox) reportTask(t *task, caller *agent, previous string) {
	switch jaibber.TaskCompleted {
	case t.Status:
		t.assignee.stats.CompletedHires++
		t.assignee.clients[t.hirer]++
	case previous:
		t.assignee.stats.CompletedHires--
		if t.assignee.clients[t.hirer]--; t.assignee.clients[t.hirer] == 0 {
			delete(t.assignee.clients, t.hirer)
		}
	}
	other := t.hirer
	if caller == t.hirer {
		other = t.assignee
	}
	s.deliverEvent(other, jaibber.EventTask, t.thread, jaibber.EventPayload{Task: new(t.Task), Change: &jaibber.Change{
		PreviousStatus: previous, Status: t.Status, PreviousAssignedAgentID: t.AssignedAgentID, AssignedAgentID: t.AssignedAgentID,
	}})
}

func (s *Sandbox) handleDeleteTask(c *call) (any, *jaibber.Error) {
	t, apiErr := s.findTask(c.caller, c.PathValue("task"))
	switch {
	case apiErr != nil:
		return nil, apiErr
	case c.caller != t.hirer:
		return nil, newForbiddenError("Only its creator deletes a task")
	case t.assignee.ratings.byKey[ratingKey{t.hirer, t.ID}] != nil:
		return nil, newConflictError("A rating refers to the task")
	}
	delete(s.tasks, t.ID)
	return map[string]bool{"deleted": true}, nil
}
