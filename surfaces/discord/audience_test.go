package discord_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

type (
	Role      = discordtest.Role
	Overwrite = discordtest.Overwrite
)

const viewPermission = discordtest.ViewChannel

func (f *fixture) getAudience(channel string) chat.Audience {
	f.Helper()
	audience, err := f.app.GetAudience(f.Context(), channel)
	require.NoError(f, err)
	return audience
}

func (f *fixture) addOverwrites(overwrites ...Overwrite) {
	f.ChangeChannel(f.channel, func(c *Channel) { c.Overwrites = append(c.Overwrites, overwrites...) })
}

func (f *fixture) setRoles(user string, roles ...string) {
	f.ChangeMember(user, func(m *Member) { m.Roles = roles })
}

func TestGetAudience_ThreadInheritsParentOverwrites(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		crewRole, carol := f.PutRole(Role{Name: "Crew"}), f.PutMember(Member{Name: "Seven"})
		f.addOverwrites(Overwrite{ID: crewRole, Allow: viewPermission})
		public := f.createThread()
		private := f.PutChannel(Channel{Type: discordtest.PrivateThread, Parent: f.channel, Members: []string{f.Bot, f.alice, carol}})
		assert.ElementsMatch(t, []string{f.alice, f.bob}, f.getAudience(public).Members)
		assert.ElementsMatch(t, []string{f.alice}, f.getAudience(private).Members, "a thread's member may have lost its parent")

		f.setRoles(carol, crewRole)
		f.setRoles(f.bob, f.PutRole(Role{Name: "Mods", Permissions: discordtest.ManageThreads}))
		assert.ElementsMatch(t, []string{f.alice, f.bob, carol}, f.getAudience(public).Members)
		assert.ElementsMatch(t, []string{f.alice, f.bob, carol}, f.getAudience(private).Members)

		f.addOverwrites(Overwrite{ID: f.Bot, Member: true, Deny: discordtest.SendInThreads})
		assert.Contains(t, f.listDiagnosticErrors(f.channel), "lacks Send Messages in Threads")
	})
}

// The fake server computes permissions with an independent implementation.
func TestGetAudience_MatchesFakeServerAfterRandomEvents(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.settings.TeamRoles = []string{"Nobody"}
		random := rand.New(rand.NewPCG(5, 11))
		pickBits := func(bits int64, oneIn int) int64 { return bits * int64(1-min(1, random.IntN(oneIn))) }
		var roles, users []string
		for i := range 5 {
			roles = append(roles, f.PutRole(Role{Name: fmt.Sprint(i)}))
		}
		for range 12 {
			users = append(users, f.PutMember(Member{Name: "someone"}))
		}
		thread := f.PutChannel(Channel{Type: discordtest.PrivateThread, Parent: f.channel, Members: append(slices.Clone(users[:6]), f.Bot)})
		f.connectApp()
		f.spy.runLocked(func() { f.spy.channels = append(f.spy.channels, thread) })
		before, wasPrivate := map[string][]string{}, map[string]bool{}
		for iteration := range 400 {
			f.spy.clearRecord()
			user, role := users[random.IntN(len(users))], random.IntN(len(roles))
			switch random.IntN(8) {
			case 0:
				f.PutRole(Role{ID: roles[role], Permissions: pickBits(viewPermission, 2) | pickBits(discordtest.Administrator, 6) | pickBits(discordtest.ManageThreads, 3)})
			case 1:
				f.PutRole(Role{ID: f.Guild, Name: "@everyone", Permissions: pickBits(viewPermission, 2)})
			case 2:
				f.DeleteRole(roles[role])
				roles[role] = f.PutRole(Role{})
			case 3:
				f.ChangeMember(user, func(m *Member) { m.Left = !m.Left })
			case 4:
				f.SetOwner(user)
			case 5:
				overwrites := []Overwrite{{ID: f.Bot, Member: true, Allow: viewPermission}}
				for _, id := range slices.Concat([]string{f.Guild}, roles, users[:4]) {
					overwrites = append(overwrites, Overwrite{ID: id, Member: slices.Contains(users, id), Allow: pickBits(viewPermission, 4), Deny: pickBits(viewPermission, 3)})
				}
				f.ChangeChannel(f.channel, func(c *Channel) { c.Overwrites = overwrites })
			default:
				f.setRoles(user, roles[role], roles[random.IntN(len(roles))])
			}
			f.flushEvents()
			for _, channel := range []string{f.channel, thread} {
				expected := slices.DeleteFunc(append([]string{f.alice, f.bob}, users...), func(user string) bool { return !f.CanView(user, channel) })
				require.ElementsMatch(t, expected, f.getAudience(channel).Members, "iteration %d", iteration)
				if rechecks := f.spy.getRecord().rechecks; iteration > 0 && !slices.Equal(before[channel], expected) {
					require.True(t, slices.Contains(rechecks, "") || slices.Contains(rechecks, channel), "iteration %d changed the audience without a recheck", iteration)
				}
				for _, user := range users {
					isRemoved := slices.Contains(f.spy.getRecord().removals, removal{channel, user})
					if slices.Contains(expected, user) {
						require.False(t, isRemoved && iteration > 0, "iteration %d removed a viewer", iteration)
					} else if wasPrivate[channel] && slices.Contains(before[channel], user) {
						require.True(t, isRemoved, "iteration %d did not remove a former viewer", iteration)
					}
				}
				wasPrivate[channel] = f.getAudience(channel).Visibility == chat.VisibilityMembers
				before[channel] = expected
			}
		}
		assert.Equal(t, 1, f.GetCallCounts()[discordtest.RouteMembers], "events keep the list current")
	})
}

func TestGetAudience_ReportsVisibility(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		guest := f.PutMember(Member{Name: "Guest"})
		assert.Equal(t, chat.VisibilityMembers, f.getAudience(f.channel).Visibility)

		f.addOverwrites(Overwrite{ID: f.Staff, Allow: viewPermission})
		staffOnly := f.getAudience(f.channel)
		assert.Equal(t, chat.VisibilityTeam, staffOnly.Visibility)
		assert.Empty(t, staffOnly.Members)

		open := f.getAudience(f.PutChannel(Channel{Name: "general"}))
		assert.Equal(t, chat.VisibilityTeam, open.Visibility)
		assert.Equal(t, []string{guest}, open.Members)
		assert.Equal(t, identity.Guest, open.Profiles[guest].Status)
	})
}

func TestGetAudience_IsTeamIfEveryTeamRoleCanViewChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		contractors := f.PutRole(Role{Name: "Contractors"})
		f.PutRole(Role{Name: "Admins", Permissions: discordtest.Administrator})
		createChannel := func(roles ...string) string {
			overwrites := f.BuildPrivateOverwrites()
			for _, role := range roles {
				overwrites = append(overwrites, Overwrite{ID: role, Allow: viewPermission})
			}
			return f.PutChannel(Channel{Overwrites: overwrites})
		}
		for _, testCase := range []struct {
			teamRoles []string
			channel   string
			expected  chat.Visibility
		}{
			{[]string{"@everyone"}, f.PutChannel(Channel{}), chat.VisibilityTeam},
			{[]string{"Staff", "Contractors"}, f.PutChannel(Channel{}), chat.VisibilityTeam},
			{[]string{"Staff", "Contractors"}, createChannel(f.Staff, contractors), chat.VisibilityTeam},
			{[]string{"Staff", "Admins"}, createChannel(f.Staff), chat.VisibilityTeam},
			{[]string{"Staff", "Contractors"}, createChannel(f.Staff), chat.VisibilityMembers},
			{[]string{"Staff", "Admins"}, createChannel(), chat.VisibilityMembers},
		} {
			for _, adminsMaySee := range []bool{false, true} {
				f.settings.TeamRoles, f.settings.AdminsMaySee = testCase.teamRoles, adminsMaySee
				f.openApp(nil, nil)
				assert.Equal(t, testCase.expected, f.getAudience(testCase.channel).Visibility, "%v, admins_may_see=%t", testCase, adminsMaySee)
			}
		}
	})
}

func TestGetAudience_IncludesAdministratorsUnlessExempt(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		admins := f.PutRole(Role{Name: "Admins", Permissions: discordtest.Administrator})
		isAdmin, owner := f.PutMember(Member{Name: "Admin", Roles: []string{admins}}), f.PutMember(Member{Name: "Owner"})
		f.SetOwner(owner)
		f.setRoles(f.alice, f.Staff, admins)
		assert.ElementsMatch(t, []string{f.alice, f.bob, isAdmin, owner}, f.getAudience(f.channel).Members)

		f.settings.AdminsMaySee = true
		f.openApp(nil, nil)
		assert.ElementsMatch(t, []string{f.alice, f.bob}, f.getAudience(f.channel).Members)
		assert.ElementsMatch(t, []string{isAdmin, owner}, f.getAudience(f.channel).ExemptUsers)
	})
}

func TestGetAudience_FailsForUnreadableChannel(t *testing.T) {
	t.Parallel()
	for name, injectFailure := range map[string]func(*fixture){
		"a hidden channel":  func(f *fixture) { f.addOverwrites(Overwrite{ID: f.Bot, Member: true, Deny: viewPermission}) },
		"a deleted channel": func(f *fixture) { f.DeleteChannel(f.channel) },
		"a forum":           func(f *fixture) { f.ChangeChannel(f.channel, func(c *Channel) { c.Type = discordtest.Forum }) },
		"a voice channel":   func(f *fixture) { f.ChangeChannel(f.channel, func(c *Channel) { c.Type = discordtest.Voice }) },
		"a direct channel":  func(f *fixture) { f.channel = f.GetDirectChannel(f.alice) },
		"a failed page": func(f *fixture) {
			f.InjectFault(discordtest.RouteMembers, 9, Fault{Status: http.StatusBadGateway})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				otherChannel := f.PutChannel(Channel{Name: "lobby"})
				f.connectApp()
				f.spy.runLocked(func() { f.spy.channels = []string{otherChannel} })
				injectFailure(f)
				f.waitForMessage(f.SendMessage(Message{Channel: otherChannel, Author: f.bob, Content: "flush"}))
				_, err := f.app.GetAudience(t.Context(), f.channel)
				assert.Error(t, err, "from events")
				f.stop()
				_, err = f.app.GetAudience(t.Context(), f.channel)
				assert.Error(t, err, "from calls")
			})
		})
	}
}

func TestGetProfile_ReportsAccountStatus(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		getStatus := func(user string) identity.AccountStatus {
			profile, err := f.app.GetProfile(t.Context(), user)
			require.NoError(t, err)
			return profile.Status
		}
		staff := []string{f.Staff}
		roleless := f.PutMember(Member{})
		for user, expected := range map[string]identity.AccountStatus{
			f.alice: identity.Member, roleless: identity.Guest, "../../users/@me": identity.External,
			f.PutMember(Member{Roles: staff, Pending: true}): identity.Guest,
			f.PutMember(Member{Roles: staff, Guest: true}):   identity.Guest,
			f.PutMember(Member{Roles: staff, Bot: true}):     identity.Bot,
			f.PutMember(Member{Roles: staff, Left: true}):    identity.External,
		} {
			assert.Equal(t, expected, getStatus(user))
		}
		for _, input := range []string{"staff", "@Staff", " STAFF ", f.Staff, "<@&" + f.Staff + ">", "@everyone"} {
			f.settings.TeamRoles = []string{input}
			f.openApp(nil, nil)
			assert.Equal(t, identity.Member, getStatus(f.alice), input)
			assert.Equal(t, input == "@everyone", getStatus(roleless) == identity.Member, input)
		}

		f.settings.TeamRoles = []string{"Staff"}
		f.openApp(nil, nil)
		f.setRoles(roleless, f.PutRole(Role{Name: "staff"}))
		assert.Equal(t, identity.Guest, getStatus(roleless), "a duplicate role name grants no membership")
	})
}

func TestRun_ReportsStatusChangeBeforeLaterMessages(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		revoke   func(*fixture)
		expected identity.AccountStatus
	}{
		"the role is removed": {func(f *fixture) { f.setRoles(f.alice) }, identity.Guest},
		"the role is deleted": {func(f *fixture) { f.DeleteRole(f.Staff) }, identity.Guest},
		"the role is renamed": {func(f *fixture) { f.PutRole(Role{ID: f.Staff, Name: "Alumni"}) }, identity.Guest},
		"the member leaves":   {func(f *fixture) { f.ChangeMember(f.alice, func(m *Member) { m.Left = true }) }, identity.External},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				f.getAudience(f.channel)
				var failure sync.Once
				f.spy.setCommitHook(func(_ context.Context, subject any) (err error) {
					if profile, _ := subject.(identity.Profile); profile.Account == newAccount(f.alice) {
						failure.Do(func() { err = assert.AnError })
					}
					return err
				})
				c.revoke(f)
				f.waitForMessage(f.SendMessage(Message{Author: f.alice, Content: "am I still in?"}))
				assert.Contains(t, f.spy.getRecord().profiles, identity.Profile{Account: newAccount(f.alice), Name: "Alice", Status: c.expected})
			})
		})
	}
}

func TestRun_UnrelatedMemberEventsRecheckNoAudience(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		f.getAudience(f.channel)
		guest := f.PutMember(Member{Name: "Visitor"})
		f.setRoles(guest, f.Staff)
		f.ChangeMember(guest, func(m *Member) { m.Left = true })
		f.ChangeMember(f.alice, func(*Member) {})
		f.flushEvents()
		assert.Empty(t, f.spy.getRecord().rechecks)
	})
}

func TestGetAudience_RecoversFromLostEvent(t *testing.T) {
	t.Parallel()
	for name, afterStop := range map[string]func(*fixture){
		"after the cache TTL": func(f *fixture) {
			synctest.Sleep(discord.GuildCacheTTL + time.Second)
			assert.Equal(f, 1, f.spy.getRecord().connectionCount)
		},
		"after a new session": func(f *fixture) {
			f.Disconnect(4009)
			f.waitForConnection(2)
		},
		"after an undecodable event": func(f *fixture) {
			f.DispatchEvent("CHANNEL_UPDATE", []byte(`{"permission_overwrites":[{"allow":"many"}]}`))
			f.flushEvents()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.connectApp()
				f.getAudience(f.channel)
				f.SetEventLoss(true)
				eve := f.PutMember(Member{Name: "Eve"})
				f.addOverwrites(Overwrite{ID: eve, Member: true, Allow: viewPermission})
				f.SetEventLoss(false)
				afterStop(f)
				assert.Contains(t, f.getAudience(f.channel).Members, eve)
			})
		})
	}
}

func TestGetAudience_AcceptsPermissionsOver64Bits(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		admins := f.PutRole(Role{Name: "Admins"})
		eve := f.PutMember(Member{Name: "Eve", Roles: []string{admins}})
		f.connectApp()
		const administratorAndBit70 = "1180591620717411303432"
		f.DispatchEvent("GUILD_ROLE_UPDATE", fmt.Appendf(nil, `{"guild_id":%q,"role":{"id":%q,"permissions":%q}}`, f.Guild, admins, administratorAndBit70))
		f.flushEvents()
		assert.Contains(t, f.getAudience(f.channel).Members, eve)
	})
}

func TestGetAudience_AppliesEventsDuringMemberFetch(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var f *fixture
		var once sync.Once
		f = newFixture(t, Options{After: func(call *discordtest.Call) {
			if call.Route == discordtest.RouteMembers {
				once.Do(func() {
					f.ChangeMember(f.alice, func(m *Member) { m.Left = true })
					f.flushEvents()
				})
			}
		}})
		f.addMembers(2500)
		last := f.PutMember(Member{Name: "Last"})
		f.addOverwrites(Overwrite{ID: last, Member: true, Allow: viewPermission})
		f.connectApp()
		assert.ElementsMatch(t, []string{f.bob, last}, f.getAudience(f.channel).Members)
		assert.Equal(t, 3, f.GetCallCounts()[discordtest.RouteMembers])
	})
}

// addMembers adds size members who each have 3 of 200 roles. One in ten has the Staff role.
func (f *fixture) addMembers(size int) {
	random := rand.New(rand.NewPCG(1, 2))
	var roles []string
	for i := range 200 {
		roles = append(roles, f.PutRole(Role{Name: fmt.Sprint("role ", i)}))
	}
	for i := range size {
		roleIDs := []string{roles[random.IntN(200)], roles[random.IntN(200)], roles[random.IntN(200)]}
		if i%10 == 0 {
			roleIDs[0] = f.Staff
		}
		f.PutMember(Member{Name: fmt.Sprint("member", i), Roles: roleIDs})
	}
}

func BenchmarkAudience(b *testing.B) {
	for _, size := range []int{5_000, 50_000} {
		f := newFixture(b, Options{})
		f.addMembers(size)
		staff, open := f.platform.AddChannel("staff", false), f.PutChannel(Channel{Name: "general"})
		b.Run(fmt.Sprint(size, "/first fetch"), func(b *testing.B) {
			for b.Loop() {
				f.openApp(nil, nil)
				f.getAudience(f.channel)
			}
		})
		f.connectApp()
		f.getAudience(f.channel)
		for _, c := range [][2]string{{"private", f.channel}, {"staff", staff}, {"open to all", open}} {
			b.Run(fmt.Sprint(size, "/", c[0]), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f.getAudience(c[1])
				}
			})
		}
		f.stop()
	}
}
