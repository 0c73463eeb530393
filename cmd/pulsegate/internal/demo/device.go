package demo

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// device sends numbered heartbeats, and remembers when, so that the cloud's
// account can be checked.
type device struct {
	name   string
	client *client.Client // its hub's, if it has one

	mu     sync.Mutex
	sent   []time.Time
	killed time.Time
}

func connectDevice(ctx context.Context, address, name string, key []byte) (*device, error) {
	url, err := transport.ParseURL("mqtts://" + address)
	if err != nil {
		return nil, err
	}
	c, err := client.Connect(ctx, client.Options{
		URL: url, Identity: name, PSK: key, Options: link.Options{ClientID: name, KeepAlive: time.Minute},
	})
	if err != nil {
		return nil, fmt.Errorf("connect the %s: %w", name, err)
	}
	return &device{name: name, client: c}, nil
}

// child returns a device that d publishes for, as a Zigbee or Modbus hub does.
func (d *device) child(name string) *device { return &device{name: name, client: d.client} }

func (d *device) topic() string { return "gate/" + d.name + "/heartbeat" }

func (d *device) beat(ctx context.Context) error {
	defer d.client.Close()
	for {
		if err := d.send(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("the %s: %w", d.name, err)
		}
		if pause(ctx, period) != nil {
			return nil
		}
	}
}

func (d *device) send(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.killed.IsZero() {
		return nil
	}
	number := strconv.Itoa(len(d.sent))
	d.sent = append(d.sent, time.Now())
	return d.client.Send(ctx, message.Message{Topic: d.topic(), Payload: []byte(number)})
}

// kill ends a connection, with all the devices on it.
func kill(devices ...*device) {
	for _, d := range devices {
		d.mu.Lock()
		d.killed = time.Now()
		d.mu.Unlock()
	}
	devices[0].client.Close()
}

func (d *device) truth() (sent []time.Time, killed time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.sent), d.killed
}
