package buffer

import (
	"encoding/binary"
	"time"

	"github.com/pulsegate/pulsegate/buffer/clock"
	"github.com/pulsegate/pulsegate/buffer/internal/wire"
)

// storeEpoch saves what the clock knows of this boot, if that has changed.
// Without it, a power cut would leave this boot's records with no date.
func (s *Store) storeEpoch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.storeEpochLocked()
}

func (s *Store) storeEpochLocked() {
	if epoch := s.clock.Epoch(); !sameEpoch(epoch, s.epoch) && !s.options.ReadOnly {
		s.epoch = epoch
		s.putEpoch(epoch)
	}
}

// sameEpoch allows for the jitter between two readings of the clocks.
func sameEpoch(a, b clock.Epoch) bool {
	return a.Boot == b.Boot && a.Trust == b.Trust && a.Start.Sub(b.Start).Abs() < time.Millisecond
}

func (s *Store) putEpoch(epoch clock.Epoch) {
	key := binary.BigEndian.AppendUint64(nil, uint64(epoch.Boot))
	value := binary.AppendVarint([]byte{byte(epoch.Trust)}, epoch.Start.Unix())
	value = binary.AppendUvarint(value, uint64(epoch.Start.Nanosecond()))
	s.edit(editPut, stateKey{epochTable, string(key)}, value)
}

func (s *Store) storedEpochs() (epochs []clock.Epoch, err error) {
	err = s.Scan(epochTable, func(key string, value []byte) error {
		k, v := wire.Reader{Rest: []byte(key)}, wire.Reader{Rest: value}
		epochs = append(epochs, clock.Epoch{
			Boot: clock.BootID(k.Uint64()), Trust: clock.Trust(v.Byte()), Start: time.Unix(v.Varint(), int64(v.Uvarint())),
		})
		return nil
	})
	return epochs, err
}

func (s *Store) loadEpochs() error {
	epochs, err := s.storedEpochs()
	s.clock.Restore(epochs)
	return err
}
