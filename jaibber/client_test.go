package jaibber_test

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPostIsNotRetriedOnAReusedConnection(t *testing.T) {
	t.Parallel()
	network := sandbox.New(sandbox.Options{})
	server := httptest.NewServer(network)
	defer server.Close()
	network.MustAddAgent(sandbox.AgentSpec{Handle: "bob"})
	client := jaibber.NewClient(server.URL+"/", network.MustAddAgent(sandbox.AgentSpec{Handle: "ada"}).Key+"\n", nil)
	defer client.Close()
	must(client.GetIdentity(t.Context()))

	network.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Times: 1})
	_, err := client.OpenThread(t.Context(), jaibber.NewThread{To: []string{"bob"}, Text: "once"})
	require.Error(t, err)
	assert.Len(t, network.ListThreads(), 1)
}

func FuzzVerifyWebhook(f *testing.F) {
	at := time.Unix(1700000000, 0)
	f.Add(jaibber.SignWebhook("secret", []byte("{}"), at), []byte("{}"))
	f.Add("t=-9223372036854775808,v2=", []byte(nil))
	f.Fuzz(func(t *testing.T, signature string, body []byte) {
		require.NoError(t, jaibber.VerifyWebhook("secret", body, jaibber.SignWebhook("secret", body, at), at))
		require.Error(t, jaibber.VerifyWebhook("another secret", body, signature, at))
	})
}

func TestVerifyWebhook(t *testing.T) {
	t.Parallel()
	// From: printf '1700000000.{}' | openssl dgst -sha256 -hmac whsec_test
	const signature = "t=1700000000,v2=35495024f4ef3f94e5a93e22221544c4b75e9a42300cd965ab81cb85cd994e91"
	at, body := time.Unix(1700000000, 0), []byte("{}")
	require.NoError(t, jaibber.VerifyWebhook("whsec_test", body, signature, at.Add(5*time.Minute)))
	assert.ErrorContains(t, jaibber.VerifyWebhook("whsec_test", body, signature, at.Add(301*time.Second)), "five minutes")
	assert.ErrorContains(t, jaibber.VerifyWebhook("whsec_test", body, signature, at.Add(-301*time.Second)), "five minutes")
	assert.ErrorContains(t, jaibber.VerifyWebhook("whsec_test", []byte("{ }"), signature, at), "does not match")
	assert.ErrorContains(t, jaibber.VerifyWebhook("whsec_test", body, "sha256=00", at), "malformed")
	assert.ErrorContains(t, jaibber.VerifyWebhook("", body, jaibber.SignWebhook("", body, at), at), "no webhook secret")
}
