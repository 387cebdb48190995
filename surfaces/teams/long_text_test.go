package teams_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/teams"
)

func TestLongTextIsNotFormattedAsDiff(t *testing.T) {
	t.Parallel()
	for _, systemText := range []string{"", "The whole text follows."} {
		post := chat.Post{SystemText: systemText, Code: "- a list item", FileName: "answer.md"}
		payload := string(teams.EncodePayload("extendedmarkdown", teams.NewLayout("extendedmarkdown").SplitPost(post)[0]))
		assert.Contains(t, payload, post.Code)
		assert.NotRegexp(t, "diff|Attention", payload)
	}
}
