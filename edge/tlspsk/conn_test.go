package tlspsk

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestEverySetupCarriesData(t *testing.T) {
	eachSetup(t, allSetups(), func(t *testing.T, s setup) {
		p := newPair(s).establish(t)
		want := ConnectionState{HandshakeComplete: true, Identity: testIdentity, Version: s.version, CipherSuite: s.suite}
		if client, server := p.client.ConnectionState(), p.server.ConnectionState(); client != want || server != want {
			t.Fatalf("client %+v, server %+v; want %+v", client, server, want)
		}
		for _, size := range []int{1, 2, 11, 12, 15, 16, 17, smallRecord, smallRecord + 1, maxPlaintext, 40_000} {
			p.exchange(t, size)
		}
	})
}

func TestOverTCP(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	echoed := make(chan error, 1)
	go func() {
		tcp, err := listener.Accept()
		if err == nil {
			conn := Server(tcp, serverConfig())
			defer conn.Close()
			_, err = io.Copy(conn, conn)
		}
		echoed <- err
	}()

	client := Client(must(net.Dial("tcp", listener.Addr().String())), &Config{Identity: testIdentity, PSK: testKey})
	data := pattern(1 << 20)
	var writer sync.WaitGroup
	writer.Go(func() { _, _ = client.Write(data) }) // races Read for the handshake
	expectData(t, client, data)
	writer.Wait()
	if state := client.ConnectionState(); state.Version != tls.VersionTLS13 {
		t.Errorf("the defaults gave %+v", state)
	}
	expectError(t, errors.Join(client.Close(), <-echoed), nil)
	_, err := client.Write(data)
	expectError(t, err, net.ErrClosed)
}

func TestContextEndsAStalledHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(gcm12)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		expectError(t, p.server.HandshakeContext(ctx), context.DeadlineExceeded)
		expectError(t, readError(p.server), context.DeadlineExceeded)
		synctest.Wait()
		if !p.down.closed || p.server.ConnectionState() != (ConnectionState{}) {
			t.Error("the connection lives on")
		}
	})
}

func TestContextHasNoHoldAfterTheHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(gcm12)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _ = p.client.Handshake() }()
		expectError(t, p.server.HandshakeContext(ctx), nil)
		cancel()
		synctest.Wait()
		p.exchange(t, 10)
	})
}

func TestCloseDoesNotWaitForAPeerThatDoesNotRead(t *testing.T) {
	for _, writing := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer far.Close()
			c := keyedPair(gcm12).server
			c.conn = near
			if writing {
				go func() { _, _ = c.Write(pattern(10)) }()
				synctest.Wait()
			}
			began := time.Now()
			expectError(t, c.Close(), nil)
			if took := time.Since(began); took > alertTimeout {
				t.Errorf("Close took %v", took)
			}
		})
	}
}

func TestIdleConnectionIsSmall(t *testing.T) {
	eachSetup(t, []setup{gcm12, gcm13, legacy10}, func(t *testing.T, s setup) {
		if size := idleBytes(t, s, 100); size > 640 {
			t.Errorf("an idle connection holds %d bytes", size)
		}
	})
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// idleBytes is the live heap of each of n servers that have carried a large message.
func idleBytes(t testing.TB, s setup, n int) int {
	conns := make([]*Conn, n)
	for i := range conns {
		p := newPair(s).establish(t)
		p.exchange(t, 20_000)
		conns[i] = p.server
		p.server.conn, p.server.config = nil, nil // the caller's
	}
	with := liveHeap()
	clear(conns)
	without := liveHeap()
	runtime.KeepAlive(conns)
	return (with - without) / n
}

func TestKeysSurviveGarbageCollection(t *testing.T) {
	var pairs []*pair
	for _, s := range allSetups() {
		pairs = append(pairs, newPair(s).establish(t))
	}
	for range 3 {
		runtime.GC()
		for _, p := range pairs {
			if p.server.in.expanded.Value() != nil {
				t.Fatal("expanded keys outlived a collection")
			}
			p.exchange(t, 100)
		}
	}
}
