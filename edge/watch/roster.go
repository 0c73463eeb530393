package watch

import (
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/liveness"
)

// Nothing records when the power went. Devices that lost it too have booted
// within this time, and most clients back off no further.
const afterPowerCut = 2 * time.Minute

func (w *Watcher) restore() error {
	down := liveness.Downtime{Age: w.deps.Clock.Age}
	switch last := w.deps.Store.Stats().Previous; {
	case last.Clean:
		down.Length = w.deps.Clock.Age(last.LastSeen)
	case last.LastSeen.Boot == w.deps.Clock.Boot():
		down.Crash = last.LastSeen
	default:
		down.Crash, down.Length = last.LastSeen, afterPowerCut
	}
	var unreadable []liveness.Record
	err := w.deps.Store.Scan(buffer.Roster, func(device string, value []byte) error {
		if err := w.judge.Restore(device, value, down); err != nil {
			w.deps.Log.Warn("a device's stored record cannot be read; it will be learned afresh", "device", device, "error", err)
			unreadable = append(unreadable, liveness.Record{Key: device})
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("read the device roster: %w", err)
	}
	w.store(unreadable)
	return nil
}

func (w *Watcher) store(records []liveness.Record) {
	if len(records) == 0 {
		return
	}
	var change buffer.Change
	for _, r := range records {
		switch {
		case r.Value == nil:
			change.Delete(buffer.Roster, r.Key)
		case r.Lazy:
			change.PutLazy(buffer.Roster, r.Key, r.Value)
		default:
			change.Put(buffer.Roster, r.Key, r.Value)
		}
	}
	if _, err := w.deps.Store.Submit(&change); err != nil {
		w.deps.Log.Error("the device roster cannot be stored; a restart will lose its latest changes", "error", err)
	}
}

func (w *Watcher) checkpoint() {
	w.mu.Lock()
	outcome := w.judge.Checkpoint()
	w.mu.Unlock()
	w.carryOut(outcome)
}
