package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"testing"
)

func TestAnArrayArrivesWholeOrIsSaidToBeCutShort(t *testing.T) {
	for _, sent := range [][]Verdict{{}, {{Device: "a"}}, {{Device: "a", Via: "x"}, {Device: `],"`}, {Device: "c"}}} {
		var wire bytes.Buffer
		writeArray(&wire, slices.Values(sent))
		got, err := readArray[Verdict](bytes.NewReader(wire.Bytes()))
		same := slices.EqualFunc(got, sent, func(a, b Verdict) bool { return a.Device == b.Device && a.Via == b.Via })
		if err != nil || got == nil || !same || !json.Valid(wire.Bytes()) {
			t.Errorf("%s is read as %v: %v", &wire, got, err)
		}
		for n := range wire.Len() {
			_, err := readArray[Verdict](bytes.NewReader(wire.Bytes()[:n]))
			if !errors.Is(Client{}.explain(err), errStopped) {
				t.Fatalf("%s gives %v", wire.Bytes()[:n], err)
			}
		}
	}
}
