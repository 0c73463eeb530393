package status

import (
	"testing"
	"time"
)

func TestPauseBeginsAtTheSecondCloseAndOnlyConnectedTimeEndsIt(t *testing.T) {
	p := NewPause(time.Minute)
	p.Closed(true)
	if left := p.Left(true); left != 0 {
		t.Fatalf("after one close: %v", left)
	}
	p.Closed(true)
	first := p.Left(true)
	p.Spend(time.Second)
	if first < 30*time.Second || p.Left(true) != first-time.Second || p.Retrying() {
		t.Fatalf("of %v, %v is left after a second; retrying: %v", first, p.Left(true), p.Retrying())
	}
	p.Spend(time.Minute)
	if p.Left(true) != 0 || !p.Retrying() {
		t.Errorf("after it: %v left; retrying: %v", p.Left(true), p.Retrying())
	}
}

func TestDetourHasTheStatusUntilThatFailsThereToo(t *testing.T) {
	p := NewPause(time.Minute)
	p.Closed(true)
	p.Closed(true)
	before := p.Left(false)
	p.Closed(false)
	if before != 0 || p.Left(false) == 0 {
		t.Errorf("left for a detour: %v, and then %v", before, p.Left(false))
	}
}
