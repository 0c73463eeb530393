// Package edge is the gateway's local MQTT broker.
package edge

import (
	"context"
	"errors"
	"net"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Broker serves MQTT 3.1, 3.1.1 and 5.
type Broker struct{}

// Stats counts what the broker holds now, and what it has done since it started.
type Stats struct {
	Connections, MaxConnections, Sessions, Subscriptions, Retained int
	Queued, QueuedBytes                                            int64

	PublishesReceived, PublishesSent int64
	PacketsReceived, PacketsSent     int64
	BytesReceived, BytesSent         int64
	Dropped                          int64 // overflowed a queue, or expired in one
	AccessRefusals                   int64
	ConnectRefusals                  int64
	HandshakeFailures                int64
}

func New(Config, Deps) (*Broker, error)                                         { return &Broker{}, nil }
func (b *Broker) Listen() error                                                 { return errors.ErrUnsupported }
func (b *Broker) Addrs() []net.Addr                                             { return nil }
func (b *Broker) Run(ctx context.Context) error                                 { return errors.ErrUnsupported }
func (b *Broker) Ping(ctx context.Context) error                                { return errors.ErrUnsupported }
func (b *Broker) Stats() Stats                                                  { return Stats{} }
func (b *Broker) Warnings() []report.Warning                                    { return nil }
func (b *Broker) Reconfigure(Config)                                            {}
func (b *Broker) Inject(m message.Message, done func(receivers int, err error)) {}
func (b *Broker) Announce(m message.Message)                                    {}
