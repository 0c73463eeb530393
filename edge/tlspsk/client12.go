package tlspsk

import "crypto/tls"

// client12 is a client's handshake in TLS 1.0 to 1.2, from ServerHello on.
// [server12] shows the messages.
type client12 struct {
	handshake12
	serverShare keyShare // zero for a plain PSK suite
}

func (hs *client12) run() error {
	return steps(
		hs.checkDowngrade,
		hs.checkExtensions,
		hs.readKeyExchange,
		hs.sendKeyExchange,
		hs.sendFinished,
		hs.readChangeCipherSpec,
		hs.checkFinished,
	)
}

// checkDowngrade applies RFC 8446, Section 4.1.3.
func (hs *client12) checkDowngrade() error {
	newest := hs.clientHello.newestVersion(tls.VersionTLS13)
	sentinel := string(hs.serverHello.random[sentinelOffset:])
	if sentinel == downgradedToTLS12 && newest == tls.VersionTLS13 ||
		sentinel == downgradedToTLS11 && newest >= tls.VersionTLS12 && hs.c.version < newest {
		return faultf(alertIllegalParameter, "the handshake was pushed down to %s on its way", tls.VersionName(hs.c.version))
	}
	return nil
}

// checkExtensions requires none of them.
func (hs *client12) checkExtensions() error {
	hello, reply, s := hs.clientHello, hs.serverHello, hs.c.suite
	switch {
	case reply.hasExtensions13(),
		reply.limits.maxFragmentCode != 0 && !hello.offersHint(extMaxFragmentLength),
		reply.limits.recordSizeLimit != 0 && !hello.offersHint(extRecordSizeLimit):
		return faultf(alertUnsupportedExtension, "the server sent an extension that was not offered for %s", tls.VersionName(hs.c.version))
	case reply.encryptThenMAC && s.cipher != aesCBC:
		return faultf(alertIllegalParameter, "the server chose encrypt-then-MAC with %s", s.name) // RFC 7366, Section 3
	}
	return nil
}

// readKeyExchange reads the rest of the server's flight. With a plain PSK
// suite, ServerKeyExchange is optional (RFC 4279, Section 2).
func (hs *client12) readKeyExchange() error {
	c := hs.c
	hs.transcript.Write(hs.clientHello.raw)
	hs.transcript.Write(hs.serverHello.raw)

	msg, err := c.readMessage()
	if err != nil {
		return err
	}
	if msg.typ() == typeServerKeyExchange {
		hs.transcript.Write(msg)
		hs.serverShare, err = parseServerKeyExchange(msg, c.suite.ecdhe)
		if err != nil {
			return err
		}
		msg, err = c.readMessage()
		if err != nil {
			return err
		}
	}
	if msg.typ() != typeServerHelloDone || c.suite.ecdhe && hs.serverShare.public == nil {
		return unexpectedMessage(msg)
	}
	if len(msg.body()) > 0 {
		return malformed("ServerHelloDone")
	}
	hs.transcript.Write(msg)
	return nil
}

func (hs *client12) sendKeyExchange() error {
	exchange := clientKeyExchange{identity: []byte(hs.c.identity)}
	var shared []byte
	if hs.c.suite.ecdhe {
		ephemeral, err := newEphemeralKey(hs.serverShare.group)
		if err != nil {
			return err
		}
		shared, err = ephemeral.agree(hs.serverShare.public)
		if err != nil {
			return err
		}
		exchange.public = ephemeral.public
	}
	hs.send(exchange.marshal())
	hs.deriveKeys(hs.c.config.PSK, shared)
	return nil
}
