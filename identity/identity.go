// Package identity determines who an account belongs to and what that person may do in a room.
//
// Stored data names accounts, never people. The person and the role are derived at each use, so
// a link, a removal or a deactivation applies at once to everything recorded before it.
package identity

import (
	"fmt"
	"strings"
)

// Account is one login on one app, written "slack:U0ALICE".
type Account string

// listedApp is the app of the account that each person in the config has without any platform.
const listedApp = "person"

// NewAccount names a user of an app.
func NewAccount(app, user string) Account { return Account(app + ":" + user) }

// NewListedAccount is the account of a person in the config, as `roomgate login alice` signs in.
func NewListedAccount(person string) Account { return NewAccount(listedApp, person) }

// App is the name of the app that the account is on.
func (a Account) App() string {
	app, _, _ := strings.Cut(string(a), ":")
	return app
}

// User is the platform's own id for the account.
func (a Account) User() string {
	_, user, _ := strings.Cut(string(a), ":")
	return user
}

// AccountStatus is what a platform says an account is. The zero value grants nothing.
type AccountStatus string

// The statuses that an account can have.
const (
	External    AccountStatus = ""
	Member      AccountStatus = "member"
	Guest       AccountStatus = "guest"
	Bot         AccountStatus = "bot"
	Deactivated AccountStatus = "deactivated"
)

// Profile is what a platform reports about an account.
type Profile struct {
	Account Account       `json:"account"`
	Name    string        `json:"name,omitempty"`
	Status  AccountStatus `json:"standing,omitempty"`
	// Email is set only when the platform has verified it, since it can join accounts.
	Email string `json:"email,omitempty"`
}

// Role is what a person may do in a room. Each role includes those below it.
type Role int

// The roles, lowest first.
const (
	NoRole Role = iota
	Viewer
	Editor
	Owner
)

var roleNames = [...]string{"none", "viewer", "editor", "owner"}

func (r Role) String() string { return roleNames[r] }

// MarshalText writes the role's name.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a role's name in any letter case.
func (r *Role) UnmarshalText(text []byte) error {
	for role, name := range roleNames {
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*r = Role(role)
			return nil
		}
	}
	return fmt.Errorf("%q is not a role: use viewer, editor or owner", text)
}

// Policy is the part of the config that grants access.
type Policy struct {
	People map[string]PersonConfig `json:"people,omitempty"`
	Rooms  map[string]Access       `json:"rooms,omitempty"`
}

// PersonConfig is a person whom the config names.
type PersonConfig struct {
	Name     string    `json:"name,omitempty"`
	Email    string    `json:"email,omitempty"`
	Accounts []Account `json:"accounts,omitempty"`
	Blocked  bool      `json:"blocked,omitempty"`
}

// Access says who may use one room.
type Access struct {
	// Members is keyed like [Policy.People]. A role given here overrides the two grants below.
	Members map[string]Role `json:"members,omitempty"`
	// TeamRole is the role of every full member. NoRole makes the room private.
	TeamRole Role `json:"teamRole,omitempty"`
	// MembersFrom is a private channel, such as "slack:C0HIRING", whose full members are editors.
	MembersFrom string `json:"membersFrom,omitempty"`
}

// Person is one human.
type Person struct {
	// ID is the config's key for the person, or else one of their accounts.
	ID       string
	Name     string
	Accounts []Account
	// Blocked is set by the config, or by the deactivation of any of their accounts.
	Blocked bool
}
