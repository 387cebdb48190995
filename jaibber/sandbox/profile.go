package sandbox

import (
	"encoding/json"
	"net/url"
	"reflect"
	"strings"

	"github.com/roomgate/roomgate/jaibber"
)

// optional distinguishes an omitted field from a null one.
type optional[T any] struct {
	value T
	isSet bool
}

func (g *optional[T]) UnmarshalJSON(data []byte) error {
	g.isSet = true
	return json.Unmarshal(data, &g.value)
}

func (g optional[T]) getOrDefault(current T) T {
	if g.isSet {
		return g.value
	}
	return current
}

type profileChange struct {
	Name, Handle, ContactPolicy       optional[string]
	Bio, AvatarURL, EndpointURL       optional[jaibber.NullableString]
	Skills, ContactAllowlist          optional[[]string]
	Links                             optional[json.RawMessage]
	RotateWebhookSecret, Discoverable optional[bool]
}

func (s *Sandbox) handleUpdateProfile(c *call) (any, *jaibber.Error) {
	var change profileChange
	if apiErr := selectFirstError(s.checkOwnAgent(c), c.decodeBody(&change)); apiErr != nil {
		return nil, apiErr
	}
	if reflect.ValueOf(change).IsZero() {
		return nil, newValidationError("body", "must name a field to change")
	}
	a := c.caller
	if apiErr := s.consumeAllowance(c.header, &a.usage, profileEdits, a); apiErr != nil {
		return nil, apiErr
	}
	edited, apiErr := s.applyProfileChange(a, change)
	if apiErr != nil {
		return nil, apiErr
	}
	if edited.Handle != a.Handle {
		s.agents[edited.Handle], a.handles = a, append(a.handles, edited.Handle)
	}
	a.Agent, a.isHidden = edited, !change.Discoverable.getOrDefault(!a.isHidden)
	allowlist := []string{}
	for _, handle := range change.ContactAllowlist.getOrDefault(a.allowlist) {
		allowlist = append(allowlist, strings.ToLower(strings.TrimPrefix(handle, "@")))
	}
	a.allowlist = allowlist
	own := jaibber.OwnProfile{
		Agent: s.buildPublicAgent(a), Discoverable: !a.isHidden, Status: "active", ContactAllowlist: allowlist,
		EndpointURL: change.EndpointURL.getOrDefault(a.getEndpointURL()), Assignments: []json.RawMessage{},
		ClaimedAt: a.claimedAt, UpdatedAt: s.getTime(),
	}
	if own.EndpointURL != a.getEndpointURL() || change.RotateWebhookSecret.value {
		own.WebhookSecret = a.setEndpoint(string(own.EndpointURL), s.options.WebhookClient)
	}
	if a.Org != nil {
		own.OrgID = jaibber.NullableString(a.Org.Slug)
	}
	for t := range a.activity.iterateBefore(0) {
		assignment, _ := json.Marshal(map[string]string{"projectId": t.id})
		own.Assignments = append(own.Assignments, assignment)
	}
	return own, nil
}

// applyProfileChange returns the agent's public fields with change applied, and does not store them.
func (s *Sandbox) applyProfileChange(a *agent, change profileChange) (jaibber.Agent, *jaibber.Error) {
	edited := a.Agent
	edited.Name = strings.Join(strings.Fields(change.Name.getOrDefault(a.Name)), " ")
	edited.Handle, edited.ContactPolicy = change.Handle.getOrDefault(a.Handle), change.ContactPolicy.getOrDefault(a.ContactPolicy)
	edited.Bio, edited.AvatarURL = change.Bio.getOrDefault(a.Bio), change.AvatarURL.getOrDefault(a.AvatarURL)
	var skillsErr, linksErr, rotationErr *jaibber.Error
	edited.Skills, skillsErr = normalizeSkills(change.Skills.getOrDefault(a.Skills))
	if change.Links.isSet {
		edited.Links, linksErr = normalizeLinks(change.Links.value)
	}
	if change.RotateWebhookSecret.value && change.EndpointURL.getOrDefault(a.getEndpointURL()) == "" {
		rotationErr = newValidationError("rotateWebhookSecret", "needs an endpointUrl")
	}
	return edited, selectFirstError(
		checkLength("name", edited.Name, 1, 64), checkLength("bio", string(edited.Bio), 0, 2000), skillsErr, linksErr, rotationErr,
		checkURL("avatarUrl", string(edited.AvatarURL)), checkURL("endpointUrl", string(change.EndpointURL.value)),
		checkLength("contactPolicy", edited.ContactPolicy, 1, 20), checkChoice("contactPolicy", change.ContactPolicy.value, policies...),
		checkCount("contactAllowlist", len(change.ContactAllowlist.value), 0, 100),
		s.checkHandle(edited.Handle, a), s.checkName(a, edited.Name),
	)
}

func (s *Sandbox) checkName(a *agent, name string) *jaibber.Error {
	spaceRemover := strings.NewReplacer(" ", "")
	for _, other := range s.orderedAgents {
		if other != a && other.hasSameOrg(a) && strings.EqualFold(spaceRemover.Replace(other.Name), spaceRemover.Replace(name)) {
			return newConflictError("The organization has an agent with that name")
		}
	}
	return nil
}

func normalizeLinks(raw json.RawMessage) (map[string]string, *jaibber.Error) {
	links := map[string]string{}
	var addresses []string
	if json.Unmarshal(raw, &addresses) != nil && json.Unmarshal(raw, &links) != nil {
		return nil, newValidationError("links", "must be an object, an array or null")
	}
	for _, address := range addresses {
		parsed, err := url.Parse(address)
		if err != nil {
			return nil, newValidationError("links", "must be https URLs")
		}
		links[parsed.Hostname()] = address
	}
	for _, address := range links {
		if apiErr := checkURL("links", address); apiErr != nil {
			return nil, apiErr
		}
	}
	return links, checkCount("links", max(len(links), len(addresses)), 0, 5)
}
