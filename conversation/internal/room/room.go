// Package room is what a room does with its inputs: messages and commands, button presses, agents'
// events and admins' requests. It assembles the engine's other packages into an [actor.Handler].
//
// A direct room belongs to one account. It routes that account's direct messages to the other rooms.
package room

import (
	"errors"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/backfill"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	internalErrorReason = "An internal error stopped it. The log has the details."
	// cachedRecordsPerTask makes a room's memory follow its backlog, not its history.
	cachedRecordsPerTask = 4
)

// TaskPrototypes has one value of each kind of task that a room stores.
var TaskPrototypes = append([]actor.Payload{&delivery.Post{}, &confirmationDeadline{}}, dispatch.TaskPrototypes...)

// Services are the parts of the process that all rooms share.
type Services struct {
	People   *directory.Cache
	Inboxes  *dispatch.Inboxes
	Backfill *backfill.Service
}

// parts lets the parts of a [Room] call each other. Each part owns its own state.
type parts struct {
	tx        *actor.Tx
	people    *directory.Cache
	backfill  *backfill.Service
	topics    *topic.Repository
	audience  *audience.Checker
	outbox    *delivery.Outbox
	publisher *publish.Publisher
	agents    *dispatch.Dispatcher

	intake        *intake
	messages      *messages
	buttons       *buttons
	confirmations *confirmations
	replies       *replies
	controls      *controls
	// router is nil unless this is a direct room.
	router *router
}

// Room implements [actor.Handler].
type Room struct{ parts }

// New returns the room of tx.
func New(tx *actor.Tx, services Services) *Room {
	r := &Room{parts{tx: tx, people: services.People, backfill: services.Backfill}}
	p := &r.parts
	r.intake, r.messages, r.buttons = &intake{parts: p}, &messages{parts: p}, &buttons{p}
	r.confirmations, r.replies, r.controls = &confirmations{p}, &replies{p}, &controls{p}
	if account, isDirect := feed.ParseDirectRoomName(tx.Name); isDirect {
		r.router = &router{parts: p, account: account}
	}
	r.topics, r.audience = topic.NewRepository(tx, r.people), audience.NewChecker(tx, r.people)
	r.outbox = delivery.NewOutbox(tx, r.people, r.topics, r.audience)
	r.publisher = publish.NewPublisher(tx, r.people, r.topics, r.outbox)
	r.agents = dispatch.NewDispatcher(dispatch.Dependencies{
		Tx: tx, People: r.people, Topics: r.topics, Audience: r.audience, Publisher: r.publisher, Inboxes: services.Inboxes,
		HandleEvent: r.replies.handleEvent,
	})
	r.topics.OnThreadMapped = r.intake.requeueOrphans
	r.audience.Announce = func(entry *feed.Entry) {
		r.outbox.Enqueue(tx.AppendEntry(entry), &delivery.Post{Surface: entry.OnlySurface, IsPauseNotice: true})
	}
	return r
}

// GetAudience returns the room's audience checker.
func (r *Room) GetAudience() *audience.Checker { return r.audience }

// ListStates implements [actor.Handler].
func (r *Room) ListStates() []actor.Document {
	if r.router != nil {
		return []actor.Document{&r.router.state}
	}
	return []actor.Document{&r.messages.state, r.audience.GetState(), r.agents.GetState()}
}

// Load implements [actor.Handler].
func (r *Room) Load() {
	if r.agents.Load(); r.router != nil {
		r.router.loadedAt = r.tx.Now
	}
}

// Reconfigure implements [actor.Handler].
func (r *Room) Reconfigure() {
	if r.router == nil && r.audience.UpdateDefinition() {
		r.agents.Sessions.StopSharing()
		r.topics.ClearTitles()
	}
	if r.tx.Room != nil {
		r.agents.Reconfigure()
		r.audience.Reconfigure()
	}
}

// IsEnabled implements [actor.Handler]. A room that the config lacks keeps its work for a config that has it.
func (r *Room) IsEnabled() bool { return r.tx.Room != nil || r.router != nil }

// HandleDisabled implements [actor.Handler]. It carries out `forget`, and drops the other controls but a member's removal.
func (r *Room) HandleDisabled() {
	r.tx.Inputs.Fetch()
	for _, in := range r.tx.Inputs.List() {
		if in.Control != nil && in.Control.Left == "" {
			if in.Control.Forget != nil {
				r.controls.forgetAccounts(in.Control.Forget, in.Control.ForgetAt)
			}
			r.tx.Inputs.Complete(in, false)
		}
	}
}

// HasWatchers implements [actor.Handler].
func (r *Room) HasWatchers() bool {
	return r.tx.Room == nil || slices.ContainsFunc(r.tx.Room.Surfaces, func(key chat.SurfaceKey) bool { return r.tx.Config.IsPullApp(key.App()) })
}

// GetQueueKey implements [actor.Handler].
func (r *Room) GetQueueKey(in *input.Input) string {
	switch m := in.Message; {
	case m != nil && m.Channel == "":
		return formatThreadQueueKey(string(m.GetSurface()))
	case m != nil:
		return formatThreadQueueKey(r.messages.getThreadKey(m))
	case in.Press != nil:
		return "press/" + string(in.Press.Account)
	case in.Event != nil:
		return "events/" + in.Event.SessionID
	}
	return "controls"
}

// formatThreadQueueKey has a prefix so that a thread id which a client chose can't name another kind of queue.
func formatThreadQueueKey(threadKey string) string { return "thread/" + threadKey }

// HandleInput implements [actor.Handler]. It makes no agent call, so no input waits for a back end.
func (r *Room) HandleInput(in *input.Input) bool {
	if !r.intake.ensurePrerequisites(in) {
		return false
	}
	switch {
	case in.Event != nil:
		if session := r.agents.Sessions.GetSession(in.Event.SessionID); session != nil && session.InboxID == in.Inbox {
			r.replies.handleEvent(session, in.Event)
		}
	case in.Control != nil:
		r.controls.handleControl(in.Control)
	case in.PriorOutcome != "":
		r.messages.recoverLostMessage(in)
	case in.Prerequisites.IsProfileUnreadable:
		r.intake.rejectUnverifiedInput(in)
	case in.Press != nil:
		r.buttons.handlePress(in.Press)
	case r.router != nil:
		r.router.handleMessage(in)
	default:
		r.messages.handleMessage(in)
	}
	r.intake.clearProfileError(in)
	return true
}

// RunTask implements [actor.Handler].
func (r *Room) RunTask(payload actor.Payload) {
	if retention := r.tx.Config.Retention; retention > 0 && r.controls.expireTask(payload, r.tx.Now.Add(-retention)) {
		return
	}
	switch task := payload.(type) {
	case *delivery.Post:
		r.outbox.RunPost(task)
	case *confirmationDeadline:
		r.confirmations.handleDeadline(task)
	default:
		r.agents.RunTask(payload)
	}
}

// DeadLetterTask implements [actor.Handler].
func (r *Room) DeadLetterTask(payload actor.Payload) {
	switch task := payload.(type) {
	case *delivery.Post:
		r.outbox.DeadLetter(task, errors.New("an internal error stopped it; the log has the details"))
		return
	case dispatch.Call:
		r.agents.AbortCall(task, internalErrorReason)
	default:
		r.tx.Tasks.Finish(payload.GetTask())
	}
	r.tx.Errors.ReportLoss("internal error", "A request was not sent. "+internalErrorReason)
}

// DeadLetterInput implements [actor.Handler].
func (r *Room) DeadLetterInput(in *input.Input) {
	if in.Message != nil {
		r.publisher.SendRejection(publish.NewRequester(in.Message, nil), "An internal error kept me from handling that. It is kept, and an admin can run `roomgate retry`.")
	}
}

// GetNextSweepTime implements [actor.Handler].
func (r *Room) GetNextSweepTime() time.Time {
	if r.tx.Room == nil {
		return r.intake.getNextOrphanExpiry()
	}
	return timeutil.GetEarliest(r.intake.getNextOrphanExpiry(), r.audience.GetNextRetryTime())
}

// Sweep implements [actor.Handler].
func (r *Room) Sweep() {
	if r.intake.dropExpiredOrphans(); r.tx.Room != nil {
		r.audience.RunDueRetries()
	}
}

// TrimCaches implements [actor.Handler]. It keeps only what unfinished tasks will need.
func (r *Room) TrimCaches(isEvicted bool) {
	var neededTopics map[string]bool
	if !isEvicted && !r.tx.IsIdle() {
		if r.topics.CountCached()+r.agents.Sessions.CountCached() <= cachedRecordsPerTask*(r.tx.Tasks.Count()+2) {
			return
		}
		neededTopics = map[string]bool{}
		for _, task := range r.tx.Tasks.List() {
			neededTopics[task.GetTask().Topic] = true
		}
	}
	r.topics.EvictExcept(neededTopics)
	r.agents.Sessions.EvictExcept(neededTopics)
}

func (p *parts) getRole(account identity.Account) identity.Role {
	return p.people.GetRoles(account, p.tx.Name).Current
}

// rejectNonMember tells requester, who has no role, why not.
func (p *parts) rejectNonMember(requester publish.Requester) {
	reason := "You are not a member of this room. An admin can add you."
	if profile, _ := p.people.GetProfile(requester.Account); profile.Status == identity.Guest || profile.Status == identity.External {
		reason = "Only full members of the team can use this bot, unless an admin names your account as a member of the room."
	}
	p.publisher.SendRejection(requester, reason)
}
