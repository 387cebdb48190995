package teams

import (
	"cmp"
	"context"
	"strings"

	"github.com/roomgate/roomgate/identity"
)

// member is one roster entry. The object id is in AadObjectID or ObjectID, depending on the endpoint.
type member struct {
	ID, Name, Email             string
	AadObjectID, ObjectID       string
	UserPrincipalName, UserRole string
	TenantID                    string
	// rosterID is the conversation in which findMemberInRosters found the member.
	rosterID string
}

func (m member) getUserID() string {
	return cmp.Or(strings.ToLower(cmp.Or(m.AadObjectID, m.ObjectID)), m.ID)
}

func (a *app) buildProfile(m member) identity.Profile {
	profile := identity.Profile{Account: identity.NewAccount(a.env.Name, m.getUserID()), Name: m.Name}
	switch {
	case strings.HasPrefix(m.ID, botPrefix):
		profile.Status = identity.Bot
	case m.getUserID() == m.ID || !strings.EqualFold(m.TenantID, a.settings.TenantID):
		profile.Status = identity.External
	case strings.EqualFold(m.UserRole, "guest") || strings.Contains(strings.ToUpper(m.UserPrincipalName), "#EXT#"):
		profile.Status = identity.Guest
	case strings.EqualFold(m.UserRole, "user"):
		profile.Status = identity.Member
		// Entra verifies the domain of a user principal name, but does not verify the mail attribute.
		profile.Email = strings.ToLower(m.UserPrincipalName)
	}
	return profile
}

// GetProfile implements [chat.Surface].
func (a *app) GetProfile(ctx context.Context, user string) (identity.Profile, error) {
	unknownProfile := identity.Profile{Account: identity.NewAccount(a.env.Name, user)}
	if strings.HasPrefix(user, botPrefix) {
		unknownProfile.Status = identity.Bot
		return unknownProfile, nil
	}
	found, ok, err := a.findMember(ctx, user)
	if !ok {
		return unknownProfile, err
	}
	if found.getUserID() != user {
		// user is the "29:" id from an activity without an object id. Store the mapping for their next activity.
		_, err := a.references.objectIDs.setValue(ctx, found.ID, found.getUserID())
		return unknownProfile, err
	}
	return a.buildProfile(found), nil
}

// findMember searches the roster that last listed user, then every team that has the app. The Connector returns a
// profile only for a member of a conversation.
func (a *app) findMember(ctx context.Context, user string) (member, bool, error) {
	storedContact, err := a.references.contacts.getValue(ctx, user)
	if err != nil {
		return member{}, false, err
	}
	if found, ok, err := a.findMemberInRosters(ctx, user, storedContact, cmp.Or(storedContact.RosterID, storedContact.ChatID)); ok || err != nil {
		return found, ok, err
	}
	teams, err := a.references.teams.listKeys(ctx)
	if err != nil {
		return member{}, false, err
	}
	found, ok, err := a.findMemberInRosters(ctx, user, storedContact, teams...)
	if !ok && err == nil {
		err = a.references.updateContact(ctx, user, func(stored *contact) { stored.IsRemoved = stored.requiresRoster() })
	}
	return found, ok, err
}

func (a *app) findMemberInRosters(ctx context.Context, user string, storedContact contact, conversations ...string) (member, bool, error) {
	for _, id := range conversations {
		if id == "" {
			continue
		}
		found := member{rosterID: id}
		err := a.connector.readResource(ctx, "conversations/"+escapePathSegment(id)+"/members/"+escapePathSegment(cmp.Or(storedContact.ID, user)), &found)
		if isAbsent(err) {
			continue
		}
		if err == nil {
			err = a.references.updateContact(ctx, user, func(stored *contact) { stored.ID, stored.RosterID, stored.IsRemoved = found.ID, id, false })
		}
		return found, err == nil, err
	}
	return member{}, false, nil
}
