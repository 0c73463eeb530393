package edge

import (
	"context"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// Inject publishes a message from the upstream, in the order of the calls. One that
// nobody gets is reported. After Run has returned, it is neither published nor stored.
func (b *Broker) Inject(c downlink.Command) {
	posted := b.mailbox.post(func() { b.injector.Command(&c) })
	if !posted {
		c.Published()
	}
}

// Announce publishes one of the gateway's reports to local subscribers. If it is
// retained, that is in memory only. It never blocks, and m must not change.
// receipt is zero unless the report is in the buffer.
func (b *Broker) Announce(m message.Message, receipt buffer.Receipt) {
	b.mailbox.post(func() { b.injector.Report(m, receipt) })
}

// SeedRetained sets one or more retained messages of QoS 1, before Run.
// They are all set in the loop's first round, so none overwrites a newer value.
// stored is called once all are on disk, on the loop.
func (b *Broker) SeedRetained(messages []message.Message, stored func()) {
	b.mailbox.post(func() {
		for i, m := range messages {
			last := i == len(messages)-1
			b.injector.Command(&downlink.Command{
				Message: m, Quiet: true, Record: func(*buffer.Change) {}, Published: func() {},
				Stored: func(err error) {
					if last && err == nil {
						stored()
					}
				},
			})
			b.ledger.Written() // all are in memory already, so none is refused for waiting there
		}
	})
}

// Retained returns, oldest first, the verdicts and the local clients' retained messages
// that an upstream which has lost them needs again. Each has the id with which it first
// went up. They share the broker's memory, and must not be changed. It waits for a round of Run.
func (b *Broker) Retained() []buffer.Record {
	_ = b.Ping(context.Background()) // it takes in what was announced; a stopped broker has done so
	b.mu.Lock()
	records := b.injector.Restorable()
	b.mu.Unlock()
	return b.store.Restorable(records)
}
