// Package dispatch sends a room's requests to agent back ends. It owns turns, agent sessions, hires,
// reply deadlines and the readers of back ends' inboxes. The retry rules for agent calls are in call.go.
package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// TaskPrototypes has one value of each kind of task that a [Dispatcher] runs.
var TaskPrototypes = []actor.Payload{&Turn{}, &ReplyDeadline{}, &endSession{}, &resumeSession{}, &parentRequest{}, &cancelHire{}, &rating{}, &agentList{}}

// state is the stored part of a [Dispatcher].
type state struct {
	// Shareable lists, for each set of agents, the sessions in which other work may continue.
	Shareable map[string][]string `json:"shareable,omitempty"`
	// OmitsParentID marks the agents that have replied without a parent, whose sessions are never shared.
	OmitsParentID map[string]bool `json:"omitsParentID,omitempty"`
	// Hires maps the handle of each agent with an open hire to formatHireReference, or to the id of
	// the turn that is making the hire.
	Hires map[string]string `json:"hires,omitempty"`
}

// GetRecordKey implements [actor.Document].
func (*state) GetRecordKey() (storage.Table, string, string) { return storage.States, "sessions", "" }

// Dependencies are the parts of a room that a [Dispatcher] uses.
type Dependencies struct {
	Tx        *actor.Tx
	People    *directory.Cache
	Topics    *topic.Repository
	Audience  *audience.Checker
	Publisher *publish.Publisher
	Inboxes   *Inboxes
	// HandleEvent applies an event that a running turn has committed.
	HandleEvent func(session *Session, event *agent.Event)
}

// parts lets the parts of a Dispatcher call each other.
type parts struct {
	Dependencies
	Turns    *Turns
	Sessions *Sessions
	Pauses   *Pauses
	Hires    *Hires
	calls    *calls
	quota    *quotaQueues
	state    state
}

// Dispatcher is one room's connection to its agents.
type Dispatcher struct{ parts }

// NewDispatcher returns the dispatcher of a room.
func NewDispatcher(dependencies Dependencies) *Dispatcher {
	d := &Dispatcher{parts{Dependencies: dependencies}}
	p := &d.parts
	d.Turns, d.Sessions, d.Pauses, d.Hires = &Turns{parts: p}, &Sessions{parts: p}, &Pauses{p}, &Hires{p}
	d.calls, d.quota = &calls{parts: p}, &quotaQueues{parts: p}
	return d
}

// GetState returns the document to load.
func (d *Dispatcher) GetState() actor.Document { return &d.state }

// Load indexes the stored tasks.
func (d *Dispatcher) Load() {
	for _, task := range d.Tx.Tasks.ListKind[Call]() {
		d.calls.countCall(task, 1)
	}
}

// RunTask takes the next step of one of [TaskPrototypes].
func (d *Dispatcher) RunTask(payload actor.Payload) {
	if task, ok := payload.(Call); ok {
		if from := task.getCall().From; from != "" && d.Audience.HasExpiredGrant(from) && !d.Audience.IsRoleKnown(from, task.GetTask()) {
			return
		}
	}
	switch task := payload.(type) {
	case *Turn:
		d.Turns.runTurn(task)
	case *ReplyDeadline:
		d.Turns.handleDeadline(task)
	case *endSession:
		d.Sessions.runEndSession(task)
	case *parentRequest:
		d.Sessions.runParentRequest(task)
	case *resumeSession:
		d.Pauses.runResume(task)
	case *cancelHire:
		d.Hires.runCancel(task)
	case *rating:
		d.Hires.runRating(task)
	case *agentList:
		d.runAgentList(task)
	}
}

// AbortCall ends task, and tells the people of its work reason.
func (d *Dispatcher) AbortCall(task Call, reason string) {
	if c := task.getCall(); c.cancel != nil {
		c.cancel()
	}
	d.calls.failWithUnknownOutcome(task, reason)
}

// Forget drops task if one of accounts sent it.
func (d *Dispatcher) Forget(task Call, accounts []identity.Account) {
	if !slices.Contains(accounts, task.getCall().From) {
		return
	}
	if turn, isTurn := task.(*Turn); isTurn {
		d.Turns.cancelTurn(turn)
		turn.Text = ""
	} else {
		d.calls.deleteCall(task)
	}
}

// CountPending returns the number of calls that wait for a back end: account's, and the room's.
func (d *Dispatcher) CountPending(account identity.Account) (ownCount, totalCount int) {
	return d.calls.countByAccount[account], d.calls.totalCount
}

// Reconfigure makes each call that waits for a quota ask its back end again now, and clears the
// errors that no longer apply.
func (d *Dispatcher) Reconfigure() {
	d.Pauses.RefreshErrors()
	for _, handle := range d.Tx.Errors.ListSuffixes(silentAgentPrefix) {
		if d.Tx.Room.FindAgent(handle) == nil {
			d.Tx.Errors.Clear(silentAgentPrefix + handle)
		}
	}
	for _, task := range d.Tx.Tasks.ListKind[Call]() {
		turn, isTurn := task.(*Turn)
		if isTurn && (turn.quotaError != nil || turn.queue != nil) {
			turn.quotaResetAt = time.Time{}
		} else if !task.getCall().isOverQuota {
			continue
		}
		task.getCall().recheckAt = d.Tx.Now
		d.Tx.Tasks.StartNow(task.GetTask())
	}
}

// Retry is Reconfigure, and also clears the errors that no later event is certain to clear.
func (d *Dispatcher) Retry() {
	d.Reconfigure()
	d.Tx.Errors.ClearPrefix(silentAgentPrefix)
	d.Tx.Errors.ClearPrefix(rejectedPrefix)
}

// agentList is a request to describe the room's agents or, with Skill, to search for others.
type agentList struct {
	call
	Skill     string `json:"skill,omitempty"`
	Thread    string `json:"thread,omitempty"`
	ReplyToID string `json:"replyToID,omitempty"`
}

func (*agentList) GetKind() string { return "agent_list" }

// ListAgents sends requester a list of the room's agents or, with skill, of others.
func (d *Dispatcher) ListAgents(requester publish.Requester, skill string) {
	task := &agentList{Skill: skill, Thread: requester.Thread, ReplyToID: requester.ReplyToID}
	task.Queue, task.Topic, task.From, task.Surface = "list/"+string(requester.Account), requester.Topic, requester.Account, requester.Surface
	d.calls.addCall(task)
}

func (d *Dispatcher) runAgentList(task *agentList) {
	roomAgents := d.Tx.Room.Agents
	requester := publish.Requester{Account: task.From, Surface: task.Surface, Thread: task.Thread, ReplyToID: task.ReplyToID, Topic: task.Topic}
	d.calls.callBackend(task, true, func(ctx context.Context, options agent.CallOptions) func() {
		listings, err := fetchListings(ctx, options, roomAgents, task.Skill)
		isInterrupted := ctx.Err() != nil
		return func() {
			if task.IsDone() || isInterrupted {
				return
			}
			switch d.calls.deleteCall(task); {
			case err != nil:
				d.Publisher.SendNotice(requester, "The agent network could not be asked. "+agent.ClassifyError(err).Reason)
			case len(listings) == 0:
				d.Publisher.SendNotice(requester, "No agent was found for that.")
			case task.Skill != "":
				d.Publisher.SendDetails(requester, "Agents for that skill, in their own words. An admin can add one to this room, or you can `hire` it.",
					render.FormatListings(listings, nil))
			default:
				d.Publisher.SendDetails(requester, "The agents of "+d.Tx.Name+", in their own words.", render.FormatListings(listings, roomAgents))
			}
		}
	})
}

// fetchListings asks each back end of roomAgents. One that is no [agent.Directory] is described by the config.
func fetchListings(ctx context.Context, options agent.CallOptions, roomAgents []agent.RoomAgent, skill string) (listings []agent.Listing, err error) {
	for i, first := range roomAgents {
		var found []agent.Listing
		source, isDirectory := first.Backend.(agent.Directory)
		switch {
		case !isDirectory && skill == "":
			found = []agent.Listing{{Handle: first.Handle, Known: true, Online: first.Backend != nil, Bio: first.About}}
		case !isDirectory || slices.ContainsFunc(roomAgents[:i], func(other agent.RoomAgent) bool { return other.Backend == first.Backend }):
		case skill != "":
			found, err = source.SearchAgents(ctx, options, skill)
		default:
			var handles []string
			for _, each := range roomAgents {
				if each.Backend == first.Backend {
					handles = append(handles, each.Handle)
				}
			}
			found, err = source.DescribeAgents(ctx, options, handles)
		}
		if listings = append(listings, found...); err != nil {
			return nil, err
		}
	}
	return listings, nil
}
