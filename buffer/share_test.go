package buffer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// flood sends images that do not compress, twice the buffer's size in all, and returns how many were taken.
func (b *box) flood(from func(n int) Sender, m func(n int) message.Message) (taken int) {
	b.t.Helper()
	random := rand.NewChaCha8([32]byte{1})
	for n := range 200 {
		image := m(n)
		image.Payload = make([]byte, b.options.MaxSize/100)
		_, _ = random.Read(image.Payload)
		err := b.offerFrom(from(n), &image)
		if err == nil {
			taken++
		} else if !errors.Is(err, ErrFull) {
			b.t.Fatal(err)
		}
	}
	return taken
}

func TestHeavySenderGivesWayAndTheOthersLoseNothing(t *testing.T) {
	camera := func(int) Sender { return Sender{Device: "camera"} }
	image := func(qos byte) func(int) message.Message {
		return func(int) message.Message { return message.Message{Topic: "image", QoS: qos} }
	}
	for name, test := range map[string]struct {
		from    func(int) Sender
		message func(int) message.Message
		others  string // their group
		named   string
	}{
		"QoS 0":            {camera, image(0), "", "camera"},
		"QoS 1":            {camera, image(1), "", "camera"},
		"both":             {camera, func(n int) message.Message { return image(byte(n % 2))(n) }, "", "camera"},
		"retained topics":  {camera, func(n int) message.Message { return message.Message{Topic: fmt.Sprint(n), Retain: true} }, "", "camera"},
		"in their group":   {func(int) Sender { return Sender{Device: "camera", Group: "key apm"} }, image(1), "key apm", "camera"},
		"new names, QoS 1": {func(n int) Sender { return Sender{Device: fmt.Sprint(n), Group: "key apm"} }, image(1), "", "key apm"},
		"new names, QoS 0": {func(n int) Sender { return Sender{Device: fmt.Sprint(n), Group: "key apm"} }, image(0), "", ""},
	} {
		if testing.Short() && name != "both" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				b := runBox(t, Options{MaxSize: 1 << 20})
				others := func(count int, qos byte) {
					for range count {
						device, m := heartbeat(b.sent, qos)
						must(t, b.offerFrom(Sender{Device: device, Group: test.others}, m))
						b.sent++
					}
				}
				others(1000, 0)
				for range 2 {
					b.flood(test.from, test.message)
					others(100, 1)
					others(100, 0)
					must(t, b.sync())
					b.wantWithinQuota()
					if warnings := fmt.Sprint(b.Warnings()); !b.warns("buffer_full") || !strings.Contains(warnings, test.named) {
						t.Errorf("warnings: %s", warnings)
					}
					b.crashAndRun() // which forgets who took what
				}
				if fill := b.Stats().FillPercent; fill < 85 {
					t.Errorf("the buffer is only %d%% full", fill)
				}
				if events := fmt.Sprint(b.events(report.Limited)); !strings.Contains(events, test.named) {
					t.Errorf("events: %s", events)
				}
				wantRun(t, slices.DeleteFunc(b.drain(Normal), func(r Record) bool { return !strings.HasPrefix(r.Device, "phone") }), 0, b.sent)
				pass(2 * time.Second)
				if taken := b.flood(test.from, image(1)); taken < 40 {
					t.Errorf("after the drain, %d were taken", taken)
				}
			})
		})
	}
}

func TestQuietSendersQoS1TakesTheRoomOfHeavyQoS0(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		b.flood(func(int) Sender { return Sender{Device: "camera"} }, func(int) message.Message { return message.Message{Topic: "image"} })
		for ; b.sent < 5000; b.sent++ {
			_, m := heartbeat(b.sent, 1)
			must(t, b.offer("meter", m))
		}
		must(t, b.sync())
		b.wantWithinQuota()
	})
}

// After a start, it takes many commits to count who holds what.
func TestRestartsDoNotGiveAHeavySenderTheQuietOnesRoom(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{MaxSize: 1 << 20})
	random := rand.NewChaCha8([32]byte{})
	send := func(device string, most int) (taken int) {
		for image := make([]byte, 2000); taken < most; taken++ {
			_, _ = random.Read(image)
			err := b.offer(device, &message.Message{Topic: "image", QoS: 1, Payload: image})
			if errors.Is(err, ErrFull) {
				break
			}
			must(t, err)
		}
		must(t, b.sync())
		return taken
	}
	send("early", 100)
	send("camera", all)
	for range 3 {
		must(t, b.close())
		b.open()
		if taken := send("camera", all); taken > 2 {
			t.Fatalf("after a start, the camera added %d images", taken)
		}
	}
	b.send(100, 1)
}
