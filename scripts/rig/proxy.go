package rig

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Proxy is a link on loopback that can be slow, cut or silent.
type Proxy struct {
	Port Port
	// Sent and Received count bytes toward and from the target.
	Sent, Received atomic.Int64
	Accepted       atomic.Int64

	t      T
	target string
	delay  atomic.Int64 // one way
	rate   atomic.Int64
	silent atomic.Bool
	cut    context.CancelFunc // nil while cut
	work   sync.WaitGroup
}

// NewProxy starts forwarding to target. Cut and Restore belong to one goroutine.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	p := &Proxy{Port: FreePort(t), t: t, target: target}
	p.Restore()
	t.Cleanup(p.Cut)
	return p
}

// SetRTT delays each direction by half of rtt.
func (p *Proxy) SetRTT(rtt time.Duration) { p.delay.Store(int64(rtt / 2)) }

// SetRate limits each direction of each connection. Zero lifts the limit.
func (p *Proxy) SetRate(bytesPerSecond int) { p.rate.Store(int64(bytesPerSecond)) }

// Blackhole holds back all data and closes until Restore. The kernel still
// acknowledges segments: for silence at that level see NIC.Lose.
func (p *Proxy) Blackhole() { p.silent.Store(true) }

// Cut closes all connections, loses what was on its way, and refuses new ones.
func (p *Proxy) Cut() {
	if p.cut != nil {
		p.cut()
		p.cut = nil
		p.work.Wait()
	}
}

// Restore undoes Cut and Blackhole.
func (p *Proxy) Restore() {
	p.t.Helper()
	p.silent.Store(false)
	if p.cut != nil {
		return
	}
	listener, err := net.Listen("tcp", p.Port.Addr())
	Check(p.t, err)
	ctx, cut := context.WithCancel(context.Background())
	p.cut = cut
	p.work.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	p.work.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.Accepted.Add(1)
			p.work.Go(func() { p.serve(ctx, conn) })
		}
	})
}

func (p *Proxy) serve(ctx context.Context, near net.Conn) {
	defer near.Close()
	far, err := (&net.Dialer{}).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer far.Close()
	ctx, end := context.WithCancel(ctx)
	defer end()
	p.work.Go(func() { p.carry(ctx, far, near, &p.Sent); end() })
	p.work.Go(func() { p.carry(ctx, near, far, &p.Received); end() })
	<-ctx.Done()
}

type chunk struct {
	data []byte // empty at the end of the stream
	due  time.Time
}

func (p *Proxy) carry(ctx context.Context, to, from net.Conn, count *atomic.Int64) {
	// Deep enough that a sender of single small packets is not held up.
	inTransit := make(chan chunk, 1<<14)
	p.work.Go(func() { p.collect(ctx, from, inTransit) })
	for {
		select {
		case <-ctx.Done():
			return
		case c := <-inTransit:
			wake.After(ctx, time.Until(c.due))
			for p.silent.Load() && ctx.Err() == nil {
				wake.After(ctx, 10*time.Millisecond)
			}
			if len(c.data) == 0 || ctx.Err() != nil {
				return
			}
			count.Add(int64(len(c.data)))
			if _, err := to.Write(c.data); err != nil {
				return
			}
		}
	}
}

func (p *Proxy) collect(ctx context.Context, from net.Conn, inTransit chan<- chunk) {
	const segment = 1400 // what a slow link delivers at a time
	buffer := make([]byte, 64<<10)
	for {
		room := buffer
		if p.rate.Load() > 0 {
			room = buffer[:segment]
		}
		n, _ := from.Read(room) // an error comes with no bytes, which ends the stream
		if rate := p.rate.Load(); rate > 0 {
			wake.After(ctx, time.Duration(n)*time.Second/time.Duration(rate))
		}
		select {
		case inTransit <- chunk{bytes.Clone(room[:n]), time.Now().Add(time.Duration(p.delay.Load()))}:
		case <-ctx.Done():
			return
		}
		if n == 0 {
			return
		}
	}
}
