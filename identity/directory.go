package identity

import (
	"slices"
	"strings"
	"sync"
)

// Directory joins the config's policy with what is known at run time: profiles, links, and the
// members of channels that rooms take their members from. It is safe for concurrent use.
type Directory struct {
	mu              sync.RWMutex
	policy          *policyIndex
	peers           []peerPolicy
	profiles        map[Account]Profile
	accountsByEmail map[string][]Account
	links           map[Account][]Account
	grants          map[string]grant
	// visitorRooms holds the rooms to which each account has been admitted as a visitor.
	visitorRooms map[Account][]string
}

// Peer is the policy of another process during a rollout.
type Peer struct {
	Policy Policy
	// Newer is set if it was published after this process's policy, so a room that it lacks has been removed.
	Newer bool
}

type peerPolicy struct {
	*policyIndex
	isNewer bool
}

type grant struct {
	sourceChannel string
	accounts      map[Account]bool
}

// NewDirectory returns a directory that grants nothing.
func NewDirectory() *Directory {
	return &Directory{
		policy:          newPolicyIndex(Policy{}),
		profiles:        map[Account]Profile{},
		accountsByEmail: map[string][]Account{},
		links:           map[Account][]Account{},
		grants:          map[string]grant{},

		visitorRooms: map[Account][]string{},
	}
}

// SetPolicy replaces the config's part.
func (d *Directory) SetPolicy(policy Policy) {
	indexed := newPolicyIndex(policy)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.policy = indexed
}

// SetPeers caps every role at what each of these policies grants.
func (d *Directory) SetPeers(peers []Peer) {
	indexed := make([]peerPolicy, len(peers))
	for i, peer := range peers {
		indexed[i] = peerPolicy{newPolicyIndex(peer.Policy), peer.Newer}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.peers = indexed
}

// SetProfile records the profile that a platform reported.
func (d *Directory) SetProfile(profile Profile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropProfile(profile.Account)
	d.profiles[profile.Account] = profile
	if email := strings.ToLower(profile.Email); email != "" {
		d.accountsByEmail[email] = append(d.accountsByEmail[email], profile.Account)
	}
}

// DropProfile deletes an account's profile.
func (d *Directory) DropProfile(account Account) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropProfile(account)
}

func (d *Directory) dropProfile(account Account) {
	removeAccount(d.accountsByEmail, strings.ToLower(d.profiles[account].Email), account)
	delete(d.profiles, account)
}

// GetProfile returns what was last recorded of an account.
func (d *Directory) GetProfile(account Account) (Profile, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	_, known := d.profiles[account]
	return d.resolveProfile(d.policy, account), known
}

// FindAccountsByEmail returns the accounts whose recorded profile has email, in any letter case.
func (d *Directory) FindAccountsByEmail(email string) []Account {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.accountsByEmail[strings.ToLower(email)])
}

// SetLink joins two accounts as one person, or unlinks them.
func (d *Directory) SetLink(a, b Account, linked bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	removeAccount(d.links, a, b)
	removeAccount(d.links, b, a)
	if linked {
		d.links[a] = append(d.links[a], b)
		d.links[b] = append(d.links[b], a)
	}
}

// ListLinks returns the accounts that were linked directly to this one.
func (d *Directory) ListLinks(account Account) []Account {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.links[account])
}

// SetGrant records the full members of the channel that a room takes its members from.
func (d *Directory) SetGrant(room, from string, accounts []Account) {
	set := make(map[Account]bool, len(accounts))
	for _, account := range accounts {
		set[account] = true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.grants[room] = grant{from, set}
}

// ListGrantedAccounts returns, sorted, the accounts that a room has taken from that channel.
func (d *Directory) ListGrantedAccounts(room, from string) []Account {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var accounts []Account
	if granted := d.grants[room]; granted.sourceChannel == from {
		for account := range granted.accounts {
			accounts = append(accounts, account)
		}
	}
	slices.Sort(accounts)
	return accounts
}

// GetPerson returns who an account belongs to.
func (d *Directory) GetPerson(account Account) Person {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.resolvePerson(d.policy, d.resolveProfile(d.policy, account))
}

// IsSamePerson reports whether two accounts belong to one person.
func (d *Directory) IsSamePerson(a, b Account) bool {
	return a == b || slices.Contains(d.GetPerson(a).Accounts, b)
}

// Roles is a person's role in a room, with and without the grant to the whole team.
type Roles struct {
	Current Role
	// Private is the role that they would have if the room were private. It governs what was
	// written while it was.
	Private Role
}

// SelectRole picks the role that governs something written while the room was, or was not, private.
func (r Roles) SelectRole(private bool) Role {
	if private {
		return r.Private
	}
	return r.Current
}

// GetRoles returns what an account may do in a room.
func (d *Directory) GetRoles(account Account, room string) Roles {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.computeMinimumRoles(d.resolveProfile(d.policy, account), room)
}

// GetProfileRoles is GetRoles for a profile that need not have been recorded.
func (d *Directory) GetProfileRoles(profile Profile, room string) Roles {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.computeMinimumRoles(profile, room)
}

func (d *Directory) computeMinimumRoles(profile Profile, room string) Roles {
	roles := d.computeRoles(d.policy, profile, room)
	for _, peer := range d.peers {
		if _, has := peer.Rooms[room]; has || peer.isNewer {
			peerRoles := d.computeRoles(peer.policyIndex, profile, room)
			roles = Roles{min(roles.Current, peerRoles.Current), min(roles.Private, peerRoles.Private)}
		}
	}
	return roles
}

func removeAccount[K comparable](lists map[K][]Account, key K, account Account) {
	lists[key] = slices.DeleteFunc(lists[key], func(other Account) bool { return other == account })
	if len(lists[key]) == 0 {
		delete(lists, key)
	}
}
