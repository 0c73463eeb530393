package buffer

import (
	"syscall"
	"testing"
	"time"
)

// awaited submits a heartbeat at QoS 1 as the broker does for a device that is in no hurry.
func (b *box) awaited(more func(*Change)) *Commit {
	b.t.Helper()
	var c Change
	device, m := heartbeat(b.sent, 1)
	c.Append(Normal, Sender{Device: device}, b.clock.Now(), m)
	if more != nil {
		more(&c)
	}
	commit, err := b.Submit(&c)
	must(b.t, err)
	b.Await()
	b.sent++
	return commit
}

func finished(c *Commit) bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// onlineBox has seen its upstream take a message promptly, and has saved its cursor since.
func onlineBox(t *testing.T) (b *box, commits func() int64) {
	b = runBox(t, Options{})
	b.send(1, 0)
	b.drain(Normal)
	pass(time.Minute)
	before := b.Stats().Commits
	return b, func() int64 { return b.Stats().Commits - before }
}

func TestPromptUpstreamTakesCustodyAndNothingIsWritten(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, commits := onlineBox(t)
		reader := b.NewReader(Normal)
		previous := b.awaited(nil)
		for range 1000 { // one is always in flight
			pass(50 * time.Millisecond)
			next := b.awaited(nil)
			if finished(previous) {
				t.Fatal("it was safe before the upstream had it")
			}
			b.Ack(Normal, take(t, reader, 1)[0].Position)
			if !finished(previous) || previous.Err() != nil || finished(next) {
				t.Fatalf("after the first's acknowledgement: %v, and the second %v", finished(previous), finished(next))
			}
			previous = next
		}
		b.drain(Normal)
		pass(time.Hour)
		if commits() != 0 {
			t.Errorf("%d commits", commits())
		}
	})
}

func TestSilentUpstreamLosesTheRace(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, _ := onlineBox(t)
		for _, want := range []time.Duration{MaxWait, 0} { // the second knows better
			began := time.Now()
			<-b.awaited(nil).Done()
			if took := time.Since(began); took != want {
				t.Errorf("it took %v; want %v", took, want)
			}
		}
		sent := take(t, b.NewReader(Normal), all)
		b.crashAndRun()
		again := b.drain(Normal)
		wantRun(t, again, 1, 3)
		if again[0].ID != sent[0].ID || again[1].ID != sent[1].ID {
			t.Errorf("%+v came back as %+v", sent, again)
		}
	})
}

func TestOccasionalPublishIsSyncedAtOnceWhenTheUplinkIsAway(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, _ := onlineBox(t)
		b.Disconnected()
		for range 100 {
			commit := b.awaited(nil)
			pass(0)
			if !finished(commit) {
				t.Fatal("it waits")
			}
			pass(2 * time.Second)
		}
	})
}

func TestUpstreamHasNoCustodyOfWhatIsAlsoBoundElsewhereOrSetAside(t *testing.T) {
	for name, test := range map[string]struct {
		more   func(*Change)
		refuse bool
	}{
		"retained":  {more: func(c *Change) { c.Put(Retained, "k", []byte("v")) }},
		"set aside": {refuse: true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				b, _ := onlineBox(t)
				b.failSyncs(syscall.EIO)
				first, second := b.awaited(test.more), b.awaited(nil)
				if test.refuse {
					b.refuseAll("q")
				}
				b.drain(Normal)
				<-second.Done()
				if first.Err() == nil || second.Err() == nil {
					t.Errorf("with no disk, they finished with %v and %v", first.Err(), second.Err())
				}
			})
		})
	}
}

func TestTrickleSharesSmallCommits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		before := b.Stats()
		const count, period = 3000, 100 * time.Millisecond
		var waiting []*Commit
		for range count {
			waiting = append(waiting, b.awaited(nil))
			pass(period)
			if n := len(waiting) - 1 - int(MaxWait/period); n >= 0 && !finished(waiting[n]) {
				t.Fatalf("message %d has waited for more than %v", n, MaxWait)
			}
		}
		stats := b.Stats()
		if commits, each := stats.Commits-before.Commits, (stats.BytesWritten-before.BytesWritten)/count; commits > count/8 || each > 1000 {
			t.Errorf("%d commits, and %d bytes for each message", commits, each)
		}
		<-waiting[count-1].Done()
		b.crashAndRun()
		wantRun(t, b.drain(Normal), 0, count)
	})
}

func TestEstimateOfWearDoesNotMakeADayOfAFewWrites(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		pass(2 * startUp)
		before := b.Stats().BytesWritten
		for minute := range 120 {
			if minute%30 == 0 {
				b.store(1, 1, 1)
			}
			if estimate := b.Stats().BytesWrittenPerDay; minute < 10 && estimate != 0 {
				t.Fatalf("%d bytes a day after %d minutes", estimate, minute)
			}
			pass(time.Minute)
		}
		stats := b.Stats()
		if want := (stats.BytesWritten - before) * 12; stats.BytesWrittenPerDay < want/2 || stats.BytesWrittenPerDay > want*2 {
			t.Errorf("%d bytes a day; want about %d", stats.BytesWrittenPerDay, want)
		}
	})
}

func TestEstimateOfWearLeavesStartUpOut(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(1000, 100, 1)
		for range 60 {
			if estimate := b.Stats().BytesWrittenPerDay; estimate != 0 {
				t.Fatalf("%d bytes a day", estimate)
			}
			pass(time.Second)
		}
		before := b.Stats().BytesWritten
		for range 600 {
			b.store(1, 1, 1)
			pass(time.Second)
		}
		stats := b.Stats()
		if want := (stats.BytesWritten - before) * 144; stats.BytesWrittenPerDay < want*8/10 || stats.BytesWrittenPerDay > want*12/10 {
			t.Errorf("%d bytes a day; want about %d", stats.BytesWrittenPerDay, want)
		}
	})
}
