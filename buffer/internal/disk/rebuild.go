package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/pulsegate/pulsegate/buffer/osfile"
)

// Rebuild makes a new database from what s found beyond the trimmed positions,
// and whatever add puts into it, and sets the ledger's sizes. The old one, if
// any, becomes the damaged file.
func (d *Dir) Rebuild(s *Salvage, ledger *Ledger, trimmed [Lanes]uint64, add func(*DB) error, progress func()) error {
	var rows []foundRow
	var need int64
	for i := range ledger.Lanes {
		ledger.Lanes[i].Bytes = 0
	}
	for _, row := range s.rows {
		if lane := &ledger.Lanes[row.last>>laneShift]; uint64(row.last)&End > trimmed[row.last>>laneShift] {
			rows = append(rows, row)
			lane.Bytes += row.cost
			need += row.cost
		}
	}
	for _, pair := range s.pairs {
		need += pair.cost
	}
	// Trying regardless would wear the flash, again at each retry.
	if space, err := d.Space(); err == nil && space.Available < need {
		return fmt.Errorf("copy %d bytes out of the damaged database: %w", need, syscall.ENOSPC)
	}
	partial := d.file(partialName)
	defer os.Remove(partial)
	file, err := d.create(partialName, os.O_TRUNC)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := fill(partial, rows, s.pairs, ledger, add, progress); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), d.forgetCommits()); err != nil {
		return err
	}
	return cmp.Or(os.Rename(partial, d.file(rebuiltName)), d.FinishRebuild())
}

func fill(path string, rows []foundRow, pairs []foundPair, ledger *Ledger, add func(*DB) error, progress func()) (err error) {
	// The order matters: the first two are fixed once the file has a page.
	c, err := dial(path, exclusive, fmt.Sprintf(`PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL;
		PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -512;
		BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d; %s`, PageSize, applicationID, Version, schema))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	db := &DB{conn: c}
	if err := db.write(`INSERT INTO ledger VALUES (?)`, ledger.sealed()); err != nil {
		return err
	}
	for _, found := range pairs {
		progress()
		pair, err := found.pair()
		if err == nil {
			err = db.Put(found.key[0], pair.Key, pair.Value)
		}
		if err != nil {
			return err
		}
	}
	for _, found := range rows {
		progress()
		row, err := found.row()
		if err == nil {
			err = db.Insert(row)
		}
		if err != nil {
			return err
		}
	}
	if err := add(db); err != nil {
		return err
	}
	return errors.Join(c.keepWAL(0), c.script("COMMIT; PRAGMA journal_mode = WAL"))
}

// FinishRebuild puts a complete new database in the old one's place, if there
// is one. After a power cut at any step, it can simply be called again.
func (d *Dir) FinishRebuild() error {
	if !exists(d.file(rebuiltName)) {
		return nil
	}
	err := osfile.SyncDir(d.Path)
	if err == nil && exists(d.Database()) {
		err = d.rename(d.Database(), d.file(damagedName), walSuffix) // the tail holds what the new one lacks
	} else if err == nil {
		err = os.RemoveAll(d.Database() + walSuffix) // it must not be applied to the next database
	}
	if err != nil {
		return err
	}
	return d.rename(d.file(rebuiltName), d.Database())
}
