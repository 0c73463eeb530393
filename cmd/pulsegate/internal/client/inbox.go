package client

import (
	"context"
	"sync"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Delivery is a message from the broker.
type Delivery = link.Delivery

// Past either of these, the client stops reading until Receive is called.
const (
	inboxMessages = 8192
	inboxBytes    = 4 << 20
)

// inbox gathers what comes while its reader is busy, so that a burst costs the
// reader one write or one commit.
type inbox struct {
	filled chan struct{}

	mu      sync.Mutex
	emptied sync.Cond
	waiting []Delivery
	bytes   int
	closed  bool
}

func newInbox() *inbox {
	in := &inbox{filled: make(chan struct{}, 1)}
	in.emptied.L = &in.mu
	return in
}

func (in *inbox) put(delivery Delivery) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.closed && (len(in.waiting) >= inboxMessages || in.bytes >= inboxBytes) {
		in.emptied.Wait()
	}
	if !in.closed {
		in.waiting, in.bytes = append(in.waiting, delivery), in.bytes+len(delivery.Topic)+len(delivery.Payload)
		wake.Signal(in.filled)
	}
}

func (in *inbox) take() (taken []Delivery) {
	in.mu.Lock()
	defer in.mu.Unlock()
	taken, in.waiting, in.bytes = in.waiting, nil, 0
	in.emptied.Broadcast()
	return taken
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	in.emptied.Broadcast()
}

// Receive waits for a message, and returns all that have come, in order.
func (c *Client) Receive(ctx context.Context) ([]Delivery, error) {
	for ctx.Err() == nil {
		err := c.Err()
		if taken := c.inbox.take(); len(taken) > 0 {
			return taken, nil
		} else if err != nil {
			return nil, err
		}
		select {
		case <-c.inbox.filled:
		case <-c.done:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Ack tells the broker that deliveries are dealt with. Give them in the order of arrival.
func (c *Client) Ack(deliveries []Delivery) {
	c.link.Hold()
	defer c.link.Release()
	for _, delivery := range deliveries {
		delivery.Ack()
	}
}
