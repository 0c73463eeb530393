package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/alert"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// whole is a monitor with its files and no broker, in simulated time.
type whole struct {
	*Monitor
	t       *testing.T
	printed strings.Builder
	sent    int
}

func inMonitor(t *testing.T, test func(*whole)) {
	synctest.Test(t, func(t *testing.T) {
		w := &whole{t: t}
		w.start(Config{
			State: filepath.Join(t.TempDir(), "state"), Roaming: []string{"phone"}, MaxGateways: 10, MaxDevices: 100, HistorySize: 1 << 20,
			Out: &w.printed, Log: slog.New(slog.DiscardHandler),
		})
		defer func() { w.Close() }()
		test(w)
	})
}

func (w *whole) start(config Config) {
	m, err := Open(config)
	rig.Check(w.t, err)
	w.Monitor = m
	m.history.Observing()
	m.fleet.noteConnection(true, time.Now())
}

func (w *whole) restart() {
	rig.Check(w.t, w.Close())
	w.start(w.config)
}

// after lets some seconds pass, and then takes messages.
func (w *whole) after(seconds int, messages ...message.Message) {
	time.Sleep(time.Duration(seconds) * time.Second)
	for _, m := range messages {
		rig.Check(w.t, w.apply([]client.Delivery{{Message: m}}))
	}
	_, err := w.fleet.advance(time.Now())
	rig.Check(w.t, err)
	rig.Check(w.t, w.announce())
}

func present() report.Time { return report.Time{Time: time.Now()} }

func (w *whole) says(gateway string, state report.GatewayState, health report.Health) {
	w.after(0, encode(report.StatusTopic(gateway), report.Status{State: state, Time: present(), Health: &health}))
}

func (w *whole) judges(gateway string, v verdict) message.Message {
	w.sent++
	v.ID = fmt.Sprint("s:", w.sent)
	if v.Decided.IsZero() {
		v.Since, v.Decided, v.LastSeen = present(), present(), present()
	}
	m := encode(report.DeviceTopic(gateway, v.Device), v)
	w.after(0, m)
	return m
}

func (w *whole) expectSeconds(gateway, device string, span int, want history.Seconds) {
	w.t.Helper()
	r, err := w.history.Report(history.Query{Since: history.Bound{Ago: time.Duration(span) * time.Second}, Gateways: gateway, Devices: device})
	if err != nil || len(r.Devices) != 1 || r.Devices[0].Seconds != want {
		w.t.Errorf("%s/%s: %+v, %v\nwant %+v", gateway, device, r.Devices, err, want)
	}
}

func (w *whole) expectProblems(want ...string) {
	w.t.Helper()
	var got []string
	for _, p := range w.problems(time.Now()) {
		if p.Kind != alert.Monitor && !p.Hidden { // it has no broker
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(p.Site, p.Key, p.Cause, strings.Join(p.Members, ","), p.Silenced)), " "))
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Errorf("problems:\n got %q\nwant %q", got, want)
	}
}

func TestARoamersTimeElsewhereIsNobodysFault(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("x", report.GatewayOnline, report.Health{})
		w.says("y", report.GatewayOnline, report.Health{})
		w.judges("x", verdict{Device: "phone", State: report.Online})
		w.after(100)
		w.judges("y", verdict{Device: "phone", State: report.Online})
		w.after(10)
		w.judges("x", verdict{Device: "phone", State: report.Failed, Cause: report.Silent})
		w.after(40)
		w.expectSeconds("x", "phone", 150, history.Seconds{Online: 100, Left: 50})
		w.expectSeconds("y", "phone", 150, history.Seconds{Online: 50, Unknown: 100})
		w.expectProblems()
	})
}

func TestAVerdictFromAnUnsetClockIsDatedByItsArrival(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{})
		w.judges("gw", verdict{Device: "pump", State: report.Online})
		w.after(100)
		failure := w.judges("gw", verdict{
			Origin: report.Origin{TimeUncertain: true}, Device: "pump", State: report.Failed,
			Since: report.Time{Time: time.Unix(60, 0)}, Decided: report.Time{Time: time.Unix(70, 0)},
		})
		w.after(20)
		w.expectSeconds("gw", "pump", 120, history.Seconds{Online: 90, Device: 30})
		w.restart()
		w.after(0, retained(failure))
		if p := w.problems(time.Now())[1]; time.Since(p.Since) != 30*time.Second {
			t.Errorf("the alert would be for %+v", p)
		}
	})
}

func TestAReplacedBoxVouchesOnlyForWhatItHasHeard(t *testing.T) {
	inMonitor(t, func(w *whole) {
		old, spare := report.Origin{Roster: "old"}, report.Origin{Roster: "spare"}
		w.says("gw", report.GatewayOnline, report.Health{Roster: "old"})
		w.judges("gw", verdict{Origin: old, Device: "pump", State: report.Online})
		leftOver := w.judges("gw", verdict{Origin: old, Device: "valve", State: report.Online})
		w.after(100)
		w.says("gw", report.GatewayStopped, report.Health{Roster: "old"})
		w.after(50)
		w.judges("gw", verdict{Origin: spare, Device: "pump", State: report.Online}) // it overtakes the status
		w.says("gw", report.GatewayOnline, report.Health{Roster: "spare"})
		w.after(1)
		w.restart()
		w.after(29, retained(leftOver))
		w.expectSeconds("gw", "pump", 180, history.Seconds{Online: 130, Gateway: 50})
		w.expectSeconds("gw", "valve", 180, history.Seconds{Online: 100, Gateway: 50, Unknown: 30})
		w.expectProblems("gw devices_not_returned devices_not_returned false")

		w.judges("gw", verdict{Origin: spare, Device: "valve", State: report.Online})
		w.after(10)
		w.expectSeconds("gw", "valve", 20, history.Seconds{Online: 10, Unknown: 10})
		w.expectProblems()
	})
}

func TestProblemsFoldIncidentsAndOutlastTheirSite(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{})
		w.judges("gw", verdict{Device: "hub", State: report.Failed, Cause: report.Crashed, Incident: "i1"})
		w.judges("gw", verdict{Device: "lamp", State: report.Unreachable, Cause: "hub_down", Via: "hub", Incident: "i1"})
		w.judges("gw", verdict{Device: "pump", State: report.Failed, Cause: report.Hung})
		w.says("gw", report.GatewayStopped, report.Health{})
		w.restart()
		w.expectProblems("gw i1 hub_down hub,lamp false", "gw pump hung false", "gw stopped false")

		// A monitor that missed the event learns of a silence from the status.
		w.says("gw", report.GatewayOnline, report.Health{Silences: []report.Silence{
			{ID: "a", Pattern: "hub", From: present(), To: report.Time{Time: time.Now().Add(time.Minute)}},
		}})
		w.expectProblems("gw i1 hub_down hub,lamp true", "gw pump hung false")
		w.after(60)
		w.expectProblems("gw i1 hub_down hub,lamp false", "gw pump hung false")

		// It learns of an early end in the same way, but not from a status that crossed the start.
		w.says("gw", report.GatewayOnline, report.Health{Silences: []report.Silence{
			{ID: "b", Pattern: "pump", From: present(), To: report.Time{Time: time.Now().Add(time.Hour)}},
		}})
		w.after(1)
		w.says("gw", report.GatewayOnline, report.Health{})
		w.after(10)
		w.expectProblems("gw i1 hub_down hub,lamp false", "gw pump hung true")
		w.says("gw", report.GatewayOnline, report.Health{})
		w.expectProblems("gw i1 hub_down hub,lamp false", "gw pump hung false")
	})
}

func TestAClashIsAnnouncedOnceAndEndsWithItsCause(t *testing.T) {
	inMonitor(t, func(w *whole) {
		for _, site := range []string{"x", "y"} {
			w.says(site, report.GatewayOnline, report.Health{DeviceTopics: []string{"gate/{device}/heartbeat"}})
			w.judges(site, verdict{Device: "phone", State: report.Online})
			w.judges(site, verdict{Device: "only-at-" + site, State: report.Online})
		}
		w.after(5)
		w.expectProblems()
		w.judges("x", verdict{Device: "pump", State: report.Online})
		w.judges("y", verdict{Device: "pump", State: report.Online})
		w.after(5)
		w.restart()
		w.expectProblems("x topic_clash topic_clash false", "y topic_clash topic_clash false") // before any message
		w.after(5)
		w.expectProblems("x topic_clash topic_clash false", "y topic_clash topic_clash false")
		if n := strings.Count(w.printed.String(), "gate/pump/heartbeat"); n != 2 {
			t.Errorf("it printed\n%s", &w.printed)
		}
		w.says("y", report.GatewayOnline, report.Health{DeviceTopics: []string{"y/gate/{device}/heartbeat"}})
		w.after(5)
		w.expectProblems()
	})
}

func TestARetiredSiteKeepsItsPastAndGainsNoTime(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{})
		w.judges("gw", verdict{Device: "pump", State: report.Online})
		w.after(100, message.Message{Topic: report.StatusTopic("gw")})
		w.after(50)
		w.expectSeconds("gw", "pump", 150, history.Seconds{Online: 100, Unknown: 50})
		if r, _ := w.history.Report(history.Query{Since: history.Bound{Ago: 40 * time.Second}}); len(r.Sites) > 0 {
			t.Errorf("since then there is %+v", r.Sites)
		}
	})
}

func TestASilenceFromAnUnsetClockLastsItsTime(t *testing.T) {
	inMonitor(t, func(w *whole) {
		at := func(seconds int64) report.Time { return report.Time{Time: time.Unix(seconds, 0)} }
		w.after(0, encode(report.StatusTopic("gw"), report.Status{State: report.GatewayOnline, Time: at(100), Health: &report.Health{
			Warnings: []report.Warning{{Code: report.ClockNotSet}}, Silences: []report.Silence{{ID: "a", Pattern: "*", From: at(90), To: at(160)}},
		}}))
		w.after(59)
		w.expectProblems("gw clock_not_set clock_not_set true")
		w.after(1)
		w.expectProblems("gw clock_not_set clock_not_set false")
	})
}

func TestAPatternOfNamesSilencesNoInterface(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{Silences: []report.Silence{
			{ID: "a", Pattern: "e*", From: present(), To: report.Time{Time: time.Now().Add(time.Hour)}},
		}})
		w.judges("gw", verdict{Device: "lamp", State: report.Unreachable, Cause: report.LANDown, Via: "eth1", Incident: "i1"})
		w.judges("gw", verdict{Device: "pump", State: report.Unreachable, Cause: report.EquipmentDown, Via: "east-switch", Incident: "i2"})
		w.expectProblems("gw i1 lan_down lamp false", "gw i2 equipment_down pump true")
	})
}

func TestAFailureIsNotOverUntilTheDeviceIsSeenToWork(t *testing.T) {
	inMonitor(t, func(w *whole) {
		for _, v := range []verdict{
			{State: report.Failed, Cause: report.Hung},
			{State: report.Unreachable, Cause: report.LANDown, Via: "eth1", Incident: "i1"},
			{State: report.Unknown, Cause: report.GatewayRestart},
			{State: report.Online},
		} {
			v.Device = "pump"
			w.judges("gw", v)
			listed := slices.ContainsFunc(w.problems(time.Now()), func(p alert.Problem) bool { return p.Key == "pump" })
			if listed == (v.State == report.Online) {
				t.Errorf("while it is %s, listed is %t", v.State, listed)
			}
		}
	})
}

func TestADeletedHistoryIsFilledFromTheState(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{})
		w.judges("gw", verdict{Device: "pump", State: report.Failed})
		ctx, stop := context.WithCancel(context.Background())
		var writer sync.WaitGroup
		writer.Go(func() { w.history.Run(ctx, func() { w.history.Observing(); w.refillHistory() }) }) // it has no broker to follow
		defer writer.Wait()
		defer stop()
		w.after(10)
		rig.Check(t, os.Remove(filepath.Join(Folder(w.config.State), history.FileName)))
		w.judges("gw", verdict{Device: "valve", State: report.Online})
		w.after(100)
		w.expectSeconds("gw", "pump", 60, history.Seconds{Device: 60})
	})
}

func TestAnImportThatWasCutShortIsFinishedAtTheNextStart(t *testing.T) {
	inMonitor(t, func(w *whole) {
		for _, site := range []string{"x", "y"} {
			w.says(site, report.GatewayOnline, report.Health{})
			w.judges(site, verdict{Device: "pump", State: report.Failed})
		}
		rig.Check(t, w.Close())
		rig.Check(t, os.RemoveAll(Folder(w.config.State))) // as the first release left it
		editState := func(statement string) {
			s, err := openStore(w.config.State)
			rig.Check(t, err)
			_, err = s.db.Exec(statement)
			rig.Check(t, errors.Join(err, s.db.Close()))
		}
		editState("UPDATE devices SET history = json_set(CAST(history AS TEXT), '$[0].evidence', 1) WHERE gateway = 'y'")
		if _, err := Open(w.config); err == nil {
			t.Fatal("the import was not cut short")
		}
		editState("UPDATE devices SET history = json_remove(history, '$[0].evidence') WHERE gateway = 'y'")
		w.start(w.config)
		w.after(60)
		w.expectSeconds("x", "pump", 60, history.Seconds{Device: 60})
		w.expectSeconds("y", "pump", 60, history.Seconds{Device: 60})
	})
}

func TestABacklogFromAnUnsetClockKeepsItsLengths(t *testing.T) {
	inMonitor(t, func(w *whole) {
		w.says("gw", report.GatewayOnline, report.Health{})
		w.judges("gw", verdict{Device: "pump", State: report.Online})
		w.after(1000)
		at := func(seconds int64) report.Time { return report.Time{Time: time.Unix(seconds, 0)} }
		w.after(0, encode(report.StatusTopic("gw"), report.Status{
			State: report.GatewayOnline, Time: at(500), Health: &report.Health{Warnings: []report.Warning{{Code: report.ClockNotSet}}},
		}))
		unset := report.Origin{TimeUncertain: true}
		w.judges("gw", verdict{Origin: unset, Device: "pump", State: report.Failed, Since: at(100), Decided: at(110)})
		w.judges("gw", verdict{Origin: unset, Device: "pump", State: report.Online, Since: at(400), Decided: at(400)})
		w.expectSeconds("gw", "pump", 1000, history.Seconds{Online: 700, Device: 300})
	})
}

func TestSilencesLastTheirTimeWhenTheClockIsSetBack(t *testing.T) {
	for _, synced := range []bool{false, true} {
		inMonitor(t, func(w *whole) {
			var setBack atomic.Int64
			h, err := history.Open(history.Options{
				Now: func() time.Time { return time.Now().Add(-time.Duration(setBack.Load())) }, Synced: func() bool { return synced },
			})
			rig.Check(t, errors.Join(err, w.history.Close()))
			w.history = h
			ctx, stop := context.WithCancel(context.Background())
			var watcher sync.WaitGroup
			watcher.Go(func() { w.watchClock(ctx) })
			defer watcher.Wait()
			defer stop()
			silence := func(device string) {
				own := history.Silencer[report.Time]{Recorder: h.Site(""), Publish: h.Site("").Event}
				_, err := own.Begin(history.SilenceRequest{Gateways: "gw", Pattern: device, For: time.Minute})
				rig.Check(t, err)
			}
			expectAfter := func(seconds int, want ...string) {
				t.Helper()
				w.after(seconds)
				var got []string
				for _, s := range h.Silences().At("gw") {
					got = append(got, s.Pattern)
				}
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Errorf("synced %t: %q are in force, not %q", synced, got, want)
				}
			}
			silence("before")
			w.after(20)
			setBack.Store(int64(time.Hour))
			w.after(10)
			silence("since")
			at := time.Now()
			if synced { // the earlier time is the true one, so the gateway has it too
				at = h.Now()
			}
			w.after(0, encode(report.StatusTopic("gw"), report.Status{State: report.GatewayOnline, Time: report.Time{Time: at}, Health: &report.Health{
				Silences: []report.Silence{{ID: "a", Pattern: "site's", From: report.Time{Time: at}, To: report.Time{Time: at.Add(time.Minute)}}},
			}}))
			expectAfter(28, "before", "since", "site's")
			expectAfter(4, "since", "site's")
			expectAfter(26, "since", "site's")
			expectAfter(4)
		})
	}
}
