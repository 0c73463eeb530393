package edge

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestFailedHandshakesSayWhatToDo(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	psk := func(c tlspsk.Config) net.Conn { return tlspsk.Client(g.dial(pskPort), &c) }
	old := tlspsk.Config{Identity: "plc", PSK: keyOf("plc"), MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS10}
	for hint, conn := range map[string]net.Conn{
		"min_tls":                psk(old),
		"pulsegate key add":      psk(tlspsk.Config{Identity: "stranger", PSK: keyOf("plc")}),
		"refused a wrong key":    psk(tlspsk.Config{Identity: "plc", PSK: keyOf("pump")}),
		"does not speak TLS":     g.dial(pskPort),
		"certificates need":      tls.Client(g.dial(pskPort), &tls.Config{ServerName: "gw"}),
		"listener's security is": tls.Client(g.dial(openPort), &tls.Config{ServerName: "gw"}),
	} {
		if tryConnect(conn, mqtt.Options{ClientID: "c"}) == nil {
			t.Fatalf("admitted the client that should hear of %s", hint)
		}
		g.log.await(t, hint)
	}
	g.awaitNoPending()
	g.reconfigure(func(c *Config) { c.Listeners[pskPort].MinTLS = tls.VersionTLS10 })
	g.connectOver(psk(old), mqtt.Options{ClientID: "c"}).publish(msg("gate/plc/x", "", 1))
}

func TestStalledHandshakesKeepNobodyOut(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{ConnectTimeout: time.Hour}))
	g.inspect(func() bool { g.admission.Capacity = 8; return true })
	for range 20 {
		must(g.dialFrom("127.0.0.2", pskPort).Write(unhex("16 0301 00ff 01")))
	}
	eventually(t, "the noisy host's share", func() bool {
		return g.inspect(func() bool { return g.admission.Counts().Running == 4 && g.admission.Counts().Busy == 0 })
	})
	g.device("plc", "from another host")

	g.skip(admission.StallTimeout - time.Second)
	neighbour := tlspsk.Client(g.dialFrom("127.0.0.2", pskPort), &tlspsk.Config{Identity: "pump", PSK: keyOf("pump")})
	g.connectOver(neighbour, mqtt.Options{ClientID: "from the same host"})
	g.log.await(t, "stalled while others waited")
}

// slowReader is a device that takes its time over the server's first answer.
type slowReader struct {
	net.Conn
	wait func()
}

func (s slowReader) Read(p []byte) (int, error) {
	s.wait()
	return s.Conn.Read(p)
}

// No device goes on until the handshakes of all have started. The test does not
// run beside others, to stay within a limit of 1,024 descriptors.
func TestSlowCrowdFromOneAddressAllGetsIn(t *testing.T) {
	g := startGateway(t, withLimits(Limits{ConnectTimeout: testTimeout}))
	const crowd = 2 * admission.MaxBusy
	var group, gate sync.WaitGroup
	gate.Add(1)
	for i := range crowd {
		conn := tlspsk.Client(slowReader{g.dial(pskPort), gate.Wait}, &tlspsk.Config{Identity: "apm", PSK: keyOf("apm")})
		group.Go(func() {
			if err := tryConnect(conn, mqtt.Options{ClientID: fmt.Sprint(i), Persistent: true, Timeout: testTimeout}); err != nil {
				t.Error(err)
			}
		})
	}
	eventually(t, "every handshake to start", func() bool { return g.inspect(func() bool { return g.admission.Counts().Running == crowd }) })
	gate.Done()
	group.Wait()
	g.waitConnections(crowd)
	g.awaitNoPending()
}

func TestNoisiestHostMakesWayAmongPending(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{ConnectTimeout: time.Hour}))
	quiet, oldest := g.dial(openPort), g.dialFrom("127.0.0.2", openPort)
	g.dialFrom("127.0.0.2", openPort)
	eventually(t, "the connections", func() bool { return g.inspect(func() bool { return g.admission.Counts().Pending == 3 }) })
	g.mailbox.post(func() { g.closePending(g.admission.Victim(), io.EOF) })
	g.rawOver(oldest).expectEnd("")
	g.connectOver(quiet, mqtt.Options{ClientID: "c"})
}

func TestObserverReachesTheSocket(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.device("apm", "seen")
	stored, _ := g.sockets.Load("seen")
	socket := stored.(Socket)
	check(t, socket.Control(func(fd uintptr) {
		equal(t, "SO_KEEPALIVE", must(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)), 0)
		equal(t, "TCP_NODELAY", must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY)), 1)
	}))
	c.Close()
	eventually(t, "Control to fail", func() bool { return socket.Control(func(uintptr) {}) != nil })
	g.sync()
}
