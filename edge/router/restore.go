package router

import (
	"maps"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Restorable returns the verdicts and the local clients' retained messages that an
// upstream which has lost them needs again. They share the retained store's memory.
func (q *Injector) Restorable() []buffer.Record {
	var records []buffer.Record
	q.Router.Retained.Each(func(m *kept.Message, account *ledger.Account, receipt buffer.Receipt) {
		record := buffer.Record{Message: m.Message, Received: m.Received, ID: receipt.ID, Lane: receipt.Lane}
		switch route := q.Router.RouteOf(m.Topic); {
		case account == nil && strings.HasPrefix(m.Topic, report.Root+"/"):
			record.Own, record.Lane = true, buffer.Priority
		case account == nil || account.Source == upstreamOwner.Source || !route.Upstream:
			return
		case receipt == buffer.Receipt{}:
			record.Device, record.Lane = account.Device, route.lane
		default:
			record.Device = account.Device
		}
		records = append(records, record)
	})
	return q.withWaitingVerdicts(records)
}

// withWaitingVerdicts replaces the verdicts whose successors wait for a slow disk. The upstream may have those already.
func (q *Injector) withWaitingVerdicts(records []buffer.Record) []buffer.Record {
	waiting, latest := q.waiting.Items(), map[string]int{}
	for i, m := range waiting {
		if m.isReport() && m.Retain {
			latest[m.Topic] = i
		}
	}
	records = slices.DeleteFunc(records, func(r buffer.Record) bool { _, replaced := latest[r.Topic]; return replaced })
	for _, i := range slices.Sorted(maps.Values(latest)) {
		if m := &waiting[i]; len(m.Payload) > 0 {
			records = append(records, buffer.Record{Message: m.Message, Received: q.Router.Timers.Stamp(), ID: m.report.ID, Lane: buffer.Priority, Own: true})
		}
	}
	return records
}
