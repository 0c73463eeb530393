package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sort"
)

// Salvage is a Source of every row with a right checksum in a damaged
// database. The zero Salvage has none.
type Salvage struct {
	// Ledger is the newest that was found, with each lane's Last raised to its
	// last row. Its Commit is zero if none was.
	Ledger Ledger

	files []*os.File
	rows  []foundRow  // by id
	pairs []foundPair // by key
}

// place is where a row was found.
type place struct {
	pages *pages
	cell  cell
	cost  int64
}

type foundRow struct {
	place
	first, last int64 // as row ids
}

type foundPair struct {
	place
	key string // with its table
	id  int64
}

// OpenSalvage searches a database and its WAL, if it has one, and changes
// neither. It calls progress often.
func OpenSalvage(path string, progress func()) (*Salvage, error) {
	db, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s := &Salvage{files: []*os.File{db}}
	versions := []pages{{db: db, count: uint32((fileSize(db) + PageSize - 1) / PageSize)}}
	if wal, err := os.Open(path + walSuffix); err == nil {
		s.files, versions = append(s.files, wal), append(versions, versions[0].withWAL(wal))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, s.Close())
	}
	for i := range versions {
		if err := s.add(&versions[i], progress); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	s.dropSuperseded()
	for _, row := range s.rows {
		lane := &s.Ledger.Lanes[row.last>>laneShift]
		lane.Last = max(lane.Last, uint64(row.last)&End)
	}
	return s, nil
}

// add takes the rows of one version of the file. A batch is worth having
// from any version, but a key from an older one may have been deleted since.
func (s *Salvage) add(p *pages, progress func()) error {
	var ledger Ledger
	pairs := map[string]foundPair{}
	err := p.eachCell(progress, func(c cell) {
		id, columns, _ := p.record(c) // an unreadable page costs its rows alone
		switch len(columns) {
		case 1:
			if found, err := openLedger(columns[0].blob); err == nil && found.Commit > ledger.Commit {
				ledger = found
			}
		case 2:
			key, sealed := columns[0].blob, columns[1].blob
			if _, err := unseal(key, sealed); err == nil && len(key) > 0 && id > pairs[string(key)].id {
				found := foundPair{place{p, c, cost(int64(2*len(key) + len(sealed)))}, string(key), id}
				pairs[found.key] = found
			}
		case 4:
			if row, err := rowOf(id, columns); err == nil && row.Lane < Lanes {
				s.rows = append(s.rows, foundRow{place{p, c, row.Cost()}, rowID(row.Lane, row.First), id})
			}
		}
	})
	if ledger.Commit == 0 || ledger.Commit >= s.Ledger.Commit {
		s.pairs = slices.SortedFunc(maps.Values(pairs), func(a, b foundPair) int { return cmp.Compare(a.key, b.key) })
	}
	if ledger.Commit > s.Ledger.Commit {
		s.Ledger = ledger
	}
	return err
}

func rowOf(id int64, columns []column) (Row, error) {
	return openRow(id, columns[1].number, columns[2].number, columns[3].blob)
}

// dropSuperseded orders the rows, and leaves out those that lie within
// another: copies, and small rows that were merged.
func (s *Salvage) dropSuperseded() {
	slices.Reverse(s.rows) // of two alike, the later version's comes first
	slices.SortStableFunc(s.rows, func(a, b foundRow) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.last, a.last))
	})
	kept := s.rows[:0]
	for _, row := range s.rows {
		if len(kept) == 0 || row.last > kept[len(kept)-1].last {
			kept = append(kept, row)
		}
	}
	s.rows = kept
}

// errChanged is not ErrDamaged: another search could do no better.
var errChanged = errors.New("the damaged database changed while it was being read")

func (at place) read(count int) (int64, []column, error) {
	id, columns, err := at.pages.record(at.cell)
	if err == nil && len(columns) != count {
		err = errChanged
	}
	return id, columns, err
}

// After implements Source.
func (s *Salvage) After(lane uint8, position uint64) (Row, bool, error) {
	i := sort.Search(len(s.rows), func(i int) bool { return s.rows[i].last > rowID(lane, position) })
	if i == len(s.rows) || s.rows[i].last > rowID(lane, End) {
		return Row{}, false, nil
	}
	row, err := s.rows[i].row()
	return row, err == nil, err
}

func (f foundRow) row() (Row, error) {
	id, columns, err := f.read(4)
	if err != nil {
		return Row{}, err
	}
	row, err := rowOf(id, columns)
	if err != nil || id != f.last {
		return Row{}, errChanged
	}
	return row, nil
}

// Pairs implements Source.
func (s *Salvage) Pairs(q Query) (pairs []Pair, err error) {
	first := string(stateKey(q.Table, q.From))
	i := sort.Search(len(s.pairs), func(i int) bool { return s.pairs[i].key >= first })
	for ; i < len(s.pairs) && s.pairs[i].key[0] == q.Table && len(pairs) < q.Limit; i++ {
		pair, err := s.pairs[i].pair()
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, pair)
	}
	return pairs, nil
}

func (f foundPair) pair() (Pair, error) {
	_, columns, err := f.read(2)
	if err != nil {
		return Pair{}, err
	}
	value, err := unseal([]byte(f.key), columns[1].blob)
	if err != nil {
		return Pair{}, errChanged
	}
	return Pair{Key: f.key[1:], Value: value}, nil
}

// Close implements Source.
func (s *Salvage) Close() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
