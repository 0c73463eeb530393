package buffer

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// breakDisk returns once a commit has failed.
func (b *box) breakDisk() {
	b.t.Helper()
	b.failSyncs(syscall.EIO)
	b.edit(func(c *Change) { c.Put(Meta, "broken", nil) })
	if b.sync() == nil || !b.Failing() {
		b.t.Fatal("the commit did not fail")
	}
}

func TestUpstreamTakesCustodyWhileTheDiskFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		reader := b.NewReader(Normal)
		b.breakDisk()
		send := func() Receipt {
			b.send(1, 1)
			return b.change.Receipt()
		}
		want := func(r Receipt, delivered bool, wantErr error) {
			t.Helper()
			if got, err := b.Delivered(r); got != delivered || !errors.Is(err, wantErr) {
				t.Errorf("%v: delivered is %v, with %v", r, got, err)
			}
		}
		refused, taken, late := send(), send(), send()
		want(taken, false, nil)
		records := take(t, reader, all)
		must(t, b.SetAside("q", records[0], "refused"))
		b.Ack(Normal, records[1].Position)
		<-b.Acked()
		want(refused, false, ErrUnavailable)
		want(taken, true, nil)
		want(late, false, nil)

		pass(maxLag)
		want(late, false, ErrUnavailable)
		if err := b.offer(heartbeat(0, 1)); !errors.Is(err, ErrUnavailable) {
			t.Errorf("behind a silent upstream, Submit = %v", err)
		}
		b.drain(Normal)
		cut := send()
		b.Disconnected()
		want(cut, false, ErrUnavailable)

		b.failSyncs(nil)
		must(t, b.Flush())
		want(refused, true, nil) // it is a dead letter on disk
	})
}

func TestRefusedDeviceDoesNotTakeCustodyFromOthersWhileTheDiskFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 4 << 20})
		b.NewReader(Normal)
		b.breakDisk()
		var err error
		for n := 0; err == nil && n < 1000; n++ {
			err = b.offer("camera", &message.Message{Topic: "image", Payload: noise(2000 * (n + 1))[2000*n:], QoS: 1})
			b.refuseAll("image")
		}
		if !errors.Is(err, ErrUnavailable) {
			t.Errorf("the camera got %v", err)
		}
		b.send(1, 1)
		wantRun(t, b.drain(Normal), 0, 1)
	})
}

// refusedBacklog has three times what memory holds set aside from the database, while the disk fails.
func refusedBacklog(t *testing.T) (b *box, want func([]Record)) {
	const count, size = 200, 4000
	b, pixels := runBox(t, Options{MaxSize: 4 << 20}), noise(count*size)
	for n := range count {
		must(t, b.offer("camera", &message.Message{Topic: "image", Payload: pixels[n*size:][:size], QoS: 1}))
		b.send(1, 1)
	}
	b.restart()
	b.breakDisk()
	var refused []ID
	for _, r := range take(t, b.NewReader(Normal), all) {
		if r.Topic == "image" {
			must(t, b.SetAside("image", r, "too large"))
			refused = append(refused, r.ID)
		}
		b.Ack(Normal, r.Position)
	}
	if held := b.memory.tables.Unwritten; held > 2*b.memory.quota.Memory {
		t.Errorf("memory holds %d bytes", held)
	}
	return b, func(records []Record) {
		t.Helper()
		if len(records) != count {
			t.Fatalf("%d dead letters; want %d", len(records), count)
		}
		for n, r := range records {
			if r.ID != refused[n] || string(r.Payload) != string(pixels[n*size:][:size]) {
				t.Fatalf("dead letter %d is %v, with %d bytes", n, r.ID, len(r.Payload))
			}
		}
	}
}

func TestRefusedBacklogDoesNotStopItsLaneWhileTheDiskFails(t *testing.T) {
	for name, then := range map[string]func(*box){
		"running": func(*box) {},
		"crashed": func(b *box) {
			b.stop() // which commits the references and the cursor, and makes no copy
			b.stop = nil
			b.crashAndRun()
		},
		"rebuilt": func(b *box) {
			b.committer.mu.Lock()
			defer b.committer.mu.Unlock()
			must(b.t, b.committer.recover(errors.New("damage")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				b, want := refusedBacklog(t)
				want(b.readAside("image"))
				b.failSyncs(nil)
				then(b)
				pass(2 * time.Minute)
				if stats := b.Stats(); b.memory.lanes[Normal].Bytes != 0 || stats.Dropped != 0 {
					t.Errorf("the log still takes %d bytes: %+v", b.memory.lanes[Normal].Bytes, stats)
				}
				b.crashAndRun()
				want(b.readAside("image"))
			})
		})
	}
}

func TestReferredDeadLettersThatTheLogLosesAreCounted(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, _ := refusedBacklog(t)
		before := b.Stats().DeadLetters
		b.failSyncs(nil)
		must(t, os.Remove(b.file("buffer.db")))
		pass(2 * time.Minute)
		if stats := b.Stats(); stats.Dropped == 0 || stats.Dropped+int64(len(b.readAside("image"))) != before {
			t.Errorf("of %d: %+v", before, stats)
		}
	})
}
