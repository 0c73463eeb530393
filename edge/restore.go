package edge

import (
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Retained returns, oldest first, the verdicts and the local clients' retained messages
// that an upstream which has lost them needs again. Each has the id with which it first
// went up. They share the broker's memory, and must not be changed.
func (b *Broker) Retained() []buffer.Record {
	var records []buffer.Record
	b.mu.Lock()
	b.retained.Each(func(m *kept.Message, account *ledger.Account, receipt buffer.Receipt) {
		record := buffer.Record{Message: m.Message, Received: m.Received, ID: receipt.ID, Lane: receipt.Lane}
		switch route := b.upstreamRoute(m.Topic); {
		case account == nil && strings.HasPrefix(m.Topic, report.Root+"/"):
			record.Own, record.Lane = true, buffer.Priority
		case account == nil || account.Source == upstreamOwner.Source || !route.upstream:
			return
		case receipt == buffer.Receipt{}:
			record.Device, record.Lane = account.Device, route.lane
		default:
			record.Device = account.Device
		}
		records = append(records, record)
	})
	b.mu.Unlock()
	return b.store.Restorable(records)
}
