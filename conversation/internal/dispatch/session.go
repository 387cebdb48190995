package dispatch

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// maxShareableSessions is how many sessions a room keeps for sharing with each set of agents.
// Several spread the load, since a back end may limit the rate of each.
const maxShareableSessions = 4

// Session is one context on a back end. It belongs to one room and to one audience: the room, or one person.
type Session struct {
	ID string `json:"id"`
	// InboxID is empty if the back end is no [agent.InboxReader].
	InboxID string `json:"inboxID"`
	// AgentIDs maps the handles of the agents whose replies are accepted to their ids.
	AgentIDs map[string]string `json:"agentIDs"`
	Data     []byte            `json:"data,omitempty"`
	// Topic and Work are its first work, and its only one unless it is Shared.
	Topic  string `json:"topic"`
	Work   string `json:"work"`
	Shared bool   `json:"shared,omitempty"`
	// First is the route of its first turn, and Last that of its latest.
	First Route `json:"first"`
	Last  Route `json:"last,omitzero"`

	HeldFor identity.Account `json:"heldFor,omitempty"`
	Private bool             `json:"private,omitempty"`
	// Holding reports that an agent has sent a hold, so every later reply is held.
	Holding bool `json:"holding,omitempty"`
	// ClosedForSending sessions get no more turns, but their replies are still accepted.
	ClosedForSending bool `json:"closedForSending,omitempty"`
	// HasUnlistedParticipant reports that an agent outside the room's list can read it.
	HasUnlistedParticipant bool `json:"hasUnlistedParticipant,omitempty"`
	// HasParentRequest reports that its agents have been asked to name the parent of a reply.
	HasParentRequest bool `json:"askedParent,omitempty"`
	// IsHire reports that it belongs to the room's [agent.Marketplace].
	IsHire        bool `json:"hire,omitempty"`
	CreatedByPeer bool `json:"createdByPeer,omitempty"`
	// IsHoldMarked reports that its hold marker has been stored.
	IsHoldMarked bool `json:"isHoldMarked,omitempty"`

	State agent.SessionState `json:"state,omitzero"`
	// TurnLimitAtMaximum reports that its turn limit could not be raised in advance.
	TurnLimitAtMaximum bool `json:"turnLimitAtMaximum,omitempty"`

	// isBusy is set while a call is in flight. One call at a time keeps Last in the remote side's order.
	isBusy bool
	// delayedUntil is the expected start of that call, and sentTimes those of the last minute's turns.
	delayedUntil time.Time
	sentTimes    []time.Time
}

// GetRecordKey implements [actor.Document].
func (s *Session) GetRecordKey() (storage.Table, string, string) {
	return storage.AgentSessions, s.ID, ""
}

// GetHandle returns the handle of the session's agent with agentID, or "".
func (s *Session) GetHandle(agentID string) string {
	for handle, id := range s.AgentIDs {
		if id == agentID && id != "" {
			return handle
		}
	}
	return ""
}

func (s *Session) listHandles() []string { return slices.Sorted(maps.Keys(s.AgentIDs)) }

func (s *Session) describe() agent.Session {
	return agent.Session{ID: s.ID, AgentIDs: maps.Clone(s.AgentIDs), Data: s.Data}
}

// Route maps one message in a session to its work and its person.
type Route struct {
	ID      string           `json:"id,omitempty"`
	Topic   string           `json:"topic,omitempty"`
	Work    string           `json:"work,omitempty"`
	Account identity.Account `json:"account,omitempty"`
	// Seq is the feed entry that the message carried.
	Seq int64 `json:"seq,omitempty"`
}

func formatAgentsKey(handles []string) string { return strings.Join(handles, ",") }

func formatShareEvent(agentsKey string) string { return "share/" + agentsKey }

func formatSessionEvent(id string) string { return "session/" + id }

// Sessions holds a room's sessions, and decides which of them a piece of work may use.
type Sessions struct {
	*parts
	cache actor.Cache[Session]
}

// GetSession returns the session with id, or nil.
func (s *Sessions) GetSession(id string) *Session {
	isCached := s.cache[id] != nil
	session := s.cache.Get(s.Tx, storage.AgentSessions, id)
	if session != nil && !isCached {
		// This saves the inbox reader a query for the reply that is likely to follow.
		s.Inboxes.roomsBySession.Store(id, s.Tx.Name)
	}
	return session
}

// CountCached returns the number of sessions in memory.
func (s *Sessions) CountCached() int { return len(s.cache) }

// EvictExcept drops the cached sessions that belong to none of topicIDs and, unless topicIDs is nil, have no call in flight.
func (s *Sessions) EvictExcept(topicIDs map[string]bool) {
	for id, session := range s.cache {
		if topicIDs == nil || !session.isBusy && !topicIDs[session.Topic] {
			delete(s.cache, id)
			s.Inboxes.roomsBySession.Delete(id)
		}
	}
	if len(s.cache) == 0 {
		s.cache = nil
	}
}

// getBackend returns nil if session is nil, or if the room no longer has its back end.
func (s *Sessions) getBackend(session *Session) agent.Backend {
	if session == nil || s.Tx.Room == nil {
		return nil
	}
	if session.IsHire {
		return s.Tx.Room.Marketplace
	}
	for handle := range session.AgentIDs {
		backend := s.Turns.getBackend(handle)
		if _, hasInbox := backend.(agent.InboxReader); backend != nil && hasInbox == (session.InboxID != "") {
			return backend
		}
	}
	return nil
}

// FindRoute returns the route of a message in session.
func (s *Sessions) FindRoute(session *Session, messageID string) (route Route, found bool) {
	switch messageID {
	case "":
		return route, false
	case session.First.ID:
		return session.First, true
	case session.Last.ID:
		return session.Last, true
	}
	found = s.Tx.ReadRecord(storage.Routes, session.ID+"/"+messageID, &route)
	return route, found
}

// SaveRoute stores the route of a message in session.
func (s *Sessions) SaveRoute(session *Session, route Route) {
	route.ID = session.ID + "/" + route.ID
	s.Tx.WriteRecord(storage.Record{Table: storage.Routes, ID: route.ID}, route)
}

func (s *Sessions) createLocalSession(turn *Turn, t *topic.Topic, w *topic.Work) *Session {
	created := &agent.CreatedSession{ID: process.NewID(), AgentIDs: map[string]string{}, FirstMessageID: turn.getTurnID()}
	for _, handle := range turn.Handles {
		created.AgentIDs[handle] = handle
	}
	turn.HeldFor = w.HeldFor
	return s.addSession(created, turn, t, w)
}

func (s *Sessions) addSession(created *agent.CreatedSession, turn *Turn, t *topic.Topic, w *topic.Work) *Session {
	tx := s.Tx
	session := &Session{
		ID: created.ID, InboxID: created.InboxID, AgentIDs: created.AgentIDs, Topic: t.ID, Work: w.ID,
		First:   Route{ID: created.FirstMessageID, Topic: t.ID, Work: w.ID, Account: turn.From, Seq: turn.Seq},
		HeldFor: turn.HeldFor, Private: w.Private, State: created.State,
	}
	s.cache.Put(session.ID, session)
	if tx.Save(session); w.FindSession(session.ID) == nil {
		w.Sessions = append(w.Sessions, &topic.SessionBinding{ID: session.ID})
		tx.Save(t)
	}
	if session.InboxID == "" {
		return session
	}
	// The reader learns of it only after the commit, so an event never reaches the room before its session.
	if tx.GetLease().GetShard(actor.InboxPrefix+session.InboxID) == nil {
		tx.Change.Notifications = append(tx.Change.Notifications, storage.Notification{Kind: storage.NotifySessions})
	}
	tx.RunAfterCommit(func() {
		s.Inboxes.roomsBySession.Store(session.ID, tx.Name)
		s.Inboxes.NotifySessionRecorded()
	})
	return session
}

func (s *Sessions) isUsable(session *Session, w *topic.Work) bool {
	return s.matchesAudience(session, w) && (!session.Shared || s.isSharingEnabled(session.listHandles()))
}

// matchesAudience reports whether everyone who can read session may read the text of w.
func (s *Sessions) matchesAudience(session *Session, w *topic.Work) bool {
	if s.getBackend(session) == nil || session.ClosedForSending || session.HeldFor != w.HeldFor ||
		session.Holding && session.HeldFor == "" || session.Private != w.Private {
		return false
	}
	if session.IsHire {
		return session.Work == w.ID
	}
	for handle := range session.AgentIDs {
		if roomAgent := s.Tx.Room.FindAgent(handle); roomAgent == nil || roomAgent.Held && session.HeldFor == "" {
			return false
		}
	}
	return true
}

// findSessionOf returns w's newest usable session that has all of handles, or nil.
func (s *Sessions) findSessionOf(w *topic.Work, handles []string) *Session {
	for _, binding := range slices.Backward(w.Sessions) {
		session := s.GetSession(binding.ID)
		if s.isUsable(session, w) && !slices.ContainsFunc(handles, func(handle string) bool { return session.AgentIDs[handle] == "" }) {
			return session
		}
	}
	return nil
}

// IsFromEarlierDefinition reports whether session contains private text of the room's former members.
func (s *Sessions) IsFromEarlierDefinition(session *Session) bool {
	return session.Private && session.First.Seq <= s.People.GetBoundarySeq(s.Tx.Name)
}

func (s *Sessions) isSharingEnabled(handles []string) bool {
	return !slices.ContainsFunc(handles, func(handle string) bool {
		roomAgent := s.Tx.Room.FindAgent(handle)
		return roomAgent == nil || !roomAgent.ShareThreads
	})
}

// canShare reports whether w may continue in a session that other work created with handles.
func (s *Sessions) canShare(w *topic.Work, handles []string) bool {
	return w.HeldFor == "" && s.isSharingEnabled(handles) && !slices.ContainsFunc(handles, func(handle string) bool { return s.state.OmitsParentID[handle] })
}

// findShareable returns a session of other work that w may use, or nil.
func (s *Sessions) findShareable(w *topic.Work, handles []string) *Session {
	if !s.canShare(w, handles) {
		return nil
	}
	key := formatAgentsKey(handles)
	for _, id := range slices.Clone(s.state.Shareable[key]) {
		if session := s.GetSession(id); !s.isUsable(session, &topic.Work{Private: s.Tx.Config.IsPrivate(s.Tx.Name)}) || s.IsFromEarlierDefinition(session) {
			s.removeShareable(key, id)
		}
	}
	candidates := s.state.Shareable[key]
	for i := range candidates {
		session := s.GetSession(candidates[(i+int(s.Tx.Tasks.GetLastOrder()))%len(candidates)])
		if s.isUsable(session, w) && (session.State.Paused == "" || s.Pauses.canAutoResume(session, session.State)) {
			return session
		}
	}
	return nil
}

// shareSession binds w to the result of findShareable, and returns it.
func (s *Sessions) shareSession(t *topic.Topic, w *topic.Work, handles []string) *Session {
	session := s.findShareable(w, handles)
	if session != nil {
		session.Shared, w.Sessions = true, append(w.Sessions, &topic.SessionBinding{ID: session.ID})
		s.Tx.Save(session)
		s.Tx.Save(t)
	}
	return session
}

// StopSharing keeps later work out of every existing session.
func (s *Sessions) StopSharing() {
	s.state.Shareable = nil
	s.Tx.Save(&s.state)
}

func (s *Sessions) removeShareable(key, id string) {
	if index := slices.Index(s.state.Shareable[key], id); index >= 0 {
		s.state.Shareable[key] = slices.Delete(s.state.Shareable[key], index, index+1)
		s.Tx.Save(&s.state)
	}
}

// MayCarryOtherWork reports whether session alone may not identify the work of a reply.
func (s *Sessions) MayCarryOtherWork(session *Session) bool {
	return session.Shared || session.IsHire || slices.Contains(s.state.Shareable[formatAgentsKey(session.listHandles())], session.ID)
}

// RecordReply tracks whether handle names the parent of every reply, which sharing depends on.
func (s *Sessions) RecordReply(session *Session, handle string, hasParent bool) {
	s.Hires.markHeldSession(session)
	if !hasParent && !s.state.OmitsParentID[handle] && !session.IsHire {
		maputil.Set(&s.state.OmitsParentID, handle, true)
		s.Tx.Save(&s.state)
	}
	if !hasParent || session.ClosedForSending || session.Holding || session.HeldFor != "" || session.IsHire || session.InboxID == "" {
		return
	}
	handles := session.listHandles()
	key := formatAgentsKey(handles)
	if listed := s.state.Shareable[key]; len(listed) < maxShareableSessions && !slices.Contains(listed, session.ID) && s.isSharingEnabled(handles) {
		maputil.Set(&s.state.Shareable, key, append(listed, session.ID))
		s.Tx.Save(&s.state)
		s.Tx.Tasks.WakeWaiters(formatShareEvent(key))
	}
}

// StartHolding holds every later reply in session.
func (s *Sessions) StartHolding(session *Session) {
	session.Holding = true
	s.Tx.Save(session)
	if s.removeShareable(formatAgentsKey(session.listHandles()), session.ID); session.Shared {
		s.CloseForSending(session)
	}
}

// AddAgent accepts the replies of one of the room's agents that has joined session.
func (s *Sessions) AddAgent(session *Session, handle, agentID string) {
	s.removeShareable(formatAgentsKey(session.listHandles()), session.ID)
	session.AgentIDs[handle] = agentID
	s.Tx.Save(session)
}

// CloseForSending sends no more turns to session, which may be nil.
func (s *Sessions) CloseForSending(session *Session) {
	if session == nil {
		return
	}
	key := formatAgentsKey(session.listHandles())
	session.ClosedForSending = true
	s.Tx.Save(session)
	s.Tx.Errors.Clear(pauseErrorPrefix + session.ID)
	s.removeShareable(key, session.ID)
	delete(s.Turns.createdAt, key)
	s.wakeWaiters(session.ID)
}

func (s *Sessions) wakeWaiters(sessionID string) {
	s.Tx.Tasks.WakeWaiters(formatSessionEvent(sessionID))
}

func (s *Sessions) endCall(session *Session) {
	session.isBusy, session.delayedUntil = false, time.Time{}
	s.wakeWaiters(session.ID)
}

// visitWorks calls visit once for each piece of work that routes name.
func (s *Sessions) visitWorks(routes []Route, visit func(*topic.Topic, *topic.Work)) {
	isVisited := map[string]bool{}
	for _, route := range routes {
		if t, w := s.Topics.GetWork(route.Topic, route.Work); w != nil && !isVisited[w.ID] {
			isVisited[w.ID] = true
			visit(t, w)
		}
	}
}

// visitWaitingWorks visits the work that is known to be waiting on session.
func (s *Sessions) visitWaitingWorks(session *Session, visit func(*topic.Topic, *topic.Work)) {
	routes := []Route{{Topic: session.Topic, Work: session.Work}}
	if session.Shared {
		routes = []Route{session.Last}
		for _, task := range s.Tx.Tasks.List() {
			if base := task.GetTask(); base.Work != "" {
				routes = append(routes, Route{Topic: base.Topic, Work: base.Work})
			}
		}
	}
	s.visitWorks(routes, func(t *topic.Topic, w *topic.Work) {
		if !w.Stopped && w.FindSession(session.ID) != nil {
			visit(t, w)
		}
	})
}

// VisitAllWorks visits all the work that session has ever carried.
func (s *Sessions) VisitAllWorks(session *Session, visit func(*topic.Topic, *topic.Work)) {
	routes := []Route{session.First}
	if session.Shared {
		records, err := s.Tx.Env.Store.ListRecentRecords(s.Tx.GetContext(), storage.Routes, s.Tx.Name, session.ID+"/", time.Time{})
		s.Tx.RecordError(err)
		for _, record := range records {
			route, _ := s.FindRoute(session, strings.TrimPrefix(record.ID, session.ID+"/"))
			routes = append(routes, route)
		}
	}
	s.visitWorks(routes, visit)
}
