// Package cli is the roomgate command. A main that calls [Main] with its own kinds of app gets
// every subcommand, with those kinds selectable in the config.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/surfaces"
)

// Main runs the command line with the built-in kinds of app and the extra ones, and exits.
func Main(extra ...surfaces.Kind) {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second Ctrl-C terminates the process immediately. A second SIGTERM does not, because `timeout` sends
	// it twice.
	context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })
	if err := NewRootCommand(extra...).ExecuteContext(ctx); errors.Is(err, errNeedsAttention) {
		os.Exit(2)
	} else if err != nil {
		os.Exit(1)
	}
}

// program holds the state that all subcommands share.
type program struct {
	kinds []surfaces.Kind
	path  string
}

// NewRootCommand returns the root command, for a main that adds subcommands or runs it itself.
func NewRootCommand(extra ...surfaces.Kind) *cobra.Command {
	p := &program{kinds: gateway.ListKinds(extra...)}
	root := &cobra.Command{
		Use:   "roomgate",
		Short: "Work with AI agents from Slack, Discord, Teams and the web",
		Example: `  roomgate demo      # try it, with no account or config
  roomgate init      # write roomgate.yaml and .env
  roomgate doctor    # check them against each service
  roomgate serve`,
		Version:      gateway.GetVersion(),
		SilenceUsage: true,
	}
	root.SetErrPrefix("roomgate:")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
	})
	root.PersistentFlags().StringVarP(&p.path, "config", "c", cmp.Or(os.Getenv("ROOMGATE_CONFIG"), "roomgate.yaml"), "the config `file`, also set by ROOMGATE_CONFIG")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	addGroup := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	addGroup("Try", p.newDemoCommand(), newSandboxCommand())
	addGroup("Set up", p.newInitCommand(), p.newManifestCommand(), p.newCheckCommand(), p.newDoctorCommand(), p.newSchemaCommand())
	addGroup("Run", p.newServeCommand(), p.newLoginCommand(), p.newStatusCommand(), p.newRetryCommand(), p.newAuditCommand(), p.newForgetCommand(), p.newBackupCommand())
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  roomgate version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			printLine(cmd, "roomgate %s %s %s/%s", gateway.GetVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	})
	return root
}

func (p *program) loadConfig() (*config.Config, error) {
	cfg, err := config.Load(p.path, p.kinds)
	return cfg, prependErrorCount(err)
}

// prependErrorCount adds a summary line to validation errors, so that each error starts on a new line.
func prependErrorCount(err error) error {
	if validationErrors, ok := errors.AsType[config.ValidationErrors](err); ok {
		return fmt.Errorf("the config has %s\n%w", formatCount(len(validationErrors), "error"), err)
	}
	return err
}

// runWithGateway calls run with a gateway from [gateway.Open], which is safe while other gateways are running.
func runWithGateway(cmd *cobra.Command, cfg *config.Config, run func(*gateway.Gateway) error) error {
	quiet := *cfg
	if cfg.LogLevel > slog.LevelDebug {
		quiet.LogLevel = slog.LevelError
	}
	g, err := gateway.Open(cmd.Context(), &quiet, gateway.Options{Log: cmd.ErrOrStderr()})
	if err != nil {
		return err
	}
	return errors.Join(run(g), g.Close())
}

func listRoomNames(cfg *config.Config) []string {
	rooms := make([]string, len(cfg.Rooms))
	for i, room := range cfg.Rooms {
		rooms[i] = room.Name
	}
	return rooms
}

func listPersonKeys(cfg *config.Config) []string { return slices.Sorted(maps.Keys(cfg.Policy.People)) }

func (p *program) newCompletionFunc(list func(*config.Config) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		cfg, err := p.loadConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return list(cfg), cobra.ShellCompDirectiveNoFileComp
	}
}

// requireOneArgument is cobra.ExactArgs(1) with an error that shows the usage.
func requireOneArgument(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("write `roomgate %s`, as in:\n%s", cmd.Use, cmd.Example)
	}
	return nil
}

func printLine(cmd *cobra.Command, format string, values ...any) {
	fmt.Fprintf(cmd.OutOrStdout(), format+"\n", values...)
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// replaceControlCharacters prevents text from moving the terminal's cursor or starting a new line.
func replaceControlCharacters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r
	}, text)
}

func formatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
