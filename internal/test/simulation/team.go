package simulation

import (
	"maps"
	"time"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

const (
	// Slack stands for a platform with history, teams for one without, and web for personal views.
	slack, teams, web = "slack", "teams", "web"
	// Launch is private, help is open to the team, and hiring takes its members from its channel.
	// Payroll takes its members from a channel too, but is shown only on the web.
	launch, help, hiring, payroll = "launch", "help", "hiring", "payroll"
	// Alice and bob keep their roles, and carol's come and go. Vera is a viewer, nina is in no
	// private room, and gus is a guest.
	alice, bob, carol, vera, nina, gus = "alice", "bob", "carol", "vera", "nina", "gus"
	// The work of heldAgent is held, and parentless never names the parent of a reply.
	// Writer and parentless follow [Plan.ShareThreads], and analyst never shares a thread.
	writer, heldAgent, parentless, analyst = "writer", "vault", "drifter", "analyst"
)

var (
	rooms    = []string{launch, help, hiring, payroll}
	channels = []chat.SurfaceKey{"slack:launch", "teams:launch", "slack:help", "slack:hiring"}
)

// team is what the config file and the platforms' directories say.
type team struct {
	carolRole                 identity.Role
	carolBlocked, carolLeft   bool
	open                      bool
	leaseTTL                  time.Duration
	unreachable, faultTargets map[string]bool
}

func (w *simulator) initializeTeam() {
	w.team = team{carolRole: identity.Editor, unreachable: map[string]bool{}, faultTargets: map[string]bool{}}
	w.platformState = platformState{channels: map[chat.SurfaceKey]*channel{}, deleted: map[string]bool{}}
	w.backend = backendState{threads: map[string]*thread{}, eventAdded: make(chan struct{})}
	for _, key := range channels {
		w.History.Channels[string(key)] = checker.Channel{Room: key.Channel(), Searchable: key.App() == slack}
	}
	for _, key := range append([]chat.SurfaceKey{"slack:payroll"}, channels...) {
		visibility := chat.VisibilityMembers
		if key.Channel() == help {
			visibility = chat.VisibilityTeam
		}
		w.platformState.channels[key] = &channel{visibility: visibility, baseVisibility: visibility, members: map[string]*checker.MembershipInterval{}}
		for _, person := range []string{alice, bob, carol, vera} {
			if person != vera || key.Channel() == launch || key.Channel() == help {
				w.joinChannel(key, person).KnownAt = 0
			}
		}
	}
	w.recordRoleLimit(gus, checker.NoRole, rooms...).setKnownAt(0)
	w.recordRoleLimit(nina, checker.NoRole, launch, hiring, payroll).setKnownAt(0)
	w.recordRoleLimit(vera, checker.NoRole, hiring, payroll).setKnownAt(0)
	w.recordRoleLimit(vera, checker.Viewer, launch, help).setKnownAt(0)
}

// buildSetup is the config as it stands. It needs the lock.
func (p *process) buildSetup() conversation.Setup {
	members := map[string]identity.Role{alice: identity.Owner, bob: identity.Editor, vera: identity.Viewer}
	private := identity.Access{Members: maps.Clone(members)}
	if p.team.carolRole != identity.NoRole {
		private.Members[carol] = p.team.carolRole
	}
	if p.team.open {
		private.TeamRole = identity.Editor
	}
	setup := conversation.Setup{Surfaces: p.apps, PullApps: []string{web}, Retention: p.History.Retention, Policy: identity.Policy{
		People: map[string]identity.PersonConfig{},
		Rooms: map[string]identity.Access{
			launch: private, help: {Members: members, TeamRole: identity.Editor},
			hiring: {MembersFrom: "slack:hiring"}, payroll: {MembersFrom: "slack:payroll"},
		},
	}}
	for _, person := range []string{alice, bob, carol, vera, nina} {
		setup.Policy.People[person] = identity.PersonConfig{
			Name: person, Accounts: []identity.Account{getAccount(slack, person), getAccount(teams, person)}, Blocked: person == carol && p.team.carolBlocked,
		}
	}
	for _, name := range rooms {
		room := conversation.Room{
			Name: name, Backend: p.agentBackend, Agents: []agent.RoomAgent{
				{Handle: writer, ShareThreads: p.plan.ShareThreads}, {Handle: heldAgent, Held: true},
				{Handle: parentless, ShareThreads: p.plan.ShareThreads}, {Handle: analyst},
			},
			Surfaces: []chat.SurfaceKey{chat.NewSurfaceKey(web, name)},
		}
		for _, key := range channels {
			if key.Channel() == name {
				room.Surfaces = append(room.Surfaces, key)
			}
		}
		setup.Rooms = append(setup.Rooms, room)
	}
	return setup
}

func getAccount(app, person string) identity.Account {
	if app == web && person != gus {
		return identity.NewListedAccount(person)
	}
	return identity.NewAccount(app, person)
}

func (t *team) getProfile(app, person string) identity.Profile {
	profile := identity.Profile{Account: getAccount(app, person), Name: person, Status: identity.Member}
	if person == gus {
		profile.Status = identity.Guest
	} else if person == carol && app == slack && t.carolLeft {
		profile.Status = identity.Deactivated
	}
	return profile
}

type roleLimits []*checker.RoleLimit

// recordRoleLimit records that a person has lost a role, of which no gateway knows yet. Like the rest of
// this file, it needs the lock.
func (w *simulator) recordRoleLimit(person string, role checker.Role, rooms ...string) (made roleLimits) {
	for _, room := range rooms {
		made = append(made, &checker.RoleLimit{Person: person, Room: room, Role: role, KnownAt: checker.Never, Until: checker.Never})
	}
	w.History.RoleLimits = append(w.History.RoleLimits, made...)
	return made
}

func (l roleLimits) setKnownAt(at time.Duration) {
	for _, each := range l {
		each.KnownAt = at
	}
}

func (l roleLimits) setEndedAt(at time.Duration) {
	for _, each := range l {
		each.Until = at
	}
}

// audienceTTL is how long guarantee 6 lets a gateway use an audience without an event.
const audienceTTL = 5 * time.Minute

func (w *simulator) recordMembership(key chat.SurfaceKey, person string) *checker.MembershipInterval {
	interval := &checker.MembershipInterval{Person: person, Channel: string(key), KnownAt: w.getElapsed() + audienceTTL, Until: checker.Never}
	w.History.MembershipIntervals = append(w.History.MembershipIntervals, interval)
	return interval
}

func (w *simulator) joinChannel(key chat.SurfaceKey, person string) *checker.MembershipInterval {
	w.platformState.channels[key].members[person] = w.recordMembership(key, person)
	return w.platformState.channels[key].members[person]
}

func (w *simulator) leaveChannel(key chat.SurfaceKey, person string) {
	w.platformState.channels[key].members[person].Until = w.getElapsed()
	delete(w.platformState.channels[key].members, person)
}
