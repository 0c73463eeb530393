//go:build system

package system

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// unpackScript does what opkg and apk do with the files of package $1, in root
// $0: it keeps a config that is there. Scripts and metadata go to /control.
const unpackScript = `
cd "$0"
rm -rf control && mkdir control
case $1 in
*.ipk)
	tar -xzOf "$1" ./control.tar.gz | tar -xzC control
	kept=$(cat control/conffiles) ;;
*.apk)
	tar -xzf "$1" -C control --wildcards '.[Pp]*'
	kept=/etc/pulsegate/pulsegate.toml ;;
esac
[ -e ".$kept" ] || kept=/nothing
case $1 in
*.ipk) tar -xzOf "$1" ./data.tar.gz ;;
*.apk) cat "$1" ;;
esac | tar -xz --no-overwrite-dir --exclude "${kept#/}" --exclude '.[Pp]*'`

func (b *packageBox) unpack(file string) {
	b.t.Helper()
	rig.Run(b.t, "sh", "-ec", unpackScript, b.root, file)
}

// newOpenWrtBox has BusyBox, and stand-ins for OpenWrt's shell library and procd.
func newOpenWrtBox(t *testing.T) *packageBox {
	b := newPackageBox(t)
	rig.Run(t, "sh", "-ec", `
		umask 022
		mkdir -p "$0" && cd "$0"
		mkdir -p bin dev etc/rc.d lib proc tmp
		ln -s tmp var
		cp "$1" bin/busybox
		chroot . /bin/busybox --install -s /bin
		install "$2/rc.common" etc
		install "$2/functions.sh" lib
		mknod -m 666 dev/null c 1 3
		echo root:x:0:0::/:/bin/sh >etc/passwd
		echo root:x:0: >etc/group`, b.root, rig.Tool(t, "busybox"), rig.Root(t)+"/scripts/system/testdata/openwrt")
	return b
}

// bootBusyBox gives the box an init, which reaps, and with which all its processes end.
func (b *packageBox) bootBusyBox() {
	unshare := rig.Start(b.t, rig.Cmd{Host: b.host, Args: []string{"unshare", "--pid", "--kill-child", "--mount-proc", "--root", b.root,
		"/bin/sh", "-c", "echo ready; while :; do sleep 1000 & wait; done"}})
	unshare.WaitOutput("ready")
	pid := strings.TrimSpace(rig.Run(b.t, "pgrep", "--parent", fmt.Sprint(unshare.PID())))
	b.enter = []string{"nsenter", "--pid", "--mount", "--root", "--wd", "--target", pid}
}

func packageOpenWrtScripts(t *testing.T, format string, old, next packageRelease) {
	install, beforeUpgrade, afterUpgrade, remove := "/control/postinst configure",
		"PKG_UPGRADE=1 /control/prerm upgrade "+next.version, "PKG_UPGRADE=1 /control/postinst configure", "/control/prerm remove"
	if format == "apk" {
		install, beforeUpgrade, afterUpgrade, remove = "/control/.post-install "+old.version,
			":", "/control/.post-upgrade "+next.version+" "+old.version, "/control/.pre-deinstall "+next.version
	}
	b := newOpenWrtBox(t)
	b.bootBusyBox()
	b.unpack(old.file("x86_64." + format))
	b.sh("syslogd -O /syslog; until [ -S /dev/log ]; do sleep 0.1; done")
	b.sh(install)
	b.waitVersion(old)
	rig.Eventually(t, "each line in syslog with its level", func() bool {
		log := b.sh("cat /syslog")
		return regexp.MustCompile(`daemon.info pulsegate.*pulsegate started`).MatchString(log) && regexp.MustCompile(`daemon.warn .*no_keys`).MatchString(log)
	})
	b.expect("cat /tmp/procd.log", "")
	b.sh("/etc/init.d/pulsegate enabled")
	b.expect("stat -c %U /proc/$(pidof pulsegate); grep ^respawn /tmp/procd.params", "pulsegate\nrespawn 3600 3 0")
	b.addKey()
	packageHas(t, b.sh("/etc/init.d/pulsegate reload"), "Reloaded")

	upgrade := func() {
		b.sh(beforeUpgrade)
		b.unpack(next.file("x86_64." + format))
		b.sh(afterUpgrade)
	}
	b.checkUpgrade(next, "/etc/init.d/pulsegate restart", func() {
		b.unpack(next.file("x86_64." + format))
		if full := b.try("truncate -s 9000000 /usr/bin/pulsegate; " + afterUpgrade); full.Code == 0 || !strings.Contains(full.Stderr, "not whole") {
			t.Errorf("a truncated program was installed: %+v", full)
		}
		b.expect("pidof pulsegate | wc -w", "1")
		// The cure that the message gives has to work with half a program.
		b.expect(remove+"; pidof pulsegate", "")
		b.unpack(old.file("x86_64." + format))
		b.sh(install)
		b.waitVersion(old)
		upgrade()
		b.waitVersion(next)
		// Then sysupgrade: only the listed files are kept, without their folders, and /var is lost.
		b.sh(`/etc/init.d/pulsegate stop
			tar -cf /backup.tar $(find $(cat /lib/upgrade/keep.d/pulsegate) -type f)
			rm -rf /etc/pulsegate /srv /tmp/*
			tar -xf /backup.tar -C /
			/etc/init.d/pulsegate start`)
	})
	b.checkPrivate("/srv/pulsegate")

	b.sh("sed -i /^state_dir/d /etc/pulsegate/pulsegate.toml; /etc/init.d/pulsegate restart")
	b.waitVersion(next)
	b.publish("heartbeat", "a config without state_dir finds the same keys\n")

	// A gateway that takes its time to stop.
	b.expect("pid=$(pidof pulsegate); kill -STOP $pid; (sleep 1.5; kill -CONT $pid) >/dev/null 2>&1 & /etc/init.d/pulsegate stop; cat /proc/$pid/cmdline", "")
	b.sh("/etc/init.d/pulsegate disable")
	upgrade()
	b.expect("ls /etc/rc.d; pidof pulsegate", "")

	b.sh("/etc/init.d/pulsegate enable; /etc/init.d/pulsegate start")
	b.waitVersion(next)
	b.sh(remove)
	b.expect("ls /etc/rc.d; pidof pulsegate || grep -c ^sensor: /srv/pulsegate/keys", "1")
}

func packageOpenWrtInAnImageBuild(t *testing.T, r, _ packageRelease) {
	image, builder := newOpenWrtBox(t), newDebianBox(t)
	image.unpack(r.file("x86_64.ipk"))
	rig.Run(t, "mv", image.root, builder.root+"/image")
	builder.sh("IPKG_INSTROOT=/image /image/control/postinst configure")
	builder.expect("ls /image/etc/rc.d; ls /image/tmp; grep -c pulsegate /image/etc/passwd /etc/passwd", "S60pulsegate\n/image/etc/passwd:1\n/etc/passwd:0")
}

func packageOpenWrtStructure(t *testing.T, r, _ packageRelease) {
	files := []string{"usr/bin/pulsegate", "etc/init.d/pulsegate", "etc/pulsegate/pulsegate.toml", "lib/upgrade/keep.d/pulsegate",
		"usr/share/doc/pulsegate/third-party-licences.gz", "usr/share/pulsegate/alerts.yml"}
	ipk, apk := r.file("x86_64.ipk"), r.file("x86_64.apk")
	if got := rig.Run(t, "tar", "-tzf", ipk); got != "./debian-binary\n./control.tar.gz\n./data.tar.gz\n" {
		t.Errorf("the ipk holds:\n%s", got)
	}
	packageHas(t, rig.Run(t, "sh", "-c", `tar -xzOf "$0" ./data.tar.gz | tar -tz`, ipk), files...)
	packageHas(t, rig.Run(t, "sh", "-c", `echo; tar -xzOf "$0" ./control.tar.gz | tar -xzO ./control ./conffiles`, ipk),
		"Package: pulsegate\n", "Architecture: x86_64\n", "Version: "+r.version+"\n", "\n/etc/pulsegate/pulsegate.toml\n")
	unpacked := strings.TrimSpace(rig.Run(t, "sh", "-c", `tar -xzOf "$0" ./data.tar.gz | gzip -d | wc -c`, ipk))
	packageHas(t, rig.Run(t, "sh", "-c", `tar -xzOf "$0" ./control.tar.gz | tar -xzO ./control`, ipk), "Installed-Size: "+unpacked+"\n")

	// An apk is two gzip streams, and the first names the hash of the second.
	whole, err := os.ReadFile(apk)
	rig.Check(t, err)
	rest := bytes.NewReader(whole)
	first, err := gzip.NewReader(rest)
	rig.Check(t, err)
	first.Multistream(false)
	control, err := io.ReadAll(first)
	rig.Check(t, err)
	packageHas(t, string(control), "pkgname = pulsegate\n", "arch = x86_64\n", "pkgver = "+r.version+"\n",
		fmt.Sprintf("datahash = %x\n", sha256.Sum256(whole[len(whole)-rest.Len():])))
	packageHas(t, rig.Run(t, "tar", "-tzf", apk), files...)
}
