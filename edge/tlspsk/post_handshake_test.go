package tlspsk

import "testing"

func sendKeyUpdate(c *Conn, request uint8) {
	sendRecord(c, recordHandshake, newMessage(typeKeyUpdate, []byte{request}))
	c.out.updateTrafficSecret()
}

func TestKeyUpdate(t *testing.T) {
	for request, wantRecords := range map[uint8]int{updateNotRequested: 1, updateRequested: 2} {
		p := newPair(gcm13).establish(t)
		before := p.server.in.key
		for range 3 {
			sendKeyUpdate(p.client, request)
		}
		carry(t, p.client, p.server, []byte("up"))
		if p.server.in.key == before || p.down.data.Len() > 0 {
			t.Fatal("the key stayed, or Read wrote")
		}
		p.down.writes = nil
		carry(t, p.server, p.client, []byte("down"))
		if got := len(splitRecords(p.down.writes[0])); got != wantRecords {
			t.Errorf("request %d: %d records, want %d", request, got, wantRecords)
		}
		p.exchange(t, 10)
	}
}

func TestAWornKeyIsReplaced(t *testing.T) {
	p := newPair(gcm13).establish(t)
	p.server.out.seq, p.client.in.seq = recordsPerKey-1, recordsPerKey-1
	before := p.server.out.key
	p.exchange(t, 1)
	p.exchange(t, 1)
	if p.server.out.key == before || p.server.out.seq != 1 {
		t.Errorf("the key is at record %d", p.server.out.seq)
	}
}

func TestMessagesRefusedAfterTheHandshake(t *testing.T) {
	update := newMessage(typeKeyUpdate, []byte{updateNotRequested})
	for name, test := range map[string]struct {
		setup    setup
		toClient bool
		content  []byte
		want     alert
	}{
		"renegotiation":          {gcm12, false, newMessage(typeClientHello, pattern(50)), alertNoRenegotiation},
		"HelloRequest":           {gcm12, true, newMessage(typeHelloRequest, nil), alertNoRenegotiation},
		"ClientHello in 1.3":     {gcm13, false, newMessage(typeClientHello, pattern(50)), alertUnexpectedMessage},
		"KeyUpdate in 1.2":       {gcm12, false, update, alertUnexpectedMessage},
		"ticket from a client":   {gcm13, false, newMessage(typeNewSessionTicket, pattern(20)), alertUnexpectedMessage},
		"KeyUpdate of no kind":   {gcm13, false, newMessage(typeKeyUpdate, []byte{2}), alertIllegalParameter},
		"empty KeyUpdate":        {gcm13, false, newMessage(typeKeyUpdate, nil), alertDecodeError},
		"bytes behind KeyUpdate": {gcm13, false, append(update, typeKeyUpdate), alertUnexpectedMessage},
		"huge message":           {gcm13, true, []byte{typeNewSessionTicket, 1, 0, 0}, alertIllegalParameter},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup).establish(t)
			from, to := p.client, p.server
			if test.toClient {
				from, to = to, from
			}
			sendRecord(from, recordHandshake, test.content)
			expectFault(t, readError(to), test.want)
		})
	}
}
