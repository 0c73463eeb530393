package edge

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Observer is told what the broker sees of devices. Its methods, and those of
// a Presence, are called on the hot path and must not block or call the broker.
type Observer interface {
	// Accepted notes a new TCP connection, before it has a name.
	Accepted(remote netip.Addr, at clock.Instant)
	// Refused notes a device that proved its name, and for which there was no room.
	Refused(device string, at clock.Instant)
	// Revoked notes that an identity's key was revoked or replaced.
	Revoked(identity string, at clock.Instant)
	// Connected notes an accepted CONNECT. On a takeover, the old connection
	// has been reported closed first.
	Connected(peer Peer, at clock.Instant) Presence
}

// Peer describes one device's connection.
type Peer struct {
	Device    string
	ClientID  string
	Keepalive time.Duration
	Local     netip.AddrPort
	Remote    netip.AddrPort
	Socket    Socket
}

// Socket lets an observer examine a connection from any goroutine, though not
// from inside one of the observer's own methods.
type Socket interface {
	// Control runs f on the TCP socket, and fails once that is closed.
	Control(f func(fd uintptr)) error
	// Nudge sends a few bytes that the client ignores, which frees data that
	// is stuck behind a lost ACK. It never blocks.
	Nudge()
}

// Presence follows one connection. Nothing is called after Closed.
type Presence interface {
	// Heard notes that bytes arrived.
	Heard(at clock.Instant)
	// Published notes an authorised publish, even one that there is no room
	// for. Wills are not reported.
	Published(topic string, at clock.Instant)
	// Subscribed notes a SUBSCRIBE, and whether the client has a will or a
	// session that outlasts its connection.
	Subscribed(durable bool)
	// Held notes that the broker stopped or resumed reading, by its own choice.
	Held(held bool, at clock.Instant)
	// Closed notes the end of the connection.
	Closed(how Ending, at clock.Instant)
}

// Ending says how a connection ended.
type Ending uint8

// The ways in which a connection ends.
const (
	EndedByDisconnect Ending = iota + 1 // the client said DISCONNECT
	EndedByEOF                          // it closed the socket without saying so
	EndedByReset                        // its host reset the connection
	EndedByNetwork                      // the kernel gave up on reaching it
	EndedByKeepalive                    // it was silent for 1.5 keepalives
	EndedByTakeover                     // it connected again
	EndedByGateway                      // a refusal, a revoked key or a full buffer
	EndedByShutdown                     // the gateway is stopping
)

type noObserver struct{}

func (noObserver) Accepted(netip.Addr, clock.Instant)     {}
func (noObserver) Refused(string, clock.Instant)          {}
func (noObserver) Revoked(string, clock.Instant)          {}
func (noObserver) Connected(Peer, clock.Instant) Presence { return nil }
