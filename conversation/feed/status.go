package feed

import (
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// The JSON names in this file are the output of `roomgate status --json` and `roomgate audit --json`.

// Status is what an admin needs to diagnose a room. It contains nobody's text.
type Status struct {
	Rooms   []RoomStatus `json:"rooms"`
	Holders []Holder     `json:"holders"`
	// Errors are the active errors that belong to no single room, such as a revoked key.
	Errors []ActiveError `json:"troubles"`
}

// RoomStatus is one room's backlog, pauses and errors.
type RoomStatus struct {
	Name string `json:"name"`
	// Unhandled, Forwards, AwaitingReply and Posts count what waits at each step.
	Unhandled     int           `json:"unhandled"`
	Forwards      int           `json:"forwards"`
	AwaitingReply int           `json:"awaited"`
	Posts         int           `json:"posts"`
	Pauses        []Pause       `json:"pauses"`
	DeadLetters   []DeadLetter  `json:"parked"`
	Errors        []ActiveError `json:"troubles"`
}

// Pause is a surface on which a room has stopped.
type Pause struct {
	Surface chat.SurfaceKey `json:"surface"`
	Reason  string          `json:"reason"`
	Since   time.Time       `json:"since"`
	// Unknown reports that the audience can't be read, rather than that it is wrong.
	Unknown bool `json:"unknown,omitempty"`
	// Detail is the platform's error, when the audience is unknown.
	Detail string `json:"detail,omitempty"`
	// Hint tells an admin which change to the config ends the pause, if one does.
	Hint string `json:"hint,omitempty"`
	// UnauthorizedViewers are up to 20 people who can see the surface but not the room.
	UnauthorizedViewers []identity.Profile `json:"inTheWay,omitempty"`
	// NoticeSent reports that the pause has been announced on the surface.
	NoticeSent bool `json:"told,omitempty"`
}

// DeadLetter is a post that failed permanently and is kept for `roomgate retry`.
type DeadLetter struct {
	ID      string          `json:"id"`
	Surface chat.SurfaceKey `json:"surface"`
	Reason  string          `json:"reason"`
	Since   time.Time       `json:"since"`
}

// ActiveError is an error that needs an admin's attention.
type ActiveError struct {
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
	Since   time.Time `json:"since"`
	// Rooms are the rooms that an error in [Status.Errors] affects.
	Rooms []string `json:"rooms,omitempty"`
}

// Holder is a running gateway and the shards that it leases.
type Holder struct {
	FencingToken int64  `json:"term"`
	Process      string `json:"process"`
	// Policy is the hash of the access rules that it runs with.
	Policy string `json:"policy"`
	Shards []int  `json:"shards"`
}

// AuditRecord is one thing that a person did. For held work it has no text and no topic.
type AuditRecord struct {
	Room    string           `json:"room"`
	Seq     int64            `json:"seq"`
	At      time.Time        `json:"at"`
	Person  string           `json:"person"`
	Account identity.Account `json:"account"`
	Action  string           `json:"deed"`
	Surface chat.SurfaceKey  `json:"surface"`
	Topic   string           `json:"topic"`
	Held    bool             `json:"held"`
	Text    string           `json:"text"`
}
