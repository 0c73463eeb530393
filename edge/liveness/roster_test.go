package liveness_test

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
	prompt, tardy, absent := w.Device("prompt", second).Connect(), w.Device("tardy", second), w.Device("absent", 0)
	w.Run(time.Minute)
	tardy.Connect()
	w.Run(2 * time.Hour)
	w.want("online", prompt)
	w.want("never_seen online", tardy)
	w.Restart(second)
	w.Run(10 * second)
	w.want("never_seen", absent)

	w.Judge.Configure(Config{}, w.Now)
	w.Run(second)
	if !slices.Equal(w.Forgotten, []string{"absent"}) {
		t.Fatalf("forgotten: %v", w.Forgotten)
	}
}

func TestConfiguredPeriodNeedsNoLearning(t *testing.T) {
	w := newWorld(t, Config{Periods: []Period{{Devices: []string{"plc-*"}, Every: 2 * second}}, Ignore: []string{"test-*"}})
	plc, ignored := w.Device("plc-1", time.Hour).Connect(), w.Device("test-1", second).Connect()
	w.Run(8 * second)
	w.want("online hung", plc)
	w.want("", ignored)
}

func TestForgettingClearsTheVerdictAndTheRecord(t *testing.T) {
	w := newWorld(t, Config{ForgetAfter: 24 * time.Hour})
	fleet := w.fleet("d", 3, time.Minute)
	w.Run(10 * time.Minute)
	fleet[0].Close(edge.EndedByEOF)
	fleet[1].Close(edge.EndedByEOF)
	w.Run(time.Minute)
	if !w.Judge.Forget("d0", w.Now) || !w.Judge.Forget("d2", w.Now) || w.Judge.Forget("nobody", w.Now) {
		t.Fatal("Forget is wrong about who is in the roster")
	}
	w.Run(23 * time.Hour)
	if !slices.Equal(w.Forgotten, []string{"d0", "d2"}) {
		t.Fatalf("forgotten: %v", w.Forgotten)
	}
	w.Run(2 * time.Hour)
	if names := w.Judge.Names(); !slices.Equal(names, []string{"d2"}) || len(w.Stored) != 1 || len(w.Forgotten) != 3 {
		t.Fatalf("roster %v, %d records, forgotten %v", names, len(w.Stored), w.Forgotten)
	}
}

func TestRosterIsBoundedAndKeepsItsAlarms(t *testing.T) {
	w := newWorld(t, Config{MaxDevices: 40})
	dead := w.Device("dead", second).Connect()
	dead.Close(edge.EndedByEOF)
	for i := range 500 {
		w.publishAs(fmt.Sprint("passing-", i))
		w.Run(10 * second)
	}
	if len(w.Judge.Names()) > 40 || len(w.Stored) > 40 || present(dead).Cause != report.Crashed || w.Judge.Warnings(w.Now) != nil {
		t.Fatalf("%d devices, %d records, %v, %v", len(w.Judge.Names()), len(w.Stored), present(dead), w.Judge.Warnings(w.Now))
	}
	w.fleet("crowd", 60, 10*second)
	w.Run(time.Minute)
	if len(w.Judge.Names()) != 40 || len(w.Judge.Warnings(w.Now)) != 1 {
		t.Fatalf("%d devices, warnings %v", len(w.Judge.Names()), w.Judge.Warnings(w.Now))
	}
}

func TestHistoryIsBoundedAndEndsWithThePresent(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second)
	for range 20 {
		n.Connect()
		w.Run(time.Minute)
		n.Close(edge.EndedByDisconnect)
		w.Run(time.Minute)
	}
	got, _ := w.Judge.History("d", w.Now)
	want := w.Told["d"][40-10:]
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("the history is\n%v\nand the reports were\n%v", got, want)
	}
}
