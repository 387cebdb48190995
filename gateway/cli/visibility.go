package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/gateway"
)

// chooseVisibility opens the first room to the team only if its channel is known to be public. It leaves
// visibility empty if neither the platform nor the user provides it.
func (in *initializer) chooseVisibility(prompter *prompter) error {
	if in.visibility != "" {
		return nil
	}
	if in.app == "web" {
		in.visibility = "team"
		return nil
	}
	visibility, err := in.fetchChannelVisibility()
	if err != nil {
		in.cmd.PrintErrln("Could not read the channel's visibility: " + replaceControlCharacters(err.Error()))
	}
	switch visibility {
	case chat.VisibilityTeam:
		in.visibility = "team"
	case chat.VisibilityMembers:
		in.visibility = "private"
	default:
		isPublic, err := prompter.promptConfirmation("Is the room's channel public, so that everyone in your team can read it?")
		if isPublic {
			in.visibility = "team"
		}
		return err
	}
	return nil
}

// fetchChannelVisibility returns VisibilityUnknown and no error if the channel or a credential is empty.
func (in *initializer) fetchChannelVisibility() (chat.Visibility, error) {
	directory, err := os.MkdirTemp("", "roomgate-init-")
	if err != nil {
		return chat.VisibilityUnknown, err
	}
	defer os.RemoveAll(directory)
	// Jaibber is not called, so its values may be empty.
	template := in.configTemplate
	template.key.value, template.agent.value = "unused", "unused"
	cfg, err := config.Source{Path: filepath.Join(directory, "roomgate.yaml"), YAML: template.formatYAML(), DotEnv: template.formatDotEnv()}.Parse(in.kinds)
	if err != nil {
		return chat.VisibilityUnknown, nil //nolint:nilerr // Only empty variables remain; printNextSteps lists them.
	}
	ctx, cancel := context.WithTimeout(in.cmd.Context(), chat.CallTimeout)
	defer cancel()
	g, err := gateway.Open(ctx, cfg, gateway.Options{Log: io.Discard})
	if err != nil {
		return chat.VisibilityUnknown, err
	}
	defer g.Close()
	return g.GetChannelVisibility(ctx, cfg.Rooms[0].Surfaces[0])
}
