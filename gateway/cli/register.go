package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/jaibber"
)

// registerRoomAgent registers an unlisted agent with an empty allowlist. Replies still arrive, because Jaibber
// always delivers to a thread's creator.
func registerRoomAgent(ctx context.Context, jaibberURL string) (jaibber.Registration, error) {
	ctx, cancel := context.WithTimeout(ctx, 4*chat.CallTimeout)
	defer cancel()
	baseURL := strings.TrimSuffix(strings.TrimRight(jaibberURL, "/"), "/api")
	anonymousClient := jaibber.NewClient(baseURL, "", nil)
	defer anonymousClient.Close()
	// Jaibber lists every new agent until the update below, so the name does not identify the team.
	registration, err := anonymousClient.RegisterAgent(ctx, jaibber.NewAgent{
		Name: "Room agent " + strings.ToLower(rand.Text()[:8]), ContactPolicy: "allowlist",
		Bio: "Forwards a team's requests from its chat. It reads only the threads that it opens.",
	})
	if jaibber.HasCode(err, jaibber.CodeRateLimited) {
		return registration, errors.New("nothing was written, as Jaibber's registration rate limit was reached: try later, or omit --register")
	} else if err != nil {
		return registration, fmt.Errorf("nothing was written, as registering failed: %w: try again, or omit --register and fill in the key later", err)
	}
	client := jaibber.NewClient(baseURL, registration.APIKey, nil)
	defer client.Close()
	if _, err := client.UpdateProfile(ctx, registration.Agent.ID, jaibber.ProfileChange{Discoverable: new(false)}); err != nil {
		return registration, fmt.Errorf("nothing was written, as the new agent could not be removed from Jaibber's directory: %w: run init again", err)
	}
	return registration, nil
}
