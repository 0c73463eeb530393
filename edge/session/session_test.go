package session

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

type idleConn struct{}

func (idleConn) Wake() {}

type fixture struct {
	*Table
	store *buffer.Store
}

func load(t *testing.T, store *buffer.Store, c *clock.Clock) fixture {
	f := fixture{store: store, Table: NewTable(Deps{
		Journal: journal.New(store), Ledger: ledger.New(func(*ledger.Account, ledger.Resource) {}), Timers: &deadline.Schedule{Clock: c, Now: c.Now()},
		Log: slog.New(slog.DiscardHandler), Overflowed: func(*ledger.Account) {}, Dropped: func(string, string, clock.Stamp) {}, PublishWill: func(*Session, message.Message) {},
	})}
	f.Retained = retained.New(f.Journal, f.Timers)
	f.Config = Config{Policy: access.NewPolicy("gw", nil), MaxSubscriptions: 8, MaxQueued: 8, MaxQueuedBytes: 1 << 20}
	f.Ledger.SetLimits(ledger.Limits{Sessions: 6, Memory: 64 << 10, Disk: 1 << 20})
	if damaged, err := f.Load(nil); damaged != 0 || err != nil {
		t.Fatalf("load: %d damaged rows, %v", damaged, err)
	}
	return f
}

// checkTotals counts everything again, and compares that with the running totals.
func (f fixture) checkTotals(t *testing.T) {
	t.Helper()
	var counts Counts
	var absent int
	var rows int64
	holders := map[*kept.Message]int{}
	for s := range f.All() {
		var bytes int64
		for _, d := range slices.Concat(s.queue.inFlight.Items(), s.queue.waiting.Items()) {
			holders[d.Kept]++
			counts.Queued, bytes = counts.Queued+1, bytes+d.Kept.Size+d.idBytes()
		}
		if s.queue.bytes != bytes {
			t.Fatalf("a queue of %d bytes counts %d", bytes, s.queue.bytes)
		}
		counts.Subscriptions += len(s.subscriptions)
		if s.Stored() {
			rows += s.rowSize() + int64(len(s.received))*ledger.RowOverhead
			for key := range s.subscriptions {
				rows += subscriptionRowSize(key)
			}
			if s.Will != nil {
				rows += s.Will.rowSize
			}
		}
		if s.Conn == nil {
			absent++
		}
	}
	for _, r := range f.wills.records {
		if r.account != nil {
			rows += r.size
		}
	}
	for m, n := range holders {
		counts.QueuedBytes += m.Size
		if int(m.Deliveries) != n {
			t.Fatalf("a message with %d deliveries counts %d", n, m.Deliveries)
		}
	}
	var leaked int64
	for _, absentee := range f.absentees(resumedBefore) {
		absent--
		if s, ok := absentee.(*Session); ok && s.prospect < ownTopics {
			leaked += s.memory
		}
		if p, ok := absentee.(*packed); ok {
			filters, rest := p.subscriptions()
			_, _, _ = rest.Uvarint(), rest.Uvarint(), rest.Uvarint()
			row, _ := readSessionRow(rest, nil)
			absent, rows = absent+1, rows+row.key.rowSize()
			for filter := range filters {
				counts.Subscriptions, rows = counts.Subscriptions+1, rows+subscriptionRowSize(filter)
			}
		}
	}
	if charged := f.Ledger.Used(ledger.Leaked); charged != leaked {
		t.Fatalf("sessions that look leaked hold %d, and are charged %d", leaked, charged)
	}
	if got, want := fmt.Sprint(f.Counts(), absent, f.Ledger.Used(ledger.SessionDisk)), fmt.Sprint(counts, 0, rows); got != want {
		t.Fatalf("the totals are %s, and a count gives %s", got, want)
	}
}

// step does one thing that a client can cause.
func (f fixture) step(random *rand.Rand) {
	key, filter := Key{Device: fmt.Sprint(random.IntN(8))}, []string{"a", "+", "#", "$share/g/a", "1/#", "2/#"}[random.IntN(6)]
	s := f.Get(key)
	if s == nil || s.Conn == nil {
		terms := Terms{Expiry: time.Duration(random.IntN(3)) * time.Hour, Client: access.Client{Mode: access.All}, Will: &Will{Message: message.Message{Topic: "w"}, Delay: time.Minute}}
		terms.Account = f.Ledger.Account(ledger.Owner{Source: fmt.Sprint(random.IntN(2)), Device: key.Device, Shared: true})
		s, _, _, err := f.Open(Request{Key: key, Account: terms.Account, Clean: random.IntN(4) == 0, Stored: terms.Expiry > 0})
		if err == nil {
			s.Attach(idleConn{}, terms)
		}
		return
	}
	switch random.IntN(8) {
	case 0:
		if random.IntN(2) == 0 {
			s.CancelWill()
		}
		s.Detach(false)
		f.Timers.Now = f.Timers.Tick(0)
		f.Timers.FireDue(f.Timers.Now)
	case 1:
		s.Subscribe(filter, Options{QoS: byte(random.IntN(2)), ID: random.Uint32N(2)})
	case 2:
		if s.Subscribed(filter) {
			s.Unsubscribe(filter)
		}
	case 3:
		if _, known := s.Received(1); known {
			s.Release(1)
		} else {
			s.Receive(1)
		}
	case 4:
		d, _ := s.Next(4)
		if d != nil {
			s.Sent(random.IntN(8) > 0)
		}
	case 5:
		if s.queue.resent > 0 {
			s.Complete(0)
		}
	default:
		m := kept.New(&message.Message{Topic: []string{"a", "1", "2"}[random.IntN(3)], Payload: make([]byte, random.IntN(100)), QoS: 1}, f.Timers.Stamp())
		targets, _ := f.Targets(&m.Message, new(Matches), s)
		for _, target := range targets {
			target.Kept = m
			target.Session.Prepare(&f.Journal.State, &target.Delivery)
			target.Session.Enqueue(target.Delivery)
			target.Session.Trim()
		}
	}
}

func TestTotalsStayRightAndSurviveALoad(t *testing.T) {
	clock := clock.New(clocktest.Boot(1, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)))
	store, err := buffer.Open(buffer.Options{Dir: t.TempDir(), Clock: clock, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	random := rand.New(rand.NewPCG(1, 2))
	everPacked := 0
	for range 10 {
		f := load(t, store, clock)
		for range 1000 {
			f.checkTotals(t)
			f.step(random)
			everPacked += len(f.packed)
		}
		f.Journal.Seal(0)
		if err := store.Flush(); err != nil {
			t.Fatal(err)
		}
	}
	if everPacked == 0 {
		t.Error("no session was ever packed")
	}
}
