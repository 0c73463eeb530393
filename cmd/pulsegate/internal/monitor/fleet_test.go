package monitor

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// bench drives a fleet by hand, on a clock of its own, with a real state file.
type bench struct {
	testing.TB
	fleet
	config Config
	now    time.Time
}

func newBench(t testing.TB, roaming ...string) *bench {
	b := &bench{TB: t, now: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC), config: Config{
		State: filepath.Join(t.TempDir(), "state ?#%.db"), Grace: 5 * time.Second, Roaming: roaming, MaxGateways: 1000, MaxDevices: 1 << 20,
	}}
	b.open()
	t.Cleanup(func() { b.store.db.Close() })
	return b
}

func (b *bench) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) open() {
	store, err := openStore(b.config.State)
	b.check(err)
	b.fleet = newFleet(store, b.config)
	b.check(b.load(b.now))
	b.noteConnection(true, b.now)
}

func (b *bench) restart() {
	b.commit()
	b.check(b.store.db.Close())
	b.open()
}

func noHistory() error { return nil }

func (b *bench) commit() {
	_, err := b.save(nil, noHistory)
	b.check(err)
}

func (b *bench) wait(d time.Duration) {
	b.now = b.now.Add(d)
	_, err := b.advance(b.now)
	b.check(err)
}

func (b *bench) apply(delivery client.Delivery, now time.Time) error {
	return updateOf(delivery, now)(&b.fleet)
}

func (b *bench) send(messages ...message.Message) {
	b.Helper()
	for _, m := range messages {
		b.check(b.apply(client.Delivery{Message: m}, b.now))
	}
}

// expect compares the changes since the last call, in brief, and saves them.
func (b *bench) expect(want ...string) {
	b.Helper()
	b.expectUnsaved(want...)
	b.commit()
}

func (b *bench) expectUnsaved(want ...string) {
	b.Helper()
	var got []string
	for _, c := range b.takeChanges() {
		got = append(got, brief(c))
	}
	if !slices.Equal(got, want) {
		b.Fatalf("changes:\n got %q\nwant %q", got, want)
	}
}

func brief(c change) string {
	text := c.subject()
	switch {
	case c.verdict != nil:
		text += strings.TrimRight(fmt.Sprintf(" %s %s", c.verdict.State, c.verdict.Cause), " ")
	case c.gateway != nil:
		text += strings.TrimRight(fmt.Sprintf(" %s %s", c.gateway.State, c.gateway.Cause), " ")
	case c.event != nil:
		text += " " + string(c.event.Type)
	default:
		text += " forgotten"
	}
	if c.Superseded {
		text += " (superseded)"
	}
	return text
}

func (b *bench) expectStory(gateway, name string, want ...string) {
	b.Helper()
	shown, err := b.shownHistory(b.gateways[gateway].devices[name])
	b.check(err)
	var got []string
	for _, v := range shown {
		got = append(got, brief(change{verdict: newStored(v)}))
	}
	if !slices.Equal(got, want) {
		b.Fatalf("history:\n got %q\nwant %q", got, want)
	}
}

func encode(topic string, payload any) message.Message {
	encoded, _ := json.Marshal(payload)
	return message.Message{Topic: topic, Payload: encoded, QoS: 1}
}

func retained(m message.Message) message.Message {
	m.Retain = true
	return m
}

func (b *bench) status(gateway string, state report.GatewayState) message.Message {
	status := report.Status{State: state, Gateway: gateway}
	if state != report.GatewayLost {
		status.Time, status.Health = report.Time{Time: b.now}, &report.Health{Version: "1.0"}
	}
	return encode(report.StatusTopic(gateway), status)
}

// verdict makes one that was decided ago.
func (b *bench) verdict(gateway, name, id string, state report.State, cause report.Cause, ago time.Duration) message.Message {
	at := report.Time{Time: b.now.Add(-ago)}
	return encode(report.DeviceTopic(gateway, name), verdict{
		Origin: report.Origin{ID: id, Gateway: gateway}, Device: name, State: state, Cause: cause,
		Since: at, Decided: at, LastSeen: at, Evidence: []string{"The connection closed without DISCONNECT."},
	})
}

func (b *bench) outage(gateway, id string, length time.Duration) message.Message {
	return encode(report.EventsTopic(gateway), event{
		Origin: report.Origin{ID: id}, Type: report.UplinkOutage, From: report.Time{Time: b.now.Add(-length)}, To: report.Time{Time: b.now},
	})
}

// site starts with one gateway and two devices, all online for an hour.
func site(t *testing.T) *bench {
	b := newBench(t)
	b.send(b.status("gw", report.GatewayOnline), b.verdict("gw", "a", "s:1", report.Online, "", time.Hour), b.verdict("gw", "b", "s:2", report.Online, "", time.Hour))
	b.expect("gw online", "gw/a online", "gw/b online")
	return b
}

func TestEverySiteHasItsOwnPLC(t *testing.T) {
	b := newBench(t)
	b.send(b.verdict("x", "plc-1", "s:1", report.Online, "", 0), b.verdict("y", "plc-1", "s:1", report.Failed, report.Hung, 0))
	b.expect("x/plc-1 online", "y/plc-1 failed hung")
	b.expectStory("x", "plc-1", "x/plc-1 online")
}

func TestResentEventsAreDroppedAcrossARestart(t *testing.T) {
	b := site(t)
	first, second := b.outage("gw", "s:3", time.Minute), b.outage("gw", "s:4", time.Second)
	b.send(first, second, first)
	b.expect("gw uplink_outage", "gw uplink_outage")
	b.restart()
	b.send(first, second, b.outage("gw", "t:1", time.Second))
	b.expect("gw uplink_outage")
}

func TestClearedTopicsForget(t *testing.T) {
	b := site(t)
	b.send(message.Message{Topic: "pulsegate/gw/devices/a"}, message.Message{Topic: "pulsegate/gw/devices/never-known"})
	b.send(b.verdict("gw", "a", "s:9", report.Left, "", 0))
	b.expect("gw/a forgotten", "gw/a left")
	b.restart()
	b.expectStory("gw", "a", "gw/a left")

	b.send(message.Message{Topic: "pulsegate/gw/devices/a"}, message.Message{Topic: "pulsegate/gw/status"})
	b.expect("gw/a forgotten", "gw/b forgotten", "gw forgotten")
	b.restart()
	if len(b.gateways) != 0 || b.devices != 0 {
		t.Fatalf("%d gateways and %d devices came back", len(b.gateways), b.devices)
	}
}

func TestJunkChangesNothing(t *testing.T) {
	b := site(t)
	junk := [][2]string{
		{"pulsegate/gw/status", `online`},
		{"pulsegate/new/status", `{"state":"dancing"}`},
		{"pulsegate/new/status", `null`},
		{"pulsegate//status", `{"state":"online"}`},
		{"pulsegate/\x1b[2J/status", `{"state":"online"}`},
		{"pulsegate/gw/devices/a", `[1]`},
		{"pulsegate/gw/devices/a", `{"state":"failed","cause":"<b>"}`},
		{"pulsegate/gw/devices/a", `{"state":"failed","device":"b"}`},
		{"pulsegate/gw/devices/a", `{"state":"failed","since":"yesterday"}`},
		{"pulsegate/gw/devices/", `{"state":"failed"}`},
		{"pulsegate/gw/devices/a/b", `{"state":"failed"}`},
		{"pulsegate/gw/devices/" + strings.Repeat("n", maxName+1), `{"state":"failed"}`},
		{"pulsegate/gw/events", `{}`},
		{"other", `{}`},
	}
	for _, j := range junk {
		if b.apply(client.Delivery{Message: message.Message{Topic: j[0], Payload: []byte(j[1])}}, b.now) == nil {
			t.Errorf("%q was taken on %.40q", j[1], j[0])
		}
	}
	if b.apply(client.Delivery{Message: message.Message{Topic: "pulsegate/gw/status"}, Oversize: 1 << 20}, b.now) == nil {
		t.Error("an oversize message passed for a clearing")
	}
	b.expect()
	if len(b.gateways) != 1 {
		t.Errorf("junk made a gateway")
	}
}

func TestLimitsRefuseNewcomersOnly(t *testing.T) {
	b := site(t)
	b.maxGateways, b.maxDevices = 1, 2
	for flag, m := range map[string]message.Message{
		"--max-gateways": b.status("other", report.GatewayOnline), "--max-devices": b.verdict("gw", "c", "s:3", report.Online, "", 0),
	} {
		if err := b.apply(client.Delivery{Message: m}, b.now); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("past %s: %v", flag, err)
		}
	}
	b.send(b.verdict("gw", "a", "s:4", report.Left, "", 0))
	b.expect("gw/a left")
}

// Whatever comes, the output is one valid line and the state can be read back.
func FuzzReports(f *testing.F) {
	f.Add("devices/a", `{"state":"failed","cause":"hung","since":"0000-01-01T00:00:00+23:00","evidence":["\n\u001b[2J"]}`)
	f.Add("devices/a", `{"state":"online","since":"9999-12-31T23:59:59-23:00","id":":"}`)
	f.Add("status", `{"state":"online","version":"\r","devices":{"x":1,"online":-4},"warnings":[{"message":"\n"}]}`)
	f.Add("events", `{"type":"uplink_outage","message":"a\nb","to":null}`)
	b := newBench(f)
	f.Fuzz(func(t *testing.T, rest, payload string) {
		b.TB = t
		_ = b.apply(client.Delivery{Message: message.Message{Topic: "pulsegate/gw/" + rest, Payload: []byte(payload)}}, b.now)
		for _, c := range b.takeChanges() {
			if line := c.line(false); strings.ContainsAny(line, "\n\r\x1b") || !json.Valid(c.appendJSON(nil)) {
				t.Fatalf("printed %q and %q", line, c.appendJSON(nil))
			}
		}
		b.restart()
	})
}
