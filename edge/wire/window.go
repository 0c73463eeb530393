package wire

import (
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"
)

// FilterWindow returns a SUBSCRIBE or UNSUBSCRIBE that has only count of f's
// filters, those after the first done bytes of them. It also returns what done is
// for the next window, or zero after the last. Decoding checks each window.
func FilterWindow(v Version, f Frame, done, count int) (window Frame, next int) {
	filters := skip(f.Body, 2)
	if v == V5 {
		_, rest, err := scanProperties(filters)
		if err != nil {
			return f, 0
		}
		filters = rest
	}
	options := 0
	if f.Type == packets.Subscribe {
		options = 1
	}
	rest := filters[done:]
	for ; count > 0 && len(rest) > 0; count-- {
		rest = skip(rest, stringSize(rest)+options)
	}
	end := len(filters) - len(rest)
	if len(rest) > 0 {
		next = end
	}
	if done > 0 || next > 0 {
		f.Body = slices.Concat(f.Body[:len(f.Body)-len(filters)], filters[done:end])
	}
	return f, next
}
