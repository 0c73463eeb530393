//go:build system

package system

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// A packageBox is a root folder with a network of its own, to install packages in.
type packageBox struct {
	t     *testing.T
	root  string
	host  *rig.Host
	enter []string // the start of a command line that runs a program inside
}

func newPackageBox(t *testing.T) *packageBox {
	root := rig.TempDir(t) + "/root"
	return &packageBox{t: t, root: root, host: rig.NewHost(t), enter: []string{"chroot", root}}
}

// newDebianBox returns a Debian 12 in which nothing runs.
func newDebianBox(t *testing.T) *packageBox {
	b := newPackageBox(t)
	rig.Run(t, "cp", "-a", rig.Root(t)+"/.tools/systemd-root/.", b.root)
	return b
}

// bootScript gives systemd-nspawn, which is the root's own, the cgroup $1 as if
// it were the machine's only one. Its mounts are in a namespace of its own.
const bootScript = `
echo $$ >"$1/cgroup.procs"
exec unshare --cgroup --pid --kill-child --mount-proc sh -ec '
	mount -t tmpfs run /run
	mount -t cgroup2 cgroup /sys/fs/cgroup
	libraries=$(echo "$0"/usr/lib/*-linux-gnu)
	exec "$libraries"/ld-linux-* --library-path "$libraries:$libraries/systemd" "$0/usr/bin/systemd-nspawn" \
		--boot --directory "$0" --register=no --keep-unit --link-journal=no --resolv-conf=off --console=read-only systemd.show_status=error
' "$0"`

// boot starts the box's real systemd.
func (b *packageBox) boot() {
	b.t.Helper()
	b.sh("systemctl mask console-getty systemd-logind apt-daily.timer apt-daily-upgrade.timer")
	cgroup := newPackageCgroup(b.t)
	nspawn := rig.Start(b.t, rig.Cmd{Host: b.host, Env: []string{"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1"},
		Args: []string{"sh", "-ec", bootScript, b.root, cgroup}})
	rig.Eventually(b.t, "systemd to boot", func() bool {
		if !nspawn.Running() {
			b.t.Fatal("systemd-nspawn has ended")
		}
		members, _ := os.ReadFile(cgroup + "/payload/init.scope/cgroup.procs") // absent at first
		pid := strings.TrimSpace(string(members))
		b.enter = []string{"nsenter", "--all", "--target", pid}
		return pid != "" && slices.Contains([]string{"running\n", "degraded\n"}, b.try("systemctl is-system-running --wait").Stdout)
	})
	b.t.Cleanup(func() {
		if b.t.Failed() {
			b.t.Log(b.try("journalctl --unit pulsegate --lines 40 --no-pager").Stdout)
		}
	})
}

// newPackageCgroup makes a cgroup below this process's, and empties and removes it in the end.
func newPackageCgroup(t *testing.T) string {
	own := rig.Run(t, "sh", "-c", `printf %s "$(findmnt -fn -t cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)"`)
	if _, err := os.Stat(own + "/cgroup.procs"); err != nil {
		t.Fatalf("booting systemd needs a mounted cgroup2: %v", err)
	}
	cgroup, err := os.MkdirTemp(own, "pulsegate-test-")
	rig.Check(t, err)
	t.Cleanup(func() {
		rig.Eventually(t, "the box's processes to end", func() bool {
			// Each pass removes the innermost that are empty. The box ends with systemd-nspawn.
			_ = filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					_ = os.Remove(path)
				}
				return nil
			})
			_, err := os.Stat(cgroup)
			return os.IsNotExist(err)
		})
	})
	return cgroup
}

func (b *packageBox) command(script string) rig.Cmd {
	return rig.Cmd{Host: b.host, Args: slices.Concat(b.enter, []string{"env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-ec", script})}
}

func (b *packageBox) try(script string) rig.Result { return rig.Try(b.t, b.command(script)) }

func (b *packageBox) sh(script string) string {
	b.t.Helper()
	return strings.TrimSpace(rig.Must(b.t, b.command(script)))
}

func (b *packageBox) expect(script, want string) {
	b.t.Helper()
	if got := b.try(script); strings.TrimSpace(got.Stdout) != want {
		b.t.Errorf("%s: %q, want %q\n%s", script, got.Stdout, want, got.Stderr)
	}
}

// bring copies a file in, and returns its path inside.
func (b *packageBox) bring(file string) string {
	rig.Run(b.t, "cp", file, b.root)
	return "/" + filepath.Base(file)
}

func (b *packageBox) waitStatus(what string, wanted func(rig.Status) bool) {
	b.t.Helper()
	rig.Eventually(b.t, what, func() bool {
		result := b.try("pulsegate status --json")
		return result.Code == 0 && wanted(rig.Decode[rig.Status](b.t, []byte(result.Stdout)))
	})
}

func (b *packageBox) waitVersion(r packageRelease) {
	b.t.Helper()
	b.waitStatus("version "+r.version+" to run", func(s rig.Status) bool { return s.Version == r.version })
}

func (b *packageBox) addKey() {
	b.t.Helper()
	b.sh(fmt.Sprintf("echo sensor:%s >/new-keys; pulsegate key import /new-keys", rig.KeyHex("sensor")))
}

// publish sends each line as a message at QoS 1, from Mosquitto's client with the key of addKey.
func (b *packageBox) publish(topic, lines string) {
	b.t.Helper()
	rig.Must(b.t, rig.Cmd{Host: b.host, Stdin: strings.NewReader(lines), Args: []string{"mosquitto_pub", "-h", "127.0.0.1", "-p", "8883",
		"--psk-identity", "sensor", "--psk", rig.KeyHex("sensor"), "-q", "1", "-t", "gate/sensor/" + topic, "-l"}})
}

// setUpstream edits the installed config as its comments say.
func (b *packageBox) setUpstream(port rig.Port) {
	b.t.Helper()
	b.sh(fmt.Sprintf(`sed -i 's|^#id|id|; s|^#\?urls.*|urls = ["%s"]|' /etc/pulsegate/pulsegate.toml`, port.URL()))
}

// checkUpgrade builds a backlog, upgrades, and wants the config, the key and every message afterwards.
func (b *packageBox) checkUpgrade(next packageRelease, restart string, upgrade func()) {
	b.t.Helper()
	const backlog = 200
	broker := rig.NewMosquitto(b.t, rig.MosquittoOptions{Host: b.host})
	broker.Start()
	arrivals := broker.Record("gate/sensor/data")
	b.host.Nft("table inet uplink { chain out { type filter hook output priority 0; meta skuid %s tcp dport %s reject with tcp reset; }; }",
		b.sh("id -u pulsegate"), broker.Port)
	b.setUpstream(broker.Port)
	b.sh(restart)
	b.waitStatus("the new id", func(s rig.Status) bool { return s.Gateway == "gw-01" })
	config := b.sh("cat /etc/pulsegate/pulsegate.toml")
	b.publish("data", rig.Run(b.t, "seq", "1", strconv.Itoa(backlog)))

	upgrade()
	b.waitVersion(next)
	b.expect("cat /etc/pulsegate/pulsegate.toml", config)
	b.publish("data", strconv.Itoa(backlog+1)+"\n")
	if early := arrivals.Messages("#"); len(early) != 0 {
		b.t.Fatalf("%d messages passed the firewall, so there was no backlog", len(early))
	}
	b.host.Nft("delete table inet uplink")
	for i, m := range arrivals.Wait("#", backlog+1) {
		if string(m.Payload) != strconv.Itoa(i+1) {
			b.t.Fatalf("message %d upstream is %q", i+1, m.Payload)
		}
	}
}

// checkPrivate wants the config readable by the service alone, and the state its own.
func (b *packageBox) checkPrivate(state string) {
	b.t.Helper()
	b.expect("stat -c '%U:%G %a' /etc/pulsegate /etc/pulsegate/pulsegate.toml "+state,
		"root:pulsegate 2750\nroot:pulsegate 640\npulsegate:pulsegate 700")
}
