package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sampleRow(n uint64, size int) Row {
	return Row{Lane: 1, First: n, Last: n, QoS0: int64(n % 3), Batch: bytes.Repeat([]byte{byte(n)}, size)}
}

// sample returns a database and its WAL, as a crash would leave them.
func sample(t testing.TB, fill func(*DB) error) (db, wal []byte) {
	dir := &Dir{Path: t.TempDir()}
	must(t, dir.Lock())
	defer dir.Unlock()
	must(t, dir.Rebuild(&Salvage{}, &Ledger{Commit: 1}, [Lanes]uint64{}, func(*DB) error { return nil }, func() {}))
	open, err := Open(dir.Database())
	must(t, err)
	defer open.Close()
	must(t, errors.Join(open.Begin(), fill(open)))
	_, err = open.Commit(&Ledger{Commit: 2})
	db, dbErr := os.ReadFile(dir.Database())
	wal, walErr := os.ReadFile(dir.Database() + walSuffix)
	must(t, errors.Join(err, dbErr, walErr))
	return db, wal
}

func salvage(t testing.TB, db, wal []byte) *Salvage {
	path := filepath.Join(t.TempDir(), "db")
	must(t, errors.Join(os.WriteFile(path, db, 0o600), os.WriteFile(path+walSuffix, wal, 0o600)))
	s, err := OpenSalvage(path, func() {})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// Where a row spills into further pages depends on its size, to the byte.
func TestSalvageReadsRowsOfEverySize(t *testing.T) {
	const sizes = 2200
	db, wal := sample(t, func(db *DB) (err error) {
		for n := range sizes {
			err = errors.Join(err, db.Insert(sampleRow(uint64(n+1), n)))
		}
		return err
	})
	s := salvage(t, db, wal)
	for n := range sizes {
		want := sampleRow(uint64(n+1), n)
		if got, ok, err := s.After(1, uint64(n)); !ok || got.Last != want.Last || got.QoS0 != want.QoS0 || !bytes.Equal(got.Batch, want.Batch) {
			t.Fatalf("size %d: row %d, %v", n, got.Last, err)
		}
	}
}

func TestSalvageBringsBackNothingThatWasDeleted(t *testing.T) {
	db, wal := sample(t, func(db *DB) (err error) {
		for n := range uint64(300) {
			err = errors.Join(err, db.Insert(sampleRow(n+1, 100)), db.Put(1, fmt.Sprint(n), make([]byte, 100)))
		}
		_, commitErr := db.Commit(&Ledger{Commit: 2})
		err = errors.Join(err, commitErr, db.Begin())
		for n := range 299 {
			err = errors.Join(err, db.Delete(1, fmt.Sprint(n)))
		}
		_, removeErr := db.Remove(1, 0, 299, 1<<40)
		return errors.Join(err, removeErr)
	})
	s := salvage(t, db, wal)
	pairs, err := s.Pairs(Query{Table: 1, Limit: 32, Values: true})
	if row, _, _ := s.After(1, 0); row.Last != 300 || len(pairs) != 1 || pairs[0].Key != "299" || err != nil {
		t.Errorf("row %d and %d pairs, %v", row.Last, len(pairs), err)
	}
}

func FuzzSalvage(f *testing.F) {
	db, wal := sample(f, func(db *DB) error {
		return errors.Join(db.Insert(sampleRow(1, 10)), db.Insert(sampleRow(2, 1500)), db.Put(1, "key", []byte("value")))
	})
	f.Add(db, wal)
	f.Fuzz(func(t *testing.T, db, wal []byte) {
		s := salvage(t, db, wal)
		for position := uint64(0); ; {
			row, ok, err := s.After(1, position)
			if must(t, err); !ok {
				break
			}
			if position = row.Last; bytes.Count(row.Batch, []byte{byte(position)}) != len(row.Batch) {
				t.Fatalf("row %d is not what was written", position)
			}
		}
		_, err := s.Pairs(Query{Table: 1, Limit: 32, Values: true})
		must(t, err)
	})
}
