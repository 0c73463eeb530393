package liveness

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
)

func TestExpectedDeviceThatNeverAppearsIsNoticed(t *testing.T) {
	w := newWorld(t, Config{Expected: []string{"absent", "prompt", "tardy"}, ForgetAfter: time.Hour})
	prompt, tardy, absent := w.node("prompt", second).connect(), w.node("tardy", second), w.node("absent", 0)
	w.run(time.Minute)
	tardy.connect()
	w.run(2 * time.Hour)
	w.want("online", prompt)
	w.want("never_seen online", tardy)
	w.restart(second)
	w.run(10 * second)
	w.want("never_seen", absent)

	w.judge.Configure(Config{}, w.now)
	if w.run(second); !slices.Equal(w.forgotten, []string{"absent"}) {
		t.Fatalf("forgotten: %v", w.forgotten)
	}
}

func TestConfiguredPeriodNeedsNoLearning(t *testing.T) {
	w := newWorld(t, Config{Periods: []Period{{Devices: []string{"plc-*"}, Every: 2 * second}}, Ignore: []string{"test-*"}})
	plc, ignored := w.node("plc-1", time.Hour).connect(), w.node("test-1", second).connect()
	w.run(8 * second)
	w.want("online hung", plc)
	w.want("", ignored)
}

func TestForgettingClearsTheVerdictAndTheRecord(t *testing.T) {
	w := newWorld(t, Config{ForgetAfter: 24 * time.Hour})
	fleet := w.fleet("d", 3, time.Minute)
	w.run(10 * time.Minute)
	fleet[0].close(edge.EndedByEOF)
	fleet[1].close(edge.EndedByEOF)
	w.run(time.Minute)
	if !w.judge.Forget("d0", w.now) || !w.judge.Forget("d2", w.now) || w.judge.Forget("nobody", w.now) {
		t.Fatal("Forget is wrong about who is in the roster")
	}
	if w.run(23 * time.Hour); !slices.Equal(w.forgotten, []string{"d0", "d2"}) {
		t.Fatalf("forgotten: %v", w.forgotten)
	}
	w.run(2 * time.Hour)
	if names := w.judge.Names(); !slices.Equal(names, []string{"d2"}) || len(w.stored) != 1 || len(w.forgotten) != 3 {
		t.Fatalf("roster %v, %d records, forgotten %v", names, len(w.stored), w.forgotten)
	}
}

func TestRosterIsBoundedAndKeepsItsAlarms(t *testing.T) {
	w := newWorld(t, Config{MaxDevices: 40})
	dead := w.node("dead", second).connect()
	dead.close(edge.EndedByEOF)
	for i := range 500 {
		w.publishAs(fmt.Sprint("passing-", i))
		w.run(10 * second)
	}
	if len(w.judge.devices) > 40 || len(w.stored) > 40 || dead.present().Cause != report.Crashed || w.judge.Warnings(w.now) != nil {
		t.Fatalf("%d devices, %d records, %v, %v", len(w.judge.devices), len(w.stored), dead.present(), w.judge.Warnings(w.now))
	}
	w.fleet("crowd", 60, 10*second)
	if w.run(time.Minute); len(w.judge.Names()) != 40 || len(w.judge.Warnings(w.now)) != 1 {
		t.Fatalf("%d devices, warnings %v", len(w.judge.Names()), w.judge.Warnings(w.now))
	}
}

func TestHistoryIsBoundedAndEndsWithThePresent(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second)
	for range 20 {
		n.connect()
		w.run(time.Minute)
		n.close(edge.EndedByEOF)
		w.run(time.Minute)
	}
	got, _ := w.judge.History("d", w.now)
	want := w.told["d"][40-historyLength:]
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("the history is\n%v\nand the reports were\n%v", got, want)
	}
}
