package teamstest_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestServerValidatesRequestsLikeTeams(t *testing.T) {
	t.Parallel()
	server := teamstest.New(teamstest.Options{})
	defer server.Close()
	alice, bob := server.AddUser("alice", identity.Member), server.AddUser("bob", identity.Member)
	channel := server.AddChannel("launch", true, alice, bob)
	question, err := server.NewMessageActivity(surfacetest.UserMessage{User: alice, Channel: channel, Text: "hi"})
	require.NoError(t, err)

	newClient := func(scope string) *http.Client {
		config := clientcredentials.Config{
			ClientID: teamstest.AppID, ClientSecret: teamstest.AppSecret, Scopes: []string{scope}, AuthStyle: oauth2.AuthStyleInParams,
			TokenURL: server.URL + "/login/" + teamstest.TenantID + "/oauth2/v2.0/token",
		}
		return config.Client(t.Context())
	}
	bot := newClient("https://api.botframework.com/.default")
	sendRequest := func(client *http.Client, method, path, body string) int {
		request, err := http.NewRequestWithContext(t.Context(), method, server.GetServiceURL()+"v3/conversations"+path, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode
	}
	activities := "/" + url.PathEscape(channel) + "/activities"
	const messageBody = `{"type":"message","text":"hello"}`
	formatCard := func(body string) string {
		return `"attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":{"type":"AdaptiveCard","version":"1.5","body":[` + body + `]}}]`
	}

	assert.Equal(t, http.StatusUnauthorized, sendRequest(http.DefaultClient, http.MethodPost, activities, messageBody))
	assert.Equal(t, http.StatusUnauthorized, sendRequest(newClient("https://graph.microsoft.com/.default"), http.MethodPost, activities, messageBody))
	assert.Equal(t, http.StatusForbidden, sendRequest(bot, http.MethodPut, activities+"/"+question.ID, messageBody), "a person's message")
	assert.Equal(t, http.StatusForbidden, sendRequest(bot, http.MethodPost, "",
		`{"bot":{"id":"`+teamstest.BotID+`"},"members":[{"id":"`+alice+`"}],"channelData":{"tenant":{"id":"`+teamstest.TenantID+`"}}}`), "a chat by object id")
	for body, status := range map[string]int{
		`{"type":"message"}`: http.StatusBadRequest,
		`{"type":"message","text":"x","textFormat":"html"}`:                            http.StatusBadRequest,
		`{"type":"message","text":"x",` + formatCard("") + `}`:                         http.StatusBadRequest,
		`{"type":"message",` + formatCard(`{"type":"Action.Execute","data":{}}`) + `}`: http.StatusBadRequest,
		`{"type":"message","text":"` + strings.Repeat("🚀", 26_000) + `"}`:              http.StatusRequestEntityTooLarge,
	} {
		assert.Equal(t, status, sendRequest(bot, http.MethodPost, activities, body), "%.80s", body)
	}
	require.Empty(t, server.ListAllMessages())

	// Teams accepts this activity, but ignores replyToId and recipient and interprets the tags.
	sendRequest(bot, http.MethodPost, activities+"/"+question.ID,
		`{"type":"message","text":"List<T> <at>bob</at>","replyToId":"`+question.ID+`","recipient":{"id":"`+question.From.ID+`"},"entities":[{"type":"mention","text":"<at>bob</at>"}]}`)
	visible := server.ListVisibleMessages(bob)
	require.Len(t, visible, 1)
	assert.Equal(t, surfacetest.Message{ID: visible[0].ID, Channel: channel, Text: "List bob", Pinged: true}, visible[0],
		"expected a public top-level post with interpreted tags")
}
