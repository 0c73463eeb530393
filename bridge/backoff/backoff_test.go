package backoff

import (
	"testing"
	"time"
)

func TestAFleetSpreadsOutAndStaysUnderTheCap(t *testing.T) {
	const gateways, most = 1000, 30 * time.Second
	perTenth := map[time.Duration]int{}
	for range gateways {
		b := Backoff{First: time.Second, Max: most}
		var now, wait time.Duration
		for range 200 {
			if wait = b.Next(); wait > most {
				t.Fatalf("a wait of %v", wait)
			}
			now += wait
			perTenth[now.Truncate(100*time.Millisecond)]++
		}
		if wait < most/2 {
			t.Fatalf("the last wait was %v", wait)
		}
		if b.Reset(); b.Next() > time.Second {
			t.Fatal("Reset did not start again")
		}
	}
	for at, n := range perTenth {
		if n > gateways/3 || at > 30*time.Second && n > gateways/25 {
			t.Errorf("%d gateways dial in the tenth of a second at %v", n, at)
		}
	}
}
