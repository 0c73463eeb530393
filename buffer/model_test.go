package buffer

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/lane"
)

var modelSeeds = flag.Uint64("seeds", 12, "how many random histories to try")

// model is what a Store must hold after a random mix of everything.
type model struct {
	*box
	random *rand.Rand
	reader *Reader
	read   []Record // by reader, and not yet acknowledged

	safe       []int // QoS 1 that was acknowledged to its device, and not yet by the upstream
	unsafe     []int
	awaited    []awaited       // by devices that are in no hurry
	receipts   map[int]Receipt // of unsafe
	ids        map[ID]int
	keys, disk map[string]string
}

// awaited is the messages that a Commit will make safe.
type awaited struct {
	commit  *Commit
	numbers []int
}

// await leaves the race to run, and the next steps to decide it.
func (m *model) await() {
	commit, err := m.Submit(&Change{})
	must(m.t, err)
	m.Await()
	m.awaited = append(m.awaited, awaited{commit, slices.Clone(m.unsafe)})
}

// release acknowledges to their devices the messages whose Commits are done.
func (m *model) release() {
	for ; len(m.awaited) > 0 && finished(m.awaited[0].commit); m.awaited = m.awaited[1:] {
		if a := m.awaited[0]; a.commit.Err() == nil {
			m.unsafe = slices.DeleteFunc(m.unsafe, func(n int) bool {
				_, covered := slices.BinarySearch(a.numbers, n)
				if covered {
					m.safe = append(m.safe, n)
				}
				return covered
			})
		}
	}
	m.unsafe = slices.DeleteFunc(m.unsafe, func(n int) bool {
		delivered, _ := m.Delivered(m.receipts[n])
		if delivered {
			m.safe = append(m.safe, n)
		}
		return delivered
	})
}

// refuse sets the next few records aside.
func (m *model) refuse() {
	for range min(len(m.read), []int{1, 300}[m.random.IntN(2)]) {
		if err := m.SetAside("q", m.read[0], "refused"); err != nil {
			return
		}
		m.Ack(Normal, m.read[0].Position)
		m.read = m.read[1:]
	}
}

func (m *model) step() {
	m.release()
	switch op := m.random.IntN(125) - 25; {
	case op < -20 && len(m.read) > 0:
		m.refuse()
	case op < 0:
		m.await()
	case op < 35:
		m.publish()
	case op < 50:
		if m.sync() == nil {
			m.safe, m.unsafe, m.disk = append(m.safe, m.unsafe...), nil, maps.Clone(m.keys)
		}
	case op < 60:
		m.editKey()
	case op < 65: // as an upstream that keeps up
		if m.read = append(m.read, m.check(take(m.t, m.reader, all))...); len(m.read) > 0 {
			m.acknowledge(len(m.read))
		}
	case op < 70:
		m.read = append(m.read, m.check(take(m.t, m.reader, m.random.IntN(600)))...)
	case op < 78 && len(m.read) > 0:
		m.acknowledge(1 + m.random.IntN(len(m.read)))
	case op < 81:
		m.reader, m.read = m.NewReader(Normal), nil
	case op < 83:
		m.failSyncs(syscall.EIO)
	case op < 90:
		m.failSyncs(nil)
	case op < 96:
		pass(time.Duration(m.random.IntN(3000)) * time.Millisecond)
	default:
		m.failSyncs(nil)
		m.crashAndRun()
		m.reader, m.read, m.unsafe, m.awaited = m.NewReader(Normal), nil, nil, nil
		m.keys = m.table(Meta)
		for key, value := range m.disk {
			if m.keys[key] != value {
				m.t.Fatalf("after a crash %s = %q; want %q", key, m.keys[key], value)
			}
		}
	}
}

func (m *model) publish() {
	for range 1 + m.random.IntN([]int{3, 20, 700}[m.random.IntN(3)]) {
		qos := byte(m.random.IntN(5) / 4)
		device, beat := heartbeat(m.sent, qos)
		if m.random.IntN(500) == 0 {
			beat.Payload = append(beat.Payload, noise(m.random.IntN(lane.SegmentSize*5/4))...)
		}
		err := m.offer(device, beat)
		if err == nil && qos == 1 {
			m.unsafe, m.receipts[m.sent] = append(m.unsafe, m.sent), m.change.Receipt()
		} else if err != nil && !errors.Is(err, ErrFull) && !errors.Is(err, ErrUnavailable) {
			m.t.Fatal(err)
		}
		m.sent++
	}
}

func (m *model) editKey() {
	key, value := fmt.Sprint(m.random.IntN(4)), fmt.Sprint(m.sent)
	delete(m.disk, key) // either value may survive a crash
	m.edit(func(c *Change) {
		if _, set := m.keys[key]; !set {
			c.PutNew(Meta, key, []byte(value))
		} else if m.random.IntN(2) == 0 {
			c.Put(Meta, key, []byte(value))
		} else {
			c.Delete(Meta, key)
			delete(m.keys, key)
			return
		}
		m.keys[key] = value
	})
}

func (m *model) check(records []Record) []Record {
	for _, r := range records {
		n := numberOf(m.t, r)
		if before, ok := m.ids[r.ID]; ok && before != n {
			m.t.Fatalf("%v names %d and %d", r.ID, before, n)
		}
		m.ids[r.ID] = n
	}
	return records
}

func (m *model) acknowledge(count int) {
	got := numbers(m.t, m.read[:count])
	if !slices.IsSorted(got) {
		m.t.Fatalf("out of order: %v", got)
	}
	m.Ack(Normal, m.read[count-1].Position)
	m.read = m.read[count:]
	m.delivered(got)
}

func (m *model) delivered(got []int) {
	delivered := func(n int) bool { _, found := slices.BinarySearch(got, n); return found }
	m.safe, m.unsafe = slices.DeleteFunc(m.safe, delivered), slices.DeleteFunc(m.unsafe, delivered)
}

func TestRandomUseLosesNothingAndCountsExactly(t *testing.T) {
	seeds := *modelSeeds
	if testing.Short() {
		seeds = 2
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				size := []int64{MinSize, DefaultMaxSize, 2 << 20}[seed%3] // commits come by crowding in one, and by time in another
				m := &model{box: runBox(t, Options{MaxSize: size}), random: rand.New(rand.NewPCG(seed, 0)), receipts: map[int]Receipt{}, ids: map[ID]int{}, keys: map[string]string{}}
				m.reader = m.NewReader(Normal)
				for range 300 {
					m.step()
				}
				m.failSyncs(nil)
				must(t, m.Flush())
				pass(time.Minute)
				m.read = m.check(take(t, m.NewReader(Normal), all))
				if m.wantWaiting(len(m.read)); len(m.read) > 0 {
					m.acknowledge(len(m.read))
				}
				aside := m.check(m.readAside("q"))
				m.delivered(slices.Sorted(slices.Values(numbers(t, aside))))
				m.RemoveAside("q", 0, all)
				if len(m.safe)+len(m.unsafe) > 0 || !maps.Equal(m.table(Meta), m.keys) || len(m.events("buffer_damaged")) > 0 {
					t.Errorf("lost %v and %v; keys %v, want %v; %v", m.safe, m.unsafe, m.table(Meta), m.keys, m.events("buffer_damaged"))
				}
				m.drain(Priority)
				must(t, m.Flush())
				synctest.Wait()
				if m.memory.lanes.unwritten() != 0 || m.memory.tables.Unwritten != 0 || m.memory.logBytes() != 0 {
					t.Errorf("left over: %d, %d and %d bytes", m.memory.lanes.unwritten(), m.memory.tables.Unwritten, m.memory.logBytes())
				}
			})
		})
	}
}

func TestBacklogDrainsUnderLiveLoadWhileItIsThinned(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: MinSize})
	const count = 30_000
	b.send(5000, 0)
	var sender sync.WaitGroup
	sender.Go(func() {
		for n := 5000; n < count; n++ {
			if err := b.offer(heartbeat(n, byte(n%20/19))); err != nil {
				t.Error(err)
			}
		}
	})
	previous, qos1 := -1, 0
	for reader := b.NewReader(Normal); previous < count-1; {
		records := take(t, reader, 50)
		for _, r := range records {
			n := numberOf(t, r)
			if n <= previous {
				t.Fatalf("%d after %d", n, previous)
			}
			previous, qos1 = n, qos1+int(r.QoS)
			b.Ack(Normal, r.Position)
		}
		if len(records) == 0 {
			<-b.Appended()
		}
	}
	sender.Wait()
	must(t, b.Flush())
	if b.wantWaiting(0); qos1 != (count-5000)/20 || b.warns("buffer_damaged") {
		t.Errorf("%d at QoS 1, with %v", qos1, b.Warnings())
	}
}
