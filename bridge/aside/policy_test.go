package aside

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
)

type stored struct {
	Message
	number int
	at     buffer.Position
}

// world runs a policy against a broker's rule, in simulated time.
type world struct {
	*Policy
	now     time.Time
	refuses func(Message, int) *Refusal
	queued  map[string][]stored
	last    buffer.Position

	sent, tries, closes int
	arrived             map[string][]int // by topic
	late                map[int]bool     // arrived from a queue of overtaken messages
}

func newWorld(refuses func(m Message, number int) *Refusal) *world {
	return &world{
		Policy: New(Timing{Retry: 2 * time.Second, ClosingRetry: 20 * time.Second}), now: time.Unix(1e9, 0),
		refuses: refuses, queued: map[string][]stored{}, arrived: map[string][]int{}, late: map[int]bool{},
	}
}

func (w *world) try(m stored) *Refusal {
	w.tries++
	refusal := w.refuses(m.Message, m.number)
	if refusal == nil {
		w.arrived[m.Topic] = append(w.arrived[m.Topic], m.number)
	} else if refusal.Closes {
		w.closes++
	}
	return refusal
}

// insist sends a message until it is accepted or has had its tries.
func (w *world) insist(m stored) *Refusal {
	for failures := 1; ; failures++ {
		refusal := w.try(m)
		if refusal == nil {
			w.Accepted(m.Message)
		}
		if refusal == nil || failures >= w.Tries(m.Message, *refusal) {
			return refusal
		}
	}
}

func (w *world) setAside(m stored, refusal *Refusal, overtaken bool) {
	name := w.QueueFor(m.Message, overtaken)
	w.last++
	m.at, w.late[m.number] = w.last, IsOvertaken(name)
	w.queued[name] = append(w.queued[name], m)
	w.Added(name, m.Message, refusal, w.now)
}

func (w *world) publish(m Message) {
	w.sent++
	record := stored{Message: m, number: w.sent}
	if w.Admit(m) == Divert {
		w.setAside(record, nil, false)
	} else if refusal := w.insist(record); refusal != nil {
		w.setAside(record, refusal, false)
	}
	w.wait(0)
}

func (w *world) wait(d time.Duration) {
	for end := w.now.Add(d); ; {
		w.Start(w.now)
		if step, ok := w.Step(); ok {
			w.take(step)
		} else if next, ok := w.Next(); ok && !next.After(end) {
			w.now = next
		} else {
			w.now = end
			return
		}
	}
}

func (w *world) take(step Step) {
	queue := w.queued[step.Queue]
	remove := func(i int) { w.queued[step.Queue] = slices.Delete(w.queued[step.Queue], i, i+1) }
	i := 0
	if step.Kind == TryLater {
		i, _ = slices.BinarySearchFunc(queue, step.Position+1, func(m stored, at buffer.Position) int { return cmp.Compare(m.at, at) })
	}
	switch {
	case i == len(queue):
		w.Exhausted(w.now)
	case step.Kind == Overtake && queue[0].at < step.Position:
		w.setAside(queue[0], &step.Refusal, true)
		remove(0)
	case step.Kind == Overtake:
		if step.Delivered {
			remove(0)
		}
		w.Moved(w.now)
	case step.Kind == TryLater && w.SeemsTooLarge(queue[i].Message):
		w.Skipped(queue[i].at, w.now)
	case step.Kind == Release:
		if refusal := w.insist(queue[0]); refusal != nil {
			w.Stopped(queue[0].Message, queue[0].at, *refusal, w.now)
		} else {
			remove(0)
		}
	case w.Answered(queue[i].Message, queue[i].at, w.try(queue[i]), w.now):
		remove(i)
	}
}

func (w *world) waiting() (n int) {
	for _, queue := range w.queued {
		n += len(queue)
	}
	return n
}

func TestADeviceThatKeepsSendingWhatIsRefusedCostsEverFewerConnections(t *testing.T) {
	for name, bad := range map[string]func(n int) Message{
		"one topic":       func(int) Message { return Message{Topic: "bad"} },
		"twenty topics":   func(n int) Message { return Message{Topic: fmt.Sprint("bad", n%20)} },
		"ever new topics": func(n int) Message { return Message{Topic: fmt.Sprint("bad", n)} },
		"large":           func(n int) Message { return Message{Topic: fmt.Sprint(n), Size: 150_000 + n*7919%100_000} },
		"large heartbeat": func(int) Message { return Message{Topic: "beat", Size: 200_000} },
		"by its content":  func(int) Message { return Message{Topic: "mixed", Size: 13} },
	} {
		w := newWorld(func(m Message, _ int) *Refusal {
			if strings.HasPrefix(m.Topic, "bad") || m.Size > 128<<10 || m.Size == 13 {
				return &Refusal{Closes: true}
			}
			return nil
		})
		var firstMinute int
		for n := range 7200 {
			w.publish(Message{Topic: "beat", Device: "d", Size: 100})
			w.publish(Message{Topic: "mixed", Device: "d", Size: 100})
			m := bad(n)
			m.Device = "d"
			w.publish(m)
			w.wait(time.Second)
			if n == 60 {
				firstMinute = w.closes
			}
		}
		t.Logf("%s: %d closes in the first minute, %d in two hours", name, firstMinute, w.closes)
		if firstMinute > 35 || w.closes > 120 || len(w.arrived["beat"]) != 7200 || len(w.queues) > maxDeviceQueues+1 {
			t.Errorf("%s: %d heartbeats arrived, and there are %d queues", name, len(w.arrived["beat"]), len(w.queues))
		}
	}
}

func TestRoundsGrowApartAndEndWithTheFault(t *testing.T) {
	denied := true
	w := newWorld(func(Message, int) *Refusal {
		if denied {
			return &Refusal{}
		}
		return nil
	})
	w.publish(Message{Topic: "a", Device: "d"})
	w.wait(time.Minute)
	early := w.tries
	w.wait(24 * time.Hour)
	if early < 6 || early > 12 || w.tries > 220 {
		t.Errorf("%d tries in a minute, and %d in a day", early, w.tries)
	}
	denied = false
	w.wait(maxWait)
	if w.waiting() > 0 || w.Held(false) > 0 || len(w.devices) > 0 {
		t.Errorf("%d wait, in %d queues", w.waiting(), len(w.queues))
	}
}

// Each seed is a mix of refused topics, sizes and single messages, which come and go.
func TestEverythingArrivesOnceTheBrokerTakesItAndOnlyTheOvertakenOutOfOrder(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		denied, limit, poison, closes := map[string]bool{}, math.MaxInt, 1<<30, seed%2 == 0
		w := newWorld(func(m Message, number int) *Refusal {
			if m.Size > limit || denied[m.Topic] || number%poison == 0 {
				return &Refusal{Closes: closes, Content: !closes && m.Size > limit}
			}
			return nil
		})
		onlyTopics := seed%4 >= 2
		for range 400 {
			name := fmt.Sprint(random.IntN(6))
			switch luck := random.IntN(40); {
			case luck == 0:
				denied[name] = !denied[name]
			case onlyTopics:
				w.publish(Message{Topic: name, Device: name[:1], Size: 100})
			case luck == 1:
				limit, poison = []int{5000, math.MaxInt}[random.IntN(2)], 5+random.IntN(50)
			default:
				w.publish(Message{Topic: name, Device: fmt.Sprint(name[0] % 2), Size: []int{100, 100, 100, 9000}[random.IntN(4)]})
			}
			w.wait(time.Duration(random.IntN(5000)) * time.Millisecond)
		}
		denied, limit, poison = nil, math.MaxInt, 1<<30
		w.wait(2 * maxWait)
		arrived := 0
		for name, numbers := range w.arrived {
			arrived += len(slices.Compact(slices.Sorted(slices.Values(numbers))))
			inTurn := slices.DeleteFunc(slices.Clone(numbers), func(number int) bool { return w.late[number] && !onlyTopics })
			if !slices.IsSorted(inTurn) {
				t.Fatalf("seed %d: topic %s arrived as %v", seed, name, inTurn)
			}
		}
		if arrived != w.sent || w.waiting() > 0 || len(w.queues) > 0 {
			t.Fatalf("seed %d: %d of %d arrived, and %d wait in %d queues", seed, arrived, w.sent, w.waiting(), len(w.queues))
		}
	}
}

// A script that runs mosquitto_pub is another device each time.
func TestSizeThatWasRefusedCountsForItsTopicWhoeverSendsIt(t *testing.T) {
	p := New(Timing{Retry: time.Second, ClosingRetry: time.Second})
	p.Added("cam", Message{Topic: "cam", Device: "auto-1", Size: 200_000}, &Refusal{Closes: true}, time.Now())
	if !p.SeemsTooLarge(Message{Topic: "cam", Device: "auto-2", Size: 190_000}) || p.SeemsTooLarge(Message{Topic: "cam", Device: "auto-2", Size: 100}) {
		t.Error("only the large one should be passed over")
	}
}
