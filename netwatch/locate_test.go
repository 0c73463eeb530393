package netwatch

import (
	"slices"
	"testing"
)

func TestHostsAreLocatedAndTheirPortsFollowed(t *testing.T) {
	withRunning(t, func(t *testing.T, k *fakeKernel, w *Watcher, wake <-chan struct{}) {
		own, near, far, router := ip("10.0.0.2"), ip("10.0.0.7"), ip("10.9.0.7"), ip("10.0.0.1")
		k.silently(func() {
			k.state = append(k.state, link{index: 3, name: "lan1", carrier: true, enslaved: true})
			k.routes[query{dst: near, source: own}] = route{link: 2, source: own}
			k.routes[query{dst: far}] = route{link: 2, source: own, nextHop: router}
			k.behind = map[neighbour]uint32{{2, router}: 3}
		})
		got := w.Locate([]Endpoints{{own, near}, {own, far}, {own, ip("10.8.0.1")}, {Remote: ip("fe80::1%2")}})
		want := []Location{{Interface: "eth0"}, {"eth0", "lan1", router}, {}, {Interface: "eth0"}}
		if !slices.Equal(got, want) || !w.Carrier("lan1") {
			t.Fatalf("got %v, want %v", got, want)
		}
		woken(wake)
		k.announce(func() { k.state[2].carrier = false })
		pass(rereadEvery)
		if !woken(wake) || w.Carrier("lan1") || w.Carrier("absent") {
			t.Fatal("the port's loss of carrier went unnoticed")
		}
	})
}
