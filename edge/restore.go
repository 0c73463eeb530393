package edge

import (
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Retained returns the verdicts, and the retained messages that came from local clients,
// oldest first. They share the broker's memory, and must not be changed.
func (b *Broker) Retained() (records []buffer.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retained.Each(func(m *kept.Message, account *ledger.Account) {
		record := buffer.Record{Message: m.Message, Received: m.Received}
		switch {
		case account == nil && strings.HasPrefix(m.Topic, report.Root+"/"):
			record.Own = true
		case account == nil || account.Source == upstreamOwner.Source:
			return
		default:
			record.Device = account.Device
		}
		records = append(records, record)
	})
	return records
}
