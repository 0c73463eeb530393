package edge

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"net"

	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/wsconn"
)

// handshake runs off the loop. It does TLS and then WebSocket, as far as the
// listener has them.
func (s *settings) handshake(socket *poll.Socket, l *Listener) (stream net.Conn, proof credential, err error) {
	switch stream = socket; l.Security {
	case TLS:
		stream, proof.identity, err = admission.HandshakeTLS(socket, l.TLS)
	case PSK:
		stream, proof.identity, err = admission.HandshakePSK(socket, l.MinTLS, s.Keys)
		proof.key = s.Keys[proof.identity]
	case Plain:
	}
	proof.shared = proof.identity != "" && s.isShared(proof.identity)
	if err != nil || !l.WebSocket {
		return stream, proof, err
	}
	options := wsconn.Options{Origins: l.Origins, Encrypted: l.Security != Plain}
	// A page cannot borrow a password from the browser, as it can a certificate or a place on the LAN.
	if len(l.Origins) == 0 && l.Users != nil && !l.Anonymous {
		options.Origins = wsconn.Origins{wsconn.AnyOrigin}
	}
	upgraded, err := wsconn.Accept(stream, options)
	if err != nil {
		return stream, proof, err
	}
	return upgraded, proof, nil
}

// tlsConn returns c's stream if that is TLS with certificates, or else nil.
func (c *conn) tlsConn() *tls.Conn {
	stream := c.stream
	if upgraded, ok := stream.(*wsconn.Conn); ok {
		stream = upgraded.Conn
	}
	secured, _ := stream.(*tls.Conn)
	return secured
}

// fingerprint returns that of the client's certificate.
func (c *conn) fingerprint() Fingerprint {
	secured := c.tlsConn()
	if secured == nil {
		return 0
	}
	chain := secured.ConnectionState().PeerCertificates
	if len(chain) == 0 {
		return 0
	}
	sum := sha256.Sum256(chain[0].RawTBSCertificate)
	return Fingerprint(binary.BigEndian.Uint64(sum[:]) | 1) // never zero
}

// dropStream frees the layers above c's socket.
func (c *conn) dropStream() {
	if upgraded, ok := c.stream.(*wsconn.Conn); ok {
		upgraded.Release()
	}
	c.stream = c.socket
}
