package tlspsk

import (
	"bytes"
	"crypto/tls"
	"io"
	"os"
	"testing"
)

var eachProtocol = []setup{legacy10, gcm12, gcm13}

func TestTimeoutKeepsAPartialRecord(t *testing.T) {
	eachSetup(t, eachProtocol, func(t *testing.T, s setup) {
		for _, size := range []int{1, 100, 4096} {
			p, sent := newPair(s).establish(t), pattern(1500)
			must(p.server.Write(sent))
			var got []byte
			b := make([]byte, size)
			for _, next := range p.down.take() {
				p.down.data.WriteByte(next)
				n, err := p.client.Read(b)
				for ; err == nil; n, err = p.client.Read(b) {
					got = append(got, b[:n]...)
				}
				expectError(t, err, os.ErrDeadlineExceeded)
			}
			if !bytes.Equal(got, sent) || p.client.inbox != nil {
				t.Fatalf("reads of %d gave %d of %d bytes; inbox %v", size, len(got), len(sent), p.client.inbox)
			}
		}
	})
}

func TestDataComesBeforeTheErrorBehindIt(t *testing.T) {
	p := newPair(gcm13).establish(t)
	must(p.client.Write([]byte("one")))
	must(p.client.Write([]byte("two")))
	expectError(t, p.client.Close(), nil)
	b := make([]byte, 4096)
	if n, err := p.server.Read(b); string(b[:n]) != "onetwo" || err != nil {
		t.Fatalf("Read = %q, %v", b[:n], err)
	}
	_, err := p.server.Read(b)
	expectError(t, err, io.EOF)
}

func TestEndOfInput(t *testing.T) {
	for kept, want := range map[int]error{0: io.EOF, 3: io.ErrUnexpectedEOF, 10: io.ErrUnexpectedEOF} {
		p := newPair(gcm12).establish(t)
		must(p.client.Write(pattern(20)))
		p.up.data.Truncate(kept)
		p.up.close()
		_, err := p.server.Read(make([]byte, 100))
		expectError(t, err, want)
	}
}

func TestFaultsAreSticky(t *testing.T) {
	eachSetup(t, eachProtocol, func(t *testing.T, s setup) {
		p := newPair(s).establish(t)
		must(p.client.Write([]byte("x")))
		genuine := p.up.take()
		forged := bytes.Clone(genuine)
		forged[len(forged)-1] ^= 1
		p.up.data.Write(forged)
		expectFault(t, readError(p.server), alertBadRecordMAC)

		p.up.data.Write(genuine)
		expectFault(t, readError(p.server), alertBadRecordMAC)
		_, err := p.server.Write([]byte("x"))
		expectFault(t, err, alertBadRecordMAC)

		expectError(t, readError(p.client), alertBadRecordMAC)
		_, err = p.client.Write([]byte("x"))
		expectError(t, err, alertBadRecordMAC)
	})
}

func TestRecordsThatCarryNothingAreBounded(t *testing.T) {
	for name, test := range map[string]struct {
		setup setup
		send  func(*Conn)
	}{
		"empty":         {gcm12, func(c *Conn) { sendRecord(c, recordApplicationData, nil) }},
		"empty in 1.3":  {gcm13, func(c *Conn) { sendRecord(c, recordApplicationData, nil) }},
		"warning":       {gcm12, func(c *Conn) { sendRecord(c, recordAlert, []byte{levelWarning, 112}) }},
		"user_canceled": {gcm13, func(c *Conn) { sendRecord(c, recordAlert, []byte{levelWarning, byte(alertUserCanceled)}) }},
		"KeyUpdate":     {gcm13, func(c *Conn) { sendKeyUpdate(c, updateRequested) }},
		"ticket":        {gcm13, func(c *Conn) { sendRecord(c, recordHandshake, newMessage(typeNewSessionTicket, pattern(20))) }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup).establish(t)
			for range 5 { // data between them starts the count again
				for range maxStalls / 4 {
					test.send(p.server)
				}
				p.exchange(t, 1)
			}
			for range maxStalls + 1 {
				test.send(p.server)
			}
			expectFault(t, readError(p.client), alertUnexpectedMessage)
		})
	}
}

func TestIllegalRecords(t *testing.T) {
	sealed := func(typ recordType, content ...byte) func(*pair) {
		return func(p *pair) { sendRecord(p.client, typ, content) }
	}
	raw := func(b ...byte) func(*pair) { return func(p *pair) { p.up.data.Write(b) } }
	oversized := func(p *pair) {
		p.client.sendLimit++
		sendRecord(p.client, recordApplicationData, pattern(maxPlaintext+1))
	}
	for name, test := range map[string]struct {
		setup setup
		send  func(*pair)
		want  alert
	}{
		"oversized plaintext":        {gcm12, oversized, alertRecordOverflow},
		"oversized plaintext in 1.3": {gcm13, oversized, alertRecordOverflow},
		"oversized header":           {gcm12, raw(23, 3, 3, 0x48, 1), alertRecordOverflow},
		"oversized header in 1.3":    {gcm13, raw(23, 3, 3, 0x41, 1), alertRecordOverflow},
		"heartbeat":                  {gcm12, sealed(24, 1, 0xff, 0xff), alertUnexpectedMessage},
		"heartbeat in 1.3":           {gcm13, sealed(24, 1, 0xff, 0xff), alertUnexpectedMessage},
		"other version":              {gcm12, raw(23, 3, 1, 0, 30), alertProtocolVersion},
		"late ChangeCipherSpec":      {gcm12, sealed(recordChangeCipherSpec, 1), alertBadRecordMAC},
		"late decoy":                 {gcm13, raw(clearRecord(recordChangeCipherSpec, 1)...), alertUnexpectedMessage},
		"close_notify in clear":      {gcm12, raw(clearRecord(recordAlert, 1, 0)...), alertBadRecordMAC},
		"the same in 1.3":            {gcm13, raw(clearRecord(recordAlert, 1, 0)...), alertUnexpectedMessage},
		"only padding":               {gcm13, sealed(0, 0, 0), alertUnexpectedMessage},
		"long alert":                 {gcm12, sealed(recordAlert, 1, 0, 0), alertDecodeError},
		"empty handshake":            {gcm13, sealed(recordHandshake), alertUnexpectedMessage},
		"empty alert":                {gcm13, sealed(recordAlert), alertUnexpectedMessage},
		"an alert within a message": {gcm13, func(p *pair) {
			sendRecord(p.client, recordHandshake, []byte{typeKeyUpdate})
			sendRecord(p.client, recordAlert, []byte{levelWarning, byte(alertUserCanceled)})
		}, alertUnexpectedMessage},
		"data within a message": {gcm13, func(p *pair) {
			sendRecord(p.client, recordHandshake, []byte{typeKeyUpdate})
			sendRecord(p.client, recordApplicationData, []byte("x"))
		}, alertUnexpectedMessage},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup).establish(t)
			test.send(p)
			expectFault(t, readError(p.server), test.want)
		})
	}
}

func TestWarningIsFatalInTLS13(t *testing.T) {
	p := newPair(setup{version: tls.VersionTLS13}).establish(t)
	sendRecord(p.client, recordAlert, []byte{levelWarning, byte(alertHandshakeFailure)})
	expectError(t, readError(p.server), alertHandshakeFailure)
}
