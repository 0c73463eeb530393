package tlspsk

import (
	"bytes"
	"crypto/tls"
	"slices"
)

// client13 is a client's handshake in TLS 1.3, from the server's first message
// on. [server13] shows the messages.
type client13 struct {
	handshake13
	*offer
	reply *serverHello
}

func (hs *client13) run() error {
	return steps(
		hs.checkReply,
		hs.retryIfAsked,
		hs.acceptServerHello,
		hs.readEncryptedExtensions,
		hs.exchangeFinished,
	)
}

// checkReply holds for ServerHello and HelloRetryRequest alike (RFC 8446, Section 4.1.3).
func (hs *client13) checkReply() error {
	reply := hs.reply
	switch {
	case !bytes.Equal(reply.sessionID, hs.hello.sessionID):
		return faultf(alertIllegalParameter, "the server did not echo the session id")
	case reply.hasExtensions12(), reply.isRetry() && reply.acceptsKey, !reply.isRetry() && reply.cookie != nil:
		return faultf(alertIllegalParameter, "the server's hello has an extension that does not belong there")
	}
	return hs.c.checkFlightEnded()
}

// retryIfAsked answers a HelloRetryRequest (RFC 8446, Section 4.1.4).
func (hs *client13) retryIfAsked() (err error) {
	retry := hs.reply
	if !retry.isRetry() {
		return nil
	}
	group := retry.keyShare.group
	if group == 0 && retry.cookie == nil || group == hs.ephemeral.group {
		return faultf(alertIllegalParameter, "the HelloRetryRequest asks for no change")
	}
	if group != 0 {
		if err := hs.shareKey(group); err != nil {
			return err
		}
	}
	hs.restartTranscript(hs.hello.raw)
	hs.transcript.Write(retry.raw)
	hs.hello.cookie = retry.cookie
	hs.sendDecoy(hs.hello)
	hs.reply, err = hs.c.exchangeHellos(hs.bind(hs.transcript))
	if err != nil {
		return err
	}

	switch reply := hs.reply; {
	case reply.isRetry():
		return faultf(alertUnexpectedMessage, "a second HelloRetryRequest")
	case reply.version != tls.VersionTLS12 || reply.selectedVersion != tls.VersionTLS13 || reply.suite != retry.suite,
		group != 0 && reply.keyShare.group != group:
		return faultf(alertIllegalParameter, "ServerHello contradicts the HelloRetryRequest")
	}
	return hs.checkReply()
}

// acceptServerHello applies RFC 8446, Section 4.2.11. The key is the server's
// only credential, so a server that passes it over is refused.
func (hs *client13) acceptServerHello() (err error) {
	reply := hs.reply
	if !reply.acceptsKey {
		return faultf(alertHandshakeFailure, "%w or identity (the server passed the key over)", ErrWrongKey)
	}
	if int(reply.identityIndex) >= len(hs.hello.identities) {
		return faultf(alertIllegalParameter, "the server chose an identity that was not offered")
	}

	var shared []byte
	switch group := reply.keyShare.group; {
	case group == 0 && slices.Contains(hs.hello.pskModes, pskModePlain):
	case group != hs.ephemeral.group:
		return faultf(alertIllegalParameter, "the server's key share does not match ours")
	default:
		shared, err = hs.ephemeral.agree(reply.keyShare.public)
		if err != nil {
			return err
		}
	}
	hs.transcript.Write(reply.raw)
	hs.sendDecoy(hs.hello)
	return hs.useHandshakeKeys(shared)
}

func (hs *client13) readEncryptedExtensions() error {
	msg, err := hs.receive(typeEncryptedExtensions)
	if err != nil {
		return blameKey(err)
	}
	return checkEncryptedExtensions(msg, hs.hello)
}

func (hs *client13) exchangeFinished() error {
	if err := hs.receiveFinished(hs.theirs.finished(hs.transcriptHash())); err != nil {
		return err
	}
	proof := hs.ours.finished(hs.transcriptHash())
	hs.deriveApplicationSecrets()
	if err := hs.readWith(hs.theirs); err != nil {
		return err
	}
	hs.send(newMessage(typeFinished, proof))
	hs.c.out.setTrafficSecret(hs.c.suite, hs.ours)
	return hs.c.flush()
}
