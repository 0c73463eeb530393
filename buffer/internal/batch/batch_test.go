package batch

import (
	"reflect"
	"slices"
	"testing"
)

// Times and ids may go backward; positions only rise.
var entries = []Entry{
	{Mark{Position: 11, N: 5, Micros: 1000}, []byte("a")},
	{Mark{Position: 12, N: 4, Micros: 999}, nil},
	{Mark{Position: 20, N: 1 << 60, Micros: 1 << 50}, []byte("c")},
}

func sample() Batch {
	b := Batch{Stream: 7, Boot: 1<<64 - 1, Base: Mark{Position: 10, N: 4, Micros: 1000}}
	last := b.Base
	for _, e := range entries {
		b.Data, last = Append(b.Data, last, e), e.Mark
	}
	return b
}

func TestPackedBatchComesBack(t *testing.T) {
	for _, codec := range []Codec{Quick, Tight} {
		got, err := Unpack(sample().Pack(nil, codec), nil)
		if err != nil || !reflect.DeepEqual(got, sample()) || !reflect.DeepEqual(slices.Collect(got.All), entries) {
			t.Errorf("codec %d: %+v, %v", codec, got, err)
		}
	}
}

func TestAfterStepsOverGaps(t *testing.T) {
	for position, left := range map[uint64]int{0: 3, 10: 3, 11: 2, 12: 1, 19: 1, 20: 0, 99: 0} {
		if got := slices.Collect(sample().After(position).All); len(got) != left || left > 0 && !reflect.DeepEqual(got, entries[3-left:]) {
			t.Errorf("after %d: %+v", position, got)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(sample().Pack(nil, Quick))
	f.Add(sample().Pack(nil, Tight))
	f.Fuzz(func(t *testing.T, packed []byte) {
		b, _ := Unpack(packed, nil)
		size := 0
		for e := range b.All {
			size += len(e.Body)
		}
		if size > len(b.Data) {
			t.Errorf("%d bytes came from %d", size, len(b.Data))
		}
	})
}
