package wire

import (
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"
)

// FilterWindow returns a SUBSCRIBE or UNSUBSCRIBE that has only count of f's filters,
// from an offset in its body. It also returns the offset of the next window, or zero
// after the last. The first is at zero, and it alone has f's properties.
// Decoding checks each window.
func FilterWindow(v Version, f Frame, offset, count int) (window Frame, next int) {
	filters, noProperties := skip(f.Body, max(offset, 2)), []byte(nil)
	if v == V5 && offset == 0 {
		_, rest, err := scanProperties(filters)
		if err != nil {
			return f, 0
		}
		filters = rest
	} else if v == V5 {
		noProperties = []byte{0}
	}
	options := 0
	if f.Type == packets.Subscribe {
		options = 1
	}
	for ; count > 0 && len(filters) > 0; count-- {
		filters = skip(filters, stringSize(filters)+options)
	}
	end := len(f.Body) - len(filters)
	if len(filters) > 0 {
		next = end
	}
	if offset == 0 {
		f.Body = f.Body[:end]
	} else {
		f.Body = slices.Concat(f.Body[:2], noProperties, f.Body[offset:end])
	}
	return f, next
}
