package jaibber

import (
	"io"
	"net/http"
	"time"

	"github.com/roomgate/roomgate/internal/chanutil"
	api "github.com/roomgate/roomgate/jaibber"
)

// maxWebhookBytes fits a full message in which JSON escapes every byte.
const maxWebhookBytes = 256 << 10

// ServeHTTP receives the agent's webhooks. A verified one only triggers a poll and is not parsed,
// so duplicates and reordering are harmless.
func (b *Backend) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "the method must be POST", http.StatusMethodNotAllowed)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxWebhookBytes))
	if err != nil {
		http.Error(w, "the body is truncated or over 256 KiB", http.StatusRequestEntityTooLarge)
		return
	}
	if api.VerifyWebhook(b.webhookSecret, body, request.Header.Get(api.SignatureHeader), b.limiter.convertToServerTime(time.Now())) != nil {
		http.Error(w, "the v2 signature is missing, wrong or over five minutes old", http.StatusUnauthorized)
		return
	}
	chanutil.TrySend(b.inbox.webhookSignal, struct{}{})
	w.WriteHeader(http.StatusNoContent)
}
