package edge

import (
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Forget frees a device's absent sessions and retained messages, and reports
// whether it held anything.
func (b *Broker) Forget(device string) (known bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions.Unpack(device)
	for a := range b.ledger.Devices() {
		known = known || a.Device == device
	}
	if !known || device == "" {
		return false
	}
	if b.forgotten == nil { // one search serves all the names that come together
		b.forgotten = map[string]bool{}
		b.mailbox.post(func() {
			b.free(func(a *ledger.Account) bool { return b.forgotten[a.Device] })
			b.forgotten = nil
		})
	}
	b.forgotten[device] = true
	return true
}

// free ends the absent sessions of the accounts that whose picks, with no will, and
// removes their retained messages.
func (b *Broker) free(whose func(*ledger.Account) bool) {
	picked := map[*ledger.Account]bool{}
	for a := range b.ledger.Devices() {
		if whose(a) {
			picked[a] = true
		}
	}
	if len(picked) == 0 {
		return
	}
	isPicked := func(a *ledger.Account) bool { return picked[a] }
	sessions, retained := b.sessions.Free(isPicked), 0
	b.retained.Evict(isPicked, func() bool { return false }, func(m *kept.Message, a *ledger.Account) {
		retained++
		b.noteDropped("retained_removed", a.Device, m.Received)
	})
	if sessions+retained > 0 {
		b.log.Info("freed what revoked or forgotten devices held", "sessions", sessions, "retained_messages", retained)
	}
	b.takeSnapshot()
}
