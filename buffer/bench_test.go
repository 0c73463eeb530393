package buffer

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// procField reads a number from a file of /proc/self.
func procField(b *testing.B, file, name string) int64 {
	content, err := os.ReadFile("/proc/self/" + file)
	must(b, err)
	_, after, _ := bytes.Cut(content, []byte("\n"+name+":"))
	n, err := strconv.ParseInt(string(bytes.Fields(after)[0]), 10, 64)
	must(b, err)
	return n
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// load holds heartbeats that were made beforehand, so that making them is not
// measured. There are too many for a compressor to see one twice.
type load struct {
	devices  [4096]string
	messages [4096]*message.Message
	next     atomic.Int64
}

func newLoad(qos byte) *load {
	l := &load{}
	for i := range l.messages {
		l.devices[i], l.messages[i] = heartbeat(i, qos)
	}
	return l
}

// submit returns the last Commit.
func (l *load) submit(b *box, c *Change, count int) (commit *Commit) {
	at := b.clock.Now()
	for n := int(l.next.Add(int64(count))) - count; count > 0; {
		c.Reset()
		c.Append(Normal, Sender{Device: l.devices[n%len(l.devices)]}, at, l.messages[n%len(l.messages)])
		var err error
		if commit, err = b.Submit(c); errors.Is(err, ErrBusy) {
			<-commit.Done()
			continue
		} else if err != nil {
			b.t.Error(err)
		}
		n, count = n+1, count-1
	}
	return commit
}

// BenchmarkSubmit is the caller's cost alone: an upstream takes everything.
func BenchmarkSubmit(b *testing.B) {
	box, load := runBox(b, Options{}), newLoad(0)
	l := &box.memory.lanes[Normal]
	b.ReportAllocs()
	for n := 0; n < b.N; n += 1000 {
		if n == 0 {
			b.ResetTimer()
		}
		load.submit(box, &box.change, 1000)
		box.memory.locked(func() { *l = lane.New(l.LaneTotals) })
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, size := range []int{1, 10, 50, 1000} {
		b.Run(fmt.Sprint(size, "-messages"), func(b *testing.B) {
			box, load := runBox(b, Options{MaxSize: 4 << 30}), newLoad(1)
			cpu := cpuTime()
			for b.Loop() {
				commit := load.submit(box, &box.change, size)
				box.Hurry()
				<-commit.Done()
			}
			b.ReportMetric(float64((cpuTime()-cpu).Nanoseconds())/float64(b.N*size), "cpu-ns/msg")
		})
	}
}

// BenchmarkWear counts the bytes that the kernel sends to the disk, at 100 QoS 0
// heartbeats a second. Each iteration takes a second: use -benchtime 60x.
func BenchmarkWear(b *testing.B) {
	for _, state := range []string{"offline", "online", "idle"} {
		b.Run(state, func(b *testing.B) {
			box := runBox(b, Options{})
			before, estimate := procField(b, "io", "write_bytes"), box.Stats().BytesWritten
			reader, tick := box.NewReader(Normal), time.Tick(10*time.Millisecond)
			for b.Loop() {
				for range 100 {
					if <-tick; state != "idle" {
						box.send(1, 0)
					}
					if state == "online" {
						box.Ack(Normal, take(b, reader, 1)[0].Position)
					}
				}
			}
			must(b, box.Flush())
			if state == "offline" {
				must(b, box.committer.files.DB.Checkpoint()) // which would come sooner or later
			}
			b.ReportMetric(float64(procField(b, "io", "write_bytes")-before)/float64(100*b.N), "written-B/msg")
			b.ReportMetric(float64(box.Stats().BytesWritten-estimate)/float64(100*b.N), "estimated-B/msg")
		})
	}
}

// BenchmarkDiskUse measures every file of a running Store, WAL and ballast too.
func BenchmarkDiskUse(b *testing.B) {
	for _, perCommit := range []int{1, 160} {
		b.Run(fmt.Sprint(perCommit, "-a-commit"), func(b *testing.B) {
			const count = 100_000
			for b.Loop() {
				box := runBox(b, Options{})
				box.store(count, perCommit, 1)
				b.ReportMetric(float64(box.diskUse("buffer"))/count, "disk-B/msg")
				b.ReportMetric(float64(box.diskUse("buffer.db")-box.diskUse("buffer.db-wal"))/count, "db-B/msg")
				b.ReportMetric(float64(box.Stats().Bytes)/count, "quota-B/msg")
				box.drain(Normal)
				must(b, box.Flush())
				time.Sleep(2 * time.Second)
				b.ReportMetric(float64(box.diskUse("buffer"))/1024, "drained-KiB")
			}
		})
	}
}

// BenchmarkBacklog shows that no cost grows with the backlog. Use -benchtime 1x.
func BenchmarkBacklog(b *testing.B) {
	for _, millions := range []int{1, 10} {
		b.Run(fmt.Sprint(millions, "-million"), func(b *testing.B) {
			count := millions * 1_000_000
			for b.Loop() {
				debug.FreeOSMemory()
				must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // resets the peak
				box, load := runBox(b, Options{MaxSize: 1 << 30}), newLoad(1)
				cpu := cpuTime()
				for range count / 1000 {
					commit := load.submit(box, &box.change, 1000)
					box.Hurry()
					<-commit.Done()
				}
				b.ReportMetric(float64((cpuTime()-cpu).Nanoseconds())/float64(count), "fill-cpu-ns/msg")

				must(b, box.close())
				began := time.Now()
				box.open()
				b.ReportMetric(time.Since(began).Seconds()*1000, "open-ms")
				box.run()
				box.wantWaiting(count)

				cpu = cpuTime()
				reader, records := box.NewReader(Normal), make([]Record, 256)
				for box.Stats().Messages > 0 {
					n, err := reader.Next(records)
					must(b, err)
					box.Ack(Normal, records[n-1].Position)
				}
				b.ReportMetric(float64((cpuTime()-cpu).Nanoseconds())/float64(count), "drain-cpu-ns/msg")
				b.ReportMetric(float64(procField(b, "status", "VmHWM"))/1024, "peak-RSS-MiB")
			}
		})
	}
}

// BenchmarkSlowSync has 100 devices keep 16 messages in flight each, and 20 ms
// added to each commit. scripts/system shows it with every real sync slowed.
func BenchmarkSlowSync(b *testing.B) {
	const devices, window = 100, 16
	box := runBox(b, Options{MaxSize: 4 << 30, BeforeSync: func() error { time.Sleep(20 * time.Millisecond); return nil }})
	load, rounds := newLoad(1), b.N/(devices*window)+1
	b.ResetTimer()
	var fleet sync.WaitGroup
	for range devices {
		fleet.Go(func() {
			var c Change
			for range rounds {
				commit := load.submit(box, &c, window)
				box.Hurry()
				<-commit.Done()
			}
		})
	}
	fleet.Wait()
	b.ReportMetric(float64(rounds*devices*window)/b.Elapsed().Seconds(), "acks/s")
}
