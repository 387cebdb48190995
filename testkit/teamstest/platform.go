package teamstest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var _ surfacetest.Platform = (*Server)(nil)

// GetKind implements [surfacetest.Platform].
func (s *Server) GetKind() surfaces.Kind { return teams.Kind }

// GetSettings implements [surfacetest.Platform]. Every URL in the result points to s.
func (s *Server) GetSettings() map[string]any {
	return object{
		"app_id": AppID, "app_secret": AppSecret, "tenant_id": TenantID,
		"service_url": s.URL + "/teams/", "login_url": s.URL + "/login/", "keys_url": s.URL + "/keys", "graph_url": s.URL + "/graph/",
	}
}

// GetCapabilities implements [surfacetest.Platform].
func (s *Server) GetCapabilities() surfacetest.Capabilities {
	return surfacetest.Capabilities{
		Audience: true, Direct: true, CloseDirect: true, History: true,
		AccountStatuses: []identity.AccountStatus{identity.Guest, identity.External, identity.Bot},
		Faults:          []surfacetest.Fault{surfacetest.AcceptThenDrop, surfacetest.RejectContent, surfacetest.Throttle},
	}
}

// ConnectGateway implements [surfacetest.Platform]: it sets the bot's messaging endpoint.
func (s *Server) ConnectGateway(gateway surfacetest.Gateway) {
	s.sender.endpoint.Store(&messagingEndpoint{
		url:    gateway.URL + "/" + gateway.App + "/messages",
		client: &http.Client{Transport: cmp.Or[http.RoundTripper](gateway.Transport, s.sender.networkTransport), Timeout: responseTimeout},
	})
}

// SendMessage implements [surfacetest.Platform]. It blocks only while maxInFlight activities are pending.
func (s *Server) SendMessage(ctx context.Context, input surfacetest.UserMessage) (string, error) {
	activity, isDelivered, err := s.addUserMessage(input)
	if err != nil {
		return "", err
	}
	if isDelivered && !input.Missed {
		err = s.sender.enqueueActivity(ctx, activity.Conversation.ID, activity.EncodeJSON())
	}
	return activity.ID, err
}

// PressButton implements [surfacetest.Platform].
func (s *Server) PressButton(ctx context.Context, userID string, card surfacetest.Message, button surfacetest.Button) error {
	activity, err := s.NewPressActivity(userID, card, button, false)
	if err != nil {
		return err
	}
	return s.sender.enqueueActivity(ctx, activity.Conversation.ID, activity.EncodeJSON())
}

// JoinChannel implements [surfacetest.Platform]. Joining a standard channel adds the user to its team.
func (s *Server) JoinChannel(channelID, userID string) error {
	return s.changeMembership(channelID, userID, true)
}

// LeaveChannel implements [surfacetest.Platform].
func (s *Server) LeaveChannel(channelID, userID string) error {
	return s.changeMembership(channelID, userID, false)
}

func (s *Server) changeMembership(channelID, userID string, isJoining bool) error {
	s.mu.Lock()
	actor, conversation, err := s.findParticipants(userID, channelID)
	if err != nil || conversation.team == nil {
		s.mu.Unlock()
		return errors.Join(fmt.Errorf("cannot change the membership of userID %q in channelID %q", userID, channelID), err)
	}
	event := s.newActivity("conversationUpdate", actor, conversation, "")
	event.ID, event.ChannelData.EventType = "f:"+s.newGUID(), "channelMember"
	if conversation.kind == Standard {
		event.Conversation.ID, event.ChannelData.Channel, event.ChannelData.EventType = conversation.team.id, Reference{}, "teamMember"
	}
	if isJoining {
		conversation.addMember(actor)
		event.MembersAdded, event.ChannelData.EventType = []Account{actor.getAccount()}, event.ChannelData.EventType+"Added"
	} else {
		conversation.removeMember(actor)
		event.MembersRemoved, event.ChannelData.EventType = []Account{actor.getAccount()}, event.ChannelData.EventType+"Removed"
	}
	s.mu.Unlock()
	return s.sender.enqueueActivity(s.sender.ctx, event.Conversation.ID, event.EncodeJSON())
}

// DeactivateUser implements [surfacetest.Platform]. It removes the user from every team's roster and
// sends no event. Their 1:1 chat still lists them.
func (s *Server) DeactivateUser(userID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	deactivated, _, err := s.findParticipants(userID, "")
	if err != nil {
		return err
	}
	deactivated.isDeactivated = true
	for _, conversation := range s.channels {
		conversation.removeMember(deactivated)
	}
	return nil
}
