package netwatch

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var (
	ip       = netip.MustParseAddr
	upstream = ip("198.51.100.7")
	quiet    = slog.New(slog.DiscardHandler)
)

func newLink(index uint32, name string, addrs ...string) link {
	l := link{index: index, name: name, carrier: true, loopback: name == "lo"}
	for _, addr := range addrs {
		l.addrs = append(l.addrs, netip.MustParsePrefix(addr))
	}
	return l
}

// fakeKernel loses events, fails and storms on demand. The system tests ask the real one.
type fakeKernel struct {
	queue  chan struct{}
	closed chan struct{}
	once   sync.Once

	mu      sync.Mutex
	state   links
	routes  map[query]route
	behind  map[neighbour]uint32
	failure error
	reads   int
}

// newFakeKernel has eth0, with a route to the upstream.
func newFakeKernel() *fakeKernel {
	return &fakeKernel{
		queue:  make(chan struct{}, 1),
		closed: make(chan struct{}),
		state:  links{newLink(1, "lo", "127.0.0.1/8"), newLink(2, "eth0", "10.0.0.2/24")},
		routes: map[query]route{{dst: upstream}: {link: 2, source: ip("10.0.0.2")}},
	}
}

func (k *fakeKernel) silently(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

func (k *fakeKernel) announce(change func()) {
	k.silently(change)
	select {
	case k.queue <- struct{}{}:
	default:
	}
}

func (k *fakeKernel) readCount() (n int) {
	k.silently(func() { n = k.reads })
	return n
}

func (k *fakeKernel) links() (links, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.reads++
	return slices.Clone(k.state), k.failure
}

func (k *fakeKernel) route(q query) (route, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r, ok := k.routes[q]
	if !ok && k.failure == nil {
		return route{}, errNoRoute
	}
	return r, k.failure
}

func (k *fakeKernel) ports() (map[neighbour]uint32, error) { return k.behind, nil }

func (k *fakeKernel) subscribe() (events, error) { return k, nil }
func (k *fakeKernel) release()                   {}

func (k *fakeKernel) wait(deadline time.Time) error {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-k.queue:
		return nil
	case <-timeout:
		return os.ErrDeadlineExceeded
	case <-k.closed:
		return os.ErrClosed
	}
}

func (k *fakeKernel) discard() { woken(k.queue) }

func (k *fakeKernel) Close() error {
	k.once.Do(func() { close(k.closed) })
	return nil
}

func woken(wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	default:
		return false
	}
}

// withRunning runs a test, in fake time, on a settled Watcher that follows the upstream.
func withRunning(t *testing.T, test func(t *testing.T, k *fakeKernel, w *Watcher, wake <-chan struct{})) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel()
		w, err := newWatcher(quiet, k)
		if err != nil {
			t.Fatal(err)
		}
		wake := w.Subscribe()
		w.Paths(upstream)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- w.Run(ctx) }()
		defer func() {
			cancel()
			if err := <-done; err != nil {
				t.Errorf("Run: %v", err)
			}
		}()
		pass(2 * unsteadyFor)
		test(t, k, w, wake)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
