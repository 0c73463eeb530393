//go:build system

package system

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestSpineDeathDuringOutageIsDatedInsideIt(t *testing.T) {
	t.Parallel()
	const devices, period = 5, 500 * time.Millisecond
	lan, box, cloudHost := rig.NewSwitch(t), rig.NewHost(t), rig.NewHost(t)
	lan.Plug(box, "lan0", "10.1.0.1/24")
	wan := rig.Cable(box, "wan0", "10.2.0.1/24", cloudHost, "eth0", "10.2.0.2/24")
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{Host: cloudHost})
	cloud := upstream.Record("#")
	g := rig.StartGateway(t, rig.GatewayOptions{
		Host: box, Upstream: []string{"mqtt://" + upstream.Port.At("10.2.0.2")}, Shared: []string{"apm"},
	})

	fleet := rig.NewFleet(t, 1, devices, 0)
	var beating sync.WaitGroup
	t.Cleanup(beating.Wait)
	var cables []*rig.NIC
	for i, d := range fleet.Devices {
		host := rig.NewHost(t)
		cables = append(cables, lan.Plug(host, "eth0", fmt.Sprintf("10.1.0.%d/24", 10+i)))
		gateway := rig.Endpoint{From: host, Address: g.PSK.At("10.1.0.1"), Identity: "apm"}
		rig.Check(t, d.Connect(gateway, mqtt.Options{Persistent: true, KeepAlive: 60}))
		beating.Go(func() {
			for tick := time.Tick(period); t.Context().Err() == nil && d.Beat() == nil; {
				<-tick
			}
		})
	}
	victim, survivor := fleet.Devices[0].Beats, fleet.Devices[devices-1].Beats
	cloud.Wait(survivor.Topic, 10) // the period is learned by now

	wan.Peer.Down()
	outageBegan := time.Now()
	g.WaitUplink(report.UplinkDown)
	time.Sleep(3 * period)
	cables[0].Lose(100) // as a power cut, it says nothing
	g.WaitStatus("a failed device", func(s rig.Status) bool { return s.Devices[report.Failed] > 0 })
	outageEnded := time.Now()
	wan.Peer.Up()

	var verdict rig.Verdict
	cloud.WaitFor(report.DeviceTopic("gw", victim.Device), func(m rig.Received) bool {
		verdict = rig.Decode[rig.Verdict](t, m.Payload)
		return verdict.State != report.Online
	})
	if verdict.State != report.Failed || verdict.Cause != report.Silent {
		t.Errorf("the dead device is %s (%s), want failed (silent)", verdict.State, verdict.Cause)
	}
	for name, at := range map[string]report.Time{"since": verdict.Since, "decided": verdict.Decided} {
		if at.Before(outageBegan) || at.After(outageEnded) {
			t.Errorf("%s is %v, outside the outage from %v to %v", name, at, outageBegan, outageEnded)
		}
	}

	cloud.WaitFor(report.EventsTopic("gw"), func(m rig.Received) bool {
		return rig.Decode[rig.Event](t, m.Payload).Type == report.UplinkOutage
	})
	g.WaitStatus("the backlog to drain", func(s rig.Status) bool { return s.Buffer.Messages == 0 })
	for _, d := range fleet.Devices[1:] {
		for _, m := range cloud.Wait(report.DeviceTopic("gw", d.Beats.Device), 1) {
			if v := rig.Decode[rig.Verdict](t, m.Payload); v.State != report.Online || v.Decided.After(outageBegan) {
				t.Errorf("a living device changed state: %s", m.Payload)
			}
		}
	}
}
