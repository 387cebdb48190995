package cli

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
)

func TestParseSince(t *testing.T) {
	t.Parallel()
	for raw, expected := range map[string]time.Time{
		"2027-01-31":                time.Date(2027, 1, 31, 0, 0, 0, 0, time.UTC),
		"2027-01-31T09:00:00+01:00": time.Date(2027, 1, 31, 8, 0, 0, 0, time.UTC),
		"24H":                       time.Now().Add(-24 * time.Hour),
		"7d":                        time.Now().AddDate(0, 0, -7),
	} {
		actual, err := parseSince(raw)
		require.NoError(t, err)
		assert.WithinDuration(t, expected, actual, time.Minute, raw)
	}
	for _, ambiguous := range []string{"01/02/2027", "-1h", "7", "d"} {
		_, err := parseSince(ambiguous)
		assert.Error(t, err, ambiguous)
	}
}

func FuzzAuditOutputEscapesText(f *testing.F) {
	for _, text := range []string{"=cmd|' /C calc'!A0", " \t+1", "a;@b\r\n-c", "\x1b[2J\nforged line", `"=1`} {
		f.Add(text)
	}
	formula := regexp.MustCompile(`(^|[;\t\n])[\s"]*[=+@-]`)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		records := func(yield func(feed.AuditRecord, error) bool) {
			yield(feed.AuditRecord{Room: "launch", Person: text, Text: text}, nil)
		}
		var asText, asCSV, asJSON bytes.Buffer
		require.NoError(t, writeAuditText(&asText, records))
		assert.NotRegexp(t, `\p{Cc}`, strings.TrimSuffix(asText.String(), "\n"))

		require.NoError(t, writeAuditCSV(&asCSV, records))
		rows, err := csv.NewReader(&asCSV).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 2)
		for _, cell := range rows[1] {
			assert.NotRegexp(t, formula, cell)
		}

		require.NoError(t, writeAuditJSON(&asJSON, records))
		var decoded []feed.AuditRecord
		require.NoError(t, json.Unmarshal(asJSON.Bytes(), &decoded))
		assert.Equal(t, text, decoded[0].Text)
	})
}
