package room

import (
	"cmp"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const maxProgressRunes = 300

// replies applies agents' events. It decides which work a reply belongs to, and who may see it.
type replies struct{ *parts }

func (r *replies) handleEvent(session *dispatch.Session, event *agent.Event) {
	// A pull app shows the event's entries without an audience check, so the members are refreshed here.
	r.audience.EnsureMembersCurrent()
	for handle, id := range event.AddedAgents {
		r.handleAddedAgent(session, strings.ToLower(handle), id)
	}
	if event.Reply != nil {
		r.handleReply(session, event.Reply, cmp.Or(event.State, &agent.SessionState{}))
	}
	if event.Hire != nil {
		r.agents.Hires.ApplyUpdate(session, event.Hire)
	}
	if event.State == nil {
		return
	}
	if event.Reply == nil && event.State.Resolved && !event.SelfInitiated && !session.Shared {
		if t, w := r.topics.GetWork(session.Topic, session.Work); w != nil && !w.Stopped {
			r.agents.Turns.CompleteWork(t, w)
		}
	}
	r.agents.Pauses.ApplyState(session, *event.State, event.Reply != nil)
}

// handleAddedAgent handles an agent that somebody added to session, and that can already read it.
func (r *replies) handleAddedAgent(session *dispatch.Session, handle, id string) {
	switch listed := r.tx.Room.FindAgent(handle); {
	case id == session.InboxID || session.GetHandle(id) != "":
	case listed != nil && (!listed.Held || session.HeldFor != "") && session.AgentIDs[handle] == "":
		r.agents.Sessions.AddAgent(session, handle, id)
	default:
		r.handleUnlistedAgent(session, "@"+textutil.TruncateToSingleLine(handle, 40)+", which is not one of this room's agents,")
	}
}

func (r *replies) handleUnlistedAgent(session *dispatch.Session, description string) {
	if session.HasUnlistedParticipant {
		return
	}
	session.HasUnlistedParticipant = true
	r.agents.Sessions.CloseForSending(session)
	r.tx.Env.Log.Warn("an outside agent joined a thread", "room", r.tx.Name, "thread", session.ID)
	r.agents.Sessions.VisitAllWorks(session, func(t *topic.Topic, w *topic.Work) {
		r.publisher.PublishWarning(t, w, description+" was added to this work's thread on the agent network and can read what was sent so far. "+
			"What it says is not shown here, and the work goes on in a fresh thread.")
	})
}

func (r *replies) handleReply(session *dispatch.Session, reply *agent.Reply, state *agent.SessionState) {
	sessions, handle := r.agents.Sessions, session.GetHandle(reply.Sender)
	if handle == "" && reply.Sender != "" && reply.Sender != session.InboxID {
		r.handleUnlistedAgent(session, "An agent that is not one of this room's")
	}
	listed := r.tx.Room.FindAgent(handle)
	if handle == "" || listed == nil && !session.IsHire {
		return
	}
	r.agents.Turns.RecordActivity(handle)
	parent, hasParent := sessions.FindRoute(session, reply.Parent)
	// A late reply to an earlier hire stays with that hire.
	if !session.Shared && (!session.IsHire || !hasParent) {
		parent.Topic, parent.Work = session.Topic, session.Work
	}
	t, w := r.topics.GetWork(parent.Topic, parent.Work)
	// An unknown parent with the id of a turn was lost in a database restore, and anyone may have written it.
	addressee, isParentLost := parent.Account, !hasParent && dispatch.IsTurnID(reply.Parent)
	if addressee == "" && w != nil && !w.HasMultipleAuthors && !isParentLost {
		addressee = w.SoleAuthor
	}

	mustHold := reply.Hold || listed != nil && listed.Held || r.topics.IsFromEarlierDefinition(w) || w == nil && sessions.IsFromEarlierDefinition(session)
	if mustHold && !session.Holding && session.HeldFor == "" {
		sessions.StartHolding(session)
	}
	sessions.RecordReply(session, handle, reply.Parent != "")
	if w != nil && (hasParent || session.IsHire) && (w.HasMultipleAuthors || sessions.MayCarryOtherWork(session)) {
		// The agent may continue by replying to its own message.
		sessions.SaveRoute(session, dispatch.Route{ID: reply.ID, Topic: parent.Topic, Work: parent.Work, Account: addressee})
	}

	switch {
	case w != nil && w.Stopped, w == nil && (!session.Shared || hasParent):
		return
	case session.Holding && isParentLost:
		// Before the restore, the session may have been held for someone other than w's holder.
		sessions.RequestParent(session, handle)
		return
	case (session.Holding || session.HeldFor != "") && (w == nil || w.HeldFor == ""):
		holder := addressee
		if session.HeldFor != "" && session.Work == parent.Work {
			holder = session.HeldFor
		}
		if holder == "" {
			sessions.RequestParent(session, handle)
			return
		}
		r.holdWork(t, w, session, holder, parent)
	case reply.Hold && w != nil && r.rejectForeignHold(t, w, parent):
		return
	case w == nil:
		// A reply without a parent in a shared session is never guessed into a thread.
		t = r.topics.CreateTopic("agent/" + process.NewID())
		w = r.topics.CreateWork(t, "", "")
		w.Private, w.Handles = w.Private || session.Private, []string{handle}
	}
	r.publishReply(t, w, session, reply, feed.Entry{Agent: handle, Turns: state.Turns, MaxTurns: state.MaxTurns})
	if decider := cmp.Or(w.HeldFor, addressee); reply.Decision != nil && decider == "" {
		sessions.RequestParent(session, handle)
	} else if reply.Decision != nil {
		r.confirmations.requestAgentDecision(t, w, handle, decider, reply.Decision)
	}
	if state.Resolved {
		r.agents.Turns.CompleteWork(t, w)
	}
}

// holdWork makes w holder's alone from now on.
func (r *replies) holdWork(t *topic.Topic, w *topic.Work, session *dispatch.Session, holder identity.Account, parent dispatch.Route) {
	for _, id := range []string{w.Question, w.Progress} {
		r.publisher.CloseCard(r.topics.GetCard(id), "This has moved to a private conversation.")
	}
	r.publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindEnded, EndsPendingReply: true})
	if request := r.getParentEntry(parent); request != nil {
		w.Surface = cmp.Or(request.Surface, w.Surface)
	}
	w.HeldFor = holder
	r.tx.Save(t)
	r.agents.Turns.MoveOtherPeoplesTurns(t, w)
	if !session.Shared && session.Work == w.ID {
		session.HeldFor = holder
		r.tx.Save(session)
	}
}

func (r *replies) getParentEntry(parent dispatch.Route) *feed.Entry {
	if parent.Seq == 0 {
		return nil
	}
	return r.tx.GetEntry(parent.Seq)
}

// rejectForeignHold reports whether a hold answers someone other than w's holder, and tells that person.
// The holder may not read it, and it may quote the holder's work, so it is shown to nobody.
func (r *replies) rejectForeignHold(t *topic.Topic, w *topic.Work, parent dispatch.Route) bool {
	if parent.Account == "" || r.people.IsSamePerson(parent.Account, w.HeldFor) {
		return false
	}
	request := r.getParentEntry(parent)
	if request == nil || request.Kind != feed.KindUserMessage {
		return false
	}
	r.publisher.SendNotice(publish.Requester{Account: parent.Account, Surface: request.Surface, Thread: t.Roots[request.Surface], Topic: t.ID},
		"The agent answered you in private, but this work had become private to someone else, so the answer was shown to nobody. Please ask again.")
	return true
}

// publishReply publishes reply's progress, its proposal or answer, and its question. base has their common fields.
func (r *replies) publishReply(t *topic.Topic, w *topic.Work, session *dispatch.Session, reply *agent.Reply, base feed.Entry) {
	turns := r.agents.Turns
	if reply.Progress != "" {
		r.publisher.PublishProgress(t, w, &feed.Entry{Agent: base.Agent, Text: textutil.TruncateToSingleLine(reply.Progress, maxProgressRunes)})
		turns.ExtendDeadline(w)
	}
	if base.Text = strings.TrimSpace(reply.Text); base.Text == "" && reply.Diff == "" && reply.Question == nil && !reply.Failed {
		if reply.Decision != nil {
			turns.EndPendingReply(w)
			r.publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindEnded, EndsPendingReply: true})
		}
		return
	}
	if base.EndsPendingReply = reply.Progress == ""; base.EndsPendingReply {
		if turns.EndPendingReply(w); !session.IsHire {
			r.publisher.EndProgress(w, "Finished.")
		}
	}
	if reply.Backfilled {
		base.SystemText = "This comes late: the gateway was away for longer than the agent network keeps an inbox."
	}
	if reply.Diff != "" && !reply.Failed {
		proposal := base
		proposal.Code, base.Text = reply.Diff, ""
		r.publisher.PublishProposal(t, w, &proposal)
	}
	switch entry := &base; {
	case reply.Failed:
		entry.Kind, entry.Code = feed.KindFailure, reply.Diff
		r.publisher.PublishEntry(t, w, entry)
	case reply.Question != nil:
		r.publisher.PublishQuestion(t, w, entry, reply.Question.Options)
	case entry.Text != "":
		if entry.Kind = feed.KindAnswer; w.HeldFor != "" && !w.Visitor {
			r.topics.CreateCard(topic.CardHeld, t, w, entry)
		}
		r.publisher.PublishEntry(t, w, entry)
	}
	r.publisher.AnnounceHeld(t, w)
}
