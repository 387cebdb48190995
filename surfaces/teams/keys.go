package teams

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
)

const (
	keysTTL = 24 * time.Hour
	// minRefetchInterval rate-limits the fetches, of about 1 MB each, that unknown key ids cause.
	minRefetchInterval = 30 * time.Second
	keysTimeout        = 10 * time.Second
	maxKeysBytes       = 8 << 20
)

var errKeysUnavailable = errors.New("the signing keys cannot be fetched")

var errKeysURLInvalid = errors.New("correct keys_url, or remove it to use the default")

type signingKey struct {
	publicKey *rsa.PublicKey
	// endorsements are the Bot Framework channels for which the key may sign.
	endorsements []string
}

// signingKeySet caches Microsoft's published JWK set. It replaces oidc.RemoteKeySet, which hides endorsements,
// never evicts a removed key, and fetches again for every unknown key id.
type signingKeySet struct {
	url        string
	client     *http.Client
	fetchGroup singleflight.Group

	mu          sync.Mutex
	byID        map[string]signingKey
	fetchedAt   time.Time
	nextFetchAt time.Time
	fetchErr    error
}

func (k *signingKeySet) getCachedKey(id string) (key signingKey, found, isFresh bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	key, found = k.byID[id]
	return key, found, time.Since(k.fetchedAt) < keysTTL
}

// findKey fetches the set again if id is unknown or the set is older than keysTTL. After a failed fetch it uses
// the cached key.
func (k *signingKeySet) findKey(ctx context.Context, id string) (signingKey, error) {
	if key, found, isFresh := k.getCachedKey(id); found && isFresh {
		return key, nil
	}
	err := runSingleFlight(ctx, &k.fetchGroup, "miss", k.refreshIfDue)
	switch key, found, _ := k.getCachedKey(id); {
	case found:
		return key, nil
	case err != nil:
		return signingKey{}, fmt.Errorf("%w: %w", errKeysUnavailable, err)
	default:
		return signingKey{}, errors.New("the token's key id is not in the set at keys_url")
	}
}

func (k *signingKeySet) refreshIfDue(ctx context.Context) error {
	k.mu.Lock()
	isTooSoon, fetchErr := time.Now().Before(k.nextFetchAt), k.fetchErr
	k.mu.Unlock()
	if isTooSoon {
		return fetchErr
	}
	err := k.refreshKeys(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	interval := minRefetchInterval
	if k.byID == nil {
		// No activity can be verified without keys, and Teams redelivers a rejected one after one second.
		interval = time.Second / 2
	}
	k.nextFetchAt, k.fetchErr = time.Now().Add(interval), err
	return err
}

func (k *signingKeySet) refreshKeys(ctx context.Context) error {
	return runSingleFlight(ctx, &k.fetchGroup, "fetch", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, keysTimeout)
		defer cancel()
		byID, err := k.fetchKeys(ctx)
		if err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.byID, k.fetchedAt = byID, time.Now()
		return nil
	})
}

func (k *signingKeySet) fetchKeys(ctx context.Context) (map[string]signingKey, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, k.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := k.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusGone {
		return nil, fmt.Errorf("%s returned %s: %w", k.url, response.Status, errKeysURLInvalid)
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s returned %s", k.url, response.Status)
	}
	var document struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(io.LimitReader(response.Body, maxKeysBytes)).Decode(&document); err != nil {
		return nil, fmt.Errorf("reading %s: %w", k.url, err)
	}
	byID := map[string]signingKey{}
	for _, raw := range document.Keys {
		var key jose.JSONWebKey
		var extra struct{ Endorsements []string }
		// A key of an unsupported type must not invalidate the other keys.
		if json.Unmarshal(raw, &key) != nil || json.Unmarshal(raw, &extra) != nil {
			continue
		}
		if publicKey, ok := key.Key.(*rsa.PublicKey); ok {
			byID[key.KeyID] = signingKey{publicKey: publicKey, endorsements: extra.Endorsements}
		}
	}
	if len(byID) == 0 {
		return nil, fmt.Errorf("%s lists no RSA key", k.url)
	}
	return byID, nil
}

// runSingleFlight runs work once for all concurrent callers with the same key. Cancelling ctx affects only this
// caller.
func runSingleFlight(ctx context.Context, group *singleflight.Group, key string, work func(context.Context) error) error {
	select {
	case result := <-group.DoChan(key, func() (any, error) { return nil, work(context.WithoutCancel(ctx)) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}
