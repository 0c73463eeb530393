package bridge

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestLossOfThePathNamesItsCauseAndItsReturnSkipsTheBackoff(t *testing.T) {
	t.Parallel()
	for _, lost := range []dial.Cause{dial.NoCarrier, dial.NoAddress, dial.NoRoute} {
		t.Run(string(lost), func(t *testing.T) {
			t.Parallel()
			broker := mock.Start(t, mock.Script{})
			f := newFixture(t, Config{MaxBackoff: time.Hour}, broker.Address)
			f.env.timing.firstRetry = time.Hour
			f.start().waitUp()
			f.network.lose("") // a change that does not touch our path
			f.beats(1)
			f.waitDrained()
			equal(t, "connections", f.Stats().Connections, 1)

			f.network.lose(lost)
			f.waitDown(lost)
			f.beats(3)
			f.store.Report(report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "d", State: report.Failed}})
			f.source.Skip(time.Hour)
			f.network.lose("")
			eventually(t, "it is online again", func() bool { return len(statuses(t, broker, 2)) == 2 })

			var order []string
			for _, p := range broker.Log().Publishes {
				if p.Conn == 2 {
					order = append(order, p.Topic)
				}
			}
			equal(t, "order", slices.Compact(order), []string{statusTopic, "pulsegate/gw/devices/d", eventsTopic, beatTopic, statusTopic})
			equal(t, "states", statuses(t, broker, 2), []string{"catching_up", "online"})
			outage := waitEvent(t, broker, report.UplinkOutage)
			equal(t, "cause", outage.Cause, string(lost))
			near(t, outage.To.Time, outage.From.Add(time.Hour))
		})
	}
}

func TestOutageKeepsItsStartAcrossARestartAndAReboot(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address).start()
	f.waitUp()
	f.network.lose(dial.NoCarrier)
	f.waitDown(dial.NoCarrier)
	began := f.Uplink().Since.Time
	f.close()

	f.source.Skip(time.Hour)
	f = bootFixture(t, f.dir, f.source, 0, Config{}, broker.Address)
	f.network.lose(dial.NoRoute)
	f.start().waitDown(dial.NoRoute)
	near(t, f.Uplink().Since.Time, began)
	f.close()

	f = bootFixture(t, f.dir, clocktest.Boot(2, began.Add(5*time.Hour)), 0, Config{}, broker.Address).start()
	event := waitEvent(t, broker, report.UplinkOutage)
	near(t, event.From.Time, began)
	near(t, event.To.Time, began.Add(5*time.Hour))
	equal(t, "cause", event.Cause, string(dial.NoCarrier))
	f.waitDrained()
	f.close()

	f = bootFixture(t, f.dir, f.source, 0, Config{}, broker.Address)
	must(t, f.state.load())
	equal(t, "it is reported again", f.state.inOutage(), false)
}

func TestFlappingLinkMakesNoStorm(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{MaxBackoff: time.Hour}, broker.Address)
	f.env.timing.firstRetry = time.Hour
	f.start().waitUp()
	started := time.Now()
	for range 50 {
		for _, state := range []dial.Cause{dial.NoCarrier, ""} {
			f.network.lose(state)
			time.Sleep(5 * time.Millisecond)
		}
	}
	f.waitUp()
	if n, most := len(broker.Log().Conns), 2+shortcutBurst+int(time.Since(started)/shortcutEvery); n > most {
		t.Errorf("%d connections, want at most %d", n, most)
	}
}

func TestBlackholeLosesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		var dark atomic.Bool
		seen := 0
		broker := mock.Start(t, mock.Script{
			Connect: func(*mock.Conn) mock.Answer { return when(dark.Load(), mock.Ignore) },
			Publish: func(*mock.Conn, mqtt.Message) mock.Answer {
				seen++
				if seen == 300 {
					dark.Store(true)
				}
				return when(dark.Load(), mock.Ignore)
			},
		})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.env.timing.silence, f.env.timing.dial = 200*time.Millisecond, 500*time.Millisecond
		f.beats(1000)
		f.start()
		eventually(t, "the silence is noticed", func() bool { return dark.Load() && f.Uplink().Cause == string(dial.TimedOut) })
		f.beats(100)
		dark.Store(false)
		f.waitDrained()
		equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(1100))
		equal(t, "cause", waitEvent(t, broker, report.UplinkOutage).Cause, string(dial.TimedOut))
	})
}

func TestAcceptingAndClosingDoesNotResetTheBackoff(t *testing.T) {
	t.Parallel()
	for _, answer := range []mock.Answer{mock.Accept, mock.Close} {
		broker := mock.Start(t, mock.Script{
			Publish: func(c *mock.Conn, _ mqtt.Message) mock.Answer { return when(c.Number%2 == 0, answer) },
			Connect: func(c *mock.Conn) mock.Answer {
				time.AfterFunc(2*time.Millisecond, c.Close)
				return mock.Accept
			},
		})
		f := newFixture(t, Config{Protocol: dial.MQTT5, MaxBackoff: time.Hour}, broker.Address).start()
		eventually(t, "eleven tries", func() bool { return len(broker.Log().Conns) >= 11 })
		// The eighth wait is at least half of 10 ms times 1.5 to the seventh. A try
		// that leaves out the status or the subscription may come at once, ahead of it.
		var longest time.Duration
		for i, conns := 8, broker.Log().Conns; i < 11; i++ {
			longest = max(longest, conns[i].At.Sub(conns[i-1].At))
		}
		if longest < 80*time.Millisecond {
			t.Errorf("from the eighth on, the longest wait was %v", longest)
		}
		f.close()
	}
}

func TestHangingDNSDelaysNothingAndTheLastAnswerOutlivesIt(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	_, port, _ := net.SplitHostPort(broker.Address)
	f := newFixture(t, Config{}, "broker.invalid:"+port)
	f.env.timing.dial = 300 * time.Millisecond
	var phase atomic.Int32
	f.env.lookup = func(ctx context.Context, _, _ string) ([]netip.Addr, error) {
		switch phase.Load() {
		case 0:
			<-ctx.Done()
		case 1:
			return []netip.Addr{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("127.0.0.1")}, nil // no route to the first
		}
		return nil, errors.New("no answer")
	}
	equal(t, "at first", f.start().Uplink().Cause, string(dial.Connecting))
	f.beats(1)
	f.waitDown(dial.DNSFailed)
	phase.Store(1)
	f.waitDrained()
	phase.Store(2)
	broker.Last().Close()
	eventually(t, "it reconnects without DNS", func() bool { return f.Stats().Connections > 1 })
}

func TestURLsFailOverAndBack(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	primary := mock.Start(t, mock.Script{Connect: func(*mock.Conn) mock.Answer { return when(down.Load(), 0x88) }})
	backup := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, primary.Address, backup.Address).start()
	at := func(b *mock.Broker) {
		eventually(t, "it is at "+b.Address, func() bool { u := f.Uplink(); return u.State == report.UplinkUp && u.URL == "mqtt://"+b.Address })
		f.beats(10)
		f.waitDrained()
	}
	at(primary)
	down.Store(true)
	primary.Last().Close()
	at(backup)
	down.Store(false)
	at(primary)
	equal(t, "at the backup", payloads(taken(backup, beatTopic)), counting(20)[10:])
	equal(t, "at the primary", len(taken(primary, beatTopic)), 20)
	equal(t, "goodbyes, which would leave `online` standing at the backup", backup.Log().Goodbyes, 0)
}

func TestReconfigureReconnectsOnlyIfItMust(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}).start()
	f.waitDown(dial.NotConfigured)
	f.beats(5)
	for range 2 {
		f.Reconfigure(configFor(t, Config{}, broker.Address))
		f.beats(5)
		f.waitDrained()
	}
	equal(t, "connections", f.Stats().Connections, 1)
	f.Reconfigure(configFor(t, Config{Protocol: dial.MQTT311}, broker.Address))
	eventually(t, "it speaks 3.1.1", func() bool { return f.Uplink().Protocol == "3.1.1" })
	f.waitWarning(status.NoTimestamps, "envelope")
	equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(15))
	equal(t, "goodbyes and events", []int{broker.Log().Goodbyes, len(taken(broker, eventsTopic))}, []int{0, 0})
	if said := strings.Join(statuses(t, broker, 1), " "); strings.Contains(said, "stopped") {
		t.Errorf("states: %s", said)
	}
}
