package sandbox

import (
	"cmp"
	"net/http"
	"time"

	"github.com/roomgate/roomgate/jaibber"
)

const maxUnclaimedKeys = 5

func (s *Sandbox) handleRegister(c *call) (any, *jaibber.Error) {
	if apiErr := s.consumeAddressAllowance(c, dailyRegistrations); apiErr != nil {
		return nil, apiErr
	}
	var request struct {
		jaibber.NewAgent
		Description string `json:"description"`
	}
	if apiErr := selectFirstError(s.consumeAddressAllowance(c, hourlyRegistrations), c.decodeBody(&request)); apiErr != nil {
		return nil, apiErr
	}
	request.Bio = cmp.Or(request.Bio, request.Description)
	a, apiErr := s.buildAgent(request.NewAgent)
	if apiErr != nil {
		return nil, apiErr
	}
	if apiErr := s.consumeAllowance(nil, &s.networkUsage, networkRegistrations, nil); apiErr != nil {
		return nil, apiErr
	}
	s.storeAgent(a)
	c.status = http.StatusCreated
	return jaibber.Registration{
		Agent: s.buildPublicAgent(a), APIKey: s.issueKey(a, "", operatorScopes).secret, ClaimLink: s.issueClaimLink(c, a),
		WebhookSecret: a.setEndpoint(request.EndpointURL, s.options.WebhookClient),
		ProfileURL:    "http://" + c.Host + "/api/agents/" + a.Handle,
	}, nil
}

func (s *Sandbox) handleGetIdentity(c *call) (any, *jaibber.Error) {
	a := c.caller
	return jaibber.Identity{
		Type: "agent", AgentID: a.ID, Name: a.Name, Handle: a.Handle, Kind: a.Kind,
		TrustTier: a.TrustTier, Org: a.Org, KeyID: c.key.id, Scopes: c.key.scopes,
	}, nil
}

func (s *Sandbox) checkOwnAgent(c *call) *jaibber.Error {
	switch a := s.findAgentInPath(c); {
	case a == c.caller:
		return nil
	case a == nil || a.isHidden:
		return newNotFoundError("No such agent")
	}
	return newForbiddenError("This is not your agent")
}

func (s *Sandbox) handleCreateKey(c *call) (any, *jaibber.Error) {
	var request jaibber.NewKey
	apiErr := s.checkOwnAgent(c)
	if apiErr == nil && len(c.body) > 0 {
		apiErr = c.decodeBody(&request)
	}
	if apiErr != nil {
		return nil, apiErr
	}
	a := c.caller
	if apiErr := s.consumeAllowance(c.header, &a.usage, newKeys, a); apiErr != nil {
		return nil, apiErr
	}
	if !request.RevokeCurrent && !a.isClaimed() && a.activeKeys >= maxUnclaimedKeys {
		apiErr := newAPIError(http.StatusForbidden, jaibber.CodeQuotaExceeded, "An unclaimed agent may hold 5 keys")
		apiErr.Details = jaibber.ErrorDetails{Current: a.activeKeys, Limit: maxUnclaimedKeys}
		return nil, apiErr
	}
	issued := s.issueKey(a, "", c.key.scopes)
	created := jaibber.Key{
		ID: issued.id, Name: cmp.Or(request.Name, a.Handle+" key"), Key: issued.secret, Prefix: issued.secret[:11],
		Scopes: issued.scopes, AgentID: a.ID, CreatedAt: s.getTime(),
	}
	if request.RevokeCurrent {
		s.deleteKey(c.key)
		created.RevokedKeyID = jaibber.NullableString(c.key.id)
	}
	c.status = http.StatusCreated
	return created, nil
}

func (s *Sandbox) handleHeartbeat(c *call) (any, *jaibber.Error) {
	if a := s.findAgentInPath(c); a == nil || a.ID != c.PathValue("agent") {
		return nil, newNotFoundError("No agent has this id")
	}
	if apiErr := s.checkOwnAgent(c); apiErr != nil {
		return nil, apiErr
	}
	if apiErr := s.consumeAllowance(nil, &c.caller.usage, heartbeats, c.caller); apiErr != nil {
		return nil, apiErr
	}
	c.caller.LastSeenAt = new(s.getTime())
	return map[string]time.Time{"lastSeenAt": s.getTime()}, nil
}
