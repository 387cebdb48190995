package identity

import (
	"cmp"
	"slices"
	"strings"
)

// policyIndex is a policy indexed by account and email.
type policyIndex struct {
	Policy
	personIDsByAccount map[Account]string
	personIDsByEmail   map[string]string
}

func newPolicyIndex(policy Policy) *policyIndex {
	r := &policyIndex{Policy: policy, personIDsByAccount: map[Account]string{}, personIDsByEmail: map[string]string{}}
	for id, listed := range policy.People {
		r.personIDsByAccount[NewListedAccount(id)] = id
		for _, account := range listed.Accounts {
			r.personIDsByAccount[account] = id
		}
		if listed.Email != "" {
			r.personIDsByEmail[strings.ToLower(listed.Email)] = id
		}
	}
	return r
}

// findPersonID returns the config's person for a profile. A guest's email joins nothing, since only
// naming the account itself admits a guest.
func (r *policyIndex) findPersonID(profile Profile) string {
	if id, isListed := r.personIDsByAccount[profile.Account]; isListed {
		return id
	}
	if profile.Email != "" && (profile.Status == Member || profile.Status == Deactivated) {
		return r.personIDsByEmail[strings.ToLower(profile.Email)]
	}
	return ""
}

// IsListed reports whether the person is one whom the config names.
func (p Person) IsListed() bool { return !strings.Contains(p.ID, ":") }

// resolveProfile returns the recorded profile. A listed account has none: it is a full member unless the
// platforms report none of its person's accounts as a member.
func (d *Directory) resolveProfile(r *policyIndex, account Account) Profile {
	id, isListed := r.personIDsByAccount[account]
	if account.App() != listedApp || !isListed {
		profile := d.profiles[account]
		profile.Account = account
		return profile
	}
	status := Member
	for _, other := range r.People[id].Accounts {
		if known, ok := d.profiles[other]; ok {
			if known.Status == Member {
				return Profile{Account: account, Status: Member}
			}
			status = Guest
		}
	}
	return Profile{Account: account, Status: status}
}

func (d *Directory) resolvePerson(r *policyIndex, profile Profile) Person {
	accounts, id, hasConflict := d.collectAccounts(r, profile, true)
	if hasConflict {
		// The config says that these are different people, which takes precedence over a link.
		accounts, id, _ = d.collectAccounts(r, profile, false)
	}
	listed := r.People[id]
	person := Person{
		ID:       cmp.Or(id, string(slices.Min(accounts))),
		Name:     cmp.Or(listed.Name, profile.Name),
		Accounts: accounts,
		Blocked:  listed.Blocked || hasConflict && d.isLinkedToBlockedPerson(r, profile.Account) || profile.Status == Deactivated,
	}
	for _, account := range accounts[1:] {
		person.Name = cmp.Or(person.Name, d.profiles[account].Name)
		person.Blocked = person.Blocked || d.profiles[account].Status == Deactivated
	}
	person.Name = cmp.Or(person.Name, id, profile.Account.User())
	return person
}

// isLinkedToBlockedPerson reports whether an unlisted account is linked to a blocked person, so that a second link can't remove the block.
func (d *Directory) isLinkedToBlockedPerson(r *policyIndex, account Account) bool {
	_, isListed := r.personIDsByAccount[account]
	return !isListed && slices.ContainsFunc(d.links[account], func(other Account) bool {
		return r.People[r.personIDsByAccount[other]].Blocked
	})
}

// collectAccounts collects the accounts that are joined to a profile's, which comes first.
func (d *Directory) collectAccounts(r *policyIndex, profile Profile, followLinks bool) (accounts []Account, id string, hasConflict bool) {
	accounts = []Account{profile.Account}
	addAccounts := func(more ...Account) {
		for _, account := range more {
			if !slices.Contains(accounts, account) {
				accounts = append(accounts, account)
			}
		}
	}
	for i := 0; i < len(accounts); i++ { //nolint:intrange // The list grows as it is read.
		if i > 0 {
			profile = d.profiles[accounts[i]]
			profile.Account = accounts[i]
		}
		if followLinks {
			addAccounts(d.links[accounts[i]]...)
		}
		found := r.findPersonID(profile)
		if found == "" || found == id {
			continue
		}
		if id != "" {
			return accounts, id, true
		}
		id = found
		addAccounts(NewListedAccount(id))
		addAccounts(r.People[id].Accounts...)
		for _, account := range d.accountsByEmail[strings.ToLower(r.People[id].Email)] {
			if r.findPersonID(d.profiles[account]) == id {
				addAccounts(account)
			}
		}
	}
	return accounts, id, false
}

func (d *Directory) computeRoles(r *policyIndex, profile Profile, room string) Roles {
	access, exists := r.Rooms[room]
	person := d.resolvePerson(r, profile)
	if !exists || person.Blocked || profile.Status == Bot {
		return Roles{}
	}
	role, member := access.Members[person.ID]
	if profile.Status != Member {
		if _, isListed := r.personIDsByAccount[profile.Account]; !isListed {
			return Roles{}
		}
		return Roles{role, role}
	}
	if member {
		return Roles{role, role}
	}
	if granted := d.grants[room]; access.MembersFrom != "" && granted.sourceChannel == access.MembersFrom {
		if slices.ContainsFunc(person.Accounts, func(account Account) bool { return granted.accounts[account] }) {
			role = Editor
		}
	}
	return Roles{max(role, access.TeamRole), role}
}
