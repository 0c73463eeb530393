package bridge

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// watchPath returns why the connection's path is gone, or nil when ctx ends. It
// signals improved when a preferred interface appears.
func (s *session) watchPath(ctx context.Context, improved chan<- struct{}) error {
	var better []way
	for {
		now, err := s.checkPath()
		if err != nil {
			s.conn.tcp.abandon()
			return err
		}
		if len(now) > 0 && !slices.Equal(now, better) {
			wake.Signal(improved)
		}
		better = now
		select {
		case <-ctx.Done():
			return nil
		case <-s.changes:
		}
	}
}

// checkPath returns the working ways that the kernel prefers to ours.
func (s *session) checkPath() (better []way, err error) {
	ours := s.conn.way
	paths := s.connector.dialer.paths(ours.remote.Addr())
	local := s.conn.tcp.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	_, carrier, addressed := s.deps.Network.InterfaceWith(local)
	i := slices.IndexFunc(paths, func(p Path) bool { return p.Interface == ours.Interface })
	switch {
	case !addressed:
		return nil, failed(noAddress, "%s lost its address %v", ours.Interface, local)
	case !carrier || i >= 0 && !paths[i].Carrier:
		return nil, failed(noCarrier, "%s has no carrier", ours.Interface)
	case i < 0:
		return nil, failed(noRoute, "%s has no route to %v", ours.Interface, ours.remote.Addr())
	case i > 0 && !ours.forced && !s.pinned:
		// Or the kernel would send our packets out of the other interface, with this one's address.
		if bindToDevice(s.conn.tcp.raw, ours.Interface) != nil {
			return nil, failed(noRoute, "the route to %v moved to %s", ours.remote.Addr(), paths[0].Interface)
		}
		s.pinned = true
	}
	return s.waysBefore(paths), nil
}

func (s *session) waysBefore(paths []Path) (better []way) {
	for i, path := range paths {
		if path.Interface == s.conn.way.Interface {
			break
		}
		if path.Carrier {
			better = append(better, way{path, s.conn.way.remote, i > 0})
		}
	}
	return better
}

// awaitPreferred returns errRedial once a preferred URL or interface is known to
// work, or nil when ctx ends. The present connection carries on meanwhile.
func (s *session) awaitPreferred(ctx context.Context, improved <-chan struct{}) error {
	for {
		var again <-chan time.Time
		if s.urlIndex > 0 || len(s.waysBefore(s.deps.Network.Paths(s.conn.way.remote.Addr()))) > 0 {
			again = time.After(s.probes.Next())
		} else if time.Since(s.started) < s.timing.stable {
			again = time.After(s.timing.stable)
		} else {
			s.probes.Reset()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-again:
		case <-improved:
			if !wake.After(ctx, s.timing.settle) {
				return nil
			}
		}
		if s.preferredWorks(ctx) {
			return errRedial
		}
	}
}

func (s *session) preferredWorks(ctx context.Context) bool {
	for _, url := range s.config.URLs[:s.urlIndex] {
		// A broker that turns away the visitor's client id is alive.
		if err := s.visit(ctx, url); err == nil || refusedWith(err, link.NotAuthorized) || refusedWith(err, link.BadClientID) {
			s.deps.Log.Info("moving back to a preferred URL", "url", url)
			return true
		}
	}
	better := s.waysBefore(s.deps.Network.Paths(s.conn.way.remote.Addr()))
	if len(better) == 0 {
		return false
	}
	knock, cancel := context.WithTimeout(ctx, s.timing.silence)
	defer cancel()
	conn, way, err := race(knock, better)
	if err != nil {
		return false
	}
	conn.Close()
	if c := s.connector; way.Interface == c.distrusted {
		c.distrusted = ""
		if err := s.visit(ctx, s.conn.url); err != nil && explain(err, s.deps.Clock).ledNowhere() {
			c.distrusted = way.Interface
			return false
		}
	}
	s.deps.Log.Info("moving back to a preferred interface", "interface", way.Interface)
	return true
}

// visit connects and leaves, without disturbing our session.
func (s *session) visit(ctx context.Context, url transport.URL) error {
	ctx, cancel := context.WithTimeout(ctx, s.timing.dial)
	defer cancel()
	conn, err := s.connector.connect(ctx, url, s.connector.visitor())
	if err == nil {
		conn.Disconnect(ctx)
	}
	return err
}

// usable reports whether any interface can reach addr.
func (d *dialer) usable(addr netip.Addr) bool {
	return slices.ContainsFunc(d.paths(addr), func(p Path) bool { return p.Carrier })
}
