package edge

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Observer is told what the broker sees of devices. Its methods, and those of
// a Presence, are called on the hot path and must not block or call the broker.
type Observer interface {
	// Accepted notes a new TCP connection, before it has a name.
	Accepted(remote netip.Addr, at clock.Instant)
	// Refused notes a device that proved its name, and for which there was no room.
	Refused(device string, at clock.Instant)
	// Revoked notes that a key or password was revoked or replaced. It is named as in Peer.Credential.
	Revoked(credential string, at clock.Instant)
	// RefusedCertificate notes a client that proved a certificate to be its own, which is revoked.
	RefusedCertificate(certificate Fingerprint, at clock.Instant)
	// Connected notes an accepted CONNECT. On a takeover, the old connection
	// has been reported closed first.
	Connected(peer Peer, at clock.Instant) Presence
}

// Fingerprint tells apart the certificates that an authority has signed. It is zero for no certificate.
type Fingerprint int64

// Peer describes one device's connection.
type Peer struct {
	Device string
	// Proven says that a key, certificate or login names the device. Otherwise its name is its client id.
	Proven bool
	// Credential is the user that it logged in as, or else its identity, escaped as a device's name is.
	Credential  string
	Certificate Fingerprint
	ClientID    string
	Keepalive   time.Duration
	Local       netip.AddrPort
	Remote      netip.AddrPort
	Socket      Socket
	Will        *message.Message // nil if there is none; only valid during the call
	TTL         uint8            // of its first packet, which shows whether that passed a router; zero if unknown
}

// Socket lets an observer examine a connection from any goroutine, though not
// from inside one of the observer's own methods.
type Socket interface {
	// Control runs f on the TCP socket, and fails once that is closed.
	Control(f func(fd uintptr)) error
}

// Presence follows one connection. Nothing is called after Closed.
type Presence interface {
	// Heard notes that bytes arrived.
	Heard(at clock.Instant)
	// Published notes an authorised publish, even one that there is no room
	// for. Wills are not reported. The payload is only valid during the call.
	Published(topic string, payload []byte, at clock.Instant)
	// Subscribed notes a SUBSCRIBE, and whether the client has a will or a
	// session that outlasts its connection.
	Subscribed(durable bool)
	// Held notes that the broker stopped or resumed reading, by its own choice.
	Held(held bool, at clock.Instant)
	// Waiting notes that replies to the client began to wait for its messages to
	// be safe, or that none waits any more.
	Waiting(waiting bool, at clock.Instant)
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
	EndedByGateway                      // a refusal or a full buffer
	EndedByShutdown                     // the gateway is stopping
	EndedByRevocation                   // its key, certificate or login was withdrawn
)
