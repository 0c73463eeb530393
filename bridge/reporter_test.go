package bridge

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// statuses returns the states that one connection published, each change once.
func statuses(t testing.TB, b *mock.Broker, conn int) (states []string) {
	for _, p := range taken(b, statusTopic) {
		if p.Conn == conn {
			states = append(states, string(decode[report.Status](t, p.Payload).State))
		}
	}
	return slices.Compact(states)
}

func TestCleanStopSaysStoppedAndDropsTheWill(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address).start()
		f.waitUp()
		f.stop()
		eventually(t, "DISCONNECT", func() bool { return broker.Log().Goodbyes == 1 })
		equal(t, "states", statuses(t, broker, 1), []string{"online", "stopped"})
		conn := broker.Last()
		equal(t, "retained, clean, will", []bool{taken(broker, statusTopic)[0].Retain && conn.WillRetain, conn.Clean, strings.Contains(string(conn.Connect), `{"state":"unreachable","gateway":"gw"`)}, []bool{true, false, true})
	})
}

func TestStopDoesNotWaitForADeadLink(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		seen := 0
		broker := mock.Start(t, mock.Script{Publish: func(*mock.Conn, mqtt.Message) mock.Answer { seen++; return when(seen > 1, mock.Ignore) }})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.env.timing.goodbye = 50 * time.Millisecond
		f.beats(1000)
		f.start().waitUp()
		started := time.Now()
		f.stop()
		if time.Since(started) > f.env.timing.silence/2 {
			t.Errorf("stopping took %v", time.Since(started))
		}
		equal(t, "waiting", f.store.Stats().Messages, 1000)
	})
}

func TestStatusIsRepeatedForALateWill(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.statusRepeat = 300 * time.Millisecond
	f.start()
	waitTaken(t, broker, statusTopic, 2)
}

func TestStatusCarriesOnlyNewsThatMatters(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address).start()
	f.waitUp()
	f.setDevices(map[report.State]int{report.Online: 2})
	waitTaken(t, broker, statusTopic, 2)
	f.setDevices(map[report.State]int{report.Online: 1, report.Late: 1})
	f.setDevices(map[report.State]int{report.Online: 1, report.Failed: 1})
	equal(t, "the next status", decode[report.Status](t, waitTaken(t, broker, statusTopic, 3)[2].Payload).Devices, map[report.State]int{report.Online: 1, report.Failed: 1})
}

func TestForbiddenReportsDoNotHoldUpTheBacklog(t *testing.T) {
	t.Parallel()
	for _, answer := range []mock.Answer{0x87, mock.Close} {
		broker := mock.Start(t, mock.Script{Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
			return when(strings.HasPrefix(m.Topic, "pulsegate/"), answer)
		}})
		f := newFixture(t, Config{MaxBackoff: time.Second}, broker.Address)
		f.store.Report(report.Report{Forget: "d"})
		f.beats(100)
		f.start()
		eventually(t, "the backlog arrives", func() bool { return len(firstArrivals(payloads(taken(broker, beatTopic)))) == 100 })
		f.waitWarning(status.StatusRefused, statusTopic)
		f.waitWarning(status.ReportsRefused, "pulsegate/gw/devices/d")
		f.close()
	}
}
