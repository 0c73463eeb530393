package recovery

import (
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Missing compares a lane's records in (after, upTo] with the number expected.
// Its times are those of the records on either side of the gaps.
func Missing(source disk.Source, lane uint8, after, upTo uint64, expected int64, progress func()) (disk.Drops, error) {
	missing := disk.Drops{Count: expected}
	var previous clock.Stamp
	gap := func(next clock.Stamp) {
		if missing.From.IsZero() && missing.To.IsZero() {
			missing.From = previous
		}
		missing.To = next
	}
	for after < upTo {
		progress()
		b, err := disk.RecordsAfter(source, lane, after)
		if err != nil || len(b.Data) == 0 || b.Base.Position >= upTo {
			gap(clock.Stamp{})
			return missing, err
		}
		for e := range b.All {
			if e.Position > upTo {
				return missing, nil
			}
			if e.Position != after+1 {
				gap(b.Stamp(e))
			}
			after, previous = e.Position, b.Stamp(e)
			missing.Count--
		}
	}
	return missing, nil
}
