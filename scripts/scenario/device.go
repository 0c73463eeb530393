package main

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	keepalive = 60 * time.Second
	identity  = "fleet"
)

// device behaves as a libmosquitto client does: a QoS 0 heartbeat on connecting
// and then on a timer, a ping when it has heard nothing for a keepalive, and a
// new connection 2 to 30 s after losing one. Its will shows when MQTT's own
// detector fires.
type device struct {
	name    string
	address string
	period  time.Duration
	fault   fault
	random  *rand.Rand

	host    *rig.Host
	gateway string

	struck atomic.Bool // its fault is waiting to be acted on
	conn   atomic.Pointer[net.TCPConn]
}

// strike makes the device's fault happen, as far as its own program goes.
func (d *device) strike() {
	d.struck.Store(true)
	if conn := d.conn.Load(); conn != nil {
		_ = conn.SetReadDeadline(time.Now())
	}
}

func (d *device) run(ctx context.Context) {
	pause := time.Duration(d.random.Int64N(int64(d.period)))
	var abandoned []net.Conn
	defer func() {
		for _, conn := range abandoned {
			_ = conn.Close()
		}
	}()
	for wake.After(ctx, pause) {
		pause = 2*time.Second + time.Duration(d.random.Int64N(int64(28*time.Second)))
		conn, client := d.connect(ctx)
		if client != nil {
			d.beat(ctx, conn, client)
		}
		happened := unharmed
		if d.struck.Swap(false) {
			happened = d.fault
		}
		if conn != nil && (happened == frozen || happened == powerLost || happened == takenOver) {
			abandoned = append(abandoned, conn)
		} else if client != nil && happened == departed {
			_ = client.Disconnect()
		} else if conn != nil {
			_ = conn.Close()
		}
		switch happened {
		case unharmed:
		case reconnected, takenOver:
			pause = time.Duration(d.random.Int64N(int64(2 * time.Second)))
		default:
			<-ctx.Done()
		}
	}
}

func (d *device) connect(ctx context.Context) (conn *net.TCPConn, client *mqtt.Client) {
	if d.struck.Load() {
		return nil, nil
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(d.address)}, KeepAlive: -1, Timeout: keepalive}
	err := d.host.Do(func() error {
		dialed, err := dialer.DialContext(ctx, "tcp", d.gateway)
		conn, _ = dialed.(*net.TCPConn)
		return err
	})
	if err != nil {
		return nil, nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	secured := tlspsk.Client(conn, &tlspsk.Config{Identity: identity, PSK: rig.Key(identity), MaxVersion: tls.VersionTLS12})
	client, _ = mqtt.Connect(secured, mqtt.Options{
		ClientID: d.name, Persistent: true, KeepAlive: uint16(keepalive / time.Second), Timeout: keepalive,
		Will: &mqtt.Message{Topic: "gate/" + d.name + "/will"},
	})
	return conn, client
}

// beat sends heartbeats until the connection fails or the fault strikes.
func (d *device) beat(ctx context.Context, conn *net.TCPConn, client *mqtt.Client) {
	client.Timeout = 0
	_ = conn.SetDeadline(time.Time{})
	d.conn.Store(conn)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	nextBeat, nextPing, pinged := time.Now(), time.Now().Add(keepalive), false
	for {
		wake := nextBeat
		if nextPing.Before(wake) {
			wake = nextPing
		}
		_ = conn.SetReadDeadline(wake)
		if d.struck.Load() {
			return
		}
		_, _, err := client.ReadPacket()
		switch now := time.Now(); {
		case err == nil:
			nextPing, pinged = now.Add(keepalive), false
		case !errors.Is(err, os.ErrDeadlineExceeded) || d.struck.Load():
			return
		case !now.Before(nextBeat):
			if client.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic(d.name), Payload: []byte("alive")}) != nil {
				return
			}
			nextBeat = nextBeat.Add(d.period)
		case pinged:
			return
		default:
			client.WritePacket(mqtt.TypePingreq, nil)
			nextPing, pinged = now.Add(keepalive), true
		}
	}
}
