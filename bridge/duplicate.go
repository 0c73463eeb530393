package bridge

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// A duplicate that has not shown itself for this long is gone. It is longer than one would wait to come back.
const duplicateMemory = 10 * time.Minute

// A duplicate that has been thrown off comes back sooner than this.
const retakenWithin = 35 * time.Second

// duplicateDetector diagnoses a second gateway with our id, as cloned images make. Each
// one's connection ends the other's. Once that is known they take long turns,
// so that both backlogs still drain.
type duplicateDetector struct {
	instance string
	config   Config
	warnings *status.Warnings
	yield    backoff.Backoff

	takeovers int // in a row
	closes    int // in a row, with the link otherwise fine
	noLooking time.Time
	broker    transport.URL
	announced atomic.Bool // the broker has our status, so another's is newer
	seen      atomic.Bool // since we last yielded
}

func (d *duplicateDetector) linkFailed() { d.closes = 0 }

func (d *duplicateDetector) found() {
	d.seen.Store(true)
	d.warnings.Raise(status.DuplicateID, "another gateway connects as %q, and each throws the other off the broker; give every box its own id (was this one cloned?)", d.config.ClientID)
}

// sawStatus takes a message from our own status topic.
func (d *duplicateDetector) sawStatus(payload []byte) {
	var content struct{ Instance string }
	err := json.Unmarshal(payload, &content)
	if err == nil && content.Instance != "" && content.Instance != d.instance && d.announced.Load() {
		d.found()
	}
}

// connectionEnded reports whether to stay away, and for how long.
func (d *duplicateDetector) connectionEnded(f *dial.Failure, closed bool, lasted time.Duration) (wait time.Duration, yields bool) {
	known := d.seen.Load()
	if lasted > duplicateMemory {
		d.closes = 0
		d.yield.Reset()
	}
	d.takeovers++
	if f.Cause != dial.DuplicateID || lasted > retakenWithin {
		d.takeovers = 0
	}
	switch {
	case f.Cause == dial.DuplicateID && !known && d.takeovers < 2:
		// It may be a person's client, or `check --upstream` on a broker that replaces client ids.
	case f.Cause == dial.DuplicateID:
		d.found()
	case closed:
		d.closes++
	default:
		d.closes = 0
		return 0, false
	}
	if !known {
		return 0, false
	}
	// Only fresh evidence justifies the next long wait.
	d.seen.Store(f.Cause == dial.DuplicateID)
	return d.yield.Next(), true
}

// forget follows a connection that has lasted too long for there to be a duplicate.
func (d *duplicateDetector) forget() {
	d.seen.Store(false)
	d.warnings.Clear(status.DuplicateID)
}

// look begins a connection. It reads the retained status before ours replaces it, since MQTT 3.1.1
// has no other way to learn of a takeover. That needs a right that the gateway may
// lack, so it is tried only after closes that nothing else explains.
func (d *duplicateDetector) look(ctx context.Context, conn *dial.Conn, timeout time.Duration) {
	if conn.URL != d.broker { // which may still hold the status of our own last run
		d.broker = conn.URL
		d.announced.Store(false)
	}
	if d.closes < 2 || !d.announced.Load() || time.Now().Before(d.noLooking) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	topic := report.StatusTopic(d.config.Gateway)
	refused, err := conn.Subscribe(ctx, 0, topic)
	if err == nil && len(refused) == 0 {
		err = conn.Unsubscribe(ctx, topic)
	}
	if err != nil || len(refused) > 0 {
		d.noLooking = time.Now().Add(duplicateMemory)
	}
}
