// Package mock is an upstream broker that misbehaves as a test tells it to.
package mock

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Answer is what the broker does about a packet. Values from 0x80 to 0xFF are reason codes.
type Answer int

// The answers that are not reason codes.
const (
	Accept Answer = 0
	Close  Answer = -1
	Ignore Answer = -2
	Hang   Answer = -3 // it ignores all that follows on the connection too, pings included
)

// Script is a broker's behaviour. Its functions may be nil, and run one at a time.
type Script struct {
	Connack   mqtt.Properties
	Connect   func(*Conn) Answer // a code of any version
	Publish   func(*Conn, mqtt.Message) Answer
	Subscribe func(c *Conn, filter string) Answer
	AckDelay  time.Duration

	NoSessions bool // each ends with its connection
}

// Publish is a message that reached the broker.
type Publish struct {
	mqtt.Message
	Answer   Answer
	Conn     int // counted from 1
	Size     int // of the packet
	InFlight int // with this one
	At       time.Time
}

// Log is all that the broker has seen.
type Log struct {
	Conns        []*Conn
	Publishes    []Publish
	Acked        []uint16 // by the client
	Subscribed   []string
	Unsubscribed []string
	Pings        int
	Goodbyes     int
}

// Broker listens on loopback until its test ends.
type Broker struct {
	Address string
	script  Script

	mu       sync.Mutex
	log      Log
	sessions map[string]bool // by client id
}

// Conn is one client, with what its CONNECT said.
type Conn struct {
	Number     int
	At         time.Time
	V5, Clean  bool
	WillRetain bool
	ClientID   string
	Connect    []byte // the packet's body

	conn                    net.Conn
	inFlight, bytesInFlight int
	subscriptions           int
	answers                 chan answer
}

type answer struct {
	due     time.Time
	packet  []byte // nil closes the connection
	settles int    // the size of the publish that it answers
}

// Start returns a broker that follows script.
func Start(t testing.TB, script Script) *Broker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return Serve(t, listener, script)
}

// Serve is Start on a given listener.
func Serve(t testing.TB, listener net.Listener, script Script) *Broker {
	b := &Broker{Address: listener.Addr().String(), script: script, sessions: map[string]bool{}}
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { conn.Close() })
			c := &Conn{conn: conn, At: time.Now(), answers: make(chan answer, 1<<15)}
			done := make(chan struct{})
			workers.Go(func() { b.read(c); close(done) })
			workers.Go(func() { b.write(c, done) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		workers.Wait()
	})
	return b
}

// Log returns what has happened so far.
func (b *Broker) Log() Log {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log // its slices only grow
}

// LoseSessions is a restart without persistence. Until then, CONNACK tells a
// client that has connected before, without a clean start, that its session is present.
func (b *Broker) LoseSessions() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.sessions)
}

// Last returns the newest connection.
func (b *Broker) Last() *Conn {
	conns := b.Log().Conns
	return conns[len(conns)-1]
}

// Send writes any packet to the client, behind the answers that are due.
func (c *Conn) Send(header byte, body []byte) {
	c.answers <- answer{packet: mqtt.AppendPacket(nil, header, body)}
}

// Raw writes bytes that need not be a packet.
func (c *Conn) Raw(data []byte) { c.answers <- answer{packet: data} }

// Deliver publishes to the client at QoS 1.
func (c *Conn) Deliver(m mqtt.Message) {
	body := binary.BigEndian.AppendUint16(mqtt.AppendString(nil, m.Topic), m.ID)
	if c.V5 {
		body = append(binary.AppendUvarint(body, uint64(len(m.Properties))), m.Properties...)
	}
	header := byte(mqtt.TypePublish | 2)
	if m.Retain {
		header |= 1
	}
	if m.Dup {
		header |= 8
	}
	c.Send(header, append(body, m.Payload...))
}

// Close ends the connection, behind the answers that are due.
func (c *Conn) Close() { c.answers <- answer{} }

func (b *Broker) write(c *Conn, done <-chan struct{}) {
	defer c.conn.Close()
	for {
		select {
		case <-done:
			return
		case a := <-c.answers:
			if a.packet == nil {
				// Only half, or unread input would reset the connection and lose the last answers.
				if half, ok := c.conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
					<-done
				}
				return
			}
			time.Sleep(time.Until(a.due))
			if a.settles > 0 {
				b.mu.Lock()
				c.inFlight, c.bytesInFlight = c.inFlight-1, c.bytesInFlight-a.settles
				b.mu.Unlock()
			}
			_, _ = c.conn.Write(a.packet) // the reader notices a broken connection
		}
	}
}

func (b *Broker) read(c *Conn) {
	stream := mqtt.Stream{Conn: c.conn}
	for open := true; ; {
		header, body, err := stream.ReadPacket()
		if err != nil {
			return
		}
		if open {
			b.mu.Lock()
			result := b.handle(c, header, slices.Clone(body))
			b.mu.Unlock()
			open = result != Close && result != Hang
			if result == Close {
				c.Close()
			}
		}
	}
}

func (b *Broker) handle(c *Conn, header byte, body []byte) Answer {
	switch {
	case header == mqtt.TypeConnect:
		return b.connect(c, body)
	case header&0xF0 == mqtt.TypePublish:
		return b.publish(c, header, body)
	case header == mqtt.TypeSubscribe, header == mqtt.TypeUnsubscribe:
		return b.subscribe(c, header, body)
	case header == mqtt.TypePuback:
		b.log.Acked = append(b.log.Acked, binary.BigEndian.Uint16(body))
	case header == mqtt.TypePingreq:
		b.log.Pings++
		c.Send(mqtt.TypePingresp, nil)
	case header == mqtt.TypeDisconnect:
		b.log.Goodbyes++
		return Close
	}
	return Accept
}

func (b *Broker) connect(c *Conn, body []byte) (result Answer) {
	c.Number, c.Connect, c.V5, c.Clean, c.WillRetain = len(b.log.Conns)+1, body, body[6] == 5, body[7]&0x02 != 0, body[7]&0x20 != 0
	id := body[10:]
	if c.V5 {
		id = id[1+id[0]:]
	}
	c.ClientID = string(id[2 : 2+binary.BigEndian.Uint16(id)])
	b.log.Conns = append(b.log.Conns, c)
	if b.script.Connect != nil {
		result = b.script.Connect(c)
	}
	if result < 0 {
		return result
	}
	connack := []byte{0, byte(result)}
	if result == Accept {
		if b.sessions[c.ClientID] && !c.Clean {
			connack[0] = 1
		}
		b.sessions[c.ClientID] = !c.Clean && !b.script.NoSessions
	}
	if c.V5 && (result == Accept || result >= 0x80) {
		connack = append(append(connack, byte(len(b.script.Connack))), b.script.Connack...)
	}
	c.Send(mqtt.TypeConnack, connack)
	if result != Accept {
		return Close
	}
	return Accept
}

func (b *Broker) publish(c *Conn, header byte, body []byte) (result Answer) {
	m, err := mqtt.DecodePublish(header, body, c.V5, "")
	if err != nil {
		return Close
	}
	if b.script.Publish != nil {
		result = b.script.Publish(c, m)
	}
	c.inFlight++
	size := 1 + len(binary.AppendUvarint(nil, uint64(len(body)))) + len(body)
	c.bytesInFlight += size
	b.log.Publishes = append(b.log.Publishes, Publish{m, result, c.Number, size, c.inFlight, time.Now()})
	if result >= 0 && m.QoS == 1 {
		puback := binary.BigEndian.AppendUint16(nil, m.ID)
		if result != Accept {
			puback = append(puback, byte(result))
		}
		c.answers <- answer{time.Now().Add(b.script.AckDelay), mqtt.AppendPacket(nil, mqtt.TypePuback, puback), size}
	}
	return result
}

// subscribe answers SUBSCRIBE and UNSUBSCRIBE.
func (b *Broker) subscribe(c *Conn, header byte, body []byte) (result Answer) {
	reply, rest := slices.Clone(body[:2]), body[2:]
	if c.V5 {
		reply, rest = append(reply, 0), rest[1+rest[0]:]
	}
	for len(rest) > 0 {
		end := 2 + int(binary.BigEndian.Uint16(rest))
		filter := string(rest[2:end])
		rest = rest[end:]
		if header == mqtt.TypeUnsubscribe {
			c.subscriptions--
			b.log.Unsubscribed = append(b.log.Unsubscribed, filter)
			if c.V5 {
				reply = append(reply, 0)
			}
			continue
		}
		c.subscriptions++
		b.log.Subscribed = append(b.log.Subscribed, filter)
		if b.script.Subscribe != nil {
			result = b.script.Subscribe(c, filter)
			if result < 0 {
				return result
			}
		}
		reply, rest = append(reply, max(byte(result), rest[0]&3)), rest[1:]
	}
	c.Send(header&0xF0+0x10, reply)
	return Accept
}
