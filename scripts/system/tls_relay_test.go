//go:build system

package system

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/cryptobyte"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// tlsServe hands each connection to serve, until the test ends.
func tlsServe(t *testing.T, serve func(net.Conn)) rig.Port {
	port := rig.FreePort(t)
	listener, err := net.Listen("tcp", port.Addr())
	rig.Check(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				defer conn.Close()
				serve(conn)
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
	return port
}

// A tlsTap sits before a server and keeps what it sends, so that a test sees
// what was negotiated without asking either end.
type tlsTap struct {
	port     rig.Port
	accepted atomic.Int32

	mu   sync.Mutex
	sent []byte
}

// tlsNewTap listens on loopback, and dials address from a host.
func tlsNewTap(t *testing.T, from *rig.Host, address string) *tlsTap {
	tap := new(tlsTap)
	tap.port = tlsServe(t, func(client net.Conn) {
		tap.accepted.Add(1)
		server, err := from.Dial(address)
		if err != nil {
			t.Errorf("tap: %v", err)
			return
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(io.MultiWriter(tap, client), server)
	})
	return tap
}

func (tap *tlsTap) Write(b []byte) (int, error) {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	tap.sent = append(tap.sent, b...)
	return len(b), nil
}

// tlsObserved is what shows in clear of a server's half of a connection.
type tlsObserved struct {
	version, suite  uint16
	retry, keyShare bool
	largestRecord   int
}

func (tap *tlsTap) observe() (seen tlsObserved) {
	const handshake, serverHello = 22, 2
	tap.mu.Lock()
	defer tap.mu.Unlock()
	stream, inClear := cryptobyte.String(tap.sent), true
	for {
		var typ uint8
		var body cryptobyte.String
		if !stream.ReadUint8(&typ) || !stream.Skip(2) || !stream.ReadUint16LengthPrefixed(&body) {
			return seen
		}
		seen.largestRecord = max(seen.largestRecord, len(body))
		if inClear && typ == handshake && body[0] == serverHello {
			inClear = seen.readServerHello(body[4:])
		}
	}
}

func (seen *tlsObserved) readServerHello(s cryptobyte.String) (isRetry bool) {
	const supportedVersions, keyShare = 43, 51
	var random []byte
	var sessionID, extensions, content cryptobyte.String
	_ = s.ReadUint16(&seen.version) && s.ReadBytes(&random, 32) && s.ReadUint8LengthPrefixed(&sessionID) &&
		s.ReadUint16(&seen.suite) && s.Skip(1) && s.ReadUint16LengthPrefixed(&extensions)
	for id := uint16(0); extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&content); {
		switch id {
		case supportedVersions:
			content.ReadUint16(&seen.version)
		case keyShare:
			seen.keyShare = true
		}
	}
	isRetry = bytes.HasPrefix(random, []byte{0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11})
	seen.retry = seen.retry || isRetry
	return isRetry
}

func (seen tlsObserved) check(t *testing.T, peer tlsPeer) {
	t.Helper()
	if seen.version != peer.version || seen.suite != cmp.Or(peer.suite, seen.suite) {
		t.Errorf("got %s with %s, want %s with %s", tls.VersionName(seen.version), tlspsk.CipherSuiteName(seen.suite),
			tls.VersionName(peer.version), tlspsk.CipherSuiteName(peer.suite))
	}
	if peer.expect.retry && !seen.retry || seen.keyShare != (peer.version == tls.VersionTLS13 && !peer.expect.noKeyShare) {
		t.Errorf("got %+v, want %+v", seen, peer.expect)
	}
	const mostOverhead = 16 + 48 + 16 // CBC's IV, MAC and padding
	if limit := cmp.Or(peer.expect.maxRecord, 1024); seen.largestRecord < limit || seen.largestRecord > limit+mostOverhead {
		t.Errorf("the largest record has %d bytes, want one that holds %d", seen.largestRecord, limit)
	}
}
