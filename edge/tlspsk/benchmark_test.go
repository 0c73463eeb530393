package tlspsk

import (
	"fmt"
	"testing"
)

var benchmarked = []setup{gcm12, ecdhe12, gcm13, legacy10}

func BenchmarkHandshakeBothEnds(b *testing.B) {
	for _, s := range benchmarked {
		b.Run(s.String(), func(b *testing.B) {
			for b.Loop() {
				p := newPair(s)
				p.up.forget, p.down.forget = true, true
				p.establish(b)
			}
		})
	}
}

func BenchmarkSealAndOpen(b *testing.B) {
	for _, s := range append(benchmarked, setup{version: gcm12.version, suite: TLS_PSK_WITH_AES_128_CCM_8}) {
		for _, size := range []int{128, 16 << 10} {
			b.Run(fmt.Sprintf("%v/%d", s, size), func(b *testing.B) {
				p, data, into := newPair(s).establish(b), pattern(size), make([]byte, 32<<10)
				p.down.forget = true
				b.SetBytes(int64(size))
				for b.Loop() {
					must(p.server.Write(data))
					must(p.client.Read(into))
				}
			})
		}
	}
}

func BenchmarkIdleConnection(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(float64(idleBytes(b, gcm12, 1000)), "B/conn")
	}
}

// BenchmarkServerHandshake is the server's share of a TLS 1.2 handshake, up to
// the client's Finished: a replay can get no further.
func BenchmarkServerHandshake(b *testing.B) {
	recorded, config := newPair(gcm12).establish(b).up.writes, serverConfig()
	e := replaying(nil)
	e.out.forget = true
	for b.Loop() {
		e.out.data.Reset()
		for _, flight := range recorded {
			e.in.data.Write(flight)
		}
		if Server(e, config).Handshake() == nil {
			b.Fatal("a replay passed")
		}
	}
}
