package session

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func roomyTable(t *testing.T) fixture {
	c := clock.New(clocktest.Boot(1, time.Unix(1<<30, 0)))
	store, err := buffer.Open(buffer.Options{Dir: t.TempDir(), Gateway: "gw", Clock: c})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	f := load(t, store, c)
	f.MaxQueued = 10_000
	f.Ledger.SetLimits(ledger.Limits{Sessions: 100, Memory: 64 << 20, Disk: 64 << 20})
	return f
}

func (f fixture) connect(t *testing.T, device string, expiry time.Duration) *Session {
	account := f.Ledger.Account(ledger.Owner{Device: device})
	s, _, _, err := f.Open(Request{Key: Key{Device: device}, Account: account, Stored: true})
	if err != nil {
		t.Fatal(err)
	}
	s.Attach(idleConn{}, Terms{Expiry: expiry, Account: account, Client: access.Client{Mode: access.All}})
	return s
}

func (f fixture) fill(sub *Subscription, messages int) {
	for range messages {
		sub.Deliver(kept.New(&message.Message{Topic: "t", QoS: 1}, f.Timers.Stamp()), false)
	}
}

// commit ends a round, and returns how many rows the queues then have on disk.
func (f fixture) commit(t *testing.T) (rows int) {
	f.Sweep()
	f.Journal.Seal(f.Timers.Now)
	err := errors.Join(f.store.Flush(), f.store.Scan(buffer.Queues, func(string, []byte) error { rows++; return nil }))
	if err != nil {
		t.Fatal(err)
	}
	f.Journal.Advance(f.Timers.Now)
	return rows
}

func TestLongQueueLeavesTheDiskInStepsAndACrashDamagesNothing(t *testing.T) {
	f := roomyTable(t)
	f.fill(f.connect(t, "stays", time.Hour).Subscribe("t", Options{QoS: 1}), 1)
	s := f.connect(t, "ends", time.Hour)
	f.fill(s.Subscribe("t", Options{QoS: 1}), 1600)
	rows := []int{f.commit(t)}
	s.Detach(false)
	s.Discard(true)
	f.Sweep() // a round in which no commit has finished deletes no more
	rows = append(rows, f.commit(t))
	f = load(t, f.store, f.Timers.Clock)
	rows = append(rows, f.commit(t), f.commit(t))
	if want := []int{3202, 1702, 202, 2}; !slices.Equal(rows, want) || f.Counts().Queued != 1 {
		t.Errorf("the rows went %v, not %v, and %d messages are queued", rows, want, f.Counts().Queued)
	}
}

func TestSharedMessagesPassOnceAsMembersExpireInTurn(t *testing.T) {
	f := roomyTable(t)
	var members []*Subscription
	for i := range 40 {
		s := f.connect(t, fmt.Sprint(i), time.Duration(1+i)*time.Hour)
		members = append(members, s.Subscribe("$share/g/t", Options{QoS: byte(min(39-i, 1))})) // the last would keep nothing
		s.Detach(false)
	}
	f.fill(members[0], 20)
	before := f.published
	for _, sub := range members[:38] {
		sub.session.Discard(true)
	}
	if passed, left := f.published-before, members[38].session.queue.len(); passed != 20 || left != 20 {
		t.Errorf("of 20 messages %d are left, after %d handovers", left, passed)
	}
	f.checkTotals(t)
}
