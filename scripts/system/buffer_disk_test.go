//go:build system

package system

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const bufferQuotaExceeded = 0x97

// publishUntilRefused returns the error that ends the first device's QoS 1.
func (s *bufferSite) publishUntilRefused(v5 bool) (err error) {
	s.t.Helper()
	d := s.fleet.Devices[0]
	d.Drop()
	rig.Check(s.t, d.Connect(s.As("apm"), mqtt.Options{V5: v5, Window: 1}))
	defer d.Drop()
	if err = d.Burst(100_000); err == nil {
		s.t.Fatal("nothing was refused")
	}
	return err
}

func (s *bufferSite) waitWarning(code string, wanted bool) rig.Status {
	s.t.Helper()
	return s.WaitStatus(fmt.Sprintf("the warning %s to be %v", code, wanted), func(status rig.Status) bool { return status.Warns(code) == wanted })
}

// wantLiveTraffic checks that a heartbeat at QoS 0, and the verdicts on its device, reach the upstream.
func (s *bufferSite) wantLiveTraffic() {
	s.t.Helper()
	heartbeats := s.upstream.Record("gate/live/#")
	client := s.As("apm").Connect(s.t, mqtt.Options{ClientID: "live"})
	rig.Check(s.t, client.Publish(mqtt.Message{Topic: "gate/live/heartbeat", Payload: []byte("x")}))
	heartbeats.Wait("gate/live/heartbeat", 1)
	s.reports.Wait("pulsegate/gw/devices/live", 1)
}

// wantRecovery checks that QoS 1 is taken again, and that nothing acknowledged was lost.
func (s *bufferSite) wantRecovery() {
	s.t.Helper()
	s.waitAcknowledging()
	s.fleet.WaitArrived()
}

// waitAcknowledging allows for the broker, which hears of a recovery up to a second after status does.
func (s *bufferSite) waitAcknowledging() {
	s.t.Helper()
	rig.Eventually(s.t, "QoS 1 to be acknowledged", func() bool {
		d := s.fleet.Devices[0]
		defer d.Drop()
		d.Drop()
		return d.Connect(s.As("apm"), mqtt.Options{}) == nil && d.Burst(10) == nil
	})
}

func TestBufferFullAsClientsSeeIt(t *testing.T) {
	t.Parallel()
	s := newBufferSite(t, 1, rig.GatewayOptions{Config: "[buffer]\nmax_size = \"256KiB\""})
	s.Start()
	const thinnable = 3000
	chatter, beats := s.As("apm").Connect(t, mqtt.Options{ClientID: mqtt.DeviceName(900)}), mqtt.NewHeartbeats(1, 900)
	thinned := s.upstream.Record(beats.Topic)
	for range thinnable {
		rig.Check(t, chatter.Send(beats.Next(0)))
	}
	rig.Check(t, chatter.Ping())

	if err := s.publishUntilRefused(true); !errors.Is(err, mqtt.Refusal{Packet: mqtt.TypePuback, Code: bufferQuotaExceeded}) {
		t.Errorf("on MQTT 5: %v", err)
	}
	if err := s.publishUntilRefused(false); errors.As(err, new(mqtt.Refusal)) || strings.Contains(err.Error(), "timeout") {
		t.Errorf("on 3.1.1 the connection should close: %v", err)
	}
	if status := s.waitWarning("buffer_full", true); !strings.Contains(fmt.Sprint(status.Warnings), s.fleet.Devices[0].Beats.Device) {
		t.Errorf("the device is not named: %+v", status.Warnings)
	}
	rig.Check(t, chatter.Publish(beats.Next(1))) // the lighter sender still finds room
	rig.Check(t, chatter.Close())
	rig.Eventually(t, "a verdict", func() bool { return s.Devices()[beats.Device].State == report.Failed })

	s.Stop()
	s.link.Restore()
	s.Start()
	s.wantRecovery()
	s.reports.WaitFor("pulsegate/gw/devices/"+beats.Device, func(m rig.Received) bool {
		return rig.Decode[rig.Verdict](t, m.Payload).State == report.Failed
	})
	thinned.WaitFor(beats.Topic, func(m rig.Received) bool { seq, _ := mqtt.HeartbeatSeq(m.Payload); return seq == thinnable })
	var reported int64
	for _, event := range s.events("dropped") {
		if event.Cause == "buffer_full" {
			reported += event.Count
		}
		if event.From.IsZero() || event.To.Before(event.From.Time) {
			t.Errorf("%+v", event)
		}
	}
	if arrived := len(thinned.Messages(beats.Topic)); reported == 0 || int(reported)+arrived != thinnable+1 {
		t.Errorf("the cloud heard of %d drops, and got %d", reported, arrived)
	}
	s.waitWarning("buffer_full", false)
}

func TestBufferFullDiskRecoversByItself(t *testing.T) {
	t.Parallel()
	volume := rig.NewTmpfs(t, 16<<20)
	s := newBufferSite(t, 4, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	s.connect()
	s.fleet.Burst(2000)
	free := volume.Fill()
	_ = s.publishUntilRefused(true)
	if status := s.waitWarning("disk_failing", true); !status.Warns("state_in_ram") || !strings.Contains(fmt.Sprint(status.Warnings), "disk is full") {
		t.Errorf("%+v", status.Warnings)
	}
	s.Kill()
	s.link.Restore()
	s.Start() // with the disk still full
	s.fleet.WaitArrived()
	s.wantLiveTraffic()
	free()
	s.wantRecovery()
	s.waitWarning("disk_failing", false)
}

func TestBufferDiskThatFillsRefusesNothingWhileTheUplinkIsHealthy(t *testing.T) {
	t.Parallel()
	volume := rig.NewTmpfs(t, 16<<20)
	s := newBufferSite(t, 4, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.link.SetRTT(20 * time.Millisecond)
	s.link.Restore()
	s.Start()
	s.wantLiveTraffic()
	s.connect()
	volume.Fill()
	rig.Eventually(t, "the disk to fail", func() bool {
		s.fleet.Burst(500)
		return s.Status().Warns("disk_failing")
	})
	s.fleet.Burst(200)
	s.Kill()
	s.Start() // the disk may have had room again for the last of them
	s.fleet.WaitArrived()
}

func TestBufferRefusedBacklogHoldsUpNothingOnAFullDisk(t *testing.T) {
	t.Parallel()
	const images, size = 100, 200_000
	volume := rig.NewTmpfs(t, 64<<20)
	s := newBufferSite(t, 4, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	limit := func(config string) {
		s.upstream.Options.Config = config
		s.upstream.Reload()
	}
	limit("message_size_limit 131072")
	heard := s.upstream.Record("gate/camera/#")
	s.Start()
	camera, pixels := s.As("apm").Connect(t, mqtt.Options{ClientID: "camera"}), bufferNoise()(images*size)
	for image := range slices.Chunk(pixels, size) {
		rig.Check(t, camera.Publish(mqtt.Message{Topic: "gate/camera/image", Payload: image, QoS: 1}))
	}
	s.connect()
	s.fleet.Burst(100)
	free := volume.Fill()
	s.link.Restore()
	s.fleet.WaitArrived()
	s.WaitStatus("the images to be set aside", func(status rig.Status) bool { return status.Buffer.DeadLetters == images })
	s.waitWarning("disk_failing", true)
	s.waitAcknowledging()

	free()
	s.waitWarning("disk_failing", false)
	s.Kill()
	limit("")
	s.Start()
	arrived := map[int]bool{}
	heard.WaitFor("gate/camera/image", func(m rig.Received) bool {
		arrived[bytes.Index(pixels, m.Payload)] = true
		return len(arrived) == images
	})
	if arrived[-1] {
		t.Error("an image has changed")
	}
}

func TestBufferLeavesATenthOfTheFilesystemFree(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	volume := rig.NewTmpfs(t, size)
	s := newBufferSite(t, 1, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	client, random := s.As("apm").Connect(t, mqtt.Options{ClientID: "camera", V5: true}), bufferNoise()
	var err error
	for sent := 0; err == nil && sent < 2*size; sent += 50_000 {
		err = client.Publish(mqtt.Message{Topic: "gate/camera/frame", Payload: random(50_000), QoS: 1})
	}
	if free := bufferFreeSpace(t, volume.Dir); !errors.Is(err, mqtt.Refusal{Packet: mqtt.TypePuback, Code: bufferQuotaExceeded}) || free < size/10 || free > size/2 {
		t.Errorf("%v, with %d bytes free", err, free)
	}
	s.waitWarning("disk_low", true)
}

func TestBufferReadOnlyDiskAtStart(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 64<<20)
	s := newBufferSite(t, 4, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	s.connect()
	s.fleet.Burst(500)
	s.Kill()
	volume.Remount("ro")
	s.link.Restore()
	s.Start()
	s.fleet.WaitArrived()
	s.wantLiveTraffic()
	s.connect()
	s.fleet.Burst(500) // the upstream takes custody
	s.reports.WaitFor("pulsegate/gw/status", func(m rig.Received) bool { return strings.Contains(string(m.Payload), "read-only") })
	s.link.Cut()
	before := s.fleet.Devices[0].Beats.Seq
	if _ = s.publishUntilRefused(true); s.fleet.Devices[0].Beats.Seq != before {
		t.Error("QoS 1 was acknowledged with neither a disk nor an upstream")
	}
	s.link.Restore()
	s.WaitStatus("a warning", func(status rig.Status) bool { return status.Warns("disk_failing") })
	volume.Remount("rw")
	s.wantRecovery()
	rig.Eventually(t, "the cloud to hear of the recovery", func() bool {
		statuses := s.reports.Messages("pulsegate/gw/status")
		return !strings.Contains(string(statuses[len(statuses)-1].Payload), "disk_failing")
	})
}

func TestBufferFailedSyncIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 64<<20)
	s := newBufferSite(t, 1, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	s.connect()
	s.fleet.Burst(500)
	tamper := rig.Start(t, rig.Cmd{Args: []string{"strace", "-f", "-o", "/dev/null", "-p", fmt.Sprint(s.PID()),
		"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO"}})
	tamper.WaitOutput("attached")
	if _ = s.publishUntilRefused(true); s.fleet.Devices[0].Beats.Seq != 500 {
		t.Errorf("%d were acknowledged without a sync", s.fleet.Devices[0].Beats.Seq-500)
	}
	s.waitWarning("disk_failing", true)
	tamper.Terminate()
	s.waitWarning("disk_failing", false)

	s.waitAcknowledging()
	s.connect()
	s.fleet.Burst(500)
	volume.CutPower()
	s.Kill()
	volume.Reboot()
	s.link.Restore()
	s.Start()
	s.fleet.WaitArrived()
}

// The device under the filesystem runs out of blocks, so the kernel fails real syncs.
func TestBufferFailingDeviceLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	backing := rig.NewTmpfs(t, 32<<20)
	volume := rig.NewExt4(t, backing.Dir, 64<<20)
	s := newBufferSite(t, 1, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	s.connect()
	s.fleet.Burst(500)
	free := backing.Fill()
	_ = s.publishUntilRefused(true)
	s.waitWarning("disk_failing", true)
	volume.CutPower()
	s.Kill()
	free()
	volume.Reboot()
	s.link.Restore()
	s.Start()
	s.wantRecovery()
}
