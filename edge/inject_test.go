package edge

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/returning"
)

// command injects one, and notes in receipts when it is safe.
func (g *gateway) command(topic, payload string, receipts *transcript) {
	g.Inject(downlink.Command{
		Message: message.Message{Topic: topic, Payload: []byte(payload), QoS: 1}, Upstream: "up/" + topic,
		Record:    func(change *buffer.Change) { change.Put(buffer.Meta, "ran/"+payload, []byte{}) },
		Published: func() {},
		Stored:    func(err error) { fmt.Fprintf(receipts, "%s:%v ", payload, err) },
	})
}

func TestCommandsAreSafeBeforeTheirReceiptAndKeepTheirOrder(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("device").subscribe("cmd/device/#", 1).leave()
	var receipts transcript
	resume := g.stallDisk()
	g.command("cmd/device/x", "first", &receipts)
	g.command("gate/nobody", "unheard", &receipts)
	g.command("pulsegate/gw/status", "forged", &receipts)
	g.command("cmd/device/x", "second", &receipts)
	g.sync()
	equal(t, "receipts before the sync", receipts.String(), "")
	resume()
	receipts.await(t, "first:<nil> unheard:<nil> forged:<nil> second:<nil> ")
	g.crash()
	g.persistent("device").expect("first", "second")
	equal(t, "routed up again", g.backlog(), nil)
	equal(t, "the bridge's records", slices.Contains(g.rows(buffer.Meta), "ran/second"), true)
}

func TestDeliveryOfACommandIsSyncedAtOnce(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("device").subscribe("cmd/device/#", 1).leave()
	var receipts transcript
	g.command("cmd/device/x", "dose", &receipts)
	receipts.await(t, "dose:<nil> ")
	device := g.persistent("device")
	eventually(t, "all is on disk", func() bool { return !g.inspect(g.journal.Syncing) })
	defer g.stallDisk()()
	check(t, device.expect("dose").Flush())
	eventually(t, "a sync is asked for", func() bool { return g.inspect(g.journal.Syncing) })
}

func TestCommandsWaitForTheCleanSessionsThatARestartCutOff(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.ComesDown = func(string) bool { return true } })
	g.v3("a").subscribe("cmd/a/#", 1).subscribe("cmd/all", 1)
	g.v3("b").subscribe("cmd/all", 1)
	g.v3("gone").subscribe("cmd/gone", 1)
	g.stop()
	g.start()
	var receipts transcript
	g.command("cmd/a/x", "1", &receipts)
	g.command("cmd/all", "2", &receipts)
	g.command("cmd/gone", "3", &receipts)
	g.command("cmd/a/x", "4", &receipts)
	receipts.await(t, "4:<nil> ")
	g.crash()

	a := g.v3("a").subscribe("cmd/a/#", 1).expect("1", "4").subscribe("cmd/all", 1).expect("2")
	g.command("cmd/all", "5", &receipts)
	a.expect("5").subscribe("cmd/all", 1).expectNothing()
	g.v3("b").subscribe("cmd/all", 1).expect("2", "5").expectNothing()

	g.skip(returning.Grace + time.Second)
	g.v3("gone").subscribe("cmd/gone", 1).expectNothing()
	g.sync()
	g.stop()
	var missed []string
	g.start()
	for record, err := range g.store.Backlog() {
		if err == nil && strings.Contains(string(record.Payload), "no_subscriber") {
			missed = append(missed, regexp.MustCompile(`up/[a-z/]+`).FindString(string(record.Payload)))
		}
	}
	equal(t, "reported", missed, []string{"up/cmd/gone"})
	equal(t, "rows left", slices.ContainsFunc(g.rows(buffer.Meta), func(key string) bool { return strings.HasPrefix(key, "edge/command/") }), false)
}

func TestCommandThatWaitedForItsDeviceNeedsNoDiskOnceItIsTaken(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.ComesDown = func(string) bool { return true } })
	g.v3("a").subscribe("cmd/a/#", 1)
	g.restart()
	g.diskFails.Store(true)
	var receipts transcript
	g.command("cmd/a/x", "1", &receipts)
	receipts.await(t, "1:"+buffer.ErrUnavailable.Error())
	g.v3("a").subscribe("cmd/a/#", 1).expect("1").expectNothing()
	receipts.await(t, "1:<nil>")
}

func TestValueThatProvesToBeRetainedWhileItWaitsIsNotReported(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.ComesDown = func(string) bool { return true } })
	g.v3("a").subscribe("set/#", 1)
	g.restart()
	var receipts transcript
	g.command("set/kept", "21", &receipts)
	g.command("set/lost", "1", &receipts)
	g.Inject(downlink.Command{
		Message: message.Message{Topic: "set/kept", Payload: []byte("21"), QoS: 1, Retain: true}, Quiet: true,
		Record: func(*buffer.Change) {}, Published: func() {}, Stored: func(error) {},
	})
	receipts.await(t, "21:<nil> 1:<nil> ")
	g.skip(returning.Grace + time.Second)
	g.sync()
	g.restart()
	var missed []string
	for record, err := range g.store.Backlog() {
		if err == nil && strings.Contains(string(record.Payload), "no_subscriber") {
			missed = append(missed, regexp.MustCompile(`up/[a-z/]+`).FindString(string(record.Payload)))
		}
	}
	equal(t, "reported", missed, []string{"up/set/lost"})
}
