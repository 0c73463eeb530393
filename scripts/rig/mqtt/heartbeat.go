package mqtt

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
)

// DeviceName names the nth device of a simulated fleet.
func DeviceName(n int) string { return fmt.Sprintf("dev-%05d", n) }

// HeartbeatTopic is where a device's heartbeats go by default.
func HeartbeatTopic(device string) string { return "gate/" + device + "/heartbeat" }

// Heartbeats makes one device's payloads: JSON of about 100 bytes, numbered from
// 0, whose readings vary as a sensor's do, so that they compress no better.
type Heartbeats struct {
	Device, Topic string
	Seq           int // of the next payload; set it back to make the same ones again

	seed    uint64
	startMS int64
	payload []byte
}

// NewHeartbeats returns the nth device's payloads, the same for the same seed.
func NewHeartbeats(seed uint64, n int) *Heartbeats {
	const year2027MS, dayMS = 1_798_761_600_000, 86_400_000
	random, name := rand.New(rand.NewPCG(seed, uint64(n))), DeviceName(n)
	return &Heartbeats{Device: name, Topic: HeartbeatTopic(name), seed: random.Uint64(), startMS: year2027MS + random.Int64N(dayMS)}
}

const seqPrefix = `{"seq":`

var modes = [...]string{"idle", "idle", "active", "active", "charging", "sleep"}

// Next returns the next heartbeat, whose payload is valid until the next call.
func (h *Heartbeats) Next(qos byte) Message {
	bits := rand.NewPCG(h.seed, uint64(h.Seq)).Uint64()
	draw := func(n uint64) int64 {
		value := bits % n
		bits /= n
		return int64(value)
	}
	b := strconv.AppendInt(append(h.payload[:0], seqPrefix...), int64(h.Seq), 10)
	b = strconv.AppendInt(append(b, `,"ts":`...), h.startMS+30_000*int64(h.Seq)+draw(1000), 10)
	b = strconv.AppendInt(append(b, `,"battery":`...), 20+draw(80), 10)
	b = strconv.AppendInt(append(b, `,"rssi":`...), -40-draw(50), 10)
	b = strconv.AppendInt(append(b, `,"temp":`...), 15+draw(20), 10)
	b = strconv.AppendInt(append(b, '.'), draw(10), 10)
	b = strconv.AppendInt(append(b, `,"heap":`...), 100_000+draw(60_000), 10)
	b = append(append(append(b, `,"mode":"`...), modes[draw(uint64(len(modes)))]...), `"}`...)
	h.payload = b
	h.Seq++
	return Message{Topic: h.Topic, Payload: b, QoS: qos}
}

// HeartbeatSeq returns the number of a payload that Heartbeats made.
func HeartbeatSeq(payload []byte) (seq int, ok bool) {
	rest, ok := bytes.CutPrefix(payload, []byte(seqPrefix))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	seq, err := strconv.Atoi(string(digits))
	return seq, ok && err == nil
}
