package admission

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHostsTakeTurnsAndTheNoisiestGivesWay(t *testing.T) {
	q := New[string]()
	defer q.Close()
	q.Capacity = 4
	for _, name := range []string{"a1", "a2", "a3", "b1"} {
		q.Readable(q.Add(name, netip.AddrFrom4([4]byte{name[0]}), clock.Instant(time.Hour)))
	}
	var started []*Pending[string]
	var names []string
	q.Start(0, func(p *Pending[string]) { started, names = append(started, p), append(names, p.Conn) })
	if !slices.Equal(names, []string{"a3", "b1", "a2"}) || q.Victim() != "a1" {
		t.Fatalf("started %v, and would close %s", names, q.Victim())
	}
	late := clock.Instant(StallTimeout)
	if q.Check(started[0], late, true) == nil || q.Check(started[1], late, true) != nil {
		t.Error("only a stalled handshake that keeps another waiting should be closed")
	}
	readable := started[0].Readable
	q.Go(func() { <-readable })
	q.Remove(started[0])
	q.Finished(started[0])
	if got, want := q.Counts(), (Counts{Pending: 3, Hosts: 2, Running: 2, Busy: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
