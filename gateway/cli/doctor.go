package cli

import (
	"cmp"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/settings"
)

func (p *program) newDoctorCommand() *cobra.Command {
	var asJSON, claim bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the config against the database, Jaibber and each platform",
		Long: `Ask each service about the tokens, permissions, channels, audiences and agents in the config.
It posts nothing, and works while a gateway is running. It exits with 1 if anything would keep a
room from working, and with 0 if there are only warnings.`,
		Example: "  roomgate doctor\n  roomgate doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := p.loadConfig()
			if err != nil {
				return err
			}
			if claim {
				return printClaimLinks(cmd, cfg)
			}
			diagnostics := p.checkFiles()
			if err := runWithGateway(cmd, cfg, func(g *gateway.Gateway) error {
				diagnostics = append(diagnostics, g.RunDiagnostics(cmd.Context())...)
				return nil
			}); err != nil {
				diagnostics = append(diagnostics, settings.Diagnostic{
					Subject: "set-up", Detail: err.Error(),
					Hint: "Nothing else was checked. If the database can't be reached, check `database` in the config: the server must be running, or the file's directory writable.",
				})
			}
			return printDiagnostics(cmd, diagnostics, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the diagnostics as JSON")
	cmd.Flags().BoolVar(&claim, "claim", false, "instead, make a new claim link for each unclaimed room agent")
	cmd.MarkFlagsMutuallyExclusive("json", "claim")
	return cmd
}

func printClaimLinks(cmd *cobra.Command, cfg *config.Config) error {
	links, err := gateway.CreateClaimLinks(cmd.Context(), cfg)
	for handle, link := range links {
		printLine(cmd, "Claim @%s at %s", replaceControlCharacters(handle), replaceControlCharacters(link))
	}
	if len(links) > 0 {
		printLine(cmd, "Keep a link to yourself: whoever opens it owns the agent. Earlier links no longer work.")
	} else if err == nil {
		printLine(cmd, "Every room agent is claimed already.")
	}
	return err
}

func (p *program) checkFiles() []settings.Diagnostic {
	diagnostics := []settings.Diagnostic{{Subject: "config", Detail: p.path + " is valid"}}
	secrets := config.GetDotEnvPath(p.path)
	if info, err := os.Stat(secrets); err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o004 != 0 {
		diagnostics = append(diagnostics, settings.Diagnostic{
			Subject: "config", Detail: "every user of this machine can read " + secrets, Hint: "Run `chmod 600 " + secrets + "`.", Optional: true,
		})
	}
	return diagnostics
}

func printDiagnostics(cmd *cobra.Command, diagnostics []settings.Diagnostic, asJSON bool) error {
	resultCounts := map[string]int{}
	for _, diagnostic := range diagnostics {
		result := "ok"
		if diagnostic.Hint != "" && diagnostic.Optional {
			result = "warn"
		} else if diagnostic.Hint != "" {
			result = "FAIL"
		}
		if resultCounts[result]++; asJSON {
			continue
		}
		printLine(cmd, "%-4s  %s: %s", result, replaceControlCharacters(diagnostic.Subject), replaceControlCharacters(cmp.Or(diagnostic.Detail, "passed")))
		if diagnostic.Hint != "" {
			printLine(cmd, "      -> %s", replaceControlCharacters(diagnostic.Hint))
		}
	}
	if asJSON {
		if err := printJSON(cmd.OutOrStdout(), diagnostics); err != nil {
			return err
		}
	}
	if resultCounts["FAIL"] > 0 {
		return fmt.Errorf("%s and %s", formatCount(resultCounts["FAIL"], "problem"), formatCount(resultCounts["warn"], "warning"))
	}
	if !asJSON {
		printLine(cmd, "\nNo problems, %s.", formatCount(resultCounts["warn"], "warning"))
	}
	return nil
}
