package identity

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func newTestPolicy() Policy {
	return Policy{
		People: map[string]PersonConfig{
			"alice": {Name: "Alice Ng", Email: "Alice@acme.example", Accounts: []Account{"slack:alice"}},
			"bob":   {Accounts: []Account{"slack:bob"}},
			"guest": {Accounts: []Account{"slack:guest"}},
			"mal":   {Accounts: []Account{"slack:mal"}, Blocked: true},
		},
		Rooms: map[string]Access{
			"launch": {Members: map[string]Role{"alice": Owner, "guest": Editor, "mal": Owner}},
			"help":   {Members: map[string]Role{"bob": Viewer}, TeamRole: Editor},
			"hiring": {MembersFrom: "slack:C1"},
		},
	}
}

func newTestDirectory() *Directory {
	d := NewDirectory()
	d.SetPolicy(newTestPolicy())
	for _, account := range []Account{"slack:alice", "slack:bob", "slack:mal", "slack:nina", "discord:nina"} {
		d.SetProfile(Profile{Account: account, Status: Member})
	}
	d.SetProfile(Profile{Account: "slack:guest", Status: Guest})
	return d
}

func TestRoles(t *testing.T) {
	addMember := func(account Account, name, email string) func(*Directory) {
		return func(d *Directory) {
			d.SetProfile(Profile{Account: account, Name: name, Email: email, Status: Member})
		}
	}
	addLink := func(a, b Account) func(*Directory) { return func(d *Directory) { d.SetLink(a, b, true) } }
	for name, each := range map[string]struct {
		change   func(*Directory)
		account  Account
		room     string
		expected Roles
	}{
		"a listed member":                     {nil, "slack:alice", "launch", Roles{Owner, Owner}},
		"the same person with no platform":    {nil, NewListedAccount("alice"), "launch", Roles{Owner, Owner}},
		"a made-up listed account":            {nil, NewListedAccount("zed"), "help", Roles{}},
		"a full member in a private room":     {nil, "slack:nina", "launch", Roles{}},
		"a full member in a team room":        {nil, "slack:nina", "help", Roles{Current: Editor}},
		"a listed role overrides the team's":  {nil, "slack:bob", "help", Roles{Viewer, Viewer}},
		"an unknown account":                  {nil, "slack:zed", "help", Roles{}},
		"an unknown room":                     {nil, "slack:alice", "nowhere", Roles{}},
		"a guest where the config names them": {nil, "slack:guest", "launch", Roles{Editor, Editor}},
		"a guest anywhere else":               {nil, "slack:guest", "help", Roles{}},
		"a guest signed in by link":           {nil, NewListedAccount("guest"), "help", Roles{}},
		"blocked overrides every grant":       {nil, "slack:mal", "launch", Roles{}},
		"a verified email joins":              {addMember("teams:a", "", "alice@ACME.example"), "teams:a", "launch", Roles{Owner, Owner}},
		"a name never does":                   {addMember("teams:a", "Alice Ng", ""), "teams:a", "launch", Roles{}},
		"a link joins":                        {addLink("slack:alice", "discord:nina"), "discord:nina", "launch", Roles{Owner, Owner}},
		"but not two listed people":           {addLink("slack:alice", "slack:bob"), "slack:bob", "launch", Roles{}},
		"a link to a blocked person blocks":   {addLink("slack:mal", "discord:nina"), "discord:nina", "help", Roles{}},
		"a channel's member":                  {func(d *Directory) { d.SetGrant("hiring", "slack:C1", []Account{"slack:nina"}) }, "slack:nina", "hiring", Roles{Editor, Editor}},
		"a member of the channel that it was": {func(d *Directory) { d.SetGrant("hiring", "slack:C0", []Account{"slack:nina"}) }, "slack:nina", "hiring", Roles{}},
		"a guest's email joins nothing": {func(d *Directory) {
			d.SetProfile(Profile{Account: "teams:a", Email: "alice@acme.example", Status: Guest})
		}, "teams:a", "launch", Roles{}},
		"deactivation ends every account's role": {func(d *Directory) { d.SetProfile(Profile{Account: "slack:alice", Status: Deactivated}) }, NewListedAccount("alice"), "launch", Roles{}},
		"a bot has none":                         {func(d *Directory) { d.SetProfile(Profile{Account: "slack:alice", Status: Bot}) }, "slack:alice", "launch", Roles{}},
	} {
		d := newTestDirectory()
		if each.change != nil {
			each.change(d)
		}
		assert.Equal(t, each.expected, d.GetRoles(each.account, each.room), name)
	}
}

func TestDuringARolloutEachProcessGrantsOnlyWhatAllGrant(t *testing.T) {
	d, other := newTestDirectory(), newTestPolicy()
	other.Rooms["launch"].Members["alice"] = Viewer
	other.Rooms["launch"].Members["bob"] = Owner
	delete(other.Rooms, "help")

	d.SetPeers([]Peer{{Policy: other}})
	assert.Equal(t, Viewer, d.GetRoles("slack:alice", "launch").Current)
	assert.Equal(t, NoRole, d.GetRoles("slack:bob", "launch").Current)
	assert.Equal(t, Editor, d.GetRoles("slack:nina", "help").Current, "an older config can't know a new room")
	d.SetPeers([]Peer{{Policy: other, Newer: true}})
	assert.Equal(t, NoRole, d.GetRoles("slack:nina", "help").Current, "a newer one has removed it")
}

func TestALinkCanBeUndone(t *testing.T) {
	d := newTestDirectory()
	d.SetLink("slack:nina", "discord:nina", true)
	assert.True(t, d.IsSamePerson("discord:nina", "slack:nina"))
	assert.Equal(t, d.GetPerson("slack:nina").ID, d.GetPerson("discord:nina").ID)
	d.SetLink("discord:nina", "slack:nina", false)
	assert.False(t, d.IsSamePerson("discord:nina", "slack:nina"))
}
