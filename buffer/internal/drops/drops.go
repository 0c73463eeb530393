// Package drops counts the messages that were given up, until events report them.
package drops

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The buffer's own causes in a dropped event.
const (
	Full        = "buffer_full"
	ReportsFull = "reports_full"
	DiskFailing = "disk_failing"
	Damaged     = "buffer_damaged"
)

var words = map[string]string{
	Damaged:     "the buffer was damaged or deleted, so dead letters were lost",
	Full:        "the buffer was full, so QoS 0 messages were dropped",
	ReportsFull: "the room for verdicts and events was full, so some were dropped",
	DiskFailing: "the disk was failing, so messages that memory could not keep were dropped",
}

// Counter is not safe for concurrent use.
type Counter struct {
	Clock      *clock.Clock
	Total      int64
	Unreported map[string]disk.Drops // by cause
	Unsaved    bool                  // Unreported differs from what the disk has

	devices         map[string]byDevice // by cause
	since, reported time.Time           // the first unreported drop, and the last event
}

// byDevice counts the drops of the devices that lost most, in bounded memory.
// A newcomer to a full list lowers every count (Misra and Gries), so none is ever too high.
type byDevice map[string]int64

func (b byDevice) add(device string, count int64) {
	const maxDevices = 16
	b[device] += count
	if len(b) > maxDevices {
		least := slices.Min(slices.Collect(maps.Values(b)))
		for name := range b {
			b[name] -= least
		}
		maps.DeleteFunc(b, func(_ string, n int64) bool { return n == 0 })
	}
}

// Add counts d, which are one device's unless that is empty.
func (c *Counter) Add(cause, device string, d disk.Drops) {
	if len(c.Unreported) == 0 {
		c.Unreported, c.devices, c.since = map[string]disk.Drops{}, map[string]byDevice{}, time.Now()
	}
	c.Total += d.Count
	c.Unreported[cause], c.Unsaved = c.Unreported[cause].Plus(c.Clock, d), true
	if c.devices[cause] == nil {
		c.devices[cause] = byDevice{}
	}
	if device != "" {
		c.devices[cause].add(device, d.Count)
	}
}

// Due returns when the next events are, or zero. Drops come in floods, so they
// are gathered into few events: fewer still while nobody takes those that wait.
func (c *Counter) Due(online bool) time.Time {
	if len(c.Unreported) == 0 {
		return time.Time{}
	}
	every := time.Hour
	if online {
		every = 10 * time.Second
	}
	return clock.Later(c.since.Add(time.Second), c.reported.Add(every))
}

// Events takes the unreported drops.
func (c *Counter) Events() (events []*report.Event[clock.Stamp]) {
	for _, cause := range slices.Sorted(maps.Keys(c.Unreported)) {
		d := c.Unreported[cause]
		event := &report.Event[clock.Stamp]{
			Type: report.Dropped, Time: c.Clock.Stamp(), From: d.From, To: d.To, Cause: cause, Count: d.Count,
			Message: fmt.Sprintf("%s: %d in all", cmp.Or(words[cause], "messages were dropped ("+cause+")"), d.Count),
		}
		if device, count := c.mostOf(cause); device != "" {
			event.Device, event.Message = device, fmt.Sprintf("%s, at least %d of them from %s", event.Message, count, device)
		}
		events = append(events, event)
		c.reported, c.Unsaved = time.Now(), true
	}
	c.Unreported = nil
	return events
}

// mostOf returns the device that has more than half of a cause's unreported drops, if one has.
func (c *Counter) mostOf(cause string) (device string, count int64) {
	for device, count := range c.devices[cause] {
		if count > c.Unreported[cause].Count/2 {
			return device, count
		}
	}
	return "", 0
}

// deviceMark joins a cause and a device in the name of a stored count.
const deviceMark = "\x00"

// Save returns the stored form of the unreported drops. The total of a full buffer's
// goes in the ledger instead, which thinning amends within its own transaction.
func (c *Counter) Save() (value []byte) {
	c.Unsaved = false
	add := func(name string, d disk.Drops) {
		value, _ = binary.Append(field.AppendBytes(value, name), binary.BigEndian, d) // its size is fixed
	}
	for _, cause := range slices.Sorted(maps.Keys(c.Unreported)) {
		if cause != Full {
			add(cause, c.Unreported[cause])
		}
		if device, count := c.mostOf(cause); device != "" {
			add(cause+deviceMark+device, disk.Drops{Count: count})
		}
	}
	return value
}

// Load reads what Save returned.
func (c *Counter) Load(value []byte) error {
	for r := (field.Reader{Rest: value}); len(r.Rest) > 0; {
		var d disk.Drops
		cause, device, named := strings.Cut(string(r.Bytes()), deviceMark)
		if _, err := binary.Decode(r.Take(uint64(binary.Size(d))), binary.BigEndian, &d); err != nil {
			return fmt.Errorf("read the unreported drops: %w", err)
		}
		if !named {
			c.Add(cause, "", d)
			c.Total -= d.Count // the ledger has counted them
		} else if devices := c.devices[cause]; devices != nil {
			devices.add(device, d.Count)
		}
	}
	return nil
}
