package format

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func samples() []Item {
	at := time.UnixMilli(1798884000123)
	properties := &message.Properties{
		UTF8: true, Expires: true, ContentType: "text/plain", ResponseTopic: "re", CorrelationData: []byte{0, 255},
		User: []message.UserProperty{{Name: "a", Value: "1"}, {Name: "a", Value: "2"}},
	}
	return []Item{
		{message.Message{Topic: "gate/a/x", Payload: []byte("{\"é\":\"<\n>\"}"), QoS: 1}, "s", 7, at, false, ""},
		{message.Message{Topic: "gate/b/\n", Payload: []byte{0xFF, '\n', 0}, QoS: 1, Retain: true}, "s", 9, at.Add(-time.Hour), true, ""},
		{message.Message{Topic: "gate/a/x", Payload: []byte{}, QoS: 1, Properties: properties}, "s", 3, at, false, ""},
	}
}

func same(t *testing.T, got, want Item) {
	t.Helper()
	if got.Time.Equal(want.Time) {
		got.Time = want.Time
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEnvelopeRoundTrip(t *testing.T) {
	for _, want := range samples() {
		var e envelope
		err := json.Unmarshal(AppendEnvelope(nil, "gw", &want), &e)
		if err != nil || e.Gateway != "gw" || e.ID != want.ID() {
			t.Fatal(e, err)
		}
		got := Item{Message: message.Message{Topic: e.Topic, Payload: e.Binary, QoS: 1}, Stream: want.Stream, N: want.N, Time: e.Time.Time}
		if e.Text != nil {
			got.Payload = []byte(*e.Text)
		}
		e.apply(&got)
		same(t, got, want)
	}
	const contract = `{"id":"s:9","gateway":"gw","time":"2027-01-02T09:00:00.123Z","topic":"gate/b/\n","payload_base64":"/woA","retain":true,"time_uncertain":true}`
	if got := AppendEnvelope(nil, "gw", &samples()[1]); string(got) != contract {
		t.Errorf("got %s", got)
	}
}

func packed(b *Batch) []byte {
	for _, it := range samples() {
		b.Add(&it)
	}
	return b.Finish("gw")
}

func TestBatchRoundTrip(t *testing.T) {
	var b Batch
	for range 2 {
		gateway, got, err := ParseBatch(packed(&b))
		if err != nil || gateway != "gw" || len(got) != len(samples()) {
			t.Fatal(gateway, got, err)
		}
		for i, want := range samples() {
			same(t, got[i], want)
		}
	}
	if !b.Add(&Item{Stream: "s"}) || b.Add(&Item{Stream: "other"}) {
		t.Error("a batch must hold exactly one stream")
	}
}

func zipped(plain []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(plain)
	_ = w.Close()
	return out.Bytes()
}

const oneMessage = `{"version":1,"stream":"s","topics":["a"],"n":[1],"ms":[1],"topic":[0],"size":[2]}` + "\nhi"

func TestDamagedBatchIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{`"version":1`, `"version":2`, "version is 2"}, {`"ms":[1]`, `"ms":[]`, "differ in length"},
		{`"topic":[0]`, `"topic":[1]`, "outside"}, {`"size":[2]`, `"size":[-1]`, "outside"}, {`"size":[2]`, `"size":[3]`, "outside"},
		{`"size":[2]`, `"size":[1]`, "follow"}, {`["a"]`, `["#"]`, "wildcards"},
	} {
		if _, _, err := ParseBatch(zipped([]byte(strings.Replace(oneMessage, c[0], c[1], 1)))); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: %v", c[1], err)
		}
	}
	whole := packed(new(Batch))
	for n := range len(whole) {
		if _, _, err := ParseBatch(whole[:n]); err == nil {
			t.Errorf("the first %d bytes passed for a batch", n)
		}
	}
}

func TestForgedBatchDoesNotInflate(t *testing.T) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	var extra strings.Builder
	for i := range maxCommas - 2 {
		fmt.Fprintf(&extra, `"%d":null,`, i)
	}
	zeros := list("0", maxCommas/4-2)
	for name, plain := range map[string]string{
		"endless header": strings.Repeat(" ", maxHeaderBytes+1),
		"long column":    `{"version":1,"n":` + list("0", 1<<20) + "}\n",
		"many messages":  fmt.Sprintf(`{"version":1,"topics":["a"],"n":%s,"ms":%[1]s,"topic":%[1]s,"size":%[1]s}`+"\n", zeros),
		"many topics":    `{"version":1,"topics":` + list(`""`, maxCommas-1) + "}\n",
		"many extras":    `{"extra":{` + extra.String() + `"0":{}}}` + "\n",
		"many pairs":     `{"extra":{"0":{"user_properties":` + list("null", maxCommas) + "}}}\n",
		"long body":      oneMessage + strings.Repeat("x", MaxBatched),
	} {
		forged := zipped([]byte(plain))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := ParseBatch(forged)
		runtime.ReadMemStats(&after)
		allocated := (after.TotalAlloc - before.TotalAlloc) >> 20
		if t.Logf("%s: %d MiB, garbage included", name, allocated); err == nil || allocated > 80 { // the race detector doubles some
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFullestBatchIsReadable(t *testing.T) {
	var b Batch
	it := samples()[2]
	it.Retain, it.Uncertain, it.Payload = true, true, make([]byte, MaxBatched/maxMessages)
	for ; b.Add(&it); it.N++ {
		it.Topic = fmt.Sprint(`{["\,`, it.N)
	}
	if _, items, err := ParseBatch(b.Finish("gw")); len(items) != maxMessages {
		t.Errorf("%d messages, %v", len(items), err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(oneMessage))
	f.Fuzz(func(t *testing.T, plain []byte) {
		_, items, _ := ParseBatch(zipped(plain))
		size := 0
		for _, it := range items {
			size += len(it.Payload)
		}
		if size > len(plain) {
			t.Errorf("%d bytes of payload came out of %d", size, len(plain))
		}
	})
}

func BenchmarkBatch(b *testing.B) {
	var devices []*mqtt.Heartbeats
	for n := range 100 {
		devices = append(devices, mqtt.NewHeartbeats(1, n))
	}
	items := make([]Item, 1700)
	for i := range items {
		m := devices[i%len(devices)].Next(1)
		items[i] = Item{message.Message{Topic: m.Topic, Payload: bytes.Clone(m.Payload)}, "4fzyo82mv", uint64(i), time.UnixMilli(int64(i * 7 / 3)), false, ""}
	}
	var batch Batch
	var size int
	for b.Loop() {
		for i := range items {
			batch.Add(&items[i])
		}
		size = len(batch.Finish("gw"))
	}
	b.ReportMetric(float64(size)/float64(len(items)), "bytes/msg")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(items)), "ns/msg")
}
