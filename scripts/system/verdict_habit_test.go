//go:build system

package system

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func (s *pathSite) connect(from *rig.Host, o mqtt.Options) *mqtt.Client {
	return rig.Endpoint{From: from, Address: s.g.Open.At("10.1.0.1")}.Connect(s.t, o)
}

func (s *pathSite) publish(c *mqtt.Client, topic, payload string) {
	rig.Check(s.t, c.Publish(mqtt.Message{Topic: topic, Payload: []byte(payload), QoS: 1}))
}

func TestVerdictHabitTwoHostsWithOneID(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	a, aAddress := s.host(s.lan)
	b, bAddress := s.host(s.lan)
	s.run(a.Host, s.g.Open.At("10.1.0.1"), "twin")
	s.run(b.Host, s.g.Open.At("10.1.0.1"), "twin")
	evidence := s.want("twin", "online failed/duplicate_id")
	if !strings.Contains(evidence, aAddress) || !strings.Contains(evidence, bAddress) {
		t.Errorf("the evidence does not name both hosts: %s", evidence)
	}
	s.g.WaitOutput("Two hosts use it")
}

func TestVerdictHabitCrashLoop(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	cable, _ := s.host(s.lan)
	other, _ := s.host(s.lan)
	for range 7 {
		c := s.connect(cable.Host, mqtt.Options{ClientID: "loop"})
		s.publish(c, mqtt.HeartbeatTopic("loop"), "1")
		quick := s.connect(other.Host, mqtt.Options{ClientID: "quick"})
		s.publish(quick, mqtt.HeartbeatTopic("quick"), "1")
		rig.Check(t, quick.Close())
		time.Sleep(time.Second)
		rig.Check(t, c.Close())
	}
	s.want("loop", "online failed/crash_loop")
	s.want("quick", "online failed/crash_loop")
}

func TestVerdictHabitOfRealProducts(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	start := func(id, will, last, birth string) *mqtt.Client {
		cable, _ := s.host(s.lan)
		c := s.connect(cable.Host, mqtt.Options{ClientID: id, Will: &mqtt.Message{Topic: will, Payload: []byte(last), Retain: true}})
		s.publish(c, will, birth)
		return c
	}
	tasmota := start("DVES_9CF9D1", "tele/plug/LWT", "Offline", "Online")
	s.publish(tasmota, "tele/plug/STATE", "{}")
	zigbee := start("mqttjs_0a1b2c3d", "zigbee2mqtt/bridge/state", `{"state":"offline"}`, `{"state":"online"}`)
	s.publish(zigbee, "zigbee2mqtt/lamp/availability", `{"state":"online"}`)
	s.publish(zigbee, "zigbee2mqtt/door/availability", `{"state":"online"}`)
	s.want("door", "online")
	s.publish(zigbee, "zigbee2mqtt/door/availability", `{"state":"offline"}`)
	s.want("door", "online failed/reported_offline")
	rig.Check(t, tasmota.Close())
	rig.Check(t, zigbee.Close())
	s.want("plug", "online failed/crashed")
	s.want("zigbee2mqtt", "online failed/crashed")
	s.want("lamp", "online unreachable/hub_down")
	if roster := s.g.Devices(); len(roster) != 4 {
		t.Errorf("the roster is %v", roster)
	}
}

func TestVerdictHabitDevicesThatWaitForOurDiskAreNotHung(t *testing.T) {
	t.Parallel()
	const devices = 10
	volume := rig.NewExt4(t, rig.TempDir(t), 256<<20)
	g := rig.StartGateway(t, rig.GatewayOptions{StateDir: volume.Dir})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i := range devices {
		name := fmt.Sprint("d", i)
		client := g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: name, KeepAlive: 60})
		running.Go(func() { beatUntilError(t.Context(), client, []string{name}, 1) })
	}
	learned := func() bool {
		n := 0
		for _, v := range g.Devices() {
			if v.State == report.Online && v.PeriodMS > 0 {
				n++
			}
		}
		return n == devices
	}
	rig.Eventually(t, "the periods to be learned", learned)
	func() {
		rig.Run(t, "fsfreeze", "--freeze", volume.Dir)
		defer rig.Run(t, "fsfreeze", "--unfreeze", volume.Dir)
		time.Sleep(9 * time.Second)
	}()
	g.WaitOutput("throttled")
	rig.Eventually(t, "all to be online again", learned)
	if log := g.Output(); strings.Contains(log, "device failed") {
		t.Fatalf("a device was blamed:\n%s", log)
	}
}
