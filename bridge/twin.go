package bridge

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// A twin that has not shown itself for this long is gone. It is longer than one would wait to come back.
const twinMemory = 10 * time.Minute

// twin diagnoses a second gateway with our id, as cloned images make. Each
// one's connection ends the other's. Once that is known they take long turns,
// so that both backlogs still drain.
type twin struct {
	instance string
	config   Config
	warnings *warnings
	yield    backoff.Backoff

	closes    int // in a row, with the link otherwise fine
	noLooking time.Time
	broker    transport.URL
	announced atomic.Bool // the broker has our status, so another's is newer
	seen      atomic.Bool // since we last yielded
	warned    atomic.Bool
}

// meet begins a connection. Another broker may still hold the status of our own last run.
func (t *twin) meet(broker transport.URL) {
	if broker != t.broker {
		t.broker = broker
		t.announced.Store(false)
	}
}

func (t *twin) linkFailed() { t.closes = 0 }

func (t *twin) sighted() {
	t.seen.Store(true)
	t.warned.Store(true)
	t.warnings.raise(warnDuplicateID, "another gateway connects as %q, and each throws the other off the broker; give every box its own id (was this one cloned?)", t.config.ClientID)
}

// sawStatus takes a message from our own status topic.
func (t *twin) sawStatus(payload []byte) {
	var status struct{ Instance string }
	if json.Unmarshal(payload, &status) == nil && status.Instance != "" && status.Instance != t.instance && t.announced.Load() {
		t.sighted()
	}
}

// connectionEnded reports whether to stay away, and for how long.
func (t *twin) connectionEnded(f *failure, closed bool, lasted time.Duration) (wait time.Duration, yields bool) {
	known := t.seen.Load()
	if lasted > twinMemory {
		t.closes = 0
	}
	switch {
	case f.cause == duplicateID:
		t.sighted() // once may be a person's mistake, so come back at once
	case closed:
		t.closes++
	default:
		t.closes = 0
		return 0, false
	}
	if !known {
		return 0, false
	}
	// Only a fresh sighting justifies the next long wait.
	t.seen.Store(f.cause == duplicateID)
	return t.yield.Next(), true
}

// lonely reports whether the session has lasted too long for there to be a twin.
func (t *twin) lonely(now, started time.Time, a *alarm) bool {
	if !t.warned.Load() || !a.reached(now, started.Add(twinMemory)) {
		return false
	}
	t.closes = 0
	t.seen.Store(false)
	t.warned.Store(false)
	t.yield.Reset()
	return true
}

// lookForTwin reads the retained status before ours replaces it. MQTT 3.1.1 has
// no other way to learn of a takeover. It needs a right that the gateway may
// lack, so it is tried only after closes that nothing else explains.
func (s *session) lookForTwin(ctx context.Context) error {
	t := &s.twin
	if t.closes < 2 || !t.announced.Load() || s.started.Before(t.noLooking) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timing.silence)
	defer cancel()
	topic := report.StatusTopic(s.config.Gateway)
	refused, err := s.conn.Subscribe(ctx, 0, topic)
	if err == nil && len(refused) == 0 {
		err = s.conn.Unsubscribe(ctx, topic)
	}
	if err != nil || len(refused) > 0 {
		t.noLooking = s.started.Add(twinMemory)
	}
	return s.conn.Err()
}
