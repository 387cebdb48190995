package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/gateway"
)

type auditRecords = iter.Seq2[feed.AuditRecord, error]

func (p *program) newAuditCommand() *cobra.Command {
	var asJSON, asCSV bool
	var since, person string
	cmd := &cobra.Command{
		Use:   "audit [ROOM...]",
		Short: "List who asked, decided and released what",
		Long:  "List what people did, room by room and oldest first. Held work is listed without its text.",
		Example: `  roomgate audit launch
  roomgate audit --since 2027-01-31 --csv > audit.csv
  roomgate audit --person alice --since 24h --json`,
		ValidArgsFunction: p.newCompletionFunc(listRoomNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := parseSince(since)
			if err != nil {
				return err
			}
			write := writeAuditText
			if asJSON {
				write = writeAuditJSON
			} else if asCSV {
				write = writeAuditCSV
			}
			return p.runWithDatabase(cmd, args, func(cfg *config.Config, g *gateway.Gateway, rooms []string) error {
				if len(rooms) == 0 {
					if rooms, err = listKnownRooms(cmd.Context(), g); err != nil {
						return err
					}
				}
				filter, err := newAuditFilter(cmd.Context(), cfg, g, from, person)
				if err != nil {
					return err
				}
				out := bufio.NewWriter(cmd.OutOrStdout())
				return errors.Join(write(out, iterateAuditRecords(cmd.Context(), g, rooms, filter)), out.Flush())
			})
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print a JSON array")
	flags.BoolVar(&asCSV, "csv", false, "print CSV that is safe to open in a spreadsheet")
	flags.StringVar(&since, "since", "", "omit records older than this `time`: 2027-01-31 (UTC), RFC 3339, 24h or 7d")
	flags.StringVar(&person, "person", "", "list only what this `person` did")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	_ = cmd.RegisterFlagCompletionFunc("person", p.newCompletionFunc(listPersonKeys))
	return cmd
}

func parseSince(raw string) (time.Time, error) {
	if raw == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if timestamp, err := time.Parse(layout, raw); err == nil {
			return timestamp, nil
		}
	}
	if number, inDays := strings.CutSuffix(strings.ToLower(raw), "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return time.Now().AddDate(0, 0, -int(days)), nil
		}
	}
	age, err := time.ParseDuration(strings.ToLower(raw))
	if err != nil || age < 0 {
		return time.Time{}, fmt.Errorf("--since %q is not a time: write 2027-01-31, 2027-01-31T09:00:00Z, 24h or 7d", raw)
	}
	return time.Now().Add(-age), nil
}

func newAuditFilter(ctx context.Context, cfg *config.Config, g *gateway.Gateway, from time.Time, person string) (func(feed.AuditRecord) bool, error) {
	accounts := map[string]bool{}
	if person != "" {
		people, err := resolvePeople(ctx, cfg, g, person)
		if err != nil {
			return nil, err
		}
		for _, match := range people {
			for _, account := range match.Accounts {
				accounts[string(account)] = true
			}
		}
	}
	return func(record feed.AuditRecord) bool {
		return !record.At.Before(from) && (person == "" || accounts[string(record.Account)])
	}, nil
}

// iterateAuditRecords reads one page at a time, so memory use does not depend on the record count.
func iterateAuditRecords(ctx context.Context, g *gateway.Gateway, rooms []string, filter func(feed.AuditRecord) bool) auditRecords {
	const pageSize = 500
	return func(yield func(feed.AuditRecord, error) bool) {
		for _, room := range rooms {
			for after := int64(-1); ; {
				page, err := g.GetEngine().ListAuditRecords(ctx, feed.Query{Room: room, After: after, Limit: pageSize})
				if err != nil {
					yield(feed.AuditRecord{}, fmt.Errorf("room %s: %w", room, err))
					return
				}
				for _, record := range page {
					record.At = record.At.UTC()
					if filter(record) && !yield(record, nil) {
						return
					}
					after = record.Seq
				}
				if len(page) < pageSize {
					break
				}
			}
		}
	}
}

func writeAuditText(out io.Writer, records auditRecords) error {
	for record, err := range records {
		if err != nil {
			return err
		}
		text := record.Text
		if record.Held {
			text = "(held)"
		}
		fmt.Fprintln(out, replaceControlCharacters(fmt.Sprintf("%s  %-12s  %-16s  %-10s  %.100s", record.At.Format(time.RFC3339), record.Room, record.Person, record.Action, text)))
	}
	return nil
}

func writeAuditJSON(out io.Writer, records auditRecords) error {
	fmt.Fprint(out, "[")
	separator := "\n"
	for record, err := range records {
		encoded, encodeErr := json.Marshal(record)
		if err := cmp.Or(err, encodeErr); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s%s", separator, encoded)
		separator = ",\n"
	}
	_, err := fmt.Fprint(out, "\n]\n")
	return err
}

func writeAuditCSV(out io.Writer, records auditRecords) error {
	table := csv.NewWriter(out)
	_ = table.Write([]string{"room", "seq", "at", "person", "account", "deed", "surface", "topic", "held", "text"})
	for record, err := range records {
		if err != nil {
			return err
		}
		row := []string{
			record.Room, strconv.FormatInt(record.Seq, 10), record.At.Format(time.RFC3339), record.Person, string(record.Account),
			record.Action, string(record.Surface), record.Topic, strconv.FormatBool(record.Held), record.Text,
		}
		for i, cell := range row {
			row[i] = escapeFormulas(cell)
		}
		_ = table.Write(row)
	}
	table.Flush()
	return table.Error()
}

// escapeFormulas inserts an apostrophe before anything that a spreadsheet could evaluate as a formula. That
// includes text after a semicolon, tab or line break, which start a new cell in some locales.
func escapeFormulas(cell string) string {
	var safe strings.Builder
	isCellStart := true
	for _, r := range cell {
		if isCellStart && strings.ContainsRune("=+-@＝＋－＠", r) {
			safe.WriteByte('\'')
		}
		isCellStart = strings.ContainsRune(";\t\r\n", r) || isCellStart && (unicode.IsSpace(r) || !unicode.IsPrint(r) || r == '"')
		safe.WriteRune(r)
	}
	return safe.String()
}
