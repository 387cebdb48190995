// Package samples holds agents that run inside the sandbox: three small ones for the demo, which
// use no model, and one that runs a local program.
package samples

import (
	"encoding/json"
	"strings"

	"github.com/roomgate/roomgate/jaibber/sandbox"

	"github.com/roomgate/roomgate/agents/prompt"
)

// Sample is an agent to add to a sandbox.
type Sample struct {
	Spec sandbox.AgentSpec
	// Held reports that a room should mark the agent `held`.
	Held bool
	// ExampleRequest is a request that shows what the agent does.
	ExampleRequest string
}

// ListSamples returns the samples. The first is meant to be a room's default agent.
func ListSamples() []Sample {
	return []Sample{
		{
			Spec: sandbox.AgentSpec{
				Handle: "formatter", Name: "Formatter (sample)", Skills: []string{"go", "formatting"}, Respond: newResponder(formatGo),
				Bio: "A sample agent with no model. It runs gofmt on pasted Go and proposes the diff.",
			},
			ExampleRequest: "func add(a,b int)int{return a+b}",
		},
		{
			Spec: sandbox.AgentSpec{
				Handle: "rota", Name: "Rota (sample)", Skills: []string{"scheduling"}, Respond: newResponder(planRota),
				Bio: "A sample agent with no model. Given names, it asks how long a shift is, then prepares a rota for you to confirm.",
			},
			ExampleRequest: "@rota Ana, Ben, Chen",
		},
		{
			Spec: sandbox.AgentSpec{
				Handle: "redactor", Name: "Redactor (sample)", Skills: []string{"redaction", "privacy"}, Respond: newResponder(redactText),
				Bio: "A sample agent with no model. It masks email addresses, long numbers and keys, for you to check before you release the text.",
			},
			Held:           true,
			ExampleRequest: "@redactor Refund dana@example.com on card 4111 1111 1111 1111",
		},
	}
}

// extractUserText returns what the person wrote, without the gateway's lines or a leading @handle. It is
// empty if the message has only the gateway's lines.
func extractUserText(message string) string {
	if strings.HasPrefix(message, prompt.Tag) {
		_, message, _ = strings.Cut(message, "\n")
	}
	message, _, _ = strings.Cut("\n"+message, "\n"+prompt.Tag)
	message = strings.TrimSpace(message)
	for strings.HasPrefix(message, "@") {
		message = strings.TrimSpace(strings.TrimPrefix(message, strings.Fields(message)[0]))
	}
	return message
}

func formatRoomBlock(event string, data map[string]any) string {
	encoded, _ := json.Marshal(map[string]any{"event": event, "data": data})
	return prompt.FormatCodeBlock("room", string(encoded))
}
