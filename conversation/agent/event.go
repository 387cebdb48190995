package agent

// Event is one thing that happened in a session. Anyone may be able to cause one, so the engine
// trusts it only as far as it knows SessionID and the reply's Sender.
type Event struct {
	// SessionID is set by an [InboxReader].
	SessionID string `json:"thread"`
	// State is the session's state after the event, if the event carries it.
	State *SessionState `json:"state,omitempty"`
	Reply *Reply        `json:"reply,omitempty"`
	// AddedAgents maps the handles of agents who joined the session to their ids.
	AddedAgents map[string]string `json:"added,omitempty"`
	Hire        *HireUpdate       `json:"task,omitempty"`
	// SelfInitiated reports that the gateway's own request caused this change of state.
	SelfInitiated bool `json:"byUs,omitempty"`
}

// Reply is a message from an agent.
type Reply struct {
	// ID is the same on every delivery, and unique within the session.
	ID string `json:"id"`
	// Sender is the agent's id, or empty if no agent sent it.
	Sender string `json:"sender,omitempty"`
	// Parent is the id of the turn or the reply that it answers.
	Parent string `json:"parent,omitempty"`
	// Text is Markdown.
	Text   string `json:"text,omitempty"`
	Failed bool   `json:"failed,omitempty"`
	// Diff makes the reply a proposal.
	Diff     string    `json:"diff,omitempty"`
	Question *Question `json:"question,omitempty"`
	Decision *Decision `json:"decision,omitempty"`
	Progress string    `json:"progress,omitempty"`
	// Hold makes this reply, and the rest of its work, private to the person whom it answers.
	Hold bool `json:"hold,omitempty"`
	// Backfilled reports that the inbox had dropped this reply, and it was read from its session.
	Backfilled bool `json:"recovered,omitempty"`
}

// Question asks the room's editors something.
type Question struct {
	Options []string `json:"options,omitempty"`
}

// Decision asks one person to confirm something.
type Decision struct {
	Summary string `json:"summary"`
	// Action is "accept" or "reject" if confirming decides the open proposal.
	Action string `json:"action,omitempty"`
}

// SessionState is the remote side's state of a session.
type SessionState struct {
	// Paused is empty while the session accepts turns.
	Paused PauseReason `json:"paused,omitempty"`
	// Resolved reports that an agent considers the work finished.
	Resolved bool `json:"resolved,omitempty"`
	// Turns counts the session's messages. It pauses at MaxTurns, unless that is zero.
	Turns    int `json:"turns,omitempty"`
	MaxTurns int `json:"maxTurns,omitempty"`
}

// PauseReason is why a session rejects turns.
type PauseReason string

// The reasons for a pause.
const (
	PausedByTurnLimit PauseReason = "turn_budget"
	PausedByLoop      PauseReason = "loop_detected"
	PausedByAgent     PauseReason = "manual"
	// PausedByOperator is a pause that the gateway can't end.
	PausedByOperator PauseReason = "operator"
)

// HireUpdate is a hire's new status.
type HireUpdate struct {
	ID     string     `json:"id"`
	Status HireStatus `json:"status"`
}

// HireStatus is the progress of a hire.
type HireStatus string

// The statuses of a hire.
const (
	HireSubmitted     HireStatus = "submitted"
	HireWorking       HireStatus = "working"
	HireInputRequired HireStatus = "input-required"
	HireCompleted     HireStatus = "completed"
	HireFailed        HireStatus = "failed"
	HireCancelled     HireStatus = "cancelled"
)

// IsFinal reports whether the hire has ended.
func (s HireStatus) IsFinal() bool {
	return s == HireCompleted || s == HireFailed || s == HireCancelled
}
