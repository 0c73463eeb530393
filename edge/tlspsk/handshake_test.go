package tlspsk

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"
	"testing/synctest"
)

var decoy = clearRecord(recordChangeCipherSpec, 1)

// refragment cuts the handshake records before any ChangeCipherSpec into pieces.
func refragment(size int) func([]byte) []byte {
	return func(flight []byte) (out []byte) {
		inClear := true
		for _, record := range splitRecords(flight) {
			inClear = inClear && recordType(record[0]) == recordHandshake
			if !inClear {
				out = append(out, record...)
				continue
			}
			for piece := range slices.Chunk(record[recordHeaderLen:], size) {
				out = append(append(out, record[0], record[1], record[2], 0, byte(len(piece))), piece...)
			}
		}
		return out
	}
}

func TestFragmentedMessages(t *testing.T) {
	eachSetup(t, []setup{legacy10, ecdhe12, gcm13}, func(t *testing.T, s setup) {
		p := newPair(s)
		p.up.tamper, p.down.tamper = refragment(5), refragment(3)
		p.establish(t).exchange(t, 10)
	})
}

func TestIllegalFlights(t *testing.T) {
	before := func(extra ...byte) func([]byte) []byte {
		return func(flight []byte) []byte { return slices.Concat(extra, flight) }
	}
	// glue adds bytes to the end of a flight's first record.
	glue := func(extra ...byte) func([]byte) []byte {
		return func(flight []byte) []byte {
			first := splitRecords(flight)[0]
			return append(clearRecord(recordHandshake, slices.Concat(first[recordHeaderLen:], extra)...), flight[len(first):]...)
		}
	}
	without := func(i int) func([]byte) []byte {
		return func(flight []byte) []byte { return bytes.Join(slices.Delete(splitRecords(flight), i, i+1), nil) }
	}
	warnings := bytes.Repeat(clearRecord(recordAlert, levelWarning, 112), maxStalls+1)

	for name, test := range map[string]struct {
		setup  setup
		flight int
		edit   func([]byte) []byte
		want   alert
	}{
		"ChangeCipherSpec before the hello":  {gcm13, 0, before(decoy...), alertUnexpectedMessage},
		"ChangeCipherSpec before the key":    {gcm12, 1, before(decoy...), alertUnexpectedMessage},
		"no ChangeCipherSpec":                {gcm12, 1, without(1), alertUnexpectedMessage},
		"no ClientKeyExchange":               {gcm12, 1, without(0), alertUnexpectedMessage},
		"data before the hello":              {gcm12, 0, before(clearRecord(recordApplicationData, 'x')...), alertUnexpectedMessage},
		"data before Finished":               {gcm12, 1, before(clearRecord(recordApplicationData, 'x')...), alertUnexpectedMessage},
		"bytes that span ChangeCipherSpec":   {gcm12, 1, glue(typeFinished), alertUnexpectedMessage},
		"bytes that span the handshake keys": {gcm13, 0, glue(typeFinished), alertUnexpectedMessage},
		"Finished in clear":                  {gcm13, 1, before(clearRecord(recordHandshake, newMessage(typeFinished, pattern(32))...)...), alertUnexpectedMessage},
		"a wrong decoy":                      {gcm13, 1, before(clearRecord(recordChangeCipherSpec, 2)...), alertUnexpectedMessage},
		"endless decoys":                     {gcm13, 1, before(bytes.Repeat(decoy, maxStalls+1)...), alertUnexpectedMessage},
		"endless warnings":                   {gcm12, 0, before(warnings...), alertUnexpectedMessage},
		"endless fragments":                  {gcm13, 0, refragment(1), alertUnexpectedMessage},
		"an empty fragment":                  {gcm12, 0, before(clearRecord(recordHandshake)...), alertUnexpectedMessage},
		"a huge message":                     {gcm12, 0, before(clearRecord(recordHandshake, typeClientHello, 0xff, 0xff, 0xff)...), alertIllegalParameter},
		"a certificate":                      {gcm12, 1, before(clearRecord(recordHandshake, newMessage(11, []byte{0, 0, 0})...)...), alertUnexpectedMessage},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup)
			onWrite(p.up, test.flight, test.edit)
			expectFault(t, serverError(p), test.want)
			expectFault(t, readError(p.server), test.want)
		})
	}
}

// TestEveryHandshakeByteCounts changes each byte of each message in turn.
func TestEveryHandshakeByteCounts(t *testing.T) {
	eachSetup(t, eachProtocol, func(t *testing.T, s setup) {
		start := func() *pair {
			p := newPair(s)
			// Without the extended master secret, only Finished guards the hellos.
			p.editOffer = func(o *offer) { o.hello.extendedMasterSecret = false }
			return p
		}
		for _, side := range []func(*pair) *wire{func(p *pair) *wire { return p.up }, func(p *pair) *wire { return p.down }} {
			for n, flight := range side(start().establish(t)).writes {
				at := 0
				for _, record := range splitRecords(flight) {
					// Lengths are left alone: a longer one only makes the reader wait.
					first := recordHeaderLen
					if recordType(record[0]) == recordHandshake {
						first = min(first+handshakeHeaderLen, len(record))
					}
					for i := at + first; i < at+len(record); i++ {
						p := start()
						onWrite(side(p), n, func(b []byte) []byte { b[i] ^= 1; return b })
						if clientErr, serverErr := p.handshake(); clientErr == nil && serverErr == nil {
							t.Errorf("a change of byte %d in flight %d passed", i, n)
						}
					}
					at += len(record)
				}
			}
		}
	})
}

func TestAWrongFinishedIsRefused(t *testing.T) {
	for want, verifyData := range map[alert][]byte{alertDecryptError: make([]byte, 32), alertDecodeError: pattern(12)} {
		p := keyedPair(gcm13)
		sendRecord(p.client, recordHandshake, newMessage(typeFinished, verifyData))
		hs := handshake{c: p.server, transcript: sha256.New()}
		expectFault(t, hs.receiveFinished(pattern(32)), want)
	}
}

func TestAReplayedHandshakeFails(t *testing.T) {
	eachSetup(t, eachProtocol, func(t *testing.T, s setup) {
		recorded := bytes.Join(newPair(s).establish(t).up.writes, nil)
		expectFault(t, Server(replaying(recorded), serverConfig()).Handshake(), alertBadRecordMAC)
	})
}

func TestOtherProtocolsAreNamed(t *testing.T) {
	for _, greeting := range []string{"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00", "GET / HTTP/1.1\r\n", "\x80\x2e\x01\x03\x01"} {
		expectError(t, Server(replaying([]byte(greeting)), serverConfig()).Handshake(), ErrNotTLS)
	}
}

func TestAStalledHandshakeHoldsLittleMemory(t *testing.T) {
	hello := func(edit func(*clientHello)) []byte {
		h := must(newPair(gcm12).client.newOffer()).hello
		edit(h)
		return clearRecord(recordHandshake, h.marshal()...)
	}
	const filler = maxHandshake - 200
	largestHeader := clearRecord(recordHandshake, make([]byte, maxCiphertext12)...)[:recordHeaderLen]
	for name, test := range map[string]struct {
		stream []byte
		most   int
	}{
		"a header alone": {largestHeader, 6 << 10},
		"tiny key shares": {hello(func(h *clientHello) {
			h.keyShares = slices.Repeat([]keyShare{{groupP256, []byte{0}}}, filler/5)
		}), 16 << 10},
		"tiny identities": {hello(func(h *clientHello) {
			h.identities, h.binders = slices.Repeat([][]byte{{0}}, filler/40), slices.Repeat([][]byte{pattern(32)}, filler/40)
		}), 16 << 10},
		"everything at its largest": {slices.Concat(
			hello(func(h *clientHello) { h.suites = slices.Repeat(h.suites, filler/2) }),
			clearRecord(recordHandshake, clientKeyExchange{identity: pattern(filler)}.marshal()...),
			decoy, largestHeader, pattern(maxCiphertext12-1),
		), 64 << 10},
	} {
		if held := stalledBytes(t, test.stream); held > test.most {
			t.Errorf("%s: %d bytes sent, and %d held", name, len(test.stream), held)
		}
	}
}

// stalledBytes is the live heap of a server that has read stream and waits for more.
func stalledBytes(t *testing.T, stream []byte) (each int) {
	synctest.Test(t, func(*testing.T) {
		ends := make([]*end, 50)
		for i := range ends {
			ends[i] = &end{in: newWire(), out: newWire()}
			ends[i].in.data.Write(stream)
			defer ends[i].Close()
		}
		before := liveHeap()
		for _, e := range ends {
			go func() { _ = Server(e, serverConfig()).Handshake() }()
		}
		synctest.Wait()
		each = (liveHeap() - before) / len(ends)
	})
	return each
}
