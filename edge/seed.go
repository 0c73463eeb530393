package edge

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/poll"
)

// A disk that does not take the messages keeps devices out for no longer than this.
const seedTimeout = time.Minute

// SeedRetained sets one or more retained messages of QoS 1, before Run.
// No connection is accepted until they are set, so none overwrites a newer value.
// stored is called once all are on disk, on the loop.
func (b *Broker) SeedRetained(messages []message.Message, stored func()) {
	each := downlink.Command{Quiet: true, Record: func(*buffer.Change) {}, Published: func() {}, Stored: func(error) {}}
	last := each
	last.Published = b.resumePorts
	last.Stored = func(err error) {
		if err == nil {
			stored()
		}
	}
	b.mailbox.post(func() {
		for _, p := range b.ports {
			_ = b.poller.Watch(p.socket.FD, poll.Readable, 0) // removal cannot fail
			b.timers.After(&p.pause, seedTimeout)
		}
		for i, m := range messages {
			if i < len(messages)-1 {
				b.inject(injection{Message: m, command: &each})
			} else {
				b.inject(injection{Message: m, command: &last})
			}
		}
	})
}

func (b *Broker) resumePorts() {
	for _, p := range b.ports {
		if p.pause.IsSet() {
			b.timers.After(&p.pause, 0)
		}
	}
}
