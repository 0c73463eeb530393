package edge

import (
	"testing"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestRestoredValuesKeepTheirIDsAndLeaveOutWhatStillWaits(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	restorable := func() map[string]buffer.ID {
		ids := map[string]buffer.ID{}
		for _, r := range g.Retained() {
			ids[r.Topic] = r.ID
		}
		return ids
	}
	g.v3("p").publish(retainedMsg("gate/a", "sent", 1), retainedMsg("gate/b", "waits", 1), retainedMsg("local", "stays", 1))
	var sent [1]buffer.Record
	must(g.store.NewReader(buffer.Normal).Next(sent[:]))
	g.store.Ack(buffer.Normal, sent[0].Position)
	check(t, g.store.Flush())
	want := map[string]buffer.ID{"gate/a": sent[0].ID}
	equal(t, "restorable", restorable(), want)
	g.crash()
	equal(t, "after a crash", restorable(), want)

	// After a start, verdicts are announced without their ids.
	waiting := report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "waits"}}
	g.store.Report(waiting)
	g.Announce(waiting.Render(g.options.Clock, report.Origin{Gateway: g.options.Gateway}), buffer.Receipt{})
	g.Announce(message.Message{Topic: "pulsegate/gw/devices/sent", Payload: []byte("online"), Retain: true}, buffer.Receipt{})
	eventually(t, "the verdicts", func() bool { return restorable()["pulsegate/gw/devices/sent"] != buffer.ID{} })
	equal(t, "their number", len(restorable()), 2)
	equal(t, "the second time", restorable(), restorable())
}
