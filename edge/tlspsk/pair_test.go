package tlspsk

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
)

const testIdentity = "sensor-1"

var testKey = []byte("0123456789abcdef")

func serverConfig() *Config {
	return &Config{
		MinVersion: tls.VersionTLS10,
		Key:        func(identity string) ([]byte, bool) { return testKey, identity == testIdentity },
	}
}

// A setup is one way to protect records.
type setup struct {
	version, suite uint16
	macThenEncrypt bool
}

var (
	gcm12    = setup{version: tls.VersionTLS12, suite: TLS_PSK_WITH_AES_128_GCM_SHA256}
	ecdhe12  = setup{version: tls.VersionTLS12, suite: TLS_ECDHE_PSK_WITH_CHACHA20_POLY1305_SHA256}
	gcm13    = setup{version: tls.VersionTLS13, suite: TLS_AES_128_GCM_SHA256}
	legacy10 = setup{version: tls.VersionTLS10, suite: TLS_PSK_WITH_AES_128_CBC_SHA, macThenEncrypt: true}
	legacy12 = setup{version: tls.VersionTLS12, suite: TLS_PSK_WITH_AES_128_CBC_SHA, macThenEncrypt: true}
)

func allSetups() (all []setup) {
	for version := uint16(tls.VersionTLS10); version <= tls.VersionTLS13; version++ {
		for _, s := range suites {
			if s.fits(version) {
				all = append(all, setup{version, s.id, false})
				if s.cipher == aesCBC {
					all = append(all, setup{version, s.id, true})
				}
			}
		}
	}
	return all
}

func eachSetup(t *testing.T, setups []setup, test func(*testing.T, setup)) {
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) { test(t, s) })
	}
}

func (s setup) String() string {
	name := fmt.Sprintf("1.%d_%s", s.version-tls.VersionTLS10, CipherSuiteName(s.suite))
	if s.macThenEncrypt {
		name += "_MtE"
	}
	return name
}

// A wire is one direction of an in-memory connection, with no bound on what it holds.
type wire struct {
	mu      sync.Mutex
	arrived sync.Cond
	data    bytes.Buffer
	closed  bool
	polling bool // an empty wire times out at once, as a socket driven by epoll does

	writes [][]byte // all that was written, unless forget is set
	forget bool
	tamper func([]byte) []byte // rewrites each write
}

func newWire() *wire {
	w := new(wire)
	w.arrived.L = &w.mu
	return w
}

func (w *wire) Read(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.data.Len() == 0 && !w.closed {
		if w.polling {
			return 0, os.ErrDeadlineExceeded
		}
		w.arrived.Wait()
	}
	return w.data.Read(b)
}

func (w *wire) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.arrived.Broadcast()
	if !w.forget {
		w.writes = append(w.writes, bytes.Clone(b))
	}
	if w.tamper != nil {
		w.data.Write(w.tamper(bytes.Clone(b)))
	} else {
		w.data.Write(b)
	}
	return len(b), nil
}

func (w *wire) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.arrived.Broadcast()
}

// take removes what waits on the wire.
func (w *wire) take() []byte { return bytes.Clone(w.data.Next(w.data.Len())) }

// An end joins two wires into a net.Conn.
type end struct {
	net.TCPConn // for the addresses and deadlines, which do nothing
	in, out     *wire
}

func (e *end) Read(b []byte) (int, error)  { return e.in.Read(b) }
func (e *end) Write(b []byte) (int, error) { return e.out.Write(b) }

func (e *end) Close() error {
	e.in.close()
	e.out.close()
	return nil
}

// A pair is a client and a server, with the wires between them.
type pair struct {
	client, server *Conn
	up, down       *wire
	editOffer      func(*offer) // makes our client behave like another
}

func newPair(s setup) *pair {
	config := &Config{Identity: testIdentity, PSK: testKey, MinVersion: s.version, MaxVersion: s.version}
	if s.suite != 0 {
		config.CipherSuites = []uint16{s.suite}
	}
	p := &pair{up: newWire(), down: newWire(), editOffer: func(*offer) {}}
	p.client = Client(&end{in: p.down, out: p.up}, config)
	p.server = Server(&end{in: p.up, out: p.down}, serverConfig())
	if s.macThenEncrypt {
		p.editOffer = func(o *offer) { o.hello.encryptThenMAC = false }
	}
	return p
}

// handshake runs both ends. Each hangs up if it fails.
func (p *pair) handshake() (clientErr, serverErr error) {
	var wg sync.WaitGroup
	wg.Go(func() {
		serverErr = p.server.Handshake()
		if serverErr != nil {
			p.down.close()
		}
	})
	clientErr = p.client.handshakeOnce(context.Background(), func(c *Conn) error {
		o, err := c.newOffer()
		if err != nil {
			return err
		}
		p.editOffer(o)
		return c.handshakeWith(o)
	})
	if clientErr != nil {
		p.up.close()
	}
	wg.Wait()
	return clientErr, serverErr
}

// establish completes the handshake. From then on, reads never wait.
func (p *pair) establish(t testing.TB) *pair {
	t.Helper()
	if clientErr, serverErr := p.handshake(); clientErr != nil || serverErr != nil {
		t.Fatalf("client: %v; server: %v", clientErr, serverErr)
	}
	p.up.polling, p.down.polling = true, true
	return p
}

func (p *pair) exchange(t testing.TB, size int) {
	t.Helper()
	carry(t, p.client, p.server, pattern(size))
	carry(t, p.server, p.client, pattern(size))
}

func carry(t testing.TB, from, to net.Conn, data []byte) {
	t.Helper()
	if n, err := from.Write(data); n != len(data) || err != nil {
		t.Fatalf("Write = %d, %v; want %d", n, err, len(data))
	}
	expectData(t, to, data)
}

func expectData(t testing.TB, conn net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("reading %d bytes: error %v, equal %t", len(want), err, bytes.Equal(got, want))
	}
}

func pattern(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(i % 251)
	}
	return b
}

// sendRecord protects and sends any content, however illegal.
func sendRecord(c *Conn, typ recordType, content []byte) {
	c.queue(typ, content)
	_ = c.flush()
}

func clearRecord(typ recordType, content ...byte) []byte {
	return append([]byte{byte(typ), 3, 3, byte(len(content) >> 8), byte(len(content))}, content...)
}

func splitRecords(stream []byte) (records [][]byte) {
	for len(stream) > 0 {
		size := recordHeaderLen + recordLength(stream)
		records, stream = append(records, stream[:size:size]), stream[size:]
	}
	return records
}

func readError(c *Conn) error {
	_, err := io.Copy(io.Discard, c)
	return err
}

// expectFault checks that err is our own refusal, with the given alert.
func expectFault(t testing.TB, err error, want alert) {
	t.Helper()
	f, ok := errors.AsType[*fault](err)
	if !ok {
		t.Fatalf("got %v; want a refusal with alert %d", err, want)
	}
	if f.alert != want {
		t.Fatalf("got %v, with alert %d; want alert %d", err, f.alert, want)
	}
}

func expectError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v; want %v", err, want)
	}
}
