package poll

import (
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair(t *testing.T) (*Poller, *Socket, *net.TCPConn) {
	p, l := must(New()), must(Listen("127.0.0.1:0"))
	defer l.Close()
	peer := must(net.Dial("tcp", l.Addr.String())).(*net.TCPConn)
	must(0, p.Watch(l.FD, 0, Readable))
	p.Wait(time.Time{})
	s := must(l.Accept())
	t.Cleanup(func() { p.Close(); s.Release(); peer.Close() })
	if s.Remote.String() != peer.LocalAddr().String() || s.LocalAddr().String() != peer.RemoteAddr().String() {
		t.Fatalf("from %v to %v", s.Remote, s.Local())
	}
	return p, s, peer
}

func TestWakeIsNeverLostAndNeverSticks(t *testing.T) {
	p := must(New())
	defer p.Close()
	for range 5000 {
		go p.Wake()
		p.Wait(time.Time{})
	}
	time.Sleep(10 * time.Millisecond)
	start := time.Now()
	deadline, returns := start.Add(20*time.Millisecond), 0
	for ; time.Now().Before(deadline); returns++ {
		p.Wait(deadline)
	}
	if returns > 3 {
		t.Fatalf("Wait returned %d times before its deadline", returns)
	}
}

func TestCoalesceGathersEventsAndWaitHearsThemAgain(t *testing.T) {
	p, s, peer := pair(t)
	must(0, p.Watch(s.FD(), 0, Readable))
	for range 2 {
		must(peer.Write([]byte("x")))
		deadline := time.Now().Add(10 * time.Millisecond)
		if events := p.Coalesce(deadline); time.Now().Before(deadline) || len(events) > 1 {
			t.Fatalf("the wait ended early, or with %v", events)
		}
		for len(p.Wait(time.Time{})) == 0 {
		}
		s.StartTurn(10)
		must(s.Read(make([]byte, 10)))
	}
	go p.Wake()
	p.Coalesce(time.Time{})
}

func TestTurnEndsWithItsBudget(t *testing.T) {
	p, s, peer := pair(t)
	must(peer.Write(make([]byte, 100)))
	must(0, p.Watch(s.FD(), 0, Readable))
	p.Wait(time.Time{})
	for range 2 {
		s.StartTurn(30)
		if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, s, make([]byte, 10)); n != 30 || !errors.Is(err, ErrWouldBlock) || !s.TurnIsOver() {
			t.Fatalf("read %d bytes, then %v", n, err)
		}
	}
}

func TestWriteKeepsWhatTheKernelDoesNotTake(t *testing.T) {
	p, s, peer := pair(t)
	var want []byte
	for i := 0; s.Backlog() < 1<<20; i++ {
		chunk := bytes.Repeat([]byte{byte(i)}, 100_001)
		want = append(want, chunk...)
		must(s.Write(chunk))
	}
	got := make(chan []byte)
	go func() { got <- must(io.ReadAll(peer)) }()
	must(0, p.Watch(s.FD(), 0, Writable))
	for s.Backlog() > 0 {
		p.Wait(time.Time{})
		s.Flush()
	}
	must(0, s.Close())
	if !bytes.Equal(<-got, want) {
		t.Fatal("the peer read something else")
	}
}

func TestLastBytesAndTheResetOutliveAFailedWrite(t *testing.T) {
	p, s, peer := pair(t)
	s.StartTurn(10)
	if _, err := s.Read(make([]byte, 1)); !errors.Is(err, ErrWouldBlock) {
		t.Fatal(err)
	}
	must(peer.Write([]byte("last")))
	must(0, errors.Join(peer.SetLinger(0), peer.Close(), p.Watch(s.FD(), 0, Edges)))
	p.Wait(time.Time{})
	must(s.Write([]byte("too late")))
	for _, want := range []error{nil, syscall.ECONNRESET} {
		s.StartTurn(10)
		if _, err := s.Read(make([]byte, 10)); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}
