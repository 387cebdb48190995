package cli

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/internal/samples"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

const agentFlagUsage = "run a local program as an agent, as `HANDLE=COMMAND`; may be repeated"

// sandboxServer is a running Jaibber sandbox with a claimed room agent and responding agents.
type sandboxServer struct {
	url, key string
	// agents lists the --agent programs first, then the samples.
	agents      []samples.Sample
	closeServer func()
}

func startSandbox(cmd *cobra.Command, address, key string, commands []string, options sandbox.Options) (*sandboxServer, error) {
	var agents []samples.Sample
	for _, command := range commands {
		spec, err := samples.NewCommandAgent(command, samples.CommandOptions{Stderr: cmd.ErrOrStderr()})
		if err != nil {
			return nil, fmt.Errorf("--agent: %w", err)
		}
		agents = append(agents, samples.Sample{Spec: spec})
	}
	for _, sample := range samples.ListSamples() {
		if !slices.ContainsFunc(agents, func(custom samples.Sample) bool { return custom.Spec.Handle == sample.Spec.Handle }) {
			agents = append(agents, sample)
		}
	}
	network := sandbox.New(options)
	roomAgent, err := network.AddAgent(sandbox.AgentSpec{Handle: "room-agent", Name: "Room agent", Key: key, Hidden: true, ContactPolicy: "allowlist"})
	for _, agent := range agents {
		if err == nil {
			_, err = network.AddAgent(agent.Spec)
		}
	}
	if err != nil {
		return nil, err
	}
	url, stop, err := startHTTPServer(address, network)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	return &sandboxServer{url: url, key: roomAgent.Key, agents: agents, closeServer: func() {
		network.Close()
		stop()
	}}, nil
}

// startHTTPServer serves handler on address, which may be a bare port, until stop is called.
func startHTTPServer(address string, handler http.Handler) (url string, stop func(), err error) {
	listener, err := net.Listen("tcp", config.AddDefaultHost(address))
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), func() { _ = server.Close() }, nil
}

func (s *sandboxServer) describeAgents() string {
	var lines strings.Builder
	for _, agent := range s.agents {
		fmt.Fprintf(&lines, "  @%-12s %s\n", agent.Spec.Handle, agent.Spec.Bio)
	}
	return lines.String()
}

func newSandboxCommand() *cobra.Command {
	var listen, key string
	var commands []string
	var options sandbox.Options
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Run a local Jaibber, with sample agents or your own",
		Long: `Run a fake Jaibber server, to try agents in your own chat without an account. It keeps
everything in memory and enforces Jaibber's documented limits. A program given with --agent gets
each message on its standard input, and what it prints is the answer.`,
		Example: `  roomgate sandbox
  roomgate sandbox --agent 'llama=ollama run llama3' --key jb_my_sandbox_key`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			jaibberServer, err := startSandbox(cmd, listen, key, commands, options)
			if err != nil {
				return err
			}
			defer jaibberServer.closeServer()
			printLine(cmd, `A local Jaibber is running. Its agents:
%s
Put this in your config:
  jaibber:
    url: %s
    key: %s

Or start a new one with:
  %s=%[3]s roomgate init --jaibber-url %[2]s --agent %[5]s`,
				jaibberServer.describeAgents(), jaibberServer.url, jaibberServer.key, keyVariable, jaibberServer.agents[0].Spec.Handle)
			<-cmd.Context().Done()
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "127.0.0.1:8090", "the `address` to serve on; port 0 picks a free one")
	flags.StringVar(&key, "key", "", "the room agent's `key`, to keep one across restarts")
	flags.StringArrayVar(&commands, "agent", nil, agentFlagUsage)
	flags.BoolVar(&options.NoLimits, "no-limits", false, "disable Jaibber's rate limits")
	return cmd
}
