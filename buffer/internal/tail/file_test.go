package tail

import (
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

func entry(commit, lap uint64) *Entry {
	return &Entry{
		Ledger:  disk.Ledger{Commit: commit, Lap: lap},
		Records: [disk.Lanes][]batch.Batch{1: {{Stream: 7, Boot: 1, Data: []byte("records")}}},
		Edits:   tables.Edits{{Table: 1, Name: "a"}: {Value: []byte("v")}, {Table: 2}: {Deleted: true}},
	}
}

func TestOnlyTheLatestLapIsRead(t *testing.T) {
	dir := &disk.Dir{Path: t.TempDir()}
	f, err := Create(dir, 32<<10)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	commit := uint64(1)
	for ; err == nil; commit++ {
		_, err = f.Append(entry(commit, 1), nil)
	}
	if info, _ := os.Stat(f.file.Name()); !errors.Is(err, ErrFull) || info.Size() != f.Size {
		t.Fatalf("%v, at %d bytes", err, info.Size())
	}
	f.Rewind()
	want := Lap{*entry(commit, 2), *entry(commit+1, 2)}
	for i := range want {
		if _, err := f.Append(&want[i], nil); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Read(dir.Database()); err != nil || !reflect.DeepEqual(got, want) || !got.Whole() {
		t.Errorf("read %+v, %v; want %+v", got, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(entry(1, 1).append(nil))
	f.Fuzz(func(t *testing.T, plain []byte) {
		e, ok := decode(s2.EncodeSnappy(nil, plain))
		if again, _ := decode(s2.EncodeSnappy(nil, e.append(nil))); ok && !reflect.DeepEqual(e, again) {
			t.Errorf("%+v became %+v", e, again)
		}
	})
}
