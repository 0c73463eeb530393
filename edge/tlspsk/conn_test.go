package tlspsk

import "testing"

func TestEverySetupCarriesData(t *testing.T) {
	eachSetup(t, allSetups(), func(t *testing.T, s setup) {
		p := newPair(s).establish(t)
		want := ConnectionState{HandshakeComplete: true, Identity: testIdentity, Version: s.version, CipherSuite: s.suite}
		if client, server := p.client.ConnectionState(), p.server.ConnectionState(); client != want || server != want {
			t.Fatalf("client %+v, server %+v; want %+v", client, server, want)
		}
		for _, size := range []int{1, 2, 11, 12, 15, 16, 17, smallRecord, smallRecord + 1, maxPlaintext, 40_000} {
			p.exchange(t, size)
		}
	})
}
