package bridge

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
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

// A policy that was written for Mosquitto's bridge allows the devices' topics and nothing else.
func TestBacklogPassesABrokerThatForbidsSeveralThingsAtOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		forbidden    []string // prefixes of topics and filters
		answer, will mock.Answer
	}{
		{[]string{"pulsegate/"}, mock.Close, mock.Accept},
		{[]string{"pulsegate/", "gate/bad"}, mock.Close, mock.Accept},
		{[]string{"pulsegate/", "gate/bad"}, mock.Close, mock.Close},
		{[]string{"pulsegate/"}, 0x87, 0x87},
		{[]string{statusTopic, eventsTopic, "pulsegate/gw/devices/d"}, mock.Close, mock.Accept}, // it allows a detour
		{[]string{statusTopic, "gate/bad"}, mock.Close, mock.Accept},
		{[]string{statusTopic, "pulsegate/gw/cmd"}, mock.Close, mock.Accept},
		{[]string{statusTopic, "pulsegate/gw/cmd"}, mock.Ignore, mock.Accept},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			var mended atomic.Bool
			answer := func(topic string) mock.Answer {
				return when(!mended.Load() && slices.ContainsFunc(c.forbidden, func(p string) bool { return strings.HasPrefix(topic, p) }), c.answer)
			}
			broker := mock.Start(t, mock.Script{
				Connect:   func(conn *mock.Conn) mock.Answer { return when(conn.WillRetain && !mended.Load(), c.will) },
				Publish:   func(_ *mock.Conn, m mqtt.Message) mock.Answer { return answer(m.Topic) },
				Subscribe: func(_ *mock.Conn, filter string) mock.Answer { return answer(filter) },
			})
			// The waits are in their real proportions: the backoff grows past the first pause.
			const second = 5 * time.Millisecond
			f := newFixture(t, Config{MaxBackoff: 30 * second}, broker.Address)
			f.env.timing.firstRetry, f.env.timing.replayQuiet, f.env.timing.firstOmission = second, second, 5*second
			f.env.timing.aside.ClosingRetry = time.Minute
			if c.answer == mock.Ignore {
				f.env.timing.dial = 200 * time.Millisecond
			}
			for i := range 5 {
				f.store.Report(report.Report{Forget: fmt.Sprint("d", i)})
				f.put(message.Message{Topic: "gate/bad", QoS: 1})
				f.beats(10)
			}
			f.start()
			eventually(t, "the backlog arrives", func() bool { return len(firstArrivals(payloads(taken(broker, beatTopic)))) == 50 })
			f.waitWarning(status.StatusRefused, statusTopic)

			mended.Store(true)
			eventually(t, "the status and the will are back", func() bool {
				return len(taken(broker, statusTopic)) > 0 && broker.Last().WillRetain && f.warning(status.StatusRefused) == ""
			})
			equal(t, "it keeps to MQTT 5", broker.Last().V5, true)
		})
	}
}

func TestTryingAForbiddenStatusAgainIsNoOutage(t *testing.T) {
	t.Parallel()
	for _, will := range []mock.Answer{mock.Accept, 0x87} {
		broker := mock.Start(t, mock.Script{
			Connect: func(c *mock.Conn) mock.Answer { return when(c.WillRetain, will) },
			Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer { return when(m.Topic == statusTopic, mock.Close) },
		})
		f := newFixture(t, Config{}, broker.Address)
		f.env.timing.firstOmission, f.env.timing.replayQuiet = 20*time.Millisecond, time.Millisecond
		f.beats(1)
		f.start()
		waitEvent(t, broker, report.UplinkOutage) // the search for the cause is one
		for range 4 {
			last := broker.Last().Number
			eventually(t, "another try", func() bool { return broker.Last().Number > last+1 })
		}
		f.waitUp() // with nothing to send
		f.beats(1)
		f.waitDrained()
		equal(t, "outages", len(firstArrivals(payloads(taken(broker, eventsTopic)))), 1)
		f.close()
	}
}

func TestBrokerThatRefusesEveryoneForAWhileIsNotTakenToForbidTheWill(t *testing.T) {
	t.Parallel()
	for refusals := range 7 {
		broker := mock.Start(t, mock.Script{Connect: func(c *mock.Conn) mock.Answer { return when(c.Number <= refusals, 0x88) }})
		f := newFixture(t, Config{}, broker.Address)
		f.beats(1)
		f.start()
		carrier := waitTaken(t, broker, beatTopic, 1)[0].Conn
		equal(t, fmt.Sprint("will and warning after ", refusals), []any{broker.Log().Conns[carrier-1].WillRetain, f.warning(status.StatusRefused)}, []any{true, ""})
		f.close()
	}
}
