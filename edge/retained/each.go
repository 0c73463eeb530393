package retained

import (
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Each visits the messages that have not expired, oldest first. The gateway's own have no account.
func (s *Store) Each(visit func(*kept.Message, *ledger.Account, buffer.Receipt)) {
	for e := s.byAge.newer; e != &s.byAge; e = e.newer {
		if !e.Expired(s.timers) {
			visit(e.Message, e.account, e.receipt)
		}
	}
}
