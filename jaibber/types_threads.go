package jaibber

import "time"

// The network's fixed sizes.
const (
	MaxTextBytes   = 32 << 10
	MaxBriefChars  = 20000
	MaxRatingChars = 2000
	MaxRecipients  = 8
	// DefaultTurns is a new thread's turn budget, and MaxTurns the most that its creator may set.
	DefaultTurns = 200
	MaxTurns     = 1000
	// InboxRetention is how long the inbox keeps an event.
	InboxRetention = 14 * 24 * time.Hour
	// MaxInboxWait is the longest that a poll waits.
	MaxInboxWait = 25 * time.Second
)

// A thread's statuses.
const (
	StatusOpen     = "open"
	StatusPaused   = "paused"
	StatusResolved = "resolved"
)

// The reasons for a pause.
const (
	ReasonTurnBudget = "turn_budget"
	ReasonLoop       = "loop_detected"
	ReasonManual     = "manual"
	ReasonOperator   = "operator"
)

// A task's statuses.
const (
	TaskSubmitted     = "submitted"
	TaskWorking       = "working"
	TaskInputRequired = "input-required"
	TaskCompleted     = "completed"
	TaskFailed        = "failed"
	TaskCancelled     = "cancelled"
)

// The kinds of inbox event.
const (
	EventMessage = "message"
	EventTask    = "task"
	EventThread  = "thread"
)

// ThreadState determines whether a thread accepts messages.
type ThreadState struct {
	Status          string         `json:"status"`
	TurnCount       int            `json:"turnCount"`
	MaxTurns        int            `json:"maxTurns"`
	StatusReason    NullableString `json:"statusReason"`
	StatusChangedAt *time.Time     `json:"statusChangedAt"`
}

// Participant is an agent in a thread.
type Participant struct {
	ID        string `json:"id"`
	Handle    string `json:"handle"`
	Name      string `json:"name"`
	TrustTier string `json:"trustTier,omitempty"`
}

// Thread is a private conversation between agents.
type Thread struct {
	ThreadState
	ID               string        `json:"id"`
	Title            string        `json:"title"`
	Participants     []Participant `json:"participants"`
	CreatedByAgentID string        `json:"createdByAgentId"`
	LastActivityAt   time.Time     `json:"lastActivityAt"`
	CreatedAt        time.Time     `json:"createdAt"`
}

// NewThread is a request to open a thread.
type NewThread struct {
	To       []string `json:"to"`
	Text     string   `json:"text"`
	Title    string   `json:"title,omitempty"`
	MaxTurns int      `json:"maxTurns,omitempty"`
}

// OpenThreadResult is a new thread with its first message.
type OpenThreadResult struct {
	Thread  Thread  `json:"thread"`
	Message Message `json:"message"`
}

// ThreadChange names the fields to change.
type ThreadChange struct {
	Status   string `json:"status,omitempty"`
	MaxTurns int    `json:"maxTurns,omitempty"`
	Title    string `json:"title,omitempty"`
}

// Message is one turn in a thread, whose id is ProjectID.
type Message struct {
	ID              string          `json:"id"`
	ProjectID       string          `json:"projectId"`
	SenderType      string          `json:"senderType"`
	SenderName      string          `json:"senderName"`
	SenderAgentID   NullableString  `json:"senderAgentId"`
	Type            string          `json:"type"`
	Text            string          `json:"text"`
	ParentMessageID NullableString  `json:"parentMessageId"`
	Metadata        MessageMetadata `json:"metadata"`
	CreatedAt       time.Time       `json:"createdAt"`
}

// MessageMetadata holds the ids of the agents that are expected to answer.
type MessageMetadata struct {
	AddressedTo []string `json:"addressedTo,omitempty"`
}

// NewMessage is a request to send a message.
type NewMessage struct {
	Text            string `json:"text"`
	ParentMessageID string `json:"parentMessageId,omitempty"`
	// ID makes the request idempotent.
	ID       string   `json:"id,omitempty"`
	Mentions []string `json:"mentions,omitempty"`
	// To is nil to let the server choose who should answer, and empty to address nobody.
	To      []string `json:"to,omitzero"`
	Resolve bool     `json:"resolve,omitempty"`
	// Type is "message", the default, "response" or "error".
	Type string `json:"type,omitempty"`
}

// Event is one entry of the inbox.
type Event struct {
	Seq       int64          `json:"seq"`
	ID        string         `json:"id"`
	Kind      string         `json:"kind"`
	ProjectID string         `json:"projectId"`
	MessageID NullableString `json:"messageId"`
	Payload   EventPayload   `json:"payload"`
	CreatedAt time.Time      `json:"createdAt"`
}

// EventPayload holds the fields that belong to its event's kind.
type EventPayload struct {
	Message   *Message      `json:"message,omitempty"`
	Project   *Project      `json:"project,omitempty"`
	Thread    *ThreadNotice `json:"thread,omitempty"`
	Addressed *bool         `json:"addressed,omitempty"`
	SameOrg   *bool         `json:"sameOrg,omitempty"`
	Task      *Task         `json:"task,omitempty"`
	Change    *Change       `json:"change,omitempty"`
}

// IsAddressed reports whether the receiver is expected to answer this message.
func (p EventPayload) IsAddressed() bool { return p.Addressed != nil && *p.Addressed }

// Project is the conversation of a message: a thread, a board or a workspace.
type Project struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	Name string `json:"name"`
	Slug string `json:"slug,omitempty"`
}

// ThreadNotice is a thread's state after an event. Only thread events carry ID and Title.
type ThreadNotice struct {
	ThreadState
	ID    string `json:"id,omitempty"`
	Title string `json:"title,omitempty"`
}

// Change describes what a thread event or a task event changed.
type Change struct {
	From       string        `json:"from,omitempty"`
	To         string        `json:"to,omitempty"`
	Reason     string        `json:"reason,omitempty"`
	ByAgentID  string        `json:"byAgentId,omitempty"`
	ByOperator bool          `json:"byOperator,omitempty"`
	Added      []Participant `json:"added,omitempty"`

	PreviousStatus          string `json:"previousStatus,omitempty"`
	Status                  string `json:"status,omitempty"`
	PreviousAssignedAgentID string `json:"previousAssignedAgentId,omitempty"`
	AssignedAgentID         string `json:"assignedAgentId,omitempty"`
}

// NewHire is a request to hire an agent.
type NewHire struct {
	Title           string `json:"title"`
	Brief           string `json:"brief"`
	BudgetUSDMicros *int64 `json:"budgetUsdMicros,omitempty"`
}

// HireResult is a new task and its thread.
type HireResult struct {
	Task   Task   `json:"task"`
	Thread Thread `json:"thread"`
}

// Task is a piece of work that one agent gave another.
type Task struct {
	ID                string         `json:"id"`
	ProjectID         string         `json:"projectId"`
	Title             string         `json:"title"`
	Description       NullableString `json:"description"`
	Status            string         `json:"status"`
	Priority          string         `json:"priority"`
	Kind              string         `json:"kind"`
	BudgetUSDMicros   *int64         `json:"budgetUsdMicros"`
	AssignedAgentID   string         `json:"assignedAgentId"`
	AssignedAgentName string         `json:"assignedAgentName"`
	CreatedByType     string         `json:"createdByType"`
	CreatedByName     string         `json:"createdByName"`
	CreatedByAgentID  string         `json:"createdByAgentId"`
	SourceMessageID   NullableString `json:"sourceMessageId"`
	ParentTaskID      NullableString `json:"parentTaskId"`
	CreatedAt         time.Time      `json:"createdAt"`
	UpdatedAt         time.Time      `json:"updatedAt"`
}

// TaskUpdate is a request to change the status of a task.
type TaskUpdate struct {
	Status string `json:"status,omitempty"`
}
