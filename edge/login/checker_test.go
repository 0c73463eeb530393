package login

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

var (
	lan     = netip.MustParseAddr("192.0.2.1")
	guesser = netip.MustParseAddr("192.0.2.2")
)

type site struct {
	*Checker
	users Users
}

// onSite runs a test in simulated time, with users whose password is "right".
func onSite(t *testing.T, test func(*testing.T, site)) {
	synctest.Test(t, func(t *testing.T) {
		s := site{NewChecker(), Users{}}
		defer s.Close()
		for _, user := range []string{"ha", "plug"} {
			s.users[user], _ = NewHash("right", 1)
		}
		test(t, s)
	})
}

func (s site) start(host netip.Addr, user, password string) <-chan bool {
	answer := make(chan bool, 1)
	accepted, _ := s.Check(Attempt{host, user, password, s.users}, func(accepted bool) { answer <- accepted })
	if accepted {
		answer <- true
	}
	return answer
}

func (s site) expect(t *testing.T, host netip.Addr, user, password string, want bool, within time.Duration) {
	t.Helper()
	began := time.Now()
	if got := <-s.start(host, user, password); got != want || time.Since(began) > within {
		t.Errorf("%s with %q from %s: %v after %v", user, password, host, got, time.Since(began))
	}
}

func TestOnlyTheUsersOwnPasswordIsAccepted(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for range 2 { // hashed, and then remembered
			s.expect(t, lan, "ha", "right", true, 0)
			s.expect(t, lan, "plug", "right\x00", true, 0)
			s.expect(t, lan, "ha", "", false, 0)
			s.expect(t, lan, "nobody", "right", false, 0)
		}
		s.users["ha"], _ = NewHash("new", 1)
		s.expect(t, lan, "ha", "right", false, 0)
		s.users = Users{}
		s.expect(t, lan, "ha", "", false, 0)
	})
}

func TestRememberedPasswordNeedsNoHashing(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		s.expect(t, lan, "plug", "right", true, 0)
		for range 1000 {
			if accepted, _ := s.Check(Attempt{lan, "plug", "right", s.users}, nil); !accepted {
				t.Fatal("not accepted at once")
			}
		}
	})
}

func TestFleetBehindOneAddressIsNotSlowed(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for i := range 500 {
			s.users[fmt.Sprint("own-", i)], _ = NewHash("right", 1)
		}
		began := time.Now()
		var answers []<-chan bool
		for i := range 500 {
			answers = append(answers, s.start(lan, "plug", "right"), s.start(lan, fmt.Sprint("own-", i), "right"))
		}
		for _, answer := range answers {
			if !<-answer || time.Since(began) > 0 {
				t.Fatalf("refused, or kept waiting for %v", time.Since(began))
			}
		}
	})
}

func TestGuessingIsSlowedAndLocksNobodyElseOut(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		s.expect(t, lan, "ha", "right", true, 0)
		var guesses []<-chan bool
		for i := range 1000 {
			guesses = append(guesses, s.start(guesser, "ha", fmt.Sprint(i)))
		}
		time.Sleep(20*time.Second + time.Millisecond)
		synctest.Wait()
		answered := 0
		for _, guess := range guesses {
			answered += len(guess)
		}
		if answered != 30 {
			t.Errorf("%d guesses were answered in 20 s", answered)
		}
		s.expect(t, lan, "ha", "right", true, 0)
		s.expect(t, guesser, "plug", "right", true, 0)

		// An answer that came at once would tell a right guess from the rest.
		right := s.start(guesser, "ha", "right")
		synctest.Wait()
		if len(right) > 0 {
			t.Error("a right guess was not slowed")
		}
		time.Sleep(1100 * time.Millisecond)
		if len(right) == 0 || !<-right {
			t.Error("the right password waits behind old guesses")
		}
	})
}

func TestGuessingAcrossUsersIsSlowedAndThenForgotten(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		began := time.Now()
		for i := range 150 {
			s.expect(t, guesser, fmt.Sprint("user-", i), "guess", false, time.Second)
		}
		if took := time.Since(began); took < 9*time.Second {
			t.Errorf("150 guesses took %v", took)
		}
		time.Sleep(time.Minute)
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.hosts) > 0 {
			t.Error("the host is still kept")
		}
	})
}

func TestDeviceWithAnOldPasswordLeavesItsNeighboursAlone(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for range 30 {
			s.expect(t, lan, "plug", "old", false, 2*time.Second)
		}
		s.expect(t, lan, "plug", "right", true, 0)
	})
}

func TestCancelledAttemptIsNotAnswered(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for i := range 10 {
			s.expect(t, guesser, "ha", fmt.Sprint(i), false, 0)
		}
		_, cancel := s.Check(Attempt{guesser, "ha", "right", s.users}, func(bool) { t.Error("answered") })
		cancel()
		time.Sleep(time.Minute)
	})
}
