package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

var demoPeople = []struct{ role, name string }{{"owner", "Olivia Owner"}, {"editor", "Eddie Editor"}, {"viewer", "Vera Viewer"}}

func (p *program) newDemoCommand() *cobra.Command {
	var listen string
	var commands []string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try Roomgate in a browser, with no account, config or network",
		Long: `Run the real gateway against a local Jaibber with sample agents, and print a sign-in link for an
owner, an editor and a viewer. Nothing is kept when it ends.`,
		Example: "  roomgate demo\n  roomgate demo --agent 'llama=ollama run llama3' --listen 127.0.0.1:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			jaibberServer, err := startSandbox(cmd, "127.0.0.1:0", "", commands, sandbox.Options{NoLimits: true})
			if err != nil {
				return err
			}
			defer jaibberServer.closeServer()
			directory, err := os.MkdirTemp("", "roomgate-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(directory)
			cfg, err := p.buildDemoConfig(directory, listen, jaibberServer)
			if err != nil {
				return err
			}
			g, err := gateway.Start(cmd.Context(), cfg, gateway.Options{Log: cmd.ErrOrStderr()})
			if err != nil {
				return err
			}
			if err = printDemoLinks(cmd, g, jaibberServer); err == nil {
				err = waitForShutdown(cmd.Context(), g)
			}
			return errors.Join(err, g.Close())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "the `address` of the page; port 0 picks a free one")
	cmd.Flags().StringArrayVar(&commands, "agent", nil, agentFlagUsage)
	return cmd
}

func (p *program) buildDemoConfig(directory, listen string, jaibberServer *sandboxServer) (*config.Config, error) {
	type mapping = map[string]any
	people, members := mapping{}, mapping{}
	for _, person := range demoPeople {
		people[person.role], members[person.role] = mapping{"name": person.name}, person.role
	}
	escapeVariables := strings.NewReplacer("${", "$${").Replace
	var agents, suggestions []mapping
	for _, agent := range jaibberServer.agents {
		handle := agent.Spec.Handle
		agents = append(agents, mapping{"handle": handle, "held": agent.Held, "about": escapeVariables(agent.Spec.Bio)})
		request := "@" + handle + " " + strings.TrimSpace(strings.TrimPrefix(agent.ExampleRequest, "@"+handle))
		if agent.ExampleRequest == "" {
			request += "Hello! What can you do?"
		}
		suggestions = append(suggestions, mapping{"label": "Try @" + handle, "text": escapeVariables(request)})
	}
	file, err := yaml.Marshal(mapping{
		"team": "Roomgate demo", "listen": listen, "log": mapping{"level": "warn"},
		"jaibber":  mapping{"url": jaibberServer.url, "key": jaibberServer.key},
		"surfaces": mapping{"web": mapping{"link_lifetime": "12h", "suggestions": suggestions}},
		"people":   people,
		"rooms":    mapping{"demo": mapping{"members": members, "agents": agents, "channels": "web"}},
	})
	if err != nil {
		return nil, err
	}
	cfg, err := config.Source{Path: filepath.Join(directory, "demo.yaml"), YAML: file}.Parse(p.kinds)
	// Only a flag can cause an error, so the generated file's name and line are omitted.
	if validationErrors, ok := errors.AsType[config.ValidationErrors](err); ok {
		return nil, fmt.Errorf("%s: %s", validationErrors[0].Message, validationErrors[0].Hint)
	}
	return cfg, err
}

func printDemoLinks(cmd *cobra.Command, g *gateway.Gateway, jaibberServer *sandboxServer) error {
	var links strings.Builder
	for _, person := range demoPeople {
		link, err := g.CreateSignInLink(cmd.Context(), identity.NewListedAccount(person.role))
		if err != nil {
			return err
		}
		fmt.Fprintf(&links, "  %-7s %s\n", person.role, link)
	}
	printLine(cmd, `Roomgate is running. Open each link in a tab of its own; a link works once.
%s
The room's agents:
%s
Start as the editor, with a suggestion on the page. Ctrl-C ends the demo and removes its data.`, links.String(), jaibberServer.describeAgents())
	return nil
}
