package buffer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// errReadAgain means that the read met damage, and that the source has been replaced.
var errReadAgain = errors.New("the database was salvaged")

var errGone = errors.New("the database was deleted or replaced")

// The causes in a buffer_damaged event.
const (
	causeDamaged = "damaged"
	causeDeleted = "deleted"
)

// damage is the last that was found.
type damage struct {
	found time.Time
	event *report.Event[clock.Stamp]
}

// read runs f on the source. The caller holds no lock.
func (s *Store) read(f func(disk.Source) error) error {
	s.sourceMu.RLock()
	source := s.source
	err := f(source)
	s.sourceMu.RUnlock()
	if !errors.Is(err, disk.ErrDamaged) {
		return err
	}
	s.writer.Lock()
	defer s.writer.Unlock()
	if s.source == source {
		if err := s.salvage(err); err != nil {
			return err
		}
	}
	return errReadAgain
}

// miscounted reports whether r is at the lane's end and should have found more. It needs mu.
func (r *Reader) miscounted() bool {
	l := &r.store.lanes[r.lane]
	return r.sending && r.position == l.last && l.waiting != int64(len(l.inFlight))
}

// checkCount catches the damage that SQLite does not: rows that have vanished.
func (r *Reader) checkCount() {
	s := r.store
	s.writer.Lock() // thinning may have been halfway
	defer s.writer.Unlock()
	s.mu.Lock()
	missing := r.miscounted()
	s.mu.Unlock()
	if missing && s.salvaged == nil {
		_ = s.salvage(fmt.Errorf("%w: messages are missing", disk.ErrDamaged)) // the next read tries again
	}
}

// rescue salvages a database that was deleted or replaced while in use, which
// loses nothing, since its files are still open. The caller holds writer.
func (s *Store) rescue() error {
	if db, ok := s.source.(*disk.DB); ok && db.Gone() {
		s.stranger, s.ballast = db.Abandon(), 0
		if err := s.salvage(errGone); err != nil {
			return err
		}
	}
	s.gone = false
	return nil
}

func (s *Store) search() (*disk.Salvage, error) {
	if db, ok := s.source.(*disk.DB); ok {
		return db.Salvage(s.progress)
	}
	return disk.OpenSalvage(s.path, s.progress)
}

// salvage stops using SQLite on a damaged file, and reads whatever is still
// whole straight from its pages. The next commit copies that to a new database.
// The caller holds writer.
func (s *Store) salvage(cause error) error {
	s.sourceMu.Lock()
	defer s.sourceMu.Unlock()
	found, err := s.search()
	if err != nil {
		return fmt.Errorf("search the damaged database: %w", err)
	}
	if err := s.recount(found, cause); err != nil {
		found.Close()
		return err
	}
	// Closing it now would let SQLite write to the file that is being read.
	s.spoiled = append(s.spoiled, s.source)
	s.source, s.salvaged, s.db = found, found, nil
	return nil
}

// loss is what a lane should have on disk, against what it has.
type loss struct {
	expected, found int64
	from, to        clock.Stamp // the records on either side of the gaps
}

// recount corrects the totals to what was found, and reports the difference.
func (s *Store) recount(found *disk.Salvage, cause error) error {
	var after, upTo [laneCount]uint64
	var losses [laneCount]loss
	s.mu.Lock()
	s.generation++
	for i := range s.lanes {
		l := &s.lanes[i]
		after[i] = max(l.handed, l.acked)
		upTo[i] = max(l.memoryStart(), after[i])
		losses[i].expected = l.waiting - int64(len(l.inFlight)) - int64(l.last-upTo[i])
	}
	s.mu.Unlock()
	for i := range losses {
		if err := s.count(found, Lane(i), after[i], upTo[i], &losses[i]); err != nil {
			return err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	event := &report.Event[clock.Stamp]{Type: report.BufferDamaged, Time: s.clock.Stamp(), Cause: causeDamaged}
	if errors.Is(cause, errGone) {
		event.Cause = causeDeleted
	}
	var kept int64
	for i, loss := range losses {
		l := &s.lanes[i]
		l.waiting += loss.found - loss.expected
		kept += l.waiting
		l.seal() // to write again what memory holds, in case the disk has lost it
		s.thinners[i].passed = 0
		if lost := loss.expected - loss.found; lost > 0 {
			event.Count += lost
			event.From, event.To = loss.from, loss.to
		}
	}
	s.drops.total += event.Count
	event.Message = fmt.Sprintf("the buffer was %s: %d messages were saved, and %d are known to be lost", event.Cause, kept, event.Count)
	if s.uncounted {
		event.Message += "; the totals were " + event.Cause + " too, so there may be more"
	}
	s.damage, s.uncounted, s.thinnedOut = damage{time.Now(), event}, false, false
	s.reportLocked(report.Report{Event: event})
	s.schedule.ledgerStale = true
	s.hurry()
	s.log.Error("the buffer is damaged; keeping what can be read", "file", s.path, "saved", kept, "lost", event.Count, "error", cause)
	return nil
}

// damageKey holds the event in a rebuilt database until its first commit puts
// that in the log. Otherwise a crash between the two would hide the loss.
var damageKey = stateKey{table: damageTable}

func (s *Store) noteDamage(rebuilt *disk.DB) error {
	if s.damage.event == nil {
		return nil
	}
	fields, _ := json.Marshal(s.damage.event) // cannot fail on this type
	return rebuilt.Put(uint8(damageKey.table), damageKey.key, fields)
}

func (s *Store) loadDamage() error {
	return s.Scan(damageTable, func(_ string, fields []byte) error {
		var event report.Event[clock.Stamp]
		if err := json.Unmarshal(fields, &event); err != nil {
			return fmt.Errorf("read the unreported damage: %w", err)
		}
		s.damage = cmp.Or(s.damage, damage{time.Now(), &event})
		s.reportLocked(report.Report{Event: &event})
		s.edit(editDelete, damageKey, nil)
		return nil
	})
}

// count goes through the records in (after, upTo].
func (s *Store) count(source disk.Source, lane Lane, after, upTo uint64, loss *loss) error {
	var previous clock.Stamp
	gap := func(next clock.Stamp) {
		if loss.from.IsZero() && loss.to.IsZero() {
			loss.from = previous
		}
		loss.to = next
	}
	for after < upTo {
		s.progress()
		b, ok, err := batchAfter(source, lane, after)
		if err != nil {
			return err
		}
		if !ok || b.Base.Position >= upTo {
			gap(clock.Stamp{})
			break
		}
		for e := range b.All {
			if e.Position > upTo {
				return nil
			}
			if e.Position != after+1 {
				gap(stampOf(&b, e))
			}
			after, previous = e.Position, stampOf(&b, e)
			loss.found++
		}
	}
	return nil
}
