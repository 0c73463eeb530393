package login

import (
	"container/list"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/fifo"
)

// Attempt is one try at logging in.
type Attempt struct {
	Host           netip.Addr
	User, Password string
	Users          Users
}

// Checker decides attempts. Each takes a token from its host's budgets before
// anything is learned about its password, and gets it back if it is right. So
// guesses are slowed, and only attempts from the same host wait with them.
//
// A password that has been right is remembered as a keyed digest, in memory. A
// fleet that comes back at once is therefore not hashed again.
type Checker struct {
	secret     string
	maxWorkers int
	running    sync.WaitGroup

	mu      sync.Mutex
	known   map[Hash]digest
	hosts   map[netip.Addr]*host
	turns   fifo.Queue[*host] // those with attempts to hash
	workers int
	closed  bool
}

type digest [sha256.Size]byte

// host is an address that has attempts under way, or has guessed lately.
type host struct {
	address netip.Addr
	budget  budget
	lines   map[lineKey]*line
	toHash  fifo.Queue[*check]
	timer   *time.Timer
}

// A device that keeps sending an old password learns nothing by it. It gets a
// line of its own, and leaves the user's budget to its neighbours.
type lineKey struct {
	user    string
	repeats bool
}

// line is one host's attempts at one user.
type line struct {
	budget    budget
	waiting   list.List // of *check, for a token
	hashing   int
	lastWrong digest
}

// check is an attempt under way.
type check struct {
	password string
	digest   digest
	hash     Hash
	exists   bool // if not, hash is another user's, so that the answer takes as long
	host     *host
	line     *line
	place    *list.Element
	done     func(accepted bool) // nil once it is cancelled
}

// NewChecker returns a checker that leaves one core to its caller.
func NewChecker() *Checker {
	return &Checker{
		secret: rand.Text(), maxWorkers: max(runtime.GOMAXPROCS(0)-1, 1),
		known: map[Hash]digest{}, hosts: map[netip.Addr]*host{},
	}
}

// Check never blocks. If it does not accept the attempt at once, done gets the
// answer later, on another goroutine, unless cancel is called first. done must
// not block or call the checker.
func (c *Checker) Check(a Attempt, done func(accepted bool)) (accepted bool, cancel func()) {
	// Mosquitto stops at a NUL, which firmware that sends sizeof(password) relies on.
	password, _, _ := strings.Cut(a.Password, "\x00")
	k := &check{password: password, digest: sha256.Sum256([]byte(c.secret + password)), done: done}
	k.hash, k.exists = a.Users[a.User]
	if !k.exists {
		for _, k.hash = range a.Users {
			break
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hosts[a.Host] == nil && c.isKnown(k) {
		return true, nil
	}
	k.host = c.hostAt(a.Host)
	k.line = k.host.lineFor(a.User, k.digest)
	now := time.Now()
	switch {
	case !k.host.budget.hasToken(hostPace, now) || !k.line.budget.hasToken(userPace, now):
		k.place = k.line.waiting.PushBack(k)
	case c.isKnown(k):
		return true, nil
	default:
		c.startHashing(k, now)
	}
	return false, func() { c.cancel(k) }
}

// Close returns once the hashes that are being computed are done.
func (c *Checker) Close() {
	c.mu.Lock()
	c.closed = true
	for _, h := range c.hosts {
		h.timer.Stop()
	}
	c.mu.Unlock()
	c.running.Wait()
}

func (c *Checker) cancel(k *check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k.done = nil
	if k.place != nil {
		k.line.waiting.Remove(k.place)
	}
}

func (c *Checker) isKnown(k *check) bool {
	right, ok := c.known[k.hash]
	return ok && k.exists && subtle.ConstantTimeCompare(right[:], k.digest[:]) == 1
}

func (c *Checker) hostAt(address netip.Addr) *host {
	h := c.hosts[address]
	if h == nil {
		h = &host{address: address, lines: map[lineKey]*line{}}
		h.timer = time.AfterFunc(hostPace.interval, func() { c.tick(h) })
		c.hosts[address] = h
	}
	return h
}

func (h *host) lineFor(user string, password digest) *line {
	key := lineKey{user: user}
	if first := h.lines[key]; first != nil {
		key.repeats = first.lastWrong == password
	}
	if h.lines[key] == nil {
		h.lines[key] = &line{}
	}
	return h.lines[key]
}

// tick hands out the tokens that time has brought, and forgets what is settled.
func (c *Checker) tick(h *host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	now := time.Now()
	c.admitWaiting(h, now)
	for key, l := range h.lines {
		if l.waiting.Len()+l.hashing == 0 && l.budget.isFull(now) {
			delete(h.lines, key)
		}
	}
	if len(h.lines) == 0 && h.budget.isFull(now) {
		delete(c.hosts, h.address)
	} else {
		h.timer.Reset(hostPace.interval)
	}
}

// admitWaiting takes each line's newest first. The oldest are the likeliest to
// have been abandoned, and would keep a host waiting long after its guessing ended.
func (c *Checker) admitWaiting(h *host, now time.Time) {
	for _, l := range h.lines {
		if !h.budget.hasToken(hostPace, now) {
			return
		}
		for l.waiting.Len() > 0 && l.budget.hasToken(userPace, now) && h.budget.hasToken(hostPace, now) {
			k := l.waiting.Remove(l.waiting.Back()).(*check)
			if c.isKnown(k) {
				k.done(true)
			} else {
				c.startHashing(k, now)
			}
		}
	}
}

func (c *Checker) startHashing(k *check, now time.Time) {
	h := k.host
	h.budget.take(hostPace, now)
	k.line.budget.take(userPace, now)
	k.line.hashing++
	if h.toHash.Len() == 0 {
		c.turns.Push(h)
	}
	h.toHash.Push(k)
	if c.workers < c.maxWorkers && !c.closed {
		c.workers++
		c.running.Go(c.work)
	}
}

// work hashes until nothing waits. Hosts take turns.
func (c *Checker) work() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.turns.Len() > 0 && !c.closed {
		h := c.turns.Pop()
		k := h.toHash.Pop()
		if h.toHash.Len() > 0 {
			c.turns.Push(h)
		}
		right := c.isKnown(k)
		if !right && k.done != nil {
			c.mu.Unlock()
			right = k.hash.Matches(k.password) && k.exists
			c.mu.Lock()
		}
		c.finish(k, right)
	}
	c.workers--
}

func (c *Checker) finish(k *check, right bool) {
	k.line.hashing--
	if k.done != nil {
		k.done(right)
	}
	if !right {
		k.line.lastWrong = k.digest
		return
	}
	c.known[k.hash] = k.digest
	k.host.budget.refund(hostPace)
	k.line.budget.refund(userPace)
	c.admitWaiting(k.host, time.Now())
}
