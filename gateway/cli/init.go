package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/jaibber"
)

// initializer holds the state of `init`.
type initializer struct {
	*program
	configTemplate
	cmd           *cobra.Command
	register, yes bool
	overrides     map[string]string
}

func (p *program) newInitCommand() *cobra.Command {
	in := &initializer{program: p}
	in.key = setting{variable: keyVariable, isSecret: true, question: "The API key of your room agent on Jaibber, jb_..."}
	in.agent = setting{variable: "AGENT_HANDLE", question: "The Jaibber handle of the agent that should answer"}
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first config and its .env",
		Long: `Write a commented config with one room, and a .env that only you can read. At a terminal it asks
for whatever the flags leave out. Secrets come from the environment or a hidden prompt; what you
don't have yet is left blank in .env. It overwrites nothing.`,
		Example: `  roomgate init
  roomgate init --yes --team acme --surface slack --channel C0123ABCD --agent writer --register`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return in.runInit() },
	}
	in.cmd = cmd
	flags := cmd.Flags()
	flags.StringVar(&in.team, "team", "my-team", "the team's `name`")
	flags.StringVar(&in.owner, "owner", "admin", "the `name` of the room's owner, who can sign in to the web page")
	flags.StringVar(&in.app, "surface", "slack", "the `platform`: "+strings.Join(config.ListTypes(p.kinds), ", "))
	flags.StringVar(&in.room, "room", "general", "the first room's `name`")
	flags.StringVar(&in.channel.value, "channel", "", "the room's `channel`, as an id or a link")
	flags.StringVar(&in.visibility, "visibility", "", "the room's `visibility`, team or private; by default it follows the channel")
	flags.StringVar(&in.agent.value, "agent", "", "the Jaibber `handle` of the agent that answers")
	flags.StringVar(&in.listen, "listen", "", "the `address` to serve HTTP on, if not "+config.DefaultListen)
	flags.StringVar(&in.publicURL, "public-url", "", "the `URL` at which people and Teams reach the gateway")
	flags.StringVar(&in.jaibberURL, "jaibber-url", "", "the `URL` of a sandbox, in place of the real Jaibber")
	flags.StringToStringVar(&in.overrides, "set", nil, "a setting of the platform, as `key=value`; may be repeated")
	flags.BoolVar(&in.register, "register", false, "register a new room agent on Jaibber, unless "+keyVariable+" is set")
	flags.BoolVarP(&in.yes, "yes", "y", false, "ask nothing")
	_ = cmd.RegisterFlagCompletionFunc("surface", cobra.FixedCompletions(config.ListTypes(p.kinds), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (in *initializer) runInit() error {
	for _, path := range []string{in.path, config.GetDotEnvPath(in.path)} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists and was not changed: move it, or use --config to name a file in another directory", path)
		}
	}
	if in.visibility = strings.ToLower(strings.TrimSpace(in.visibility)); !slices.Contains([]string{"", "team", "private"}, in.visibility) {
		return fmt.Errorf("--visibility must be team or private, not %q", in.visibility)
	}
	prompter := newPrompter(in.cmd)
	if in.yes {
		prompter.lines = nil
	}
	if err := in.promptForSettings(prompter); err != nil {
		return err
	}
	if messages := in.listValidationErrors(); len(messages) > 0 {
		return errors.New("nothing was written\n" + strings.Join(messages, "\n"))
	}
	if err := in.chooseVisibility(prompter); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(in.path), 0o755); err != nil {
		return err
	}
	// The file is created before registration, because Jaibber returns the key only once.
	secrets, err := createNewFile(config.GetDotEnvPath(in.path), 0o600)
	if err != nil {
		return err
	}
	var registration jaibber.Registration
	if in.register && in.key.value == "" {
		if registration, err = registerRoomAgent(in.cmd.Context(), in.jaibberURL); err != nil {
			return errors.Join(err, secrets.Close(), os.Remove(secrets.Name()))
		}
		in.key.value = registration.APIKey
	}
	_, err = secrets.Write(in.formatDotEnv())
	if err := errors.Join(err, secrets.Sync(), secrets.Close(), writeNewFile(in.path, in.formatYAML(), 0o644)); err != nil {
		return err
	}
	in.printNextSteps(registration)
	return nil
}

func (in *initializer) printNextSteps(registration jaibber.Registration) {
	cmd, secrets := in.cmd, config.GetDotEnvPath(in.path)
	printLine(cmd, "Wrote %s, and %s, which only you can read.", in.path, secrets)
	if registration.APIKey != "" {
		printLine(cmd, `
Registered @%s on Jaibber, unlisted and closed to contact.
Claim it now, and keep this link to yourself:
  %s
Unclaimed, it may open 10 threads an hour rather than 60, and some agents reject it. Whoever
claims it can read all that your rooms forward.`, replaceControlCharacters(registration.Agent.Handle), replaceControlCharacters(registration.ClaimURL))
	}
	var unsetVariables []string
	for _, setting := range in.listVariables() {
		if setting.value == "" {
			unsetVariables = append(unsetVariables, setting.variable)
		}
	}
	printLine(cmd, "\nNext:")
	if in.kinds[slices.Index(config.ListTypes(in.kinds), in.app)].BuildManifest != nil {
		printLine(cmd, "  Create the app, if you haven't: `roomgate manifest %s` says how. Add the bot to the channel.", in.app)
	}
	if len(unsetVariables) > 0 {
		printLine(cmd, "  Fill in %s in %s.", strings.Join(unsetVariables, ", "), secrets)
	}
	if in.visibility == "" && in.hasChannels {
		printLine(cmd, "  The room is private, since the channel's visibility is unknown. If the channel is public,\n  replace members_from with `visibility: team` in %s.", in.path)
	}
	flag := ""
	if cmd.Flags().Changed("config") {
		flag = " --config " + formatScalar(in.path)
	}
	printLine(cmd, "  roomgate doctor%s\n  roomgate serve%[1]s\n  roomgate login %s%[1]s", flag, formatScalar(strings.ToLower(in.owner)))
}
