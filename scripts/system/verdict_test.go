//go:build system

package system

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const verdictPeriod = 500 * time.Millisecond

// verdictSite is a gateway on a LAN, with its upstream on its own loopback.
type verdictSite struct {
	t     *testing.T
	g     *rig.Gateway
	cloud *rig.Recorder
	box   *rig.Host
	lan   *rig.Switch
	port  *rig.NIC
	hosts int
}

func newVerdictSite(t *testing.T, config string) *verdictSite {
	s := &verdictSite{t: t, box: rig.NewHost(t), lan: rig.NewSwitch(t)}
	s.port = s.lan.Plug(s.box, "lan0", "10.1.0.1/24")
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{Host: s.box})
	s.cloud = upstream.Record("pulsegate/#")
	s.g = rig.StartGateway(t, rig.GatewayOptions{Host: s.box, Upstream: []string{upstream.Port.URL()}, Shared: []string{"apm"}, Config: config})
	return s
}

// verdictDevice is mosquitto_pub on a host of its own.
type verdictDevice struct {
	*rig.Process
	cable *rig.NIC
	lines *os.File
}

func (s *verdictSite) device(name string) verdictDevice {
	s.hosts++
	host := rig.NewHost(s.t)
	cable := s.lan.Plug(host, "eth0", fmt.Sprintf("10.1.0.%d/24", 10+s.hosts))
	input, lines, err := os.Pipe()
	rig.Check(s.t, err)
	defer input.Close()
	process := rig.Start(s.t, rig.Cmd{Host: host, Stdin: input, Args: []string{
		"mosquitto_pub", "-h", "10.1.0.1", "-p", s.g.PSK.String(), "--psk", rig.KeyHex("apm"), "--psk-identity", "apm",
		"-i", name, "-t", mqtt.HeartbeatTopic(name), "-l",
	}})
	go func() {
		defer lines.Close()
		for tick := time.Tick(verdictPeriod); s.t.Context().Err() == nil; <-tick {
			if _, err := lines.WriteString("alive\n"); err != nil {
				return
			}
		}
	}()
	return verdictDevice{process, cable, lines}
}

func (s *verdictSite) waitLearned(devices int) {
	rig.Eventually(s.t, "the periods to be learned", func() bool {
		learned := 0
		for _, v := range s.g.Devices() {
			if v.PeriodMS > 0 {
				learned++
			}
		}
		return learned == devices
	})
}

// want waits until the upstream has been told a story, such as "online hung",
// and returns the last verdict's evidence. A busy machine may stall the gateway
// at any time, so that verdict is left out.
func (s *verdictSite) want(device, story string) (evidence string) {
	s.t.Helper()
	var words []string
	rig.Poll(rig.Patience, func() bool {
		words = nil
		for _, m := range s.cloud.Messages(report.DeviceTopic("gw", device)) {
			if len(m.Payload) == 0 {
				words = append(words, "forgotten")
			} else if v := rig.Decode[rig.Verdict](s.t, m.Payload); v.Cause != report.GatewayStall {
				words, evidence = append(words, string(v.State)+"/"+string(v.Cause)), strings.Join(v.Evidence, " ")
				words[len(words)-1] = strings.TrimSuffix(words[len(words)-1], "/")
			}
		}
		words = slices.Compact(words)
		return len(words) >= len(strings.Fields(story))
	})
	if got := strings.Join(words, " "); got != story {
		s.t.Fatalf("%s was reported %q, want %q; the last evidence: %s", device, got, story, evidence)
	}
	return evidence
}

func (s *verdictSite) wantEvidence(device, story, part string) {
	s.t.Helper()
	if evidence := s.want(device, story); !strings.Contains(evidence, part) {
		s.t.Fatalf("%s: the evidence %q lacks %q", device, evidence, part)
	}
}

func TestVerdictOnEachFaultOfARealClient(t *testing.T) {
	t.Parallel()
	s := newVerdictSite(t, "")
	killed, frozen, unpowered, leaving := s.device("killed"), s.device("frozen"), s.device("unpowered"), s.device("leaving")
	s.device("healthy")
	s.waitLearned(5)
	killed.Kill()
	frozen.Freeze()
	unpowered.cable.Lose(100)
	rig.Check(t, leaving.lines.Close())
	s.want("killed", "online failed/crashed")
	s.wantEvidence("frozen", "online failed/hung", "Its host answers")
	s.wantEvidence("unpowered", "online failed/silent", "The LAN works")
	s.want("leaving", "online left")

	frozen.Thaw()
	s.wantEvidence("frozen", "online failed/hung online", "same connection")
	s.device("killed")
	s.wantEvidence("killed", "online failed/crashed online", "new connection")
	s.want("healthy", "online")
}

func TestVerdictOnLANFaultsFailsNobody(t *testing.T) {
	t.Parallel()
	s := newVerdictSite(t, "")
	// Ordinary keepalive probes would now end a connection at the second miss.
	s.box.Sysctl("net/ipv4/tcp_keepalive_probes", "1")
	names := []string{"a", "b", "c"}
	for _, name := range names {
		s.device(name)
	}
	wantAll := func(story, part string) {
		t.Helper()
		for _, name := range names {
			s.wantEvidence(name, story, part)
		}
	}
	s.waitLearned(len(names))
	s.port.Lose(100)
	wantAll("online unreachable/segment_silent", "neighbours checked on lan0 went quiet")
	s.port.Lose(0)
	wantAll("online unreachable/segment_silent online", "same connection")
	s.port.Peer.Down()
	wantAll("online unreachable/segment_silent online unreachable/lan_down", "lan0 has no carrier")
	s.port.Peer.Up()
	wantAll("online unreachable/segment_silent online unreachable/lan_down online", "same connection")
}

func TestVerdictSurvivesAFrozenAndRestartedGateway(t *testing.T) {
	t.Parallel()
	s := newVerdictSite(t, "[liveness]\nreconnect_within = \"10s\"")
	s.device("a")
	s.device("b")
	dying := s.device("dying")
	s.waitLearned(3)
	s.g.Freeze()
	time.Sleep(6 * time.Second) // longer than it takes to be found hung
	s.g.Thaw()
	s.g.WaitOutput("stalled or suspended")

	s.g.Stop()
	dying.Kill()
	s.g.Start()
	s.wantEvidence("dying", "online unknown/gateway_restart failed/silent", "since the gateway started")
	s.want("a", "online")
	s.want("b", "online")
}

func TestVerdictOnHeartbeatsFromMosquittoPub(t *testing.T) {
	t.Parallel()
	s := newVerdictSite(t, "[liveness]\nheartbeat_topic = \"site/+/{device}/alive\"\nexpected = [\"absent\"]")
	publish := func(device string) {
		s.box.Run("mosquitto_pub", "-p", s.g.Open.String(), "-t", "site/7/"+device+"/alive", "-m", "1")
	}
	publish("once")
	tick := time.Tick(time.Second)
	for range 6 {
		<-tick
		publish("cron")
	}
	s.want("cron", "online failed/silent")
	s.want("absent", "unknown/never_seen")
	s.want("once", "online")
	if roster := s.g.Devices(); len(roster) != 3 {
		t.Errorf("the roster is %v", roster)
	}
	s.g.Run("devices", "forget", "cron")
	s.want("cron", "online failed/silent forgotten")
}

func TestVerdictRestartOfAHealthyFleetIsNoNews(t *testing.T) {
	t.Parallel()
	const devices = 1000
	s := newVerdictSite(t, "")
	fleet := rig.NewFleet(t, 1, devices, 0)
	for run := range 2 {
		if run > 0 {
			s.g.Stop()
			fleet.Drop()
			s.g.Start()
			if counts := s.g.Status().Devices; counts[report.Unknown] != devices {
				t.Fatalf("just after the restart: %v", counts)
			}
		}
		fleet.Connect(s.g.As("apm"), mqtt.Options{})
		fleet.Burst(1)
		s.g.WaitStatus("all to be online and sent", func(status rig.Status) bool {
			return status.Devices[report.Online] == devices && status.Buffer.Messages == 0
		})
		s.cloud.Wait(report.DeviceTopic("gw", "+"), devices)
	}
	ids := map[string]bool{}
	for _, m := range s.cloud.Messages(report.DeviceTopic("gw", "+")) {
		ids[rig.Decode[rig.Verdict](t, m.Payload).ID] = true
	}
	if len(ids) != devices {
		t.Errorf("%d verdicts were sent for %d devices", len(ids), devices)
	}
}

func TestVerdictBlamesNeitherAToolNorARevokedKey(t *testing.T) {
	t.Parallel()
	s := newVerdictSite(t, "[[liveness.period]]\ndevices = [\"meter\", \"app\"]\nevery = \"3s\"")
	s.g.Options.Identities = []string{"meter"}
	s.g.WriteKeys()
	s.g.Reload()
	listen := func(args ...string) *rig.Process {
		return rig.Start(t, rig.Cmd{Host: s.box, Args: append([]string{"mosquitto_sub", "-p", s.g.Open.String(), "-t", "cmd/#"}, args...)})
	}
	person := listen("-i", "person")
	actuator := listen("-i", "actuator", "--will-topic", "gate/actuator/will")
	s.want("actuator", "online")
	for range 2 {
		time.Sleep(verdictPeriod)
		for name, identity := range map[string]string{"meter": "meter", "app": "apm"} {
			s.box.Run("mosquitto_pub", "-p", s.g.PSK.String(), "--psk", rig.KeyHex(identity), "--psk-identity", identity,
				"-i", name, "-t", mqtt.HeartbeatTopic(name), "-m", "1", "-q", "1")
		}
	}
	s.g.Run("key", "revoke", "meter", "apm")
	person.Kill()
	actuator.Kill()
	s.want("actuator", "online failed/crashed")
	s.wantEvidence("meter", "online unknown/revoked", "was revoked")
	s.want("app", "online unknown/revoked")
	s.want("person", "")
}
