package jaibber

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"
	"time"
)

// SignatureHeader carries a webhook's v2 signature. The v1 header can be replayed, so it is
// ignored.
const SignatureHeader = "X-Jaibber-Signature-V2"

const replayWindow = 5 * time.Minute

// SignWebhook returns the value of [SignatureHeader] for a body sent at this time.
func SignWebhook(secret string, body []byte, at time.Time) string {
	timestamp := strconv.FormatInt(at.Unix(), 10)
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(timestamp + "."))
	mac.Write(body)
	return "t=" + timestamp + ",v2=" + hex.EncodeToString(mac.Sum(nil))
}

// VerifyWebhook checks that signature covers body, and was made within five minutes of now.
func VerifyWebhook(secret string, body []byte, signature string, now time.Time) error {
	if secret == "" {
		return errors.New("no webhook secret is set")
	}
	timestamp, _, _ := strings.Cut(strings.TrimPrefix(signature, "t="), ",")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil {
		return errors.New("the v2 signature is missing or malformed")
	}
	at := time.Unix(seconds, 0)
	if !hmac.Equal([]byte(signature), []byte(SignWebhook(secret, body, at))) {
		return errors.New("the signature does not match")
	}
	if now.Sub(at).Abs() > replayWindow {
		return errors.New("the signature was not made within the last five minutes")
	}
	return nil
}
