package edge

import (
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// SeedRetained sets one or more retained messages of QoS 1, before Run.
// They are all set in the loop's first round, so none overwrites a newer value.
// stored is called once all are on disk, on the loop.
func (b *Broker) SeedRetained(messages []message.Message, stored func()) {
	b.mailbox.post(func() {
		for i, m := range messages {
			last := i == len(messages)-1
			b.inject(injection{Message: m, command: &downlink.Command{
				Message: m, Quiet: true, Record: func(*buffer.Change) {}, Published: func() {},
				Stored: func(err error) {
					if last && err == nil {
						stored()
					}
				},
			}})
			b.ledger.Written() // all are in memory already, so none is refused for waiting there
		}
	})
}
