package gateway

import (
	"encoding/json"
	"slices"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// retained returns what an upstream that has lost its retained messages needs again.
// That a device has yet to return from a restart is known only on the box, and so would
// its return be. The watcher reports such a device itself, or it would stay unknown upstream.
func (g *Gateway) retained() []buffer.Record {
	return slices.DeleteFunc(g.broker.Retained(), func(r buffer.Record) bool {
		var v control.Verdict
		localOnly := r.Own && json.Unmarshal(r.Payload, &v) == nil && v.ID == "" && v.Cause == report.GatewayRestart
		if localOnly {
			g.watcher.Retell(v.Device)
		}
		return localOnly
	})
}

// announceVerdicts tells local subscribers of every device at the start.
func (g *Gateway) announceVerdicts() {
	for verdict := range g.watcher.Verdicts {
		g.reporter.announce(report.Report{Verdict: &verdict})
		// The old box may have said otherwise since the backup. A failure from before it may be long mended.
		if g.newRoster && !verdict.State.IsDown() {
			g.watcher.Retell(verdict.Device)
		}
	}
}

// Forget implements control.Gateway.
func (g *Gateway) Forget(name string) bool {
	held := g.broker.Forget(name)
	known := g.watcher.Forget(name)
	if !known && topic.CheckLevel(name) == nil {
		g.store.Report(report.Report{Forget: name}) // an earlier box may have left a verdict upstream
	}
	return known || held
}
