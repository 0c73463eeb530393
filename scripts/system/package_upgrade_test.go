//go:build system

package system

import (
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// buildFirstRelease builds 0.1.0's packages from its own source and recipes.
func buildFirstRelease(t *testing.T) packageRelease {
	const commit = "1019ef8"
	source := rig.TempDir(t)
	rig.Run(t, "bash", "-eo", "pipefail", "-c", `git -C "$0" archive "$1" | tar -xC "$2"`, rig.Root(t), commit, source)
	return buildPackages(t, source, "0.1.0", "022")
}

// checkStateSurvives leaves a retained message, a session with a queued message
// and a device on the roster, and returns a check that they are all still there.
func (b *packageBox) checkStateSurvives() (check func()) {
	client := func(program string, args ...string) string {
		return rig.Must(b.t, rig.Cmd{Host: b.host, Args: append([]string{program, "-h", "127.0.0.1", "-p", "8883",
			"--psk-identity", "sensor", "--psk", rig.KeyHex("sensor"), "-q", "1"}, args...)})
	}
	b.publish("heartbeat", "1\n")
	client("mosquitto_sub", "-c", "-i", "sleeper", "-t", "gate/sensor/queued", "-E")
	client("mosquitto_pub", "-t", "gate/sensor/queued", "-m", "waited")
	client("mosquitto_pub", "-t", "gate/sensor/state", "-r", "-m", "kept")
	return func() {
		packageHas(b.t, client("mosquitto_sub", "-c", "-i", "sleeper", "-t", "gate/sensor/other", "-C", "1"), "waited")
		packageHas(b.t, client("mosquitto_sub", "-t", "gate/sensor/state", "-C", "1"), "kept")
		packageHas(b.t, b.sh("pulsegate devices"), "sensor")
	}
}

func packageDebFromFirstRelease(t *testing.T, first, next packageRelease) {
	b := newDebianBox(t)
	b.boot()
	b.sh("dpkg --install " + b.bring(first.file("amd64.deb")))
	b.waitVersion(first)
	b.addKey()
	check := b.checkStateSurvives()
	b.checkUpgrade(next, "systemctl restart pulsegate", func() {
		b.sh("dpkg --force-confold --install " + b.bring(next.file("amd64.deb")))
		b.waitVersion(next)
		check()
	})
	b.checkPrivate("/var/lib/pulsegate")
	b.expect("systemctl show --value --property NRestarts pulsegate; systemctl is-active pulsegate-monitor", "0\ninactive")
}

func packageIpkFromFirstRelease(t *testing.T, first, next packageRelease) {
	b := newOpenWrtBox(t)
	b.bootBusyBox()
	b.unpack(first.file("x86_64.ipk"))
	b.sh("/control/postinst configure")
	b.waitVersion(first)
	b.addKey()
	check := b.checkStateSurvives()
	// Its own restart does not wait, and the stand-in for procd does not respawn.
	const restart = "/etc/init.d/pulsegate stop; while pidof pulsegate; do sleep 0.1; done; /etc/init.d/pulsegate start"
	b.checkUpgrade(next, restart, func() {
		b.sh("PKG_UPGRADE=1 /control/prerm upgrade " + next.version)
		b.unpack(next.file("x86_64.ipk"))
		b.sh("PKG_UPGRADE=1 /control/postinst configure")
		b.waitVersion(next)
		check()
	})
}
