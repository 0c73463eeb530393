package edge

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Retained returns, oldest first, the verdicts and the local clients' retained messages
// that an upstream which has lost them needs again. Each has the id with which it first
// went up. They share the broker's memory, and must not be changed. It waits for a round of Run.
func (b *Broker) Retained() []buffer.Record {
	_ = b.Ping(context.Background()) // it takes in what was announced; a stopped broker has done so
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
	records = b.withWaitingVerdicts(records)
	b.mu.Unlock()
	return b.store.Restorable(records)
}

// withWaitingVerdicts replaces the verdicts whose successors wait for a slow disk. The upstream may have those already.
func (b *Broker) withWaitingVerdicts(records []buffer.Record) []buffer.Record {
	waiting, latest := b.injector.waiting.Items(), map[string]int{}
	for i, m := range waiting {
		if m.report && m.Retain {
			latest[m.Topic] = i
		}
	}
	records = slices.DeleteFunc(records, func(r buffer.Record) bool { _, replaced := latest[r.Topic]; return replaced })
	for _, i := range slices.Sorted(maps.Values(latest)) {
		if m := &waiting[i]; len(m.Payload) > 0 {
			records = append(records, buffer.Record{Message: m.Message, Received: b.timers.Stamp(), ID: m.receipt.ID, Lane: buffer.Priority, Own: true})
		}
	}
	return records
}
