package edge

import (
	"fmt"
	"path"
	"testing"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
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

func TestRestoredVerdictIsTheLatestWhileTheDiskIsSlow(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	announce := func(device, payload string) {
		g.Announce(message.Message{Topic: "pulsegate/gw/devices/" + device, Payload: []byte(payload), Retain: true}, buffer.Receipt{})
	}
	announce("changed", "online")
	announce("forgotten", "online")
	g.stallDisk()
	for i := range 5000 {
		m := message.Message{Topic: fmt.Sprint("cmd/", i), Payload: []byte("x"), QoS: 1, Retain: true}
		g.Inject(downlink.Command{Message: m, Record: func(*buffer.Change) {}, Published: func() {}, Stored: func(error) {}})
	}
	g.sync()
	equal(t, "commands wait", g.inspect(func() bool { return g.injector.Waiting() }), true)
	announce("changed", "late")
	announce("forgotten", "")
	announce("new", "online")
	announce("changed", "failed")
	var got []string
	for _, r := range g.Retained() {
		got = append(got, path.Base(r.Topic)+" "+string(r.Payload))
	}
	equal(t, "verdicts", got, []string{"new online", "changed failed"})
}
