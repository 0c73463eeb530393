package tlspsk

import (
	"bytes"
	"crypto/hmac"
	"crypto/tls"
	"slices"
)

// server13 is a server's handshake in TLS 1.3 (RFC 8446, Section 2.2):
//
//	ClientHello    ->
//	               <-  [HelloRetryRequest]
//	[ClientHello]  ->
//	               <-  ServerHello, EncryptedExtensions, Finished
//	Finished       ->
type server13 struct {
	handshake13
	hello         *clientHello
	clientShare   keyShare // zero in psk_ke mode; a group alone until the client retries
	identityIndex uint16
	clientProof   []byte // the Finished that the client owes
}

func (hs *server13) run() error {
	return steps(
		hs.checkHello,
		hs.pickKeyExchange,
		hs.retryForKeyShare,
		hs.pickIdentity,
		hs.sendServerHello,
		hs.sendFinished,
		hs.readFinished,
	)
}

// checkHello applies RFC 8446, Sections 4.1.2 and 9.2.
func (hs *server13) checkHello() error {
	hello := hs.hello
	hs.c.identity = string(hello.identities[0])
	switch {
	case !bytes.Equal(hello.compressions, []byte{compressionNone}):
		return faultf(alertIllegalParameter, "the client offers compression in TLS 1.3")
	case hello.pskModes == nil:
		return faultf(alertMissingExtension, "pre_shared_key without psk_key_exchange_modes")
	}
	hs.c.earlyData = 0
	if hello.earlyData {
		hs.c.earlyData = maxEarlyData
	}
	return nil
}

// pickKeyExchange prefers psk_dhe_ke, for its forward secrecy, even at the price
// of a round trip (RFC 8446, Section 4.2.9).
func (hs *server13) pickKeyExchange() error {
	hello := hs.hello
	dhe := slices.Contains(hello.pskModes, pskModeDHE)
	if best := preferredGroup(hello.groups); dhe && best != 0 && hello.keyShares != nil {
		hs.clientShare = keyShare{group: best}
		for _, share := range hello.keyShares {
			// P-256 is cheap enough not to ask again. P-384 is not.
			if share.group == best || share.group == groupP256 && slices.Contains(hello.groups, groupP256) {
				hs.clientShare = share
				break
			}
		}
		return nil
	}
	switch {
	case slices.Contains(hello.pskModes, pskModePlain):
		return nil
	case dhe && (hello.groups == nil || hello.keyShares == nil):
		return faultf(alertMissingExtension, "psk_dhe_ke without supported_groups and key_share")
	}
	return faultf(alertHandshakeFailure, "no key exchange in common: X25519, P-256, P-384 or psk_ke is needed")
}

// retryForKeyShare asks, once, for a share that the client did not send
// (RFC 8446, Section 4.1.4).
func (hs *server13) retryForKeyShare() error {
	group, first := hs.clientShare.group, hs.hello
	if group == 0 || hs.clientShare.public != nil {
		return nil
	}
	retry := hs.newServerHello([]byte(helloRetryRandom))
	retry.keyShare.group = group
	hs.restartTranscript(first.raw)
	hs.send(retry.marshal())
	hs.sendDecoy(first)
	if err := hs.c.flush(); err != nil {
		return err
	}

	second, err := hs.c.readClientHello()
	if err != nil {
		return err
	}
	if len(second.keyShares) != 1 || second.keyShares[0].group != group {
		return faultf(alertIllegalParameter, "the second ClientHello lacks the one key share asked for")
	}
	if !second.repeats(first) || second.earlyData || second.identities == nil {
		return faultf(alertIllegalParameter, "the second ClientHello differs from the first")
	}
	hs.hello, hs.clientShare = second, second.keyShares[0]
	return hs.checkHello()
}

// repeats compares what a retry may not change (RFC 8446, Section 4.1.2).
func (m *clientHello) repeats(first *clientHello) bool {
	return m.version == first.version &&
		bytes.Equal(m.random, first.random) &&
		bytes.Equal(m.sessionID, first.sessionID) &&
		slices.Equal(m.suites, first.suites) &&
		slices.Equal(m.versions, first.versions) &&
		slices.Equal(m.groups, first.groups) &&
		bytes.Equal(m.pskModes, first.pskModes) &&
		m.maxFragmentCode == first.maxFragmentCode &&
		m.recordSizeLimit == first.recordSizeLimit
}

// pickIdentity takes the first identity whose binder proves its key (RFC 8446,
// Section 4.2.11). That section would have us check only one binder, for the
// sake of 0-RTT replay caches and of Appendix E.6. We take no 0-RTT data, and to
// stop at the first known identity would let the holder of one key test for
// others by listing them first.
func (hs *server13) pickIdentity() error {
	c, hello := hs.c, hs.hello
	cut := len(hello.raw) - hello.bindersLen()
	hs.transcript.Write(hello.raw[:cut])
	truncatedHash := hs.transcriptHash()
	hs.transcript.Write(hello.raw[cut:])

	refusal, zerosDropped := &fault{alertDecryptError, ErrUnknownIdentity}, func() bool { return false }
	for i := range min(len(hello.identities), maxIdentities) {
		identity := string(hello.identities[i])
		psk, known := c.lookUpKey(identity)
		early := earlyStage(psk)
		if hmac.Equal(early.binder(truncatedHash), hello.binders[i]) && known {
			c.identity, hs.identityIndex, hs.stage = identity, uint16(i), early
			return nil
		}
		if known {
			c.identity, refusal.err = identity, ErrWrongKey
			zerosDropped = func() bool {
				return psk[0] == 0 && hmac.Equal(earlyStage(withoutLeadingZeros(psk)).binder(truncatedHash), hello.binders[i])
			}
		}
	}
	c.abort(refusal) // first, so that the alert comes no later for a key with zeros
	if zerosDropped() {
		refusal.err = ErrZerosDropped
	}
	return refusal
}

func (hs *server13) newServerHello(random []byte) *serverHello {
	return &serverHello{
		version:         tls.VersionTLS12,
		random:          random,
		sessionID:       hs.hello.sessionID,
		suite:           hs.c.suite.id,
		selectedVersion: tls.VersionTLS13,
	}
}

// sendServerHello comes after the binder, so a peer with no key costs us no curve arithmetic
// unless it replays a device's hello.
func (hs *server13) sendServerHello() error {
	reply := hs.newServerHello(newRandom())
	reply.acceptsKey, reply.identityIndex = true, hs.identityIndex

	var shared []byte
	if hs.clientShare.group != 0 {
		ephemeral, err := newEphemeralKey(hs.clientShare.group)
		if err != nil {
			return err
		}
		shared, err = ephemeral.agree(hs.clientShare.public)
		if err != nil {
			return err
		}
		reply.keyShare = ephemeral.keyShare
	}
	hs.send(reply.marshal())
	hs.sendDecoy(hs.hello)
	return hs.useHandshakeKeys(shared)
}

func (hs *server13) sendFinished() error {
	c := hs.c
	hs.send(marshalEncryptedExtensions(c.honourSizeLimits(hs.hello)))
	hs.send(newMessage(typeFinished, hs.ours.finished(hs.transcriptHash())))
	hs.clientProof = hs.theirs.finished(hs.transcriptHash())
	hs.deriveApplicationSecrets()
	c.out.setTrafficSecret(c.suite, hs.ours)
	return c.flush()
}

// readFinished is what shows that the hello was no replay. Nothing is sent or
// delivered before it.
func (hs *server13) readFinished() error {
	if err := hs.receiveFinished(hs.clientProof); err != nil {
		return err
	}
	return hs.readWith(hs.theirs)
}
