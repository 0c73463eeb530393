// Package mqtt is a lean MQTT 3.1.1 and 5 client for tests and load. It shares
// no code with the gateway's codec, so the two cannot agree on a mistake.
package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// Client is one connection. It starts no goroutine and belongs to one: only
// Close may be called from another.
type Client struct {
	Stream
	SessionPresent bool
	Connack        Properties

	v5, manualAck bool
	window        int
	lastID        uint16
	inFlight      []uint16
	acked         int
	inbox         []Message // arrived while something else was awaited
	lastTopic     string
	scratch       []byte
}

// Publish sends m, and waits until all that was sent is acknowledged.
func (c *Client) Publish(m Message) error {
	if err := c.Send(m); err != nil {
		return err
	}
	return c.Drain()
}

// Send queues a copy of m, and waits only while the window is full.
func (c *Client) Send(m Message) error {
	var id uint16
	if m.QoS > 0 {
		if err := c.settle(c.window - 1); err != nil {
			return err
		}
		id = c.nextID()
		c.inFlight = append(c.inFlight, id)
	}
	c.scratch = appendPublishBody(c.scratch[:0], &m, id, c.v5)
	c.WritePacket(publishHeader(&m), c.scratch)
	if len(c.out) >= flushAt {
		return c.Flush()
	}
	return nil
}

// Drain sends what is queued, and waits until all of it is acknowledged.
func (c *Client) Drain() error {
	if err := c.settle(0); err != nil {
		return err
	}
	return c.Flush()
}

// Acked is how many QoS 1 and 2 publishes the broker has accepted.
func (c *Client) Acked() int { return c.acked }

// Subscribe waits for the broker to grant filter. The options are the QoS, with
// MQTT 5's flags above it.
func (c *Client) Subscribe(filter string, options byte) error {
	c.WritePacket(TypeSubscribe, append(c.filterBody(filter), options))
	body, err := c.await(TypeSuback)
	if err == nil && len(body) > 2 && body[len(body)-1] >= firstFailure {
		return Refusal{TypeSuback, body[len(body)-1]}
	}
	return err
}

// Unsubscribe waits for the broker to remove filter.
func (c *Client) Unsubscribe(filter string) error {
	c.WritePacket(TypeUnsubscribe, c.filterBody(filter))
	_, err := c.await(TypeUnsuback)
	return err
}

// Ping waits for PINGRESP, which shows that the broker has read all before it.
func (c *Client) Ping() error {
	c.WritePacket(TypePingreq, nil)
	_, err := c.await(TypePingresp)
	return err
}

// Next waits for a message. Its payload and properties are valid until the next
// call on c; its acknowledgement leaves when c next waits or flushes.
func (c *Client) Next() (Message, error) {
	if len(c.inbox) > 0 {
		m := c.inbox[0]
		c.inbox = c.inbox[1:]
		return m, nil
	}
	for {
		header, body, err := c.ReadPacket()
		if err != nil {
			return Message{}, err
		}
		if header&0xF0 == TypePublish {
			return c.receive(header, body)
		}
		if err := c.handle(header, body); err != nil {
			return Message{}, err
		}
	}
}

// Ack queues the acknowledgement of m, for a client with ManualAck.
func (c *Client) Ack(m Message) {
	switch m.QoS {
	case 1:
		c.writeID(TypePuback, m.ID)
	case 2:
		c.writeID(TypePubrec, m.ID)
	}
}

// Disconnect says goodbye, and closes.
func (c *Client) Disconnect() error {
	c.WritePacket(TypeDisconnect, nil)
	return errors.Join(c.Flush(), c.Close())
}

// Close drops the connection without a word, as a crash would.
func (c *Client) Close() error { return c.Conn.Close() }

// Clone returns a copy of m that outlives the next read.
func (m Message) Clone() Message {
	m.Payload, m.Properties = bytes.Clone(m.Payload), bytes.Clone(m.Properties)
	return m
}

func (c *Client) settle(inFlight int) error {
	for len(c.inFlight) > inFlight {
		header, body, err := c.ReadPacket()
		if err == nil {
			err = c.handle(header, body)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) await(want byte) ([]byte, error) {
	for {
		header, body, err := c.ReadPacket()
		if err != nil || header == want {
			return body, err
		}
		if err := c.handle(header, body); err != nil {
			return nil, err
		}
	}
}

func (c *Client) handle(header byte, body []byte) error {
	f := fields{rest: body}
	switch {
	case header == TypePuback, header == TypePubrec, header == TypePubcomp:
		return c.acknowledged(header, f.uint16(), f.reason())
	case header == TypePubrel:
		c.writeID(TypePubcomp, f.uint16())
	case header == TypeDisconnect:
		return Refusal{TypeDisconnect, f.reason()}
	case header&0xF0 == TypePublish:
		m, err := c.receive(header, body)
		c.inbox = append(c.inbox, m.Clone())
		return err
	case header != TypePingresp:
		return fmt.Errorf("unexpected packet %#02x", header)
	}
	return f.err
}

func (c *Client) receive(header byte, body []byte) (Message, error) {
	m, err := DecodePublish(header, body, c.v5, c.lastTopic)
	c.lastTopic = m.Topic
	if err == nil && !c.manualAck {
		c.Ack(m)
	}
	return m, err
}

func (c *Client) acknowledged(header byte, id uint16, code byte) error {
	at := slices.Index(c.inFlight, id)
	switch {
	case at < 0:
		return fmt.Errorf("packet %#02x acknowledges id %d, which is not in flight", header, id)
	case header == TypePubrec && code < firstFailure:
		c.writeID(TypePubrel, id)
		return nil
	}
	copy(c.inFlight[1:], c.inFlight[:at])
	c.inFlight = c.inFlight[1:]
	if code >= firstFailure {
		return Refusal{header, code}
	}
	c.acked++
	return nil
}

func (c *Client) writeID(header byte, id uint16) {
	c.out = append(c.out, header, 2, byte(id>>8), byte(id))
}

func (c *Client) nextID() uint16 {
	c.lastID = max(c.lastID+1, 1)
	return c.lastID
}

func (c *Client) filterBody(filter string) []byte {
	body := binary.BigEndian.AppendUint16(nil, c.nextID())
	if c.v5 {
		body = Properties(nil).appendTo(body)
	}
	return AppendString(body, filter)
}
