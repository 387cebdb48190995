package web

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/identity"
)

// A user ID is prefixed with its sign-in source, so that neither source can impersonate the other's users.
const (
	oidcUserPrefix = "oidc/"
	hostUserPrefix = "host/"
)

const maxClaimBytes = 255

func parseUser(value string) (string, error) {
	user := strings.TrimSpace(value)
	if !strings.HasPrefix(user, oidcUserPrefix) && !strings.HasPrefix(user, hostUserPrefix) {
		return "", fmt.Errorf("%q is not a web account: write oidc/SUBJECT or host/SUBJECT", value)
	}
	return user, nil
}

// claims are the latest claims of an OIDC provider or a host token about a user. They are stored
// unmodified, and the active config determines which are trusted.
type claims struct {
	Name  string `json:"name,omitempty"`
	Email string `json:"email,omitempty"`
	// EmailVerified is a boolean, or from some providers a string.
	EmailVerified any      `json:"email_verified,omitempty"`
	Groups        []string `json:"groups,omitempty"`
	Member        bool     `json:"member,omitempty"`
}

func (c claims) getVerifiedEmail() string {
	if c.EmailVerified == true || c.EmailVerified == "true" {
		return c.Email
	}
	return ""
}

// GetProfile returns the profile derived from the claims of user's last sign-in.
func (a *App) GetProfile(ctx context.Context, user string) (identity.Profile, error) {
	var userClaims claims
	if found, err := a.loadJSON(ctx, a.formatValueKey("profile", user), &userClaims); err != nil || !found {
		return identity.Profile{Account: identity.NewAccount(a.env.Name, user)}, err
	}
	return a.buildProfile(user, userClaims), nil
}

func (a *App) buildProfile(user string, userClaims claims) identity.Profile {
	profile := identity.Profile{Account: identity.NewAccount(a.env.Name, user), Name: cmp.Or(userClaims.Name, user)}
	var member bool
	switch oidc, host := a.settings.OIDC, a.settings.HostTokens; {
	case strings.HasPrefix(user, oidcUserPrefix) && oidc != nil:
		profile.Email = userClaims.getVerifiedEmail()
		member = oidc.isTeamMember(userClaims)
	case strings.HasPrefix(user, hostUserPrefix) && host != nil:
		if host.TrustEmail {
			profile.Email = userClaims.getVerifiedEmail()
		}
		member = host.TrustMember && userClaims.Member
	default:
		return profile
	}
	profile.Status = identity.Guest
	if member {
		profile.Status = identity.Member
	}
	return profile
}

func (o *OIDC) isTeamMember(userClaims claims) bool {
	email := strings.ToLower(userClaims.getVerifiedEmail())
	isAtDomain := func(domain string) bool {
		return strings.HasSuffix(email, "@"+strings.ToLower(strings.TrimPrefix(strings.TrimSpace(domain), "@")))
	}
	isInGroup := func(group string) bool { return slices.Contains(userClaims.Groups, group) }
	return o.TeamEveryone || slices.ContainsFunc(o.TeamDomains, isAtDomain) || slices.ContainsFunc(o.TeamGroups, isInGroup)
}

// saveProfile validates and stores userClaims, and updates the profile in the engine.
func (a *App) saveProfile(ctx context.Context, source, subject string, userClaims claims) (identity.Account, error) {
	isInvalid := func(claim string) bool { return len(claim) > maxClaimBytes || strings.ContainsRune(claim, 0) }
	if subject == "" || isInvalid(subject) || isInvalid(userClaims.Name) || isInvalid(userClaims.Email) {
		return "", newSignInError("That sign-in can't be used: the subject is missing, or a claim is longer than 255 bytes or holds a NUL.")
	}
	user := source + subject
	if err := a.saveJSON(ctx, a.formatValueKey("profile", user), 0, userClaims); err != nil {
		return "", err
	}
	profile := a.buildProfile(user, userClaims)
	return profile.Account, a.env.Engine.UpdateProfile(ctx, profile)
}
