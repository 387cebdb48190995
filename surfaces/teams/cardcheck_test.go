package teams_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func extractCards(payload []byte) (cards []json.RawMessage) {
	var sent struct {
		Attachments []struct{ Content json.RawMessage }
	}
	_ = json.Unmarshal(payload, &sent) // Many calls have no body.
	for _, attachment := range sent.Attachments {
		cards = append(cards, attachment.Content)
	}
	return cards
}

// requireValidCards validates cards with Microsoft's adaptivecards package. With -artifacts it saves them.
func requireValidCards(t *testing.T, cards []json.RawMessage) {
	if _, err := os.Stat("cardcheck/node_modules"); err != nil {
		t.Skip("run `npm ci --prefix surfaces/teams/cardcheck` to check the cards with Microsoft's parser")
	}
	// An invalid card verifies that the parser reports errors.
	invalid := json.RawMessage(`{"type":"AdaptiveCard","version":"1.5","body":[{"type":"Container","style":"loud"}]}`)
	input, err := json.Marshal(append(cards, invalid))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "cards.json"), input, 0o600))
	parser := exec.CommandContext(t.Context(), "node", "cardcheck/check.cjs")
	parser.Stdin, parser.Stderr = bytes.NewReader(input), t.Output()
	output, err := parser.Output()
	require.NoError(t, err)
	var validationErrors [][]string
	require.NoError(t, json.Unmarshal(output, &validationErrors))
	require.Len(t, validationErrors, len(cards)+1)
	for i, card := range cards {
		assert.Empty(t, validationErrors[i], "%.300s", card)
	}
	assert.NotEmpty(t, validationErrors[len(cards)])
	t.Logf("%d cards", len(cards))
}
