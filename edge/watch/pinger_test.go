package watch

import (
	"net/netip"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestEachPingToLoopbackIsAnswered(t *testing.T) {
	var p udpPinger
	defer p.close()
	unanswered := map[netip.Addr]bool{}
	for i := range byte(5) {
		address := netip.AddrFrom4([4]byte{127, 0, 0, 1 + i})
		unanswered[address] = true
		p.send(address, 7)
	}
	for deadline := time.Now().Add(time.Minute); len(unanswered) > 0; time.Sleep(time.Millisecond) {
		for _, a := range p.collect(8) {
			if !a.reached || a.at != 7 {
				t.Fatalf("the answer is %+v", a)
			}
			delete(unanswered, a.to)
		}
		if time.Now().After(deadline) {
			t.Fatalf("no answer from %v", unanswered)
		}
	}
	p.collect(clock.Instant(time.Minute))
	if p.isOpen() {
		t.Fatal("the socket stays open with nothing to wait for")
	}
}
