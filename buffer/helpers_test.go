package buffer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)

// box is a Store in a directory of its own, which a test can stop and crash.
type box struct {
	*Store
	t       testing.TB
	options Options
	time    *clocktest.Source
	stop    func()
	sent    int
	change  Change

	mu      sync.Mutex
	reports []report.Report
	syncErr error
}

// openBox opens a Store that is not running. The time is noon, in boot 1.
func openBox(t testing.TB, options Options) *box {
	t.Helper()
	b := &box{t: t, options: options, time: clocktest.Boot(1, noon)}
	if b.options.Dir == "" {
		b.options.Dir = t.TempDir()
	}
	b.options.Gateway = "gw"
	b.options.OnReport = func(r report.Report, _ string) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reports = append(b.reports, r)
	}
	if options.BeforeSync == nil {
		b.options.BeforeSync = func() error {
			b.mu.Lock()
			defer b.mu.Unlock()
			return b.syncErr
		}
	}
	b.open()
	t.Cleanup(func() { _ = b.close() })
	return b
}

func runBox(t testing.TB, options Options) *box {
	t.Helper()
	b := openBox(t, options)
	b.run()
	return b
}

func (b *box) open() {
	b.t.Helper()
	b.options.Clock = clock.New(b.time)
	store, err := Open(b.options)
	must(b.t, err)
	b.Store = store
}

// run returns once Run has made its first commit, and has counted a full backlog.
func (b *box) run() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- b.Run(ctx) }()
	b.stop = func() { cancel(); <-done }
	for counting := true; counting; {
		must(b.t, b.Ping(ctx))
		b.memory.locked(func() { counting = b.memory.catchUp.added != nil && b.memory.failure == nil })
	}
}

func (b *box) close() error {
	if b.stop != nil {
		b.stop()
		b.stop = nil
	}
	return b.Close()
}

func (b *box) restart() {
	b.t.Helper()
	must(b.t, b.close())
	b.open()
	b.run()
}

// crash leaves the files as kill -9 would, in a new directory, and the box closed.
func (b *box) crash() {
	b.t.Helper()
	dir := b.t.TempDir()
	b.committer.mu.Lock()
	err := os.CopyFS(dir, os.DirFS(b.options.Dir))
	b.committer.mu.Unlock()
	must(b.t, err)
	_ = b.close()
	b.options.Dir = dir
}

func (b *box) crashAndRun() {
	b.t.Helper()
	b.crash()
	b.open()
	b.run()
}

func (b *box) failSyncs(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.syncErr = err
}

func (b *box) file(name string) string { return filepath.Join(b.options.Dir, name) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// heartbeat is the nth of a fleet of 100: about 100 bytes of JSON whose values vary.
func heartbeat(n int, qos byte) (device string, m *message.Message) {
	random := rand.New(rand.NewPCG(uint64(n), 1))
	device = fmt.Sprintf("phone-%03d", random.IntN(100))
	payload := fmt.Appendf(nil, `{"n":%d,"ts":%d,"battery":%d,"rssi":%d,"temp":%.2f,"uptime":%d,"status":"ok"}`,
		n, 1803902400000+int64(n)*10+random.Int64N(10), random.IntN(101), -30-random.IntN(60), 15+random.Float64()*20, random.IntN(1e7))
	return device, &message.Message{Topic: "gate/" + device + "/heartbeat", Payload: payload, QoS: qos}
}

// numberOf returns a heartbeat's n.
func numberOf(t testing.TB, r Record) int {
	t.Helper()
	text, _, _ := strings.Cut(strings.TrimPrefix(string(r.Payload), `{"n":`), ",")
	n, err := strconv.Atoi(text)
	must(t, err)
	return n
}

// offer submits one message, and waits while the Store is busy.
func (b *box) offer(device string, m *message.Message) error {
	return b.offerFrom(Sender{Device: device}, m)
}

func (b *box) offerFrom(from Sender, m *message.Message) error {
	b.change.Reset()
	b.change.Append(Normal, from, b.clock.Now(), m)
	for {
		commit, err := b.Submit(&b.change)
		if !errors.Is(err, ErrBusy) {
			return err
		}
		if b.stop == nil {
			_ = b.Flush()
		}
		<-commit.Done()
	}
}

// send submits the next count heartbeats.
func (b *box) send(count int, qos byte) {
	b.t.Helper()
	for range count {
		if err := b.offer(heartbeat(b.sent, qos)); err != nil {
			b.t.Fatalf("message %d: %v", b.sent, err)
		}
		b.sent++
	}
}

// sync does what the broker does before it acknowledges.
func (b *box) sync() error {
	commit, err := b.Submit(&Change{})
	must(b.t, err)
	b.Hurry()
	if b.stop == nil {
		_ = b.Flush()
	}
	<-commit.Done()
	return commit.Err()
}

// store sends heartbeats in commits of the given size.
func (b *box) store(count, perCommit int, qos byte) {
	b.t.Helper()
	for ; count > 0; count -= perCommit {
		b.send(min(count, perCommit), qos)
		must(b.t, b.sync())
	}
}

func (b *box) edit(f func(*Change)) {
	b.t.Helper()
	var c Change
	f(&c)
	_, err := b.Submit(&c)
	must(b.t, err)
}

func (b *box) table(t Table) map[string]string {
	b.t.Helper()
	pairs := map[string]string{}
	must(b.t, b.Scan(t, func(key string, value []byte) error {
		pairs[key] = string(value)
		return nil
	}))
	return pairs
}

// take reads up to limit records.
func take(t testing.TB, r *Reader, limit int) (records []Record) {
	t.Helper()
	for chunk := make([]Record, 100); len(records) < limit; {
		n, err := r.Next(chunk[:min(len(chunk), limit-len(records))])
		must(t, err)
		if n == 0 {
			break
		}
		records = append(records, chunk[:n]...)
	}
	return records
}

const all = 1 << 30

// drain reads and acknowledges a whole lane.
func (b *box) drain(lane Lane) []Record {
	b.t.Helper()
	records := take(b.t, b.NewReader(lane), all)
	if len(records) > 0 {
		b.Ack(lane, records[len(records)-1].Position)
	}
	return records
}

func numbers(t testing.TB, records []Record) (ns []int) {
	t.Helper()
	for _, r := range records {
		ns = append(ns, numberOf(t, r))
	}
	return ns
}

// wantRun checks that records are exactly the heartbeats in [from, to).
func wantRun(t testing.TB, records []Record, from, to int) {
	t.Helper()
	for i, n := range numbers(t, records) {
		if n != from+i {
			t.Fatalf("record %d is heartbeat %d; want %d", i, n, from+i)
		}
	}
	if len(records) != to-from {
		t.Fatalf("got %d records; want %d", len(records), to-from)
	}
}

func (b *box) wantWaiting(want int) {
	b.t.Helper()
	if got := b.Stats().Waiting[Normal]; got != int64(want) {
		b.t.Fatalf("%d messages wait; want %d", got, want)
	}
}

func (b *box) warns(code string) bool {
	return slices.ContainsFunc(b.Warnings(), func(w report.Warning) bool { return w.Code == code })
}

// events returns those of one type that OnReport has been given.
func (b *box) events(kind report.EventType) (events []report.Event[clock.Stamp]) {
	b.announce()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.reports {
		if r.Event != nil && r.Event.Type == kind {
			events = append(events, *r.Event)
		}
	}
	return events
}

// diskUse is the size of the files whose names begin with prefix.
func (b *box) diskUse(prefix string) (size int64) {
	paths, _ := filepath.Glob(b.file(prefix + "*"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

// fingerprint describes every file of a directory: name, time and content.
func fingerprint(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		info, err := entry.Info()
		must(t, err)
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		files[entry.Name()] = info.ModTime().String() + string(content)
	}
	return files
}

// bubble runs a test in simulated time.
func bubble(t *testing.T, f func(t *testing.T)) {
	t.Parallel()
	synctest.Test(t, f)
}

// pass lets simulated time go by, and the writer finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// noise cannot be compressed.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
