package admission

import (
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/edge/wsconn"
)

// HandshakePSK runs the server's side of TLS-PSK, and returns the identity proved.
func HandshakePSK(socket net.Conn, minVersion uint16, keys map[string][]byte) (net.Conn, string, error) {
	stream := tlspsk.Server(socket, &tlspsk.Config{MinVersion: minVersion, Key: func(identity string) ([]byte, bool) {
		key, known := keys[identity]
		return key, known
	}})
	err := stream.Handshake()
	keys = nil // or the connection would keep every key in memory past a reload
	return stream, stream.ConnectionState().Identity, err
}

// HandshakeTLS returns the name in the client's certificate, if one is asked for.
// An error for which IsRevocation holds comes only from a client that has the certificate's private key.
func HandshakeTLS(socket net.Conn, config *tls.Config) (net.Conn, string, error) {
	var offered []uint16
	config = config.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered = hello.CipherSuites
		return nil, nil
	}
	// crypto/tls asks before the client has proved that the certificate is its own, so a revocation waits.
	var revoked error
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		err := verify(state)
		if IsRevocation(err) {
			revoked, err = err, nil
		}
		return err
	}
	stream := tls.Server(socket, config)
	err := stream.Handshake()
	if err != nil && strings.Contains(err.Error(), "no cipher suite supported") { // crypto/tls has no type for it
		err = noCommonSuite(offered)
	}
	if err != nil || config.ClientAuth == tls.NoClientCert {
		return stream, "", err
	}
	switch leaf := stream.ConnectionState().PeerCertificates[0]; {
	case revoked != nil:
		return stream, "", revoked
	case leaf.Subject.CommonName != "":
		return stream, leaf.Subject.CommonName, nil
	case len(leaf.DNSNames) > 0:
		return stream, leaf.DNSNames[0], nil
	}
	return stream, "", errors.New("the certificate has neither a common name nor a DNS name to name the device")
}

// noCommonSuite is what a client offered to a listener with certificates, in vain.
type noCommonSuite []uint16

func (offered noCommonSuite) Error() string { return "it offers " + tlspsk.DescribeSuites(offered) }

func (offered noCommonSuite) hasRSAKeyExchange() bool {
	return slices.ContainsFunc(offered, func(id uint16) bool { return strings.HasPrefix(tls.CipherSuiteName(id), "TLS_RSA_WITH_AES_") })
}

// LogFailure says why a handshake failed, and what to do about it.
func LogFailure(log *slog.Logger, err error) {
	if failure, ok := errors.AsType[*tlspsk.HandshakeError](err); ok && failure.Identity != "" {
		log, err = log.With("identity", failure.Identity), failure.Err
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	page, foreign := errors.AsType[*wsconn.OriginError](err)
	offered, noSuite := errors.AsType[noCommonSuite](err)
	switch {
	case foreign:
		log.Warn("refused a web page: to admit it, add its origin to the listener's origins", "origin", page.Origin)
	case errors.Is(err, wsconn.ErrNotWebSocket):
		log.Warn("refused a client that does not speak WebSocket, as this listener does", "reason", err)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		log.Debug("a client left during the handshake")
	// crypto/tls has no type for this error.
	case errors.Is(err, tlspsk.ErrOldVersion), strings.Contains(err.Error(), "offered only unsupported versions"):
		log.Warn(`refused an old TLS client: to admit it, lower the listener's min_tls, as in min_tls = "1.0"`, "reason", err)
	case errors.Is(err, tlspsk.ErrUnknownIdentity):
		log.Warn("refused an unknown identity: add it with `pulsegate key add`")
	case errors.Is(err, tlspsk.ErrZerosDropped):
		log.Warn("refused a device that drops its key's leading zero bytes, as libmosquitto does before 1.4.15: remove the leading 00 from its key in the key file")
	case errors.Is(err, tlspsk.ErrWrongKey):
		log.Warn("refused a wrong key: the device's key is not the one in the key file")
	case errors.Is(err, tlspsk.ErrNotTLS), notTLS:
		log.Warn(`refused a client that does not speak TLS: it needs a key, or a listener with security = "plain"`)
	case errors.Is(err, tlspsk.ErrCertificatesOnly):
		log.Warn(`refused a client that uses no pre-shared key: certificates need a listener with security = "tls"`, "reason", err)
	case offered.hasRSAKeyExchange():
		log.Warn("refused a client that needs RSA key exchange: to admit it, give the listener an RSA certificate and rsa_key_exchange = true", "reason", err)
	case errors.Is(err, tlspsk.ErrNoCommonSuite), noSuite:
		log.Warn("refused a client with no cipher suite in common: turn on AES-GCM or AES-CCM in it", "reason", err)
	default:
		log.Warn("a TLS handshake failed", "reason", err)
	}
}
