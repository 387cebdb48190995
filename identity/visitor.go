package identity

import "slices"

// SetVisitorRooms records the rooms to which an embedding host has admitted account.
func (d *Directory) SetVisitorRooms(account Account, rooms []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(rooms) == 0 {
		delete(d.visitorRooms, account)
	} else {
		d.visitorRooms[account] = rooms
	}
}

// ListVisitorRooms returns the rooms that were last set by SetVisitorRooms.
func (d *Directory) ListVisitorRooms(account Account) []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.visitorRooms[account])
}

// IsVisitor reports whether account is admitted to room, has no role in it and is not blocked.
func (d *Directory) IsVisitor(account Account, room string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if _, exists := d.policy.Rooms[room]; !exists || !slices.Contains(d.visitorRooms[account], room) {
		return false
	}
	isBlocked := func(r *policyIndex) bool { return d.resolvePerson(r, d.resolveProfile(r, account)).Blocked }
	return d.computeMinimumRoles(d.resolveProfile(d.policy, account), room).Current == NoRole && !isBlocked(d.policy) &&
		!slices.ContainsFunc(d.peers, func(peer peerPolicy) bool { return isBlocked(peer.policyIndex) })
}
