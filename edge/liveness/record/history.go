package record

import (
	"slices"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
)

// historyLength is how many verdicts are kept for a device. The upstream has them all.
const historyLength = 10

// History is a device's last verdicts, newest first, in their stored form: a
// tenth of the memory that the sentences would take.
type History []byte

// With returns h with e in front. It leaves h as it is.
func (h History) With(e verdict.Entry) History {
	var w writer
	w.entry(e)
	r := newReader(h)
	for n := 1; n < historyLength && len(r.Rest) > 0; n++ {
		r.entry()
	}
	return slices.Concat(History(w), h[:len(h)-len(r.Rest)])
}

// Latest returns the newest entry, or the zero Entry if there is none.
func (h History) Latest() verdict.Entry {
	r := newReader(h)
	return r.entry()
}

// Entries returns all of h.
func (h History) Entries() (all []verdict.Entry) {
	r := newReader(h)
	for len(r.Rest) > 0 {
		all = append(all, r.entry())
	}
	return all
}
