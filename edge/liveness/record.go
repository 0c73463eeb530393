package liveness

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Record is a device as it is to be stored.
type Record struct {
	Device string
	Value  []byte // nil if the device is forgotten
	Lazy   bool   // it is not worth a write of its own
}

const recordVersion = 1

// The flags of a record.
const (
	flagBeating = 1 << iota
	flagRepeated
	flagResident
	flagVisitor
	flagPassing
)

func (j *Judge) save(d *device, lazy bool) {
	var flags int64
	for i, set := range []bool{d.beating, d.repeated, d.resident, d.visitor(), d.conn == nil && d.betweenVisits() && d.rhythm.every() == 0} {
		if set {
			flags |= 1 << i
		}
	}
	w := make(writer, 0, 80+len(d.history))
	w.number(recordVersion)
	w.number(flags)
	w.stamp(j.seenStamp(d), clock.Stamp{})
	w.number(int64(d.reconnect))
	w.number(int64(d.rhythm.period))
	w.number(int64(d.rhythm.long))
	w.number(int64(d.rhythm.losses))
	for _, gap := range d.rhythm.gaps {
		w.number(int64(gap))
	}
	var address []byte
	if d.segment != nil {
		address, _ = d.segment.address.MarshalBinary() // it cannot fail
	}
	w.text(string(address))
	d.stored, d.unsaved = d.rhythm.period, false
	j.out.Records = append(j.out.Records, Record{Device: d.name, Value: append(w, d.history...), Lazy: lazy})
}

// Checkpoint returns all work that waits, with the record of every device seen
// since it was stored. Between checkpoints, a record is written only when its
// verdict or its period changes.
func (j *Judge) Checkpoint() Outcome {
	for _, d := range j.devices {
		if (d.unsaved || d.lastSeen() > d.seen) && d.told != unjudged {
			j.save(d, true)
		}
	}
	return j.take()
}

// Downtime is what is known about the time before this run.
type Downtime struct {
	Length time.Duration
	// Crash is the last sign of the run before, if that ended without a Checkpoint.
	Crash clock.Stamp
	// Age says how long before the judge's start a stamp was.
	Age func(clock.Stamp) time.Duration
}

// Restore takes back a stored record. Configure must have been called before,
// for the allowances, and is to be called again after the last record.
func (j *Judge) Restore(name string, value []byte, down Downtime) error {
	r := reader{rest: value}
	if r.number() != recordVersion {
		return errors.New("its format is unknown")
	}
	flags, seen, reconnect := r.number(), r.stamp(clock.Stamp{}), r.millis()
	learned := rhythm{period: r.millis(), long: r.millis(), losses: uint32(r.below(math.MaxUint32 + 1))}
	for i := range learned.gaps {
		learned.gaps[i] = r.millis()
	}
	var address netip.Addr
	err := address.UnmarshalBinary([]byte(r.text()))
	entries, ok := history(r.rest).entries()
	if err != nil || r.bad || !ok || len(entries) == 0 || entries[0].status == unjudged || entries[0].status == late {
		return errors.New("it is damaged")
	}

	d := j.deviceNamed(name)
	if !d.enrolled {
		d.enrolled = true
		j.enrolled++
	}
	learned.fixed = d.rhythm.fixed
	d.rhythm, d.stored, d.reconnect, d.history = learned, learned.period, reconnect, slices.Clone(r.rest)
	d.beating, d.repeated, d.resident = flags&flagBeating != 0, flags&flagRepeated != 0, flags&flagResident != 0
	if flags&flagVisitor != 0 {
		d.visits = 4
	}
	if address.IsValid() {
		d.segment = j.segmentAt(address)
	}
	d.told, d.status, d.episode = entries[0].status, entries[0].status, nil
	if d.told == online && !down.Crash.IsZero() {
		// Heartbeats are not stored, but it would not have been online without them.
		latest := down.Crash
		if latest.At = latest.At.Add(-cmp.Or(d.rhythm.due(), withoutPeriod)); down.Age(latest) < down.Age(seen) {
			seen = latest
		}
	}
	if !seen.IsZero() {
		d.seen, d.trouble().restored = j.started.Add(-max(down.Age(seen), 1)), seen
	}
	if !d.told.settled() {
		d.status = restarted
		j.excuse(d, restarted, j.started, j.graceAfter(down.Length, true))
		// A restart makes no suspect of a device that the gateway turned away,
		// nor of one that was only seen in passing.
		if slices.Contains(entries[0].facts, sayGatewayClosed.plain()) {
			d.status, d.episode.ending = throttled, edge.EndedByGateway
		} else if flags&flagPassing != 0 {
			d.episode.ending = edge.EndedByDisconnect
		}
	}
	return nil
}
