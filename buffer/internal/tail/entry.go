package tail

import (
	"encoding/binary"

	"github.com/klauspost/compress/s2"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

// Entry is one commit. Its ledger has the latest cursors, but counts only the records in the database.
type Entry struct {
	Ledger  disk.Ledger
	Records [disk.Lanes][]batch.Batch
	Edits   tables.Edits

	index uint64 // in its lap
}

func (e *Entry) append(dst []byte) []byte {
	dst = e.Ledger.Append(binary.AppendUvarint(dst, e.index))
	for _, batches := range e.Records {
		dst = binary.AppendUvarint(dst, uint64(len(batches)))
		for _, b := range batches {
			dst = field.AppendBytes(b.AppendHeader(dst), b.Data)
		}
	}
	for key, edit := range e.Edits {
		if edit.Deleted {
			dst = field.AppendBytes(append(dst, key.Table, 0), key.Name)
		} else {
			dst = field.AppendBytes(field.AppendBytes(append(dst, key.Table, 1), key.Name), edit.Value)
		}
	}
	return dst
}

func decode(packed []byte) (e Entry, ok bool) {
	size, err := s2.DecodedLen(packed)
	if err != nil || size > MaxEntry {
		return e, false
	}
	plain, err := s2.Decode(nil, packed)
	r := field.Reader{Rest: plain}
	e = Entry{index: r.Uvarint(), Ledger: disk.ReadLedger(&r), Edits: tables.Edits{}}
	for i := range e.Records {
		for n := r.Uvarint(); n > 0 && !r.Failed; n-- {
			b := batch.ReadHeader(&r)
			b.Data = r.Bytes()
			e.Records[i] = append(e.Records[i], b)
		}
	}
	for len(r.Rest) > 0 {
		table, edit := r.Byte(), tables.Edit{Deleted: r.Byte() == 0}
		key := tables.Key{Table: table, Name: string(r.Bytes())}
		if !edit.Deleted {
			edit.Value = r.Bytes()
		}
		e.Edits[key] = edit
	}
	return e, err == nil && !r.Failed
}
