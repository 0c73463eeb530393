package rig

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Ledger checks a fleet's heartbeats as they arrive, without keeping them.
type Ledger struct {
	mu       sync.Mutex
	accounts map[string]*account // by topic
	totals   Totals
}

// Totals count what a ledger has seen.
type Totals struct {
	Arrived    int // each heartbeat once
	Repeated   int
	Missing    int // passed over by a later one
	Reordered  int // first came after a later one
	Altered    int
	FirstFault string
	Latest     time.Time // when Arrived last rose
}

type account struct {
	original *mqtt.Heartbeats
	next     int
	missing  map[int]bool
}

func newLedger(seed uint64, devices int) *Ledger {
	l := &Ledger{accounts: make(map[string]*account, devices)}
	for i := range devices {
		beats := mqtt.NewHeartbeats(seed, i)
		l.accounts[beats.Topic] = &account{original: beats, missing: map[int]bool{}}
	}
	return l
}

// Note enters a message, unless it is not from this fleet.
func (l *Ledger) Note(m mqtt.Message) {
	a := l.accounts[m.Topic]
	if a == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	seq, numbered := mqtt.HeartbeatSeq(m.Payload)
	a.original.Seq = seq
	switch {
	case !numbered || !bytes.Equal(m.Payload, a.original.Next(0).Payload):
		l.fault(&l.totals.Altered, "%s carried %q", m.Topic, m.Payload)
		return
	case seq >= a.next:
		for ; a.next < seq; a.next++ {
			a.missing[a.next] = true
			l.fault(&l.totals.Missing, "%s: %d came while %d was due", m.Topic, seq, a.next)
		}
		a.next++
	case a.missing[seq]:
		delete(a.missing, seq)
		l.totals.Missing--
		l.totals.Reordered++
	default:
		l.totals.Repeated++
		return
	}
	l.totals.Arrived++
	l.totals.Latest = time.Now()
}

func (l *Ledger) fault(count *int, format string, args ...any) {
	*count++
	if l.totals.FirstFault == "" {
		l.totals.FirstFault = fmt.Sprintf(format, args...)
	}
}

// Totals returns the counts so far.
func (l *Ledger) Totals() Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totals
}

func (l *Ledger) complete(sent *mqtt.Heartbeats) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[sent.Topic]
	return a.next >= sent.Seq && len(a.missing) == 0
}
