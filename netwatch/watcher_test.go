package netwatch

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyChangesThatMatterWake(t *testing.T) {
	viaEth0 := route{link: 2, source: ip("10.0.0.2")}
	for _, c := range []struct {
		name   string
		change func(*fakeKernel)
		wakes  bool
	}{
		{"carrier lost", func(k *fakeKernel) { k.state[1].carrier = false }, true},
		{"address lost", func(k *fakeKernel) { k.state[1].addrs = nil }, true},
		{"interface renamed", func(k *fakeKernel) { k.state[1].name = "wan" }, true},
		{"followed route lost", func(k *fakeKernel) { clear(k.routes) }, true},
		{"default route added", func(k *fakeKernel) { k.routes[query{dst: defaultRouteProbes[0]}] = viaEth0 }, true},
		{"nothing", func(*fakeKernel) {}, false},
		{"other route added", func(k *fakeKernel) { k.routes[query{dst: ip("192.0.2.1")}] = viaEth0 }, false},
		{"bridge port added", func(k *fakeKernel) { k.state = append(k.state, newLink(3, "veth0")) }, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			withRunning(t, func(t *testing.T, k *fakeKernel, _ *Watcher, wake <-chan struct{}) {
				k.announce(func() { c.change(k) })
				pass(0)
				if got := woken(wake); got != c.wakes {
					t.Errorf("woken at once: %v, want %v", got, c.wakes)
				}
			})
		})
	}
}

func TestIdleWatcherAsksNothing(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, _ *Watcher, _ <-chan struct{}) {
		k.announce(func() { k.state[1].carrier = false })
		pass(3 * time.Second)
		before := k.readCount()
		pass(24 * time.Hour)
		if n := k.readCount() - before; n != 0 {
			t.Errorf("%d reads in an idle day", n)
		}
	})
}

func TestChangeThatTrailsItsEventIsSeen(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, _ *Watcher, wake <-chan struct{}) {
		k.announce(func() {})
		pass(time.Millisecond)
		k.silently(func() { clear(k.routes) })
		pass(settleAfter)
		if !woken(wake) {
			t.Error("a route flushed just after the event went unnoticed")
		}
	})
}

func TestCarrierChangeThatTheKernelSitsOnIsSeen(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, _ <-chan struct{}) {
		k.announce(func() { k.state = append(k.state, newLink(3, "veth0")) })
		pass(1900 * time.Millisecond)
		k.silently(func() { k.state[1].carrier = false })
		pass(45 * time.Millisecond)
		if _, carrier, _ := w.InterfaceWith(ip("10.0.0.2")); carrier {
			t.Error("carrier loss waits for the kernel's next round")
		}
	})
}

func TestStormIsSampledAndDoesNotHideCarrierLoss(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, _ <-chan struct{}) {
		storm := func(d time.Duration) {
			for range d / time.Millisecond {
				k.announce(func() {})
				pass(time.Millisecond)
			}
		}
		before := k.readCount()
		storm(2 * time.Second)
		if n := k.readCount() - before; n > 60 {
			t.Errorf("%d reads for 2,000 events in 2 s", n)
		}
		k.announce(func() { k.state[1].carrier = false })
		storm(45 * time.Millisecond)
		if _, carrier, _ := w.InterfaceWith(ip("10.0.0.2")); carrier {
			t.Error("carrier loss is not seen 45 ms into a storm")
		}
	})
}

func TestFailedReadIsNotAnOutageAndIsRetried(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, wake <-chan struct{}) {
		k.announce(func() { k.failure, k.state[1].carrier = unix.ENOMEM, false })
		pass(10 * time.Second)
		want := []Path{{"eth0", ip("10.0.0.2"), true}}
		if got := w.Paths(upstream); !slices.Equal(got, want) || woken(wake) {
			t.Fatalf("while reads fail: %v, want the last known %v and no wake-up", got, want)
		}
		k.silently(func() { k.failure = nil })
		pass(retryAfter)
		if _, carrier, _ := w.InterfaceWith(ip("10.0.0.2")); carrier || !woken(wake) {
			t.Error("the change is not seen once reads work")
		}
	})
}

func TestChangeFoundByOneCallerWakesTheOthers(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, wake <-chan struct{}) {
		other := w.Subscribe()
		k.silently(func() { clear(k.routes) })
		if paths := w.Paths(upstream); len(paths) != 0 {
			t.Fatalf("stale paths %v", paths)
		}
		if !woken(wake) || !woken(other) {
			t.Error("a subscriber was not woken")
		}
		w.Paths(upstream)
		if woken(wake) {
			t.Error("asking again woke the asker, who would loop")
		}
	})
}

func TestFollowedDestinationsAreBoundedAndKeepTheOneInUse(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, wake <-chan struct{}) {
		for i := range byte(200) {
			w.Paths(netip.AddrFrom4([4]byte{192, 0, 2, i}))
			if i%16 == 0 {
				w.Paths(upstream)
			}
		}
		if n := len(w.followed); n != maxFollowed+len(defaultRouteProbes) || woken(wake) {
			t.Fatalf("following %d destinations, or woken by asking", n)
		}
		k.announce(func() { clear(k.routes) })
		pass(0)
		if !woken(wake) {
			t.Error("the destination in use was forgotten")
		}
	})
}
