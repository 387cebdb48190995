package samples

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const maxRotaNames = 50

var (
	nameSeparator = regexp.MustCompile(`\s*(?:[,;\n]|\band\b)\s*`)
	shiftLength   = regexp.MustCompile(`(?i)\b([1-9][0-9]?)\s*(day|week)s?\b`)
)

func parseNames(text string) []string {
	var names []string
	for _, name := range nameSeparator.Split(text[strings.LastIndex(text, ":")+1:], -1) {
		if name = strings.TrimSpace(name); name != "" && len(name) <= 40 {
			names = append(names, name)
		}
	}
	if len(names) < 2 || len(names) > maxRotaNames {
		return nil
	}
	return names
}

func planRota(_ context.Context, r request) response {
	userText := extractUserText(r.text)
	if names := parseNames(userText); names != nil {
		return response{needsInput: true, text: fmt.Sprintf("That makes %d people. How long is one shift?\n\n", len(names)) +
			formatRoomBlock("question", map[string]any{"options": []string{"1 day", "1 week", "2 weeks"}})}
	}
	if userText == "" {
		return response{text: "Noted. Send other names for another rota."}
	}
	if length := shiftLength.FindStringSubmatch(userText); length != nil {
		days, _ := strconv.Atoi(length[1])
		if strings.EqualFold(length[2], "week") {
			days *= 7
		}
		for _, earlier := range r.listEarlierTexts() {
			if names := parseNames(extractUserText(earlier)); names != nil {
				return response{text: formatRota(names, days, time.Now())}
			}
		}
	}
	return response{needsInput: true, text: "I'm a sample agent that only makes rotas. Send 2 to 50 names, such as `Ana, Ben, Chen`, and then a shift's length, such as `3 days`."}
}

func formatRota(names []string, days int, today time.Time) string {
	const layout = "Mon 2 Jan 2006"
	monday := today.AddDate(0, 0, 7-(int(today.Weekday())+6)%7)
	var text strings.Builder
	for i, name := range names {
		fmt.Fprintf(&text, "- %s from %s\n", name, monday.AddDate(0, 0, i*days).Format(layout))
	}
	summary := fmt.Sprintf("Adopt the rota of %d people in %d-day shifts, from %s", len(names), days, monday.Format(layout))
	return "The rota:\n\n" + text.String() + "\n" + formatRoomBlock("decision", map[string]any{"summary": summary})
}
