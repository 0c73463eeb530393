package dial

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func via(name, addr string) endpoint {
	return endpoint{Path: Path{Interface: name}, remote: netip.AddrPortFrom(netip.MustParseAddr(addr), 1)}
}

func TestRaceRepeatsOnlyWhatIsSilentAndKeepsALateAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var tries []string
		began := time.Now()
		_, at, err := race[int]{stagger: time.Second, again: 4 * time.Second, discard: func(int) {}, try: func(ctx context.Context, e endpoint) (int, error) {
			mu.Lock()
			tries = append(tries, fmt.Sprint(e.Interface, "@", time.Since(began)))
			mu.Unlock()
			if e.Interface == "refusing" {
				return 0, errors.New("no")
			}
			select {
			case <-time.After(map[string]time.Duration{"dead": time.Hour, "slow": 12 * time.Second}[e.Interface]):
				return 1, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}}.run(t.Context(), []endpoint{via("dead", "::1"), via("refusing", "::1"), via("slow", "::1")})
		want := []string{"dead@0s", "refusing@1s", "slow@1s", "dead@5s", "slow@6s"}
		if err != nil || at.Interface != "slow" || time.Since(began) != 13*time.Second || !slices.Equal(tries, want) {
			t.Errorf("%v, %v after %v; tries: %v", at, err, time.Since(began), tries)
		}
	})
}

func TestStallsRotateThroughFamiliesInterfacesAndAddresses(t *testing.T) {
	all := []endpoint{via("eth0", "fd00::1"), via("eth0", "10.0.0.1"), via("wwan0", "10.0.0.1"), via("eth0", "fd00::2")}
	var x experience
	now := time.Now()
	var firsts []int
	for range 4 {
		now = now.Add(time.Second)
		first := x.tiers(all, now)[0][0]
		firsts = append(firsts, slices.Index(all, first))
		x.stalled(first, 0, 0, now)
	}
	if !slices.Equal(firsts, []int{0, 1, 2, 3}) || x.segment() != leastSegment {
		t.Errorf("tried %v, with segments of %d", firsts, x.segment())
	}
	if tiers := x.tiers(all, now.Add(2*stallMemory)); len(tiers) != 1 || !slices.Equal(tiers[0], all) || x.segment() != usualSegment {
		t.Errorf("much later: %v", tiers)
	}
}

func TestOnlyFalseAlarmsLengthenTimeouts(t *testing.T) {
	var x experience
	var slacks []int
	for range 9 {
		x.stalled(via("eth0", "::1"), time.Hour, 1, time.Now())
		slacks = append(slacks, x.slack())
	}
	segment := x.segment()
	x.outage()
	if got := fmt.Sprint(slacks, x.slack(), segment); got != "[1 1 1 2 4 8 16 16 16] 1 1200" {
		t.Error(got)
	}
}

func TestMeterGivesTheLastDay(t *testing.T) {
	var m Meter
	start := time.Now()
	m.add(7000) // a handshake, which is not projected
	m.Settle(start)
	for hour := range 72 {
		_, perDay := m.Read(start.Add(time.Duration(hour) * time.Hour))
		if want, checked := map[int]int64{0: 0, 1: 2400, 30: 2400, 48: 13_200, 71: 24_000}[hour]; checked && perDay != want {
			t.Errorf("after %d hours: %d a day, want %d", hour, perDay, want)
		}
		m.add(map[bool]int{true: 100, false: 1000}[hour < 36])
	}
}
