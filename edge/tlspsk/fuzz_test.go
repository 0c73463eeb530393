package tlspsk

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"io"
	"reflect"
	"testing"
)

// recordedPairs are real handshakes of each shape, whose bytes seed the targets.
func recordedPairs(f *testing.F) []*pair {
	var pairs []*pair
	for _, s := range []setup{legacy10, gcm12, ecdhe12, gcm13} {
		p := newPair(s)
		p.editOffer = fixSessionID
		pairs = append(pairs, p)
	}
	for _, edit := range []func(*offer){
		func(o *offer) { _ = o.shareKey(groupP384) },
		func(o *offer) { o.hello.pskModes = []byte{pskModePlain} },
		func(o *offer) { o.hello.maxFragmentCode, o.hello.earlyData = 1, true },
		func(o *offer) { o.hello.recordSizeLimit, o.hello.cookie = 64, []byte("cookie") },
	} {
		p := newPair(gcm13)
		p.editOffer = func(o *offer) { fixSessionID(o); edit(o) }
		pairs = append(pairs, p)
	}
	for _, p := range pairs {
		p.establish(f)
	}
	return pairs
}

// fixSessionID lets a recorded ServerHello pass for the answer to a new hello.
func fixSessionID(o *offer) { o.hello.sessionID = []byte("session") }

func replaying(stream []byte) *end {
	e := &end{in: newWire(), out: newWire()}
	e.in.data.Write(stream)
	e.in.close()
	return e
}

// FuzzHandshake plays any bytes to a server or a client. Without the key, and
// by replay, no handshake may succeed.
func FuzzHandshake(f *testing.F) {
	for _, p := range recordedPairs(f) {
		f.Add(false, bytes.Join(p.up.writes, nil))
		f.Add(true, bytes.Join(p.down.writes, nil))
	}
	f.Fuzz(func(t *testing.T, toClient bool, stream []byte) {
		c, run := Server(replaying(stream), serverConfig()), (*Conn).serverHandshake
		if toClient {
			c = Client(replaying(stream), &Config{Identity: testIdentity, PSK: testKey, MinVersion: tls.VersionTLS10})
			run = func(c *Conn) error {
				o := must(c.newOffer())
				fixSessionID(o)
				return c.handshakeWith(o)
			}
		}
		if _, ok := errors.AsType[*HandshakeError](c.handshakeOnce(t.Context(), run)); !ok {
			t.Fatal("the handshake did not fail")
		}
		if c.inbox != nil || c.outbox != nil {
			t.Fatal("a failed handshake kept a buffer")
		}
	})
}

// FuzzMessage gives a body to every parser. What one accepts must survive being
// written and read again.
func FuzzMessage(f *testing.F) {
	for _, p := range recordedPairs(f) {
		for _, record := range splitRecords(bytes.Join(append(p.up.writes, p.down.writes...), nil)) {
			if recordType(record[0]) == recordHandshake {
				f.Add(message(record[recordHeaderLen:]).body())
			}
		}
	}
	f.Add(marshalEncryptedExtensions(sizeLimits{maxFragmentCode: 2}).body())
	f.Fuzz(func(t *testing.T, body []byte) {
		msg := newMessage(0, body[:min(len(body), maxHandshake)])
		if first, err := parseClientHello(msg); err == nil {
			second, err := parseClientHello(first.marshal())
			expectSame(t, first, second, err)
		}
		if first, err := parseServerHello(msg); err == nil {
			first.raw = first.marshal()
			second, err := parseServerHello(first.raw)
			expectSame(t, first, second, err)
		}
		if first, err := parseServerKeyExchange(msg, true); err == nil {
			second, err := parseServerKeyExchange(marshalServerKeyExchange(first), true)
			expectSame(t, first, second, err)
		}
		for _, ecdhe := range []bool{false, true} {
			if m, err := parseClientKeyExchange(msg, ecdhe); err == nil {
				expectSame(t, msg.body(), m.marshal().body(), nil)
			}
		}
		if checkEncryptedExtensions(msg, &clientHello{}) == nil {
			expectSame(t, msg.body(), []byte{0, 0}, nil)
		}
	})
}

func expectSame[T any](t *testing.T, first, second T, err error) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%+v came back as %+v, error %v", first, second, err)
	}
}

// keyedPair skips the handshake: both ends get the same fixed keys.
func keyedPair(s setup) *pair {
	p := newPair(s)
	p.up.polling, p.down.polling = true, true
	for _, c := range []*Conn{p.client, p.server} {
		c.version, c.suite = s.version, suiteByID(s.suite)
		for _, h := range []*halfConn{&c.in, &c.out} {
			h.setKeys(s.version, c.suite, fixedKeys(s))
			h.encryptThenMAC = !s.macThenEncrypt
		}
		c.established.Store(true)
	}
	return p
}

func fixedKeys(s setup) trafficKeys {
	return trafficKeys{mac: pattern(maxHashLen), key: pattern(maxKeyLen), iv: pattern(suiteByID(s.suite).ivLen(s.version))}
}

// FuzzRecord damages a stream of records and delivers it in pieces. The reader
// may get only a prefix of what was sent, and all of it if nothing was damaged.
func FuzzRecord(f *testing.F) {
	setups := allSetups()
	for i := range setups {
		f.Add(uint8(i), uint16(3000), uint16(0), []byte{}, uint8(200))
		f.Add(uint8(i), uint16(40), uint16(3+i), []byte{0, 1}, uint8(i))
	}
	f.Fuzz(func(t *testing.T, which uint8, size, at uint16, damage []byte, piece uint8) {
		p := keyedPair(setups[int(which)%len(setups)])
		sent := pattern(int(size) % 5000)
		_, _ = p.server.Write(sent)
		intact := p.down.take()
		stream := bytes.Clone(intact)
		for i, d := range damage {
			i += int(at) % (len(intact) + 1)
			if i < len(stream) {
				stream[i] ^= d
			} else {
				stream = append(stream, d)
			}
		}
		undamaged := bytes.Equal(stream, intact)

		var got bytes.Buffer
		var err error
		for rest := stream; len(rest) > 0; {
			n := min(len(rest), int(piece)+1)
			p.down.data.Write(rest[:n])
			rest = rest[n:]
			_, err = got.ReadFrom(p.client)
		}
		switch {
		case !bytes.HasPrefix(sent, got.Bytes()):
			t.Fatalf("read %d bytes that were not sent", got.Len())
		case undamaged && len(sent) > 0 && (got.Len() != len(sent) || !isTimeout(err)):
			t.Fatalf("read %d of %d bytes, then %v", got.Len(), len(sent), err)
		case !bytes.HasPrefix(stream, intact) && got.Len() == len(sent):
			t.Fatal("damage went unnoticed")
		}
	})
}

// FuzzProtected is a peer that holds the key and sends any records: to an
// established connection, or where EncryptedExtensions or Finished is due.
// The script is a series of type, length and content.
func FuzzProtected(f *testing.F) {
	step := func(typ recordType, content ...byte) []byte {
		return append([]byte{byte(typ), byte(len(content))}, content...)
	}
	for _, script := range [][]byte{
		step(recordApplicationData, 'h', 'i'),
		step(recordAlert, levelWarning, byte(alertUserCanceled)),
		step(recordHandshake, typeKeyUpdate, 0, 0, 1, updateRequested),
		step(recordHandshake, newMessage(typeNewSessionTicket, pattern(20))...),
		step(recordHandshake, newMessage(typeHelloRequest, nil)...),
		step(recordHandshake, newMessage(typeFinished, pattern(verifyDataLen))...),
		step(recordHandshake, append(marshalEncryptedExtensions(sizeLimits{}), newMessage(typeFinished, pattern(sha256.Size))...)...),
	} {
		for mode := range uint8(8) {
			f.Add(mode, script)
		}
	}
	f.Fuzz(func(t *testing.T, mode uint8, script []byte) {
		s := []setup{gcm13, legacy10}[mode&1]
		p := keyedPair(s)
		from, to := p.client, p.server
		if mode&2 != 0 {
			from, to = to, from
		}
		var sent []byte
		for len(script) >= 2 {
			typ, content := recordType(script[0]), script[2:min(len(script), 2+int(script[1]))]
			script = script[2+len(content):]
			if typ == recordIgnored {
				continue // TLS 1.3 cannot express it
			}
			sendRecord(from, typ, content)
			if typ == recordApplicationData {
				sent = append(sent, content...)
			} else if len(content) > 0 && content[0] == typeKeyUpdate && s == gcm13 {
				from.out.updateTrafficSecret()
			}
		}

		if mode&4 == 0 {
			if got, _ := io.ReadAll(to); !bytes.HasPrefix(sent, got) {
				t.Fatalf("read %x, but %x was sent as data", got, sent)
			}
			return
		}
		to.established.Store(false)
		base := handshake{c: to, transcript: sha256.New()}
		hs := client13{handshake13: handshake13{handshake: base, stage: earlyStage(testKey)}, offer: &offer{hello: &clientHello{groups: groups}}}
		finish := func() error { return base.receiveFinished(newRandom()[:verifyDataLen]) }
		if s == gcm13 {
			finish = func() error { return steps(hs.readEncryptedExtensions, hs.exchangeFinished) }
		}
		if finish() == nil {
			t.Fatal("a guessed Finished was accepted")
		}
	})
}
