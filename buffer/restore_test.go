package buffer

import "testing"

func TestRestoredValueHasTheTimeAndIDOfItsFirstSending(t *testing.T) {
	b := runBox(t, Options{})
	device, m := heartbeat(0, 1)
	received := b.clock.StampAt(1_999_999) // finer than the log
	var c Change
	c.Append(Normal, Sender{Device: device}, received.At, m)
	_, err := b.Submit(&c)
	must(t, err)
	kept := Record{Message: *m, Received: received, ID: c.Receipt().ID, Lane: Normal}
	if waiting := b.Restorable([]Record{kept}); len(waiting) > 0 {
		t.Errorf("a value that is still in the backlog would be sent twice: %+v", waiting)
	}

	first, restored := b.drain(Normal)[0], b.Restorable([]Record{kept})
	if len(restored) != 1 || restored[0].ID != first.ID || restored[0].Received != first.Received {
		t.Errorf("sent as %v at %v, and restored as %+v", first.ID, first.Received, restored)
	}
}
