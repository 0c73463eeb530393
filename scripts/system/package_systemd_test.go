//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

const (
	packageMainPID     = "systemctl show --value --property MainPID pulsegate"
	packageOnlyInImage = "systemctl --root=/image is-enabled pulsegate; grep -c pulsegate /image/etc/passwd /etc/passwd"
)

func packageDebUnderSystemd(t *testing.T, old, next packageRelease) {
	b := newDebianBox(t)
	b.boot()
	b.sh("dpkg --install " + b.bring(old.file("amd64.deb")))
	b.expect("systemctl is-enabled pulsegate; systemctl is-active pulsegate", "enabled\nactive")
	b.checkPrivate("/var/lib/pulsegate")
	b.expect("systemd-analyze verify --man=no pulsegate.service 2>&1", "")
	b.expect("systemctl show --value --property After pulsegate | grep -c network", "0")
	exposure := b.sh("systemd-analyze security --threshold=20 pulsegate")
	t.Log(exposure[strings.LastIndex(exposure, "\n")+1:])

	pid := b.sh(packageMainPID)
	b.expect("grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/"+pid+"/status | cut -f2", "0000000000000000\n1\n2")
	b.sh("test $(awk '/open files/ { print $4 }' /proc/" + pid + "/limits) -ge 16384")
	if ports := b.host.Run("ss", "-Hltn"); strings.Count(ports, "\n") != 1 || !strings.Contains(ports, ":8883 ") {
		t.Errorf("as installed, it listens on:\n%s", ports)
	}
	b.expect("pulsegate key list --json", "[]")

	b.addKey()
	b.publish("heartbeat", "1\n")
	rig.Eventually(t, "the device in systemd's status line", func() bool {
		line := b.sh("systemctl status pulsegate | grep Status:")
		return strings.Contains(line, "uplink down") && strings.Contains(line, "devices: 1 ")
	})

	b.checkReload(pid)
	b.checkSandboxAllowsWhatIsNeeded()
	b.checkUpgrade(next, "systemctl restart pulsegate", func() { b.sh("dpkg --install " + b.bring(next.file("amd64.deb"))) })
	b.checkPrivate("/var/lib/pulsegate")
	b.checkWatchdog()

	b.sh("dpkg --remove pulsegate")
	b.expect("systemctl is-active pulsegate", "inactive")
	b.sh("grep -q ^sensor: /var/lib/pulsegate/keys; grep -q ^id /etc/pulsegate/pulsegate.toml")
	b.sh("dpkg --install " + b.bring(old.file("amd64.deb")))
	b.publish("heartbeat", "2\n")

	b.sh("systemctl disable --now pulsegate; dpkg --install " + b.bring(next.file("amd64.deb")))
	b.expect("systemctl is-enabled pulsegate || systemctl is-active pulsegate", "disabled\ninactive")
	b.sh("dpkg --purge pulsegate")
	b.expect("find /etc /var/lib /usr -xdev -name 'pulsegate*'", "")
}

func (b *packageBox) checkReload(pid string) {
	b.sh("cp /etc/pulsegate/pulsegate.toml /good.toml; echo 'no_such_key = 1' >>/etc/pulsegate/pulsegate.toml")
	if b.try("systemctl reload pulsegate").Code == 0 {
		b.t.Error("a reload of a bad config succeeded")
	}
	rig.Eventually(b.t, "the refusal in the journal, with its level", func() bool {
		return strings.Contains(b.sh("journalctl --priority warning _PID="+pid), "no_such_key")
	})
	b.sh("sed 's/^#max_connections.*/max_connections = 20000/' /good.toml >/etc/pulsegate/pulsegate.toml; systemctl reload pulsegate")
	rig.Eventually(b.t, "the change in the journal", func() bool {
		return strings.Contains(b.sh("journalctl --unit pulsegate"), "max_connections")
	})
	b.expect(packageMainPID+"; systemctl is-active pulsegate", pid+"\nactive")
}

// A refused system call is silent, so for one run it kills.
func (b *packageBox) checkSandboxAllowsWhatIsNeeded() {
	b.override("SystemCallErrorNumber=")
	b.publish("heartbeat", "1\n")
	b.sh("systemctl reload pulsegate")
	b.sh("nsenter --mount --target $(" + packageMainPID + ") cat /proc/sys/kernel/random/boot_id")
	b.expect("systemctl show --value --property NRestarts pulsegate", "0")
}

func (b *packageBox) checkWatchdog() {
	b.expect("systemctl show --value --property WatchdogUSec pulsegate", "30s")
	b.override("WatchdogSec=4")
	pid := b.sh(packageMainPID)
	b.expect("sleep 5; "+packageMainPID, pid)
	b.sh("kill -STOP " + pid)
	rig.Eventually(b.t, "the watchdog's restart", func() bool {
		return b.try("systemctl is-active pulsegate").Code == 0 && b.sh(packageMainPID) != pid
	})
	packageHas(b.t, b.sh("journalctl --unit pulsegate --grep Watchdog"), "Watchdog timeout")
	b.publish("heartbeat", "1\n")
	b.sh("systemctl revert pulsegate; systemctl restart pulsegate")
}

func (b *packageBox) override(setting string) {
	b.t.Helper()
	b.sh("cd /etc/systemd/system; mkdir -p pulsegate.service.d; printf '[Service]\\n%s\\n' '" + setting + "' >>pulsegate.service.d/override.conf")
	b.sh("systemctl daemon-reload; systemctl restart pulsegate")
}

func packageDebInAnImageBuild(t *testing.T, r, _ packageRelease) {
	b := newDebianBox(t)
	deb := b.bring(r.file("amd64.deb"))
	b.sh("mkdir /image; cp -a --parents /etc /var/lib/dpkg /image; dpkg --root /image --force-script-chrootless --install " + deb)
	b.expect(packageOnlyInImage, "enabled\n/image/etc/passwd:1\n/etc/passwd:0")

	b.sh("dpkg --install " + deb)
	b.expect("ls -A /var/lib/pulsegate", "") // nothing that clones of the image would share
	b.addKey()
	b.boot()
	b.expect("systemctl is-active pulsegate", "active")
	b.publish("heartbeat", "1\n")
}

func packageDebAsOperatorsChangeIt(t *testing.T, r, _ packageRelease) {
	b := newDebianBox(t)
	b.sh("dpkg --install " + b.bring(r.file("amd64.deb")))
	b.sh("systemctl disable pulsegate")
	b.boot()
	b.addKey()
	// A run by hand, as root, leaves files that the service must still be able to use.
	b.sh("pulsegate run & until pulsegate status; do sleep 0.1; kill -0 $!; done; kill $!; wait $!")
	b.sh("systemctl start pulsegate")
	b.publish("heartbeat", "1\n")

	// The changes that docs/install.md lists.
	b.sh(`install -d -o pulsegate /data/pulsegate
		echo secret >/password; install -m 640 /password /etc/pulsegate/
		sed -i 's|^#state_dir.*|state_dir = "/data/pulsegate"|; s|^#address = "127.*|address = "127.0.0.1:80"\npassword_file = "/etc/pulsegate/password"|' /etc/pulsegate/pulsegate.toml`)
	b.override("ReadWritePaths=/data/pulsegate\nCapabilityBoundingSet=CAP_NET_BIND_SERVICE\nAmbientCapabilities=CAP_NET_BIND_SERVICE")
	b.addKey()
	b.publish("heartbeat", "1\n")
	packageHas(t, b.host.Run("ss", "-Hltn"), "127.0.0.1:80 ")
}

// Debian stands in for Yocto, and the test for opkg.
func packageYoctoUnderSystemd(t *testing.T, old, next packageRelease) {
	b := newDebianBox(t)
	b.unpack(old.file("aarch64.ipk"))
	packageHas(t, b.sh("cat /control/control"), "Architecture: aarch64\n")
	b.sh("mkdir /image; cp -a --parents /etc /usr/lib/systemd/system /image; D=/image /control/postinst configure")
	b.expect(packageOnlyInImage, "enabled\n/image/etc/passwd:1\n/etc/passwd:0")

	b.boot()
	b.sh("/control/postinst configure")
	b.expect("systemctl is-enabled pulsegate; systemctl is-active pulsegate", "enabled\nactive")
	b.addKey()
	upgrade := func() {
		b.sh("/control/prerm upgrade " + next.version)
		b.unpack(next.file("aarch64.ipk"))
		b.sh("/control/postinst configure")
	}
	b.checkUpgrade(next, "systemctl restart pulsegate", upgrade)
	b.checkPrivate("/var/lib/pulsegate")

	b.sh("systemctl disable --now pulsegate")
	upgrade()
	b.expect("systemctl is-enabled pulsegate || systemctl is-active pulsegate", "disabled\ninactive")
	b.sh("systemctl enable --now pulsegate; /control/prerm remove")
	b.expect("systemctl is-enabled pulsegate || systemctl is-active pulsegate || grep -c ^sensor: /var/lib/pulsegate/keys", "disabled\ninactive\n1")
}

func packageMonitorUnderSystemd(t *testing.T, old, next packageRelease) {
	b := newDebianBox(t)
	b.boot()
	b.sh("dpkg --install " + b.bring(old.file("amd64.deb")))
	b.expect("systemctl is-enabled pulsegate-monitor || systemctl is-active pulsegate-monitor", "disabled\ninactive")
	b.expect("systemd-analyze verify --man=no pulsegate-monitor.service 2>&1", "")
	b.sh("systemd-analyze security --threshold=20 pulsegate-monitor")

	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Host: b.host})
	b.sh(fmt.Sprintf(`printf 'id = "site-{hostname}"\nupstream.urls = ["%s"]\n' >/etc/pulsegate/pulsegate.d/site.toml
		hostname box-7
		systemctl restart pulsegate
		sed -i 's|^#PULSEGATE_URL=.*|PULSEGATE_URL=%[1]s|' /etc/pulsegate/monitor.env
		systemctl enable --now pulsegate-monitor`, broker.Port.URL()))
	rig.Eventually(t, "the gateway in the monitor's journal", func() bool {
		return strings.Contains(b.sh("journalctl --unit pulsegate-monitor"), "site-box-7")
	})
	packageHas(t, b.host.Run("ss", "-Hltn"), "127.0.0.1:9884 ")
	b.sh("ls /var/lib/pulsegate-monitor/monitor-*.db /run/pulsegate-monitor/*.alive")

	pid := b.sh(packageMainPID + "-monitor")
	b.sh("dpkg --install " + b.bring(next.file("amd64.deb")))
	if now := b.sh(packageMainPID + "-monitor"); now == pid || now == "0" {
		t.Errorf("the monitor's process was %s before the upgrade, and is %s", pid, now)
	}
	b.sh("rm /etc/pulsegate/pulsegate.d/site.toml; dpkg --purge pulsegate")
	b.expect("systemctl is-active pulsegate-monitor || find /etc /var/lib -xdev -name 'pulsegate*'", "inactive")
}
