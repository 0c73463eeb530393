package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Otherwise a packet that is half properties and half filters takes time by their product.
func TestOnlyTheFirstWindowHasTheProperties(t *testing.T) {
	id, properties, filter := []byte{0, 1}, []byte{5, packets.PropUser, 0, 0, 0, 0}, []byte{0, 1, 't', 0}
	f := Frame{Type: packets.Subscribe, Body: slices.Concat(id, properties, filter, filter, filter)}
	first, next := FilterWindow(V5, f, 0, 2)
	last, end := FilterWindow(V5, f, next, 2)
	if !bytes.Equal(first.Body, slices.Concat(id, properties, filter, filter)) || !bytes.Equal(last.Body, slices.Concat(id, []byte{0}, filter)) || end != 0 {
		t.Errorf("the windows are %x and %x, and then %d", first.Body, last.Body, end)
	}
}
