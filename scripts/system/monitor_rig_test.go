//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// monitorLine is a line of `monitor --json`.
type monitorLine struct {
	Kind, ID, Gateway, Device, State, Cause, Type, Version string
	Since, From, To                                        time.Time
	LastSeen                                               time.Time `json:"last_seen"`
	Derived, Silenced                                      bool
}

// monitorRun is the real monitor with a state file of its own.
type monitorRun struct {
	*rig.Process
	t    testing.TB
	cmd  rig.Cmd
	http rig.Port
}

func monitorStart(t testing.TB, m *rig.Mosquitto, args ...string) *monitorRun {
	run := &monitorRun{t: t, http: rig.FreePort(t)}
	dir := rig.TempDir(t)
	run.cmd = rig.Cmd{Host: m.Options.Host, Env: []string{"RUNTIME_DIRECTORY=" + dir}, Args: append([]string{
		rig.Binary(t), "monitor", "--url", m.Port.URL(), "--json", "--grace", "1s",
		"--state", filepath.Join(dir, "state"), "--http", run.http.Addr(),
	}, args...)}
	run.start()
	return run
}

func (r *monitorRun) start() {
	r.Process = rig.Start(r.t, r.cmd)
	r.WaitOutput("serving")
	rig.Eventually(r.t, "the monitor to subscribe", func() bool { code, _ := r.get("/healthz"); return code == 200 })
}

// run runs a command against this monitor's history.
func (r *monitorRun) run(args ...string) string {
	r.t.Helper()
	state := r.cmd.Args[slices.Index(r.cmd.Args, "--state")+1]
	return rig.Run(r.t, slices.Concat([]string{rig.Binary(r.t)}, args, []string{"--state", state})...)
}

func (r *monitorRun) get(path string) (int, string) {
	response, err := pageClient(r.cmd.Host).Get("http://" + r.http.Addr() + path)
	rig.Check(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Check(r.t, err)
	return response.StatusCode, string(body)
}

func (r *monitorRun) awaitMetric(line string) {
	r.t.Helper()
	rig.Eventually(r.t, line, func() bool { _, body := r.get("/metrics"); return strings.Contains(body, "\n"+line+"\n") })
}

func (r *monitorRun) lines() (lines []monitorLine) {
	for line := range strings.Lines(r.Stdout()) {
		if strings.HasSuffix(line, "\n") {
			lines = append(lines, rig.Decode[monitorLine](r.t, []byte(line)))
		}
	}
	return lines
}

// await waits for a verdict, or with no device for a gateway's state.
func (r *monitorRun) await(gateway, device, state string) (found monitorLine) {
	r.t.Helper()
	rig.Eventually(r.t, fmt.Sprint(gateway, "/", device, " to be ", state), func() bool {
		lines := r.lines()
		i := slices.IndexFunc(lines, func(l monitorLine) bool { return l.Gateway == gateway && l.Device == device && l.State == state })
		if i >= 0 {
			found = lines[i]
		}
		return i >= 0
	})
	return found
}

// monitorSite publishes what a gateway would, for fleets larger or stranger
// than real gateways can be made to give.
type monitorSite struct {
	*mqtt.Client
	t    testing.TB
	name string
	n    int
}

func monitorConnectSite(t testing.TB, m *rig.Mosquitto, name string, devices int) *monitorSite {
	will := mqtt.Message{Topic: report.StatusTopic(name), Payload: []byte(`{"state":"unreachable"}`), QoS: 1, Retain: true}
	s := &monitorSite{Client: m.Endpoint().Connect(t, mqtt.Options{ClientID: "site-" + name, Will: &will, Window: 500}), t: t, name: name}
	s.send(report.StatusTopic(name), true, report.Status{
		State: report.GatewayOnline, Gateway: name, Time: report.Time{Time: time.Now()},
		Health: &report.Health{Version: "0.1.0", ConfigHash: "5d41402a", Devices: map[report.State]int{report.Online: devices}},
	})
	for i := range devices {
		s.judge(fmt.Sprint("plc-", i+1), report.Online, "", 2*time.Hour)
	}
	s.drain()
	return s
}

func (s *monitorSite) send(topic string, retain bool, payload any) {
	encoded, err := json.Marshal(payload)
	rig.Check(s.t, err)
	rig.Check(s.t, s.Send(mqtt.Message{Topic: topic, Payload: encoded, QoS: 1, Retain: retain}))
}

func (s *monitorSite) origin() report.Origin {
	s.n++
	return report.Origin{ID: fmt.Sprint("k3x9:", s.n), Gateway: s.name}
}

func (s *monitorSite) judge(device string, state report.State, cause report.Cause, ago time.Duration, evidence ...string) {
	at := report.Time{Time: time.Now().Add(-ago)}
	s.send(report.DeviceTopic(s.name, device), true, rig.Verdict{
		Origin: s.origin(), Device: device, State: state, Cause: cause, Since: at, Decided: at, LastSeen: at,
		Evidence: append(evidence, "Heartbeats had come every 10 s."), PeriodMS: 10_000,
	})
}

// cutOff opens an incident behind a switch.
func (s *monitorSite) cutOff(via string, ago time.Duration, members ...string) {
	at := report.Time{Time: time.Now().Add(-ago)}
	s.send(report.EventsTopic(s.name), false, rig.Event{
		Origin: s.origin(), Type: report.Incident, Incident: via, Time: at, From: at, Via: via, Members: members, Count: int64(len(members)),
		Message: "The port " + via + " has no carrier.", Evidence: []string{"Devices on other ports still answer."},
	})
	for _, device := range members {
		s.send(report.DeviceTopic(s.name, device), true, rig.Verdict{
			Origin: s.origin(), Device: device, State: report.Unreachable, Cause: report.LANDown, Since: at, Decided: at, Via: via, Incident: via,
		})
	}
}

func (s *monitorSite) outage(ago, length time.Duration) {
	from := time.Now().Add(-ago)
	s.send(report.EventsTopic(s.name), false, rig.Event{
		Origin: s.origin(), Type: report.UplinkOutage, Cause: "no_carrier", From: report.Time{Time: from}, To: report.Time{Time: from.Add(length)},
	})
}

func (s *monitorSite) drain() { rig.Check(s.t, s.Drain()) }
