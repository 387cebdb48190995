package web

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

const maxTrackedAddresses = 10000

// signInLimiter limits failed sign-ins by client address. Successful ones are not counted, since many
// users can share one address.
type signInLimiter struct {
	perMinute int
	proxies   []netip.Prefix
	limiters  *lru.Cache[netip.Prefix, *rate.Limiter]
}

func newSignInLimiter(perMinute int, proxies []netip.Prefix) *signInLimiter {
	limiters, _ := lru.New[netip.Prefix, *rate.Limiter](maxTrackedAddresses) // It fails only for a size below 1.
	return &signInLimiter{perMinute: perMinute, proxies: proxies, limiters: limiters}
}

func (l *signInLimiter) isAllowed(r *http.Request) bool {
	limiter, found := l.limiters.Get(l.getClientPrefix(r))
	return !found || limiter.Tokens() >= 1
}

func (l *signInLimiter) recordFailure(r *http.Request) {
	limiter := rate.NewLimiter(rate.Limit(l.perMinute)/60, l.perMinute)
	if previous, found, _ := l.limiters.PeekOrAdd(l.getClientPrefix(r), limiter); found {
		limiter = previous
	}
	limiter.Allow()
}

// getClientPrefix returns the nearest address that is not a trusted proxy. An IPv6 address is reduced to
// its /64, the usual allocation for one subscriber.
func (l *signInLimiter) getClientPrefix(r *http.Request) netip.Prefix {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	address := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		forwarded, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !slices.ContainsFunc(l.proxies, func(proxy netip.Prefix) bool { return proxy.Contains(address) }) {
			break
		}
		address = forwarded.Unmap()
	}
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}
