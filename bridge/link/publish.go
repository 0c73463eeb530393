package link

import (
	"errors"
	"math"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// The identifiers up to this one are left to the libraries, for SUBSCRIBE and UNSUBSCRIBE.
const requestIDs = 1023

// Publish queues m without waiting for the network, and keeps no reference to
// it. Above QoS 0, an Ack with the returned id follows unless the link ends.
// The caller keeps within the Terms.
func (l *Link) Publish(m *message.Message) (id uint16, err error) {
	p := packet.Publish{Message: *m}
	err = l.prepare(&p)
	if err == nil {
		err = l.wire.publish(&p, l.Version())
	}
	if err != nil {
		l.fail(err)
		return 0, err
	}
	return p.ID, nil
}

func (w *wire) publish(p *packet.Publish, v Version) error {
	w.Lock()
	defer w.Unlock()
	var fits bool
	w.pending, fits = packet.AppendPublish(w.pending, v, p, MaxPacketSize)
	if !fits {
		return errors.New("a message is larger than MQTT can carry")
	}
	return nil
}

// prepare gives p its identifier and alias.
func (l *Link) prepare(p *packet.Publish) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.ID, err = l.claimID(p.QoS)
	if l.aliases != nil {
		l.aliases.apply(p, time.Now())
	}
	return err
}

func (l *Link) claimID(qos byte) (uint16, error) {
	if l.err != nil || qos == 0 {
		return 0, l.err
	}
	for range math.MaxUint16 {
		l.lastID = max(l.lastID+1, requestIDs+1)
		if !l.inFlight.has(l.lastID) {
			l.inFlight.add(l.lastID)
			l.awaited++
			return l.lastID, nil
		}
	}
	return 0, errors.New("every packet identifier is in use")
}

// InFlight returns how many publishes await their acknowledgement.
func (l *Link) InFlight() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.awaited
}

// PacketSize returns the most bytes that publishing m takes, as Maximum Packet Size counts them.
func (l *Link) PacketSize(m *message.Message) int {
	size := (&packet.Publish{Message: *m}).Size(l.Version())
	if l.aliases != nil {
		size += aliasOverhead
	}
	return size
}
