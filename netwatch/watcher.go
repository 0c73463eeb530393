// Package netwatch follows what the kernel says about links, addresses, routes
// and steps of the wall clock.
//
// The content of a netlink event is never used: events get lost, and some
// changes send none (taking a link down removes its IPv4 routes silently). An
// event only prompts the Watcher to ask again and compare. Routes are looked up
// one destination at a time, so the size of the routing table does not matter.
package netwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
	"golang.org/x/time/rate"
)

const (
	// A burst of changes is followed at once; a storm is sampled at rereadEvery,
	// which is also the most that a storm can delay other news.
	rereadEvery = 40 * time.Millisecond
	rereadBurst = 8

	// The kernel announces some changes before it has finished making them, so
	// the last event of a burst is followed by one more look.
	settleAfter = 40 * time.Millisecond

	// The kernel handles carrier changes in rounds a second apart, so after one
	// change it can sit on the next. For two rounds the Watcher keeps looking.
	unsteadyFor = 2200 * time.Millisecond

	retryAfter = time.Second

	// maxFollowed is room for several upstream URLs with several addresses each.
	maxFollowed = 32
)

// Documentation addresses have no route of their own, so they stand for the
// default routes, which matter before any name has been resolved.
var defaultRouteProbes = []netip.Addr{netip.MustParseAddr("203.0.113.255"), netip.MustParseAddr("3fff:fff::1")}

// followed is a destination, with the paths that it was last seen to have.
type followed struct {
	dst   netip.Addr
	paths []Path
}

// A Watcher answers questions about the network, and says when the answers change.
type Watcher struct {
	log   *slog.Logger
	links atomic.Pointer[links]

	mu          sync.Mutex
	kernel      kernel
	followed    []followed // the probes, then the least recently asked for first
	subscribers []chan struct{}
	steadyAt    time.Time
}

// New reads the present state of the network. Run keeps it current.
func New(log *slog.Logger) (*Watcher, error) {
	return newWatcher(log, &netlinkKernel{})
}

func newWatcher(log *slog.Logger, k kernel) (*Watcher, error) {
	w := &Watcher{log: log, kernel: k}
	w.links.Store(&links{})
	for _, dst := range defaultRouteProbes {
		w.followed = append(w.followed, followed{dst: dst})
	}
	if err := w.reread(); err != nil {
		k.release()
		return nil, fmt.Errorf("read the state of the network (a sandbox must allow AF_NETLINK): %w", err)
	}
	return w, nil
}

// Run follows the kernel until ctx ends, and then returns nil.
func (w *Watcher) Run(ctx context.Context) error {
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.kernel.release()
	}()
	events, err := w.kernel.subscribe()
	if err != nil {
		return fmt.Errorf("subscribe to network changes: %w", err)
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { events.Close() })()

	pace := rate.NewLimiter(rate.Every(rereadEvery), rereadBurst)
	for settled := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pace.Reserve().Delay()):
		}
		events.discard()
		var lookAgain time.Time
		if err := w.reread(); err != nil {
			w.log.Warn("cannot read the state of the network; using the last known", "error", err)
			lookAgain = time.Now().Add(retryAfter)
		} else if !settled || w.unsteady() {
			lookAgain = time.Now().Add(settleAfter)
		}
		err := events.wait(lookAgain)
		settled = errors.Is(err, os.ErrDeadlineExceeded)
		if err != nil && !settled && ctx.Err() == nil {
			return fmt.Errorf("wait for network changes: %w", err)
		}
	}
}

func (w *Watcher) unsteady() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Now().Before(w.steadyAt)
}

// Subscribe returns a channel that receives after a change to an answer of
// InterfaceWith or Carrier, to a default route, or to the Paths of a destination recently
// asked for. Wake-ups coalesce: ask again and compare. It is never closed.
func (w *Watcher) Subscribe() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	wake := make(chan struct{}, 1)
	w.subscribers = append(w.subscribers, wake)
	return wake
}

// InterfaceWith names the interface that has a local address, and says whether
// it can carry traffic. It reads a cache, and neither blocks nor allocates.
func (w *Watcher) InterfaceWith(local netip.Addr) (name string, carrier, ok bool) {
	l, ok := w.links.Load().holding(local.Unmap())
	return l.name, l.carrier, ok
}

// Paths returns a path for each interface with a route to dst: the kernel's
// choice first, even if that has no carrier, then the others by route metric.
// A local address has the loopback path alone. Empty means no route.
//
// It asks the kernel, and brings InterfaceWith up to date so that the two agree.
func (w *Watcher) Paths(dst netip.Addr) []Path {
	if !dst.IsValid() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f, known := w.follow(dst.Unmap())
	linksChanged, linksErr := w.rereadLinks()
	pathsChanged, pathsErr := w.rereadPaths(f)
	if err := errors.Join(linksErr, pathsErr); err != nil {
		w.log.Warn("cannot look up a route; using the last known", "destination", dst, "error", err)
	}
	if linksChanged || pathsChanged && known {
		w.wake() // Run will find nothing new, and other subscribers must still hear
	}
	return slices.Clone(f.paths)
}

// follow finds or adds dst among the followed, as the most recently asked for.
func (w *Watcher) follow(dst netip.Addr) (f *followed, known bool) {
	probes := len(defaultRouteProbes)
	entry := followed{dst: dst}
	i := slices.IndexFunc(w.followed, func(f followed) bool { return f.dst == dst })
	switch {
	case i >= probes:
		entry = w.followed[i]
		w.followed = slices.Delete(w.followed, i, i+1)
	case i >= 0:
		return &w.followed[i], true
	case len(w.followed) == probes+maxFollowed:
		w.followed = slices.Delete(w.followed, probes, probes+1)
	}
	w.followed = append(w.followed, entry)
	return &w.followed[len(w.followed)-1], i >= 0
}

func (w *Watcher) reread() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.rereadLinks()
	for i := 0; i < len(w.followed) && err == nil; i++ {
		var pathsChanged bool
		pathsChanged, err = w.rereadPaths(&w.followed[i])
		changed = changed || pathsChanged
	}
	if changed {
		w.wake()
	}
	return err
}

func (w *Watcher) rereadLinks() (changed bool, err error) {
	now, err := w.kernel.links()
	if err != nil {
		return false, err
	}
	before := *w.links.Swap(&now)
	if !slices.EqualFunc(before, now, func(a, b link) bool { return a.index == b.index && a.carrier == b.carrier }) {
		w.steadyAt = time.Now().Add(unsteadyFor)
	}
	inUse := now.inUse()
	for _, l := range inUse {
		if was, ok := before.byIndex(l.index); ok && was.carrier != l.carrier {
			w.log.Info("interface carrier changed", "interface", l.name, "carrier", l.carrier)
		}
	}
	return !slices.EqualFunc(before.inUse(), inUse, link.equal), nil
}

func (w *Watcher) rereadPaths(f *followed) (changed bool, err error) {
	now, err := findPaths(w.kernel, *w.links.Load(), f.dst)
	if err != nil {
		return false, err
	}
	changed = !slices.Equal(f.paths, now)
	f.paths = now
	return changed, nil
}

func (w *Watcher) wake() {
	for _, subscriber := range w.subscribers {
		wake.Signal(subscriber)
	}
}
