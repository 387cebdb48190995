package cli

import (
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/gateway"
)

type teamStatus struct {
	feed.Status
	Allowances []jaibberbackend.Allowance `json:"allowances"`
	Attention  []string                   `json:"attention"`
}

// errNeedsAttention makes [Main] exit with 2.
var errNeedsAttention = errors.New("needs attention")

func (p *program) newStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "status [ROOM...]",
		Short:             "Show each room's backlog and errors",
		Long:              "Show each room's backlog, pauses, dead letters and errors, the running gateways, and Jaibber's allowances.\nIt exits with 2 if anything needs attention.",
		Example:           "  roomgate status\n  roomgate status launch --json",
		ValidArgsFunction: p.newCompletionFunc(listRoomNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return p.runWithDatabase(cmd, args, func(_ *config.Config, g *gateway.Gateway, rooms []string) (err error) {
				var status teamStatus
				if status.Status, err = g.GetStatus(cmd.Context(), rooms...); err != nil {
					return err
				}
				allowances, err := jaibberbackend.ListAllowances(cmd.Context(), g.GetKeyValueStore())
				if err != nil {
					return err
				}
				status.Allowances, status.Attention = append([]jaibberbackend.Allowance{}, allowances...), listProblems(status.Status)
				if asJSON {
					err = printJSON(cmd.OutOrStdout(), status)
				} else {
					err = printStatus(cmd, status)
				}
				if err == nil && len(status.Attention) > 0 {
					return fmt.Errorf("%w: %s", errNeedsAttention, formatCount(len(status.Attention), "problem"))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// listProblems describes everything in status that needs an admin's attention.
func listProblems(status feed.Status) []string {
	problems := []string{}
	for _, room := range status.Rooms {
		problems = append(problems, describeRoom(room)...)
	}
	for _, activeError := range status.Errors {
		problems = append(problems, describeActiveError(activeError))
	}
	policies := map[string]bool{}
	for _, holder := range status.Holders {
		if holder.Policy != "" {
			policies[holder.Policy] = true
		}
	}
	if len(policies) > 1 {
		problems = append(problems, "The gateways run with different access rules, so people have only what all of them grant: finish the rollout.")
	}
	if len(status.Holders) == 0 {
		problems = append(problems, "No gateway is running: start `roomgate serve`.")
	}
	return problems
}

func printStatus(cmd *cobra.Command, status teamStatus) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROOM\tTO HANDLE\tTO FORWARD\tAWAITING REPLY\tTO POST\tDEAD LETTERS\tPAUSED\tERRORS")
	for _, room := range status.Rooms {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n",
			room.Name, room.Unhandled, room.Forwards, room.AwaitingReply, room.Posts, len(room.DeadLetters), len(room.Pauses), len(room.Errors))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var gateways, allowances []string
	for _, holder := range status.Holders {
		line := fmt.Sprintf("%s: fencing token %d, %s", holder.Process, holder.FencingToken, formatCount(len(holder.Shards), "lease"))
		if holder.Policy != "" {
			line += fmt.Sprintf(", access rules %.8s", holder.Policy)
		}
		gateways = append(gateways, line)
	}
	for _, allowance := range status.Allowances {
		line := fmt.Sprintf("@%s, %s: %d in %s", allowance.Agent, allowance.Operation, allowance.Limit, time.Duration(allowance.WindowSeconds)*time.Second)
		if wait := time.Until(allowance.Until); wait > 0 {
			line += fmt.Sprintf(", exhausted for another %s", wait.Round(time.Second))
		}
		allowances = append(allowances, line)
	}
	printSection(cmd, "Needs attention", status.Attention)
	printSection(cmd, "Gateways", gateways)
	printSection(cmd, "Jaibber allowances that have been reached", allowances)
	return nil
}

func describeRoom(room feed.RoomStatus) (lines []string) {
	for _, pause := range room.Pauses {
		line := fmt.Sprintf("%s: paused in %s for %s: %s", room.Name, pause.Surface, computeAge(pause.Since), pause.Reason)
		if pause.Detail != "" {
			line += " (" + pause.Detail + ")"
		}
		if len(pause.UnauthorizedViewers) > 0 {
			line += " Unauthorized viewers: " + gateway.FormatUnauthorizedViewers(pause)
		}
		if pause.Hint != "" {
			line += " " + pause.Hint
		}
		lines = append(lines, line)
	}
	for _, post := range room.DeadLetters {
		lines = append(lines, fmt.Sprintf("%s: a post to %s became a dead letter %s ago: %s (`roomgate retry %[1]s`)", room.Name, post.Surface, computeAge(post.Since), post.Reason))
	}
	for _, activeError := range room.Errors {
		lines = append(lines, room.Name+": "+describeActiveError(activeError))
	}
	return lines
}

func describeActiveError(activeError feed.ActiveError) string {
	line := fmt.Sprintf("%s, for %s: %s", activeError.Subject, computeAge(activeError.Since), activeError.Reason)
	if len(activeError.Rooms) > 0 {
		line += fmt.Sprintf(" (affects %.200s)", strings.Join(activeError.Rooms, ", "))
	}
	return line
}

func computeAge(since time.Time) time.Duration { return time.Since(since).Round(time.Second) }

func printSection(cmd *cobra.Command, title string, lines []string) {
	if len(lines) > 0 {
		printLine(cmd, "\n%s:", title)
	}
	for _, line := range lines {
		printLine(cmd, "  %s", replaceControlCharacters(line))
	}
}
