package bridge

import (
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// items returns the devices' messages that b accepted, out of whatever they came in.
func items(t testing.TB, f Format, b *mock.Broker) (all []format.Item) {
	for _, p := range taken(b, format.BatchTopic("gw")) {
		_, some, err := format.ParseBatch(p.Payload)
		must(t, err)
		all = append(all, some...)
	}
	for _, p := range taken(b, "gate/#") {
		ms, _ := strconv.ParseInt(p.Properties.User(format.PropertyTime), 10, 64)
		it := format.Item{Time: time.UnixMilli(ms), Uncertain: p.Properties.User(format.PropertyUncertain) == "1"}
		it.Payload = p.Payload
		if f == Envelope {
			e := mock.ReadEnvelope(t, p.Payload)
			it.Payload, it.Time, it.Uncertain = []byte(e.Payload), e.Time, e.Uncertain
		}
		all = append(all, it)
	}
	return all
}

func unpacked(t testing.TB, f Format, b *mock.Broker) (texts []string) {
	for _, it := range items(t, f, b) {
		texts = append(texts, string(it.Payload))
	}
	return texts
}

func TestPropertiesTravelAndStampsCannotBeForged(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address)
	f.put(message.Message{Topic: beatTopic, Payload: []byte("x"), Retain: true, Properties: &message.Properties{
		UTF8: true, Expires: true, Expiry: 7200, ContentType: "text/plain", ResponseTopic: "re", CorrelationData: []byte{0, 1},
		User: []message.UserProperty{{Name: "pg-id", Value: "forged"}, {Name: "unit", Value: "C"}, {Name: "PG-time", Value: "forged"}, {Name: "pg-time-uncertain", Value: "1"}},
	}}, message.Message{Topic: beatTopic, Payload: []byte("stale"), Properties: &message.Properties{Expires: true, Expiry: 60}})
	received := time.Now()
	f.source.Skip(time.Hour)
	f.start().waitDrained()

	all := taken(broker, beatTopic)
	equal(t, "arrivals", payloads(all), []string{"x"})
	p := all[0].Properties
	utf8, _ := p.Number(mqtt.PayloadFormat)
	equal(t, "properties", []any{all[0].QoS, all[0].Retain, utf8, p.Text(mqtt.ContentType), p.Text(mqtt.ResponseTopic), p.Text(mqtt.CorrelationData), p.User("unit"), p.User(format.PropertyUncertain)},
		[]any{1, true, 1, "text/plain", "re", "\x00\x01", "C", ""})
	if left, _ := p.Number(mqtt.MessageExpiry); left > 3600 || left < 3500 {
		t.Errorf("%d s of expiry are left, want about 3600", left)
	}
	if bytes.Contains(p, []byte("forged")) || p.User(format.PropertyID) == "" {
		t.Errorf("properties: %q", p)
	}
	near(t, items(t, Raw, broker)[0].Time, received)
}

func near(t testing.TB, got, want time.Time) {
	t.Helper()
	if got.Sub(want).Abs() > time.Minute {
		t.Errorf("the time is %v, want %v", got, want)
	}
}

func TestResendKeepsItsID(t *testing.T) {
	t.Parallel()
	seen := 0
	broker := mock.Start(t, onData(func(mqtt.Message) mock.Answer { seen++; return when(seen == 1, mock.Close) }))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(1)
	f.start().waitDrained()
	var ids []string
	for _, p := range broker.Log().Publishes {
		if p.Topic == beatTopic {
			ids = append(ids, p.Properties.User(format.PropertyID)+" "+p.Properties.User(format.PropertyTime))
		}
	}
	equal(t, "ids", ids, []string{ids[0], ids[0]})
}

func TestRetainIsClearedWhereUnavailable(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{
		Connack: mqtt.Properties{}.WithNumber(mqtt.RetainAvailable, 0),
		Connect: func(c *mock.Conn) mock.Answer { return when(c.WillRetain, 0x9A) },
		Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer { return when(m.Retain, mock.Close) },
	})
	f := newFixture(t, Config{}, broker.Address)
	f.put(message.Message{Topic: beatTopic, Retain: true, QoS: 1})
	f.start().waitDrained()
	f.waitWarning(status.NoRetain, "retain")
	equal(t, "connections", f.Stats().Connections, 1)
}

func TestEnvelopeKeepsBinaryAndStillClearsRetained(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Format: Envelope, Protocol: dial.MQTT311}, broker.Address)
	f.put(message.Message{Topic: beatTopic, Payload: []byte{0, 0xFF}, Retain: true}, message.Message{Topic: beatTopic, Retain: true})
	f.start()
	all := waitTaken(t, broker, beatTopic, 2)
	e := mock.ReadEnvelope(t, all[0].Payload)
	equal(t, "envelope", []any{e.Gateway, e.Binary, strings.HasSuffix(e.ID, ":1"), all[0].Retain}, []any{"gw", []byte{0, 0xFF}, true, true})
	equal(t, "clearing", []any{len(all[1].Payload), all[1].Retain}, []any{0, true})
	equal(t, "warning", f.warning(status.NoTimestamps), "")
}

func TestLiveMessagesShareABatch(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Format: Batch, BatchDelay: time.Hour}, broker.Address).start()
	f.waitUp()
	for range 10 {
		f.beats(1)
	}
	f.barrier(broker)
	equal(t, "sent early", len(taken(broker, format.BatchTopic("gw"))), 0)
	f.source.Skip(time.Hour)
	f.beats(1)
	eventually(t, "the ten arrive", func() bool { return len(items(t, Batch, broker)) >= 10 })
	if n := len(taken(broker, format.BatchTopic("gw"))); n > 2 {
		t.Errorf("they took %d batches", n)
	}
}

func TestTimesAreCorrectedOnceTheClockIsSet(t *testing.T) {
	t.Parallel()
	for _, form := range []Format{Raw, Envelope, Batch} {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			broker, dir, config := mock.Start(t, mock.Script{}), t.TempDir(), Config{Format: form, BatchDelay: 1}
			lost := bootFixture(t, dir, clocktest.Boot(1, time.Unix(0, 0)), 0, config)
			lost.beats(1)
			lost.close()

			f := bootFixture(t, dir, clocktest.Boot(2, time.Unix(0, 0)), 0, config, broker.Address)
			f.env.timing.clockGrace = time.Hour
			f.beats(1)
			f.source.Skip(24 * time.Hour)
			f.start().waitUp() // the link comes first, and the time over it
			f.source.Step(time.Since(f.source.Read().Wall))
			f.clock.Refresh()
			f.waitDrained()

			all := items(t, form, broker)
			equal(t, "uncertain", []bool{all[0].Uncertain, all[1].Uncertain}, []bool{true, false})
			near(t, all[1].Time, time.Now().Add(-24*time.Hour))
		})
	}
}

func TestUnknownClockDoesNotHoldMessagesForLong(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := bootFixture(t, t.TempDir(), clocktest.Boot(1, time.Unix(0, 0)), 0, Config{}, broker.Address)
	f.env.timing.clockGrace = 20 * time.Millisecond
	f.beats(1)
	f.start().waitDrained()
	equal(t, "uncertain", items(t, Raw, broker)[0].Uncertain, true)
}

func TestClockStepsNeitherDisconnectNorExpire(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/#", Expiry: time.Hour}})
	must(t, err)
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	const year = 365 * 24 * time.Hour
	for i, step := range []time.Duration{3 * year, -year} {
		f.beats(1)
		f.source.Step(step)
		f.clock.Refresh()
		if i == 0 {
			f.start()
		}
		f.waitDrained()
	}
	f.beats(1)
	f.waitDrained()
	all := items(t, Raw, broker)
	near(t, all[0].Time, time.Now().Add(3*year))
	near(t, all[2].Time, time.Now().Add(2*year))
	equal(t, "connections and drops", []int64{f.Stats().Connections, f.store.Stats().Dropped}, []int64{1, 0})
}
