package buffer

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestQoS0ThatTheUpstreamTakesNeverTouchesTheDisk(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		before, reader := b.Stats().Commits, b.NewReader(Normal)
		var inFlight []Record
		for range 100 * 120 { // two minutes at 100 a second, with a round trip of one second
			b.send(1, 0)
			if inFlight = append(inFlight, take(t, reader, all)...); len(inFlight) > 100 {
				b.Ack(Normal, inFlight[0].Position)
				inFlight = inFlight[1:]
			}
			time.Sleep(10 * time.Millisecond)
		}
		b.drain(Normal)
		pass(time.Hour)
		if commits := b.Stats().Commits - before; commits != 0 {
			t.Errorf("%d commits", commits)
		}
	})
}

func TestUnhurriedWritesAreOnDiskWithinTwoSeconds(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.send(1, 0)
		pass(time.Second)
		b.drain(Normal) // the first deadline is now void, and the next must still be kept
		b.send(1, 0)
		pass(1900 * time.Millisecond)
		b.crashAndRun()
		wantRun(t, b.drain(Normal), 1, 2)

		b.edit(func(c *Change) { c.Put(Meta, "k", []byte("v")) })
		pass(1900 * time.Millisecond)
		b.crashAndRun()
		if got := b.table(Meta)["k"]; got != "v" {
			t.Errorf("k = %q", got)
		}
	})
}

func TestIdleStoreHasNoTimerAndWritesNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(5000, 100, 1)
		b.drain(Normal)
		pass(10 * time.Second)
		before := b.Stats().Commits
		if b.memory.timer.Stop() {
			t.Error("a timer is set")
		}
		pass(day)
		if commits := b.Stats().Commits - before; commits != 0 {
			t.Errorf("%d commits", commits)
		}
		b.crashAndRun()
		b.wantWaiting(0)
	})
}

func TestCursorIsSeldomWrittenOnItsOwn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		before := b.Stats().Commits
		for range 60 {
			b.store(1, 1, 1)
			b.drain(Normal)
			pass(10 * time.Second)
		}
		if extra := b.Stats().Commits - before - 60; extra > 11 {
			t.Errorf("%d extra commits in ten minutes", extra)
		}
	})
}

func TestAckDelayGathersCommits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{AckDelay: 100 * time.Millisecond})
		before := b.Stats().Commits
		for range 1000 {
			b.send(1, 1)
			b.Hurry()
			pass(time.Millisecond)
		}
		if commits := b.Stats().Commits - before; commits != 10 {
			t.Errorf("%d commits in a second; want 10", commits)
		}
	})
}

func TestHungDiskHoldsUpNeitherSubmitNorReaders(t *testing.T) {
	bubble(t, func(t *testing.T) {
		hang := false
		b := runBox(t, Options{BeforeSync: func() error {
			if hang {
				time.Sleep(time.Minute)
			}
			return nil
		}})
		b.store(1000, 500, 1)
		hang = true
		b.send(1, 1)
		b.Hurry()
		pass(time.Millisecond)

		var c Change
		device, m := heartbeat(0, 1)
		c.Append(Normal, Sender{Device: device}, b.clock.Now(), m)
		commit, err := b.Submit(&c)
		for ; err == nil; commit, err = b.Submit(&c) {
		}
		if !errors.Is(err, ErrBusy) || b.Stats().Bytes > 5<<20 {
			t.Fatalf("Submit = %v with %d bytes", err, b.Stats().Bytes)
		}
		wantRun(t, take(t, b.NewReader(Normal), 1001), 0, 1001)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if b.Ping(ctx) == nil {
			t.Error("Ping passed")
		}
		<-commit.Done()
		must(t, b.Ping(t.Context()))
		_, err = b.Submit(&c)
		must(t, errors.Join(commit.Err(), err))
	})
}

func TestDevicesThatWaitInTurnShareCommits(t *testing.T) {
	t.Parallel()
	for _, devices := range []int{1, 100} {
		synctest.Test(t, func(t *testing.T) {
			b := runBox(t, Options{BeforeSync: func() error { time.Sleep(100 * time.Microsecond); return nil }})
			pass(time.Second) // for the commit with which a store starts
			before, began, load := b.Stats().Commits, time.Now(), newLoad(1)
			var fleet sync.WaitGroup
			for device := range devices {
				fleet.Go(func() {
					var c Change
					for range 100 {
						time.Sleep(time.Duration(device+1) * 10 * time.Microsecond)
						commit := load.submit(b, &c, 1)
						b.Hurry()
						<-commit.Done()
					}
				})
			}
			fleet.Wait()
			// With no waiting at all, but for one sync that empties the tail. That fills sooner without direct I/O.
			const alone = (100*110 + 100) * time.Microsecond
			if commits, took := b.Stats().Commits-before, time.Since(began); commits > 400 || devices == 1 && took > alone {
				t.Errorf("%d devices: %d commits in %v", devices, commits, took)
			}
		})
	}
}
