package admission

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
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

// Jobs go to the idle workers in turn, so none of them is ever idle for long.
func TestWorkersOfABurstEndThoughJobsKeepComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New[int]()
		defer q.Close()
		for range 20 {
			q.Go(func() { time.Sleep(time.Millisecond) })
		}
		for range 300 {
			time.Sleep(10 * time.Millisecond)
			q.Go(func() {})
		}
		synctest.Wait()
		for idle := 1; ; idle++ {
			select {
			case q.jobs <- func() { time.Sleep(time.Millisecond) }:
			default:
				return
			}
			if idle > 2 {
				t.Fatal("the burst's workers are still there")
			}
		}
	})
}
