package edge

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// FuzzSocketLoop sends a live broker two connections' bytes, cut at any point.
// The broker must answer in whole packets, close, and keep its books straight.
func FuzzSocketLoop(f *testing.F) {
	const (
		v31  = "10 0f 0006'MQIsdp' 03 00 003c 0001'a'"
		v311 = "10 19 0004'MQTT' 04 ec 003c 0001'a' 0001'w' 0001'x' 0001'u' 0001'p'"
		v5   = "10 26 0004'MQTT' 05 0c 003c 0b 11 0000003c 21 0002 22 0002 0001'a' 07 18 00000001 01 01 0001'w' 0000"
	)
	f.Add(unhex(v31+"82 06 0001 0001'#' 02 34 06 0001't' 0001 'x' 62 02 0001 50 02 0001"), unhex(v31+"70 02 0001 e0 00"), uint8(9))
	f.Add(unhex(v311+"33 0b 0006'gate/a' 0001 'x' 82 08 0002 0003'+/a' 01 40 02 0001"), unhex(v311+"a2 07 0003 0003'+/a' c0 00"), uint8(0))
	f.Add(unhex(v5+"82 12 0001 02 0b 05 000a'$share/g/#' 01 33 16 0001't' 0001 0f 23 0001 02 00000001 26 0001'k' 0001'v' 'x'"),
		unhex(v5+"30 07 0000 03 23 0001 'y' 82 0c 0002 00 0006'$SYS/#' 2c e0 07 04 05 11 00000000"), uint8(40))
	g := startGateway(f, withLimits(Limits{MaxMessage: 4096, MaxSessions: 8, MaxConnections: 8, MaxQueued: 8, MaxRetained: 8, MaxSubscriptions: 8}))
	address := g.Addrs()[openPort].String()
	f.Fuzz(func(t *testing.T, first, second []byte, cut uint8) {
		var conns []*net.TCPConn
		for _, data := range [][]byte{first, second} {
			conn := must(net.Dial("tcp", address)).(*net.TCPConn)
			defer conn.Close()
			check(t, conn.SetLinger(0)) // or a long run uses up the ports
			check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
			at := min(int(cut), len(data))
			_, _ = conn.Write(data[:at])
			g.sync()
			_, _ = conn.Write(data[at:])
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			_ = conn.CloseWrite()
			stream := mqtt.Stream{Conn: conn}
			header, _, err := stream.ReadPacket()
			if err == nil && header != mqtt.TypeConnack {
				t.Fatalf("the first answer is %#x", header)
			}
			for err == nil {
				_, _, err = stream.ReadPacket()
			}
			if failure, ok := err.(net.Error); err != io.EOF && (!ok || failure.Timeout()) { //nolint:errorlint // not wrapped
				t.Fatal(err)
			}
		}
		g.sync()
		g.inspect(func() bool { checkTotals(t, g.Broker); return true })
	})
}

// checkTotals compares the ledger with a count of what there is, and with its limits.
func checkTotals(t testing.TB, b *Broker) {
	t.Helper()
	var connections, sessions, memory int64
	for s := range b.sessions.All() {
		sessions++
		if s.Conn != nil {
			connections++
		}
	}
	for _, c := range b.conns.byFD {
		if c != nil {
			memory += c.charged.memory
		}
	}
	l := b.ledger
	equal(t, "totals", []int64{l.Used(ledger.Connections), l.Used(ledger.Sessions), l.Used(ledger.ConnectionMemory)}, []int64{connections, sessions, memory})
	for _, r := range []ledger.Resource{ledger.Connections, ledger.Sessions, ledger.RetainedTopics, ledger.Memory} {
		if l.Used(r) > l.Limit(r) {
			t.Fatalf("%d is past %d, though %v", l.Used(r), l.Limit(r), r)
		}
	}
}
