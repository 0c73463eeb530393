package ledger

import (
	"cmp"
	"fmt"
	"testing"
)

func newLedger() *Ledger {
	l := New(func(*Account, Resource) {})
	l.SetLimits(Limits{Connections: 10_000, Memory: 64 << 20, Disk: 1 << 20})
	return l
}

func own(name string) Owner { return Owner{Source: name, Device: name} }

func member(group string, i int) Owner {
	return Owner{Source: group, Device: fmt.Sprint(i), Shared: true}
}

// connect reports whether o gets a connection, and who loses one for it.
func connect(l *Ledger, o Owner) (outcome string) {
	a := l.Account(o)
	if a.Check(Connections, 1) != nil {
		return "refused"
	}
	a.Add(Connections, 1)
	outcome = "free"
	l.Enforce(func(victim *Account, r Resource, n int64) {
		outcome = victim.Source
		victim.heaviestMember(r).Add(r, -n)
	})
	return outcome
}

func TestWhoGivesWay(t *testing.T) {
	type holdings struct {
		devices map[string]int64
		groups  map[string]int // members, with one connection each
	}
	leak := holdings{map[string]int64{"leaker": 3000}, map[string]int{"fleet": 7000}}
	invented := holdings{map[string]int64{"hub": 100}, map[string]int{"inventor": 9000, "fleet": 900}}
	for name, c := range map[string]struct {
		holdings
		asks Owner
		want string
	}{
		"a lone device takes the last":         {holdings{devices: map[string]int64{"a": 9999}}, own("a"), "free"},
		"a leaker is refused":                  {leak, own("leaker"), "refused"},
		"a leaker gives way to a device":       {leak, own("new"), "leaker"},
		"a leaker gives way to a larger fleet": {leak, member("fleet", -1), "leaker"},
		"invented names are refused":           {invented, member("inventor", -1), "refused"},
		"invented names give way to a hub":     {invented, own("hub"), "inventor"},
		"invented names give way to a fleet":   {invented, member("fleet", -1), "inventor"},
		"a fleet does not give way to a hog":   {holdings{map[string]int64{"hog": 200}, map[string]int{"fleet": 9800}}, own("hog"), "refused"},
	} {
		l := newLedger()
		for device, n := range c.devices {
			l.Account(own(device)).Add(Connections, n)
		}
		for group, n := range c.groups {
			for i := range n {
				l.Account(member(group, i)).Add(Connections, 1)
			}
		}
		if got := connect(l, c.asks); got != c.want || l.Used(Connections) > 10_000 {
			t.Errorf("%s: got %s, with %d connections", name, got, l.Used(Connections))
		}
	}
}

func TestWhatIsPastANewLimitStaysUntilItIsFreed(t *testing.T) {
	l := newLedger()
	a := l.Account(own("a"))
	a.Add(QueueMemory, 20<<20)
	l.SetLimits(Limits{Memory: 64 << 20})
	trim := func(victim *Account, r Resource, n int64) { victim.Add(r, -n) }
	a.Add(ConnectionMemory, 4<<10)
	l.Enforce(trim)
	if a.Used(QueueMemory) != 20<<20 {
		t.Fatalf("%d bytes are left", a.Used(QueueMemory))
	}
	a.Add(QueueMemory, -20<<20)
	l.Enforce(trim)
	a.Add(QueueMemory, 20<<20)
	l.Enforce(trim)
	if a.Used(Memory) > l.Share() {
		t.Fatalf("it grew again, to %d bytes", a.Used(Memory))
	}
}

func TestEmptyAccountsAreClosed(t *testing.T) {
	l := newLedger()
	a := l.Account(member("fleet", 1))
	a.Add(SessionMemory, 100)
	l.Account(member("fleet", 2))
	l.EndRound()
	a.Add(SessionMemory, -100)
	a.AddUnwritten(1, len("row"))
	l.EndRound()
	if len(l.accounts) != 2 {
		t.Fatalf("%d accounts, want a device and its group", len(l.accounts))
	}
	l.Written()
	l.EndRound()
	if len(l.accounts)+len(l.top) > 0 || l.total.used != [resources]int64{} {
		t.Fatalf("%d accounts remain, with %v", len(l.accounts), l.total.used)
	}
}

func TestLongTurnIsMadeUpFor(t *testing.T) {
	l := newLedger()
	hog, other := l.Account(own("hog")), l.Account(own("other"))
	hog.Spend(Reading, 5*Slice)
	for round := range 6 {
		if hog.MayRun(Reading, true) != (round == 5) || !hog.MayRun(Writing, true) || !other.MayRun(Reading, false) {
			t.Fatalf("round %d", round)
		}
		l.EndRound()
	}
}

// takenFrom returns the first source that has to give way.
func takenFrom(l *Ledger) (source string) {
	l.Enforce(func(victim *Account, _ Resource, _ int64) { source = cmp.Or(source, victim.Source) })
	return source
}

func TestInventedNamesGiveWayToAHub(t *testing.T) {
	l := newLedger()
	hub := l.Account(own("hub"))
	hub.Add(SessionMemory, 8<<20)
	for i := 0; l.Used(Memory) < 63<<20; i++ {
		l.Account(member("inventor", i)).Add(SessionMemory, 8<<10)
	}
	if err := hub.Check(SessionMemory, 2<<20); err != nil {
		t.Errorf("the hub is refused: %v", err)
	}
	hub.Add(SessionMemory, 2<<20)
	if got := takenFrom(l); got != "inventor" {
		t.Errorf("%s gave way", got)
	}
}

func TestBroadcastToAFleetWeighsWhatItTakes(t *testing.T) {
	l := newLedger()
	for i := range 2000 {
		l.Account(member("fleet", i)).AddShared(QueueMemory, 250_000, int64(250_000*(1-min(i, 1))))
	}
	if room := l.Account(member("fleet", 0)).Room(Memory); room < 8<<20 {
		t.Errorf("a member has %d bytes of room", room)
	}
	for i := range 3 {
		l.Account(Owner{Source: "frozen", Device: fmt.Sprint(i)}).Add(QueueMemory, 11<<20)
	}
	if got := takenFrom(l); got != "frozen" {
		t.Errorf("%s gave way", got)
	}
}

func TestOneMemberLeavesRoomForTheRestOfItsGroup(t *testing.T) {
	l := newLedger()
	hog, other := l.Account(member("fleet", 0)), l.Account(member("fleet", 1))
	for hog.Check(SessionDisk, 100) == nil {
		hog.Add(SessionDisk, 100)
	}
	if err := other.Check(SessionDisk, 100); err != nil {
		t.Error(err)
	}
}

func TestWhatOneDeviceOverdrawsKeepsNobodyElseWaiting(t *testing.T) {
	l := newLedger()
	hog, other := l.Account(member("fleet", 0)), l.Account(member("fleet", 1))
	hog.Add(ConnectionMemory, 14<<20)
	hog.Add(Output, 14<<20)
	hog.AddUnwritten(50_000, 0)
	other.AddUnwritten(1, 0)
	if other.Room(Output) < 1<<20 || other.Check(SessionDisk, 100) != nil {
		t.Errorf("the other has %d bytes for output and %d for rows", other.Room(Output), other.Room(Unwritten))
	}
	if hog.Room(Output) > 0 || hog.Check(SessionDisk, 100) == nil {
		t.Error("the hog has room")
	}
}

func TestPassingMessagesDoNotWearAwayWhatIsPastANewLimit(t *testing.T) {
	l := newLedger()
	for i := range 4 {
		l.Account(own(fmt.Sprint(i))).Add(QueueMemory, 12<<20)
	}
	l.SetLimits(Limits{Memory: 64 << 20})
	live := l.Account(own("live"))
	for range 10 {
		for _, n := range []int64{200, -200} {
			live.Add(QueueMemory, n)
			if got := takenFrom(l); got != "" {
				t.Fatalf("%s gave way", got)
			}
		}
	}
}

func TestReloadsDoNotRaiseWhatIsTolerated(t *testing.T) {
	l := newLedger()
	a := l.Account(own("a"))
	for range 10 {
		a.Add(QueueMemory, 17<<20)
		l.SetLimits(Limits{Memory: 64 << 20})
		a.Add(QueueMemory, 17<<20)
		l.Enforce(func(victim *Account, r Resource, n int64) { victim.Add(r, -n) })
	}
	if a.Used(Memory) > 20<<20 {
		t.Fatalf("it grew to %d bytes", a.Used(Memory))
	}
}
