// Package record is the stored form of devices and open incidents.
// docs/internals/liveness.md describes the format.
package record

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const version = 2

var (
	errUnknown = errors.New("its format is unknown")
	errDamaged = errors.New("it is damaged")
)

// Device is what is kept of a device through a restart.
type Device struct {
	Beating, Announced, Resident, Sleeper, OneVisit, ByTopic, Relayed, Forwarded, Hub bool

	Seen  clock.Stamp
	Habit habit.Habit

	Local, Remote, NextHop netip.Addr
	Interface, Port        string

	Scope              uint32
	Parent, Credential string
	Certificate        int64 // its fingerprint
	History            History
}

// flags lists the bits of a number, from the lowest.
func (d *Device) flags() []*bool {
	return []*bool{&d.Beating, &d.Announced, &d.Resident, &d.Sleeper, &d.OneVisit, &d.ByTopic, &d.Relayed, &d.Forwarded, &d.Hub}
}

// Encode returns the stored form of d. seen is d.Seen on the present boot's clock.
func (d *Device) Encode(seen clock.Instant) []byte {
	var flags int64
	for i, set := range d.flags() {
		if *set {
			flags |= 1 << i
		}
	}
	w := make(writer, 0, 160+len(d.History))
	w.number(version)
	w.number(flags)
	w.stamp(d.Seen, clock.Stamp{})
	w.text(string(d.Habit.Append(nil, seen)))
	w.address(d.Local)
	w.address(d.Remote)
	w.text(d.Interface)
	w.text(d.Port)
	w.address(d.NextHop)
	w.number(int64(d.Scope))
	w.text(d.Parent)
	w.text(d.Credential)
	w.number(d.Certificate)
	return append(w, d.History...)
}

// DecodeDevice undoes Encode, and reads version 1 too. place puts a stamp on the present boot's clock.
func DecodeDevice(value []byte, place func(clock.Stamp) clock.Instant) (*Device, error) {
	r := newReader(value)
	format, flags := r.Varint(), r.Varint()
	d := &Device{Seen: r.stamp(clock.Stamp{})}
	for i, set := range d.flags() {
		*set = flags&(1<<i) != 0
	}
	switch format {
	case 1:
		d.readVersion1(r, place(d.Seen))
	case version:
		d.read(r, place(d.Seen))
	default:
		return nil, errUnknown
	}
	d.History = slices.Clone(r.Rest)
	for len(r.Rest) > 0 {
		r.entry()
	}
	if latest := d.History.Latest().Status; r.Failed || latest == verdict.Unjudged || latest == verdict.Late {
		return nil, errDamaged
	}
	return d, nil
}

func (d *Device) read(r *reader, seen clock.Instant) {
	var err error
	d.Habit, err = habit.Decode([]byte(r.text()), seen)
	if err != nil {
		r.Fail()
	}
	d.Local, d.Remote = r.address(), r.address()
	d.Interface, d.Port, d.NextHop = r.text(), r.text(), r.address()
	d.Scope, d.Parent, d.Credential = uint32(r.below(math.MaxUint32+1)), r.text(), r.text()
	d.Certificate = r.Varint()
}

func (d *Device) readVersion1(r *reader, seen clock.Instant) {
	// Only these flags meant what they do now.
	*d = Device{Seen: d.Seen, Beating: d.Beating, Resident: d.Resident, Sleeper: d.Sleeper, OneVisit: d.OneVisit}
	reconnect, period := r.duration(), r.duration()
	r.duration() // the widest gap and the losses follow from the gaps
	r.Varint()
	gaps := make([]time.Duration, 8)
	for i := range gaps {
		gaps[i] = r.duration()
	}
	d.Habit, d.Local = habit.FromGaps(gaps, period, seen, d.Sleeper), r.address()
	if reconnect != 0 {
		d.Habit.Remember(habit.Absence, reconnect, seen)
	}
}

// Incident is what is kept of an open incident.
type Incident struct {
	Cause verdict.Entry // its status, start, via and evidence
	Size  int
	Names []string // of some of its members
}

// Encode returns the stored form of inc.
func (inc Incident) Encode() []byte {
	var w writer
	w.number(version)
	w.entry(inc.Cause)
	w.number(int64(inc.Size))
	for _, name := range inc.Names {
		w.text(name)
	}
	return w
}

// DecodeIncident undoes Encode.
func DecodeIncident(value []byte) (Incident, error) {
	r := newReader(value)
	if r.Varint() != version {
		return Incident{}, errUnknown
	}
	inc := Incident{Cause: r.entry(), Size: int(r.below(math.MaxInt32))}
	for len(r.Rest) > 0 {
		inc.Names = append(inc.Names, r.text())
	}
	if r.Failed || !inc.Cause.Status.Unreachable() || inc.Size < max(len(inc.Names), 1) || inc.Cause.Since.IsZero() {
		return Incident{}, errDamaged
	}
	return inc, nil
}
