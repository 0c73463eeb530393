package client

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// MQTT 3.1.1 does not tell a broker's window. Mosquitto's is 20, and it
	// closes the connection on more at QoS 2.
	unknownWindow = 20
	maxWindow     = 1024
	// Send waits for the network once this much is queued for it.
	maxUnflushed = 128 << 10
)

// outbox is what has been published and not yet confirmed.
type outbox struct {
	progress    chan struct{}
	pacer       cloud.Pacer
	unflushed   int
	lastWasQoS0 bool

	mu        sync.Mutex
	inFlight  []sent
	bytes     int // in flight
	confirmed int64
}

type sent struct {
	id      uint16
	topic   string
	size    int
	arrived bool
}

// Send publishes m, and waits only while the window or the network is full, or for a limit on its pace.
func (c *Client) Send(ctx context.Context, m message.Message) error {
	size := c.link.PacketSize(&m)
	limits := &c.pacer.Limits
	switch largest := min(c.link.MaxPacketSize, cmp.Or(limits.PacketSize, link.MaxPacketSize)); {
	case size > largest:
		return fmt.Errorf("the message to %s takes %d bytes, and the broker's limit is %d", m.Topic, size, largest)
	case m.QoS > c.link.MaxQoS:
		return fmt.Errorf("the broker takes no QoS above %d", c.link.MaxQoS)
	case m.Retain && !c.link.Retain:
		return fmt.Errorf("the broker retains no messages, so it refuses the one to %s", m.Topic)
	}
	window := min(c.link.ReceiveMaximum, cmp.Or(limits.InFlight, maxWindow))
	if c.link.Version() != link.V5 && m.QoS == 2 {
		window = unknownWindow
	}
	if err := c.awaitInFlight(ctx, window-1, cmp.Or(limits.InFlightBytes, math.MaxInt)-size); err != nil {
		return err
	}
	if err := c.pace(ctx, &m, size); err != nil {
		return err
	}

	c.mu.Lock()
	id, err := c.link.Publish(&m)
	c.lastWasQoS0 = m.QoS == 0
	if err == nil && m.QoS > 0 {
		c.inFlight, c.bytes = append(c.inFlight, sent{id: id, topic: m.Topic, size: size}), c.bytes+size
	}
	c.mu.Unlock()
	c.unflushed += size
	if err == nil && c.unflushed > maxUnflushed {
		c.unflushed, err = 0, c.link.Flush(ctx)
	}
	if err != nil && ctx.Err() == nil {
		<-c.done // the link has ended, and collectAcks knows best why
		return c.err
	}
	return err
}

func (c *Client) pace(ctx context.Context, m *message.Message, size int) error {
	if c.pacer.Limits.Rate == 0 {
		return nil
	}
	wait := time.Until(c.pacer.Next())
	if m.Retain {
		wait = max(wait, time.Until(c.pacer.NextRetained(m.Topic)))
	}
	if wait > 0 {
		wake.After(ctx, wait)
	}
	c.pacer.Sent(size, time.Now())
	if m.Retain {
		c.pacer.Retained(m.Topic, time.Now())
	}
	return ctx.Err()
}

// Flush waits until the broker has acknowledged all that was sent above QoS 0.
func (c *Client) Flush(ctx context.Context) error { return c.awaitInFlight(ctx, 0, 0) }

// Confirmed counts the messages above QoS 0 that the broker has taken, with all before them.
func (c *Client) Confirmed() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.confirmed
}

// Finish makes as sure as MQTT allows that all was taken, and disconnects.
func (c *Client) Finish(ctx context.Context) error {
	defer c.Disconnect()
	if err := c.Flush(ctx); err != nil || !c.lastWasQoS0 {
		return err
	}
	// QoS 0 has no answer, but a broker that answers a later ping has read it and not hung up.
	answered := c.link.Ping()
	for pause := 100 * time.Microsecond; !answered(); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-c.done:
			return fmt.Errorf("%w; was the topic allowed, and the message within its size limit?", c.err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *Client) awaitInFlight(ctx context.Context, most, mostBytes int) error {
	for {
		err := c.Err()
		c.mu.Lock()
		inFlight, bytes := len(c.inFlight), c.bytes
		c.mu.Unlock()
		switch {
		case inFlight == 0 && most == 0:
			return nil // what became of the connection afterwards does not matter
		case err != nil || inFlight == 0 || inFlight <= most && bytes <= mostBytes:
			return err
		}
		select {
		case <-c.progress:
		case <-c.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// collectAcks runs until the link ends or a publish is refused.
func (c *Client) collectAcks() {
	defer close(c.done)
	var acks []link.Ack
	for c.err == nil {
		var over error
		select {
		case <-c.link.Acked():
		case <-c.link.Done():
			over = ended(c.link.Err())
		}
		acks = c.link.Acks(acks)
		c.err = c.applyAcks(acks, over)
		wake.Signal(c.progress)
	}
}

func (c *Client) applyAcks(acks []link.Ack, over error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ack := range acks {
		i := slices.IndexFunc(c.inFlight, func(f sent) bool { return f.id == ack.ID && !f.arrived })
		if i < 0 {
			continue // its Publish had already failed
		}
		if ack.Refusal != nil {
			return fmt.Errorf("the broker refused the message to %s: %w", c.inFlight[i].topic, ack.Refusal)
		}
		c.bytes -= c.inFlight[i].size
		for c.inFlight[i].arrived = true; len(c.inFlight) > 0 && c.inFlight[0].arrived; c.confirmed++ {
			c.inFlight = c.inFlight[1:]
		}
	}
	if over != nil && len(c.inFlight) > 0 {
		return fmt.Errorf("the message to %s was not acknowledged: %w", c.inFlight[0].topic, over)
	}
	return over
}
