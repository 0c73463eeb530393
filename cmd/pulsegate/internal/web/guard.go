package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"hash/maphash"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The page runs only its own script, and that script cannot turn text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// A host may mistype freely, and then guess once a second. Hosts share a fixed
// number of allowances, so that memory does not grow with them.
const (
	freeGuesses = 10
	guessPeriod = time.Second
	allowances  = 256
)

// guard decides who is answered.
type guard struct {
	next     http.Handler
	open     bool // no password is set, so the port is on loopback
	password [sha256.Size]byte
	seed     maphash.Seed

	mu      sync.Mutex
	guesses map[uint64]*rate.Limiter
}

func newGuard(password string, next http.Handler) *guard {
	return &guard{
		next: next, open: password == "", password: sha256.Sum256([]byte(password)),
		seed: maphash.MakeSeed(), guesses: map[uint64]*rate.Limiter{},
	}
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")

	switch status := g.judge(r); status {
	case http.StatusForbidden:
		http.Error(w, "with no password set, this server answers only to localhost; set one to use another name", status)
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", `Basic realm="Pulsegate", charset="UTF-8"`)
		http.Error(w, "give the password, with any user name", status)
	case http.StatusTooManyRequests:
		header.Set("Retry-After", "1")
		http.Error(w, "too many wrong passwords; wait a second", status)
	default:
		g.next.ServeHTTP(w, r)
	}
}

func (g *guard) judge(r *http.Request) (status int) {
	if g.open {
		// Any web site can point its own name at 127.0.0.1 and then read this
		// server through a visitor's browser. The Host header gives that away.
		if r.Host != "" && !IsLoopback((&url.URL{Host: r.Host}).Hostname()) {
			return http.StatusForbidden
		}
		return http.StatusOK
	}
	_, given, ok := r.BasicAuth()
	if !ok {
		return http.StatusUnauthorized
	}
	digest := sha256.Sum256([]byte(given))

	g.mu.Lock()
	defer g.mu.Unlock()
	allowance := g.allowance(r.RemoteAddr)
	switch {
	case allowance.Tokens() < 1: // the right password too, or guessing could go on
		return http.StatusTooManyRequests
	case subtle.ConstantTimeCompare(digest[:], g.password[:]) != 1:
		allowance.Allow()
		return http.StatusUnauthorized
	}
	return http.StatusOK
}

func (g *guard) allowance(remote string) *rate.Limiter {
	peer, _ := netip.ParseAddrPort(remote) // the listener is TCP
	slot := maphash.Comparable(g.seed, peer.Addr()) % allowances
	if g.guesses[slot] == nil {
		g.guesses[slot] = rate.NewLimiter(rate.Every(guessPeriod), freeGuesses)
	}
	return g.guesses[slot]
}

// IsLoopback reports whether a host, as it is written, can only be this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
