package teams

import (
	"encoding/json"

	"github.com/roomgate/roomgate/conversation/chat"
)

var (
	NewDefaultSettings   = newDefaultSettings
	NewLayout            = newLayout
	Permissions          = permissions
	FormatPackageVersion = formatPackageVersion
)

// EncodePayload returns the JSON request body for part in format.
func EncodePayload(format string, part chat.Post) []byte {
	a := app{settings: Settings{TextFormat: format}, layout: newLayout(format)}
	payload, _ := encodeJSON(a.composeActivity(part))
	return payload
}

// IsTrustedURL reports whether the Connector token may be sent to address.
func (s *Settings) IsTrustedURL(address string) bool {
	return (&apiClient{trustedOrigins: s.normalizeValues().listTrustedOrigins()}).isTrustedURL(addTrailingSlash(address))
}

// ReadActivity runs every activity parser on body.
func ReadActivity(body []byte) (chat.Message, bool) {
	var incoming activity
	if json.Unmarshal(body, &incoming) != nil {
		return chat.Message{}, false
	}
	incoming.parseButtonData()
	message, _ := readContent(&incoming)
	message.Channel, message.Thread = incoming.getChannelAndRoot()
	return message, true
}
