package buffer

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// storeEpoch saves what the clock knows of this boot, if that has changed.
// Without it, a power cut would leave this boot's records with no date.
func (m *memory) storeEpoch() {
	const jitter = time.Millisecond // between two readings of the clocks
	now, stored := m.clock.Epoch(), m.epoch
	if !m.readOnly && (now.Boot != stored.Boot || now.Trust != stored.Trust || now.Start.Sub(stored.Start).Abs() >= jitter) {
		m.epoch = now
		m.putEpoch(now)
	}
}

func (m *memory) putEpoch(epoch clock.Epoch) {
	value := binary.AppendVarint([]byte{byte(epoch.Trust)}, epoch.Start.Unix())
	m.edit(tables.Put, epochTable, epochKey(epoch.Boot), binary.AppendUvarint(value, uint64(epoch.Start.Nanosecond())))
}

func epochKey(boot clock.BootID) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(boot)))
}

func (s *Store) storedEpochs() (epochs []clock.Epoch, err error) {
	err = s.Scan(epochTable, func(key string, value []byte) error {
		k, v := field.Reader{Rest: []byte(key)}, field.Reader{Rest: value}
		epochs = append(epochs, clock.Epoch{
			Boot: clock.BootID(k.Uint64()), Trust: clock.Trust(v.Byte()), Start: time.Unix(v.Varint(), int64(v.Uvarint())),
		})
		return nil
	})
	return epochs, err
}

// pruneEvery is in boots. Pruning reads the whole backlog, so few starts do it.
const pruneEvery = 32

// pruneEpochs forgets the oldest boots, but none in which a message that still
// waits, or a dead letter, was received. A stamp of a forgotten boot counts as
// one from an unset clock, so nothing expires early.
func (s *Store) pruneEpochs(ctx context.Context) error {
	m := s.memory.lock()
	keep, epochs := m.quota.Boots, s.clock.Epochs()
	m.mu.Unlock()
	if len(epochs) <= keep || len(epochs)%pruneEvery != 0 {
		return nil
	}
	s.importing.Lock()
	defer s.importing.Unlock()
	needed := map[clock.BootID]bool{s.clock.Boot(): true}
	for r, err := range s.walk(Priority, Normal) { // first, since records move from here to the dead letters
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		needed[r.received.Boot] = true
	}
	for d, err := range s.DeadLetters() {
		if err != nil {
			return err
		}
		needed[d.Received.Boot], needed[d.Died.Boot] = true, true
	}
	slices.SortFunc(epochs, func(a, b clock.Epoch) int { return b.Start.Compare(a.Start) })
	defer m.lock().mu.Unlock()
	for _, epoch := range epochs[keep:] {
		if !needed[epoch.Boot] {
			m.edit(tables.Delete, epochTable, epochKey(epoch.Boot), nil)
		}
	}
	return nil
}
