package edge

import (
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Forget frees a device's absent sessions and retained messages, and reports
// whether it held anything.
func (b *Broker) Forget(device string) (known bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions.Unpack(device)
	for a := range b.ledger.Devices {
		known = known || a.Device == device
	}
	if !known || device == "" {
		return false
	}
	if b.forgotten == nil { // one search serves all the names that come together
		b.forgotten = map[string]bool{}
		b.mailbox.post(func() {
			b.reclaimer.free(func(a *ledger.Account) bool { return b.forgotten[a.Device] })
			b.forgotten = nil
		})
	}
	b.forgotten[device] = true
	return true
}
