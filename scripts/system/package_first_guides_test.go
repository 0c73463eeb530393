//go:build system

package system

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// packageFirstGuidesWork follows the guides on a first gateway, on alerts and on a metered link, one after the other on one box.
func packageFirstGuidesWork(t *testing.T, r, _ packageRelease) {
	b, files, ca := newDebianBox(t), rig.TempDir(t), rig.NewCA(t)
	put := func(path, text string) { b.sh("cat " + b.bring(rig.WriteFile(t, files+"/text", text)) + " >" + path) }
	b.boot()
	b.sh("dpkg --install " + b.bring(r.file("amd64.deb")))
	b.sh("mkdir -p /etc/ssl/certs; install -m 644 " + b.bring(ca.CertFile) + " /etc/ssl/certs/ca-certificates.crt")
	put("/etc/hosts", "127.0.0.1 localhost\n127.0.0.2 broker.example\n")
	// The broker shares the box's network, so the gateway leaves it one address.
	put("/etc/pulsegate/pulsegate.d/port.toml", "[[listener]]\naddress = '127.0.0.1:8883'\n")
	b.sh("systemctl restart pulsegate")
	rig.Run(t, "mosquitto_passwd", "-U", rig.WriteFile(t, files+"/users", "north-mill:change me\nmonitor:PASSWORD\n"))
	issued := ca.Issue("broker", "broker.example")
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Host: b.host, Config: fmt.Sprintf(
		"listener 8883 127.0.0.2\ncertfile %s\nkeyfile %s\npassword_file %s/users", issued.CertFile, issued.KeyFile, files)})
	arrivals := broker.Record("gate/boiler/#")

	config, steps := guideBlocks(t, "first-gateway.md", "toml")[0], guideBlocks(t, "first-gateway.md", "sh")
	put("/etc/pulsegate/pulsegate.toml", config)
	put("/devices.txt", "pump-1\npump-2\n")
	printed := b.sh("cd /\n" + strings.Join(steps[1:4], ""))
	heartbeat := "pulsegate pub " + regexp.MustCompile(`(?m)^ +mosquitto_pub (.*)`).FindStringSubmatch(printed)[1]
	b.sh(heartbeat)
	arrivals.Wait("gate/boiler/heartbeat", 1)
	rig.Eventually(t, "the boiler's verdict", func() bool { return b.try(strings.Join(steps[4:], "")).Code == 0 })

	ntfy := rig.FreePort(t)
	rig.Start(t, rig.Cmd{Host: b.host, Args: []string{"ntfy/ntfy", "serve", "--listen-http", ntfy.Addr()}}).WaitOutput("Listening")
	here := strings.NewReplacer("https://ntfy.sh", "http://"+ntfy.Addr(), "--since 2027-01 --until 2027-02", "--since 1d")
	steps = guideBlocks(t, "alerts-and-reports.md", "sh")
	packageHas(t, b.sh("export HOME=/root\n"+here.Replace(steps[0])), "took the test alert")
	// A monitor that was tried by hand leaves a state file too.
	settings := strings.Join(regexp.MustCompile(`PULSEGATE_.*\n`).FindAllString(here.Replace(steps[0]), -1), "")
	b.sh("set -a; HOME=/root\n" + settings + "pulsegate monitor & until pulsegate report --fleet; do sleep 0.1; kill -0 $!; done; kill $!; wait")
	put("/etc/pulsegate/monitor.env", b.sh("cat /etc/pulsegate/monitor.env")+"\n"+settings)
	b.sh(steps[1])
	rig.Eventually(t, "the boiler in the monitor's journal", func() bool {
		return strings.Contains(b.sh("journalctl -u pulsegate-monitor"), "boiler")
	})
	packageHas(t, b.sh("export HOME=/root; cd\n"+here.Replace(strings.Join(steps[2:], ""))+"cat boiler.csv"),
		"new burner", "Ended the silence", "north-mill/boiler", "\nnorth-mill,boiler,")

	b.sh("sed -i 's/^MONITOR_FLAGS=.*/& --unpack/' /etc/pulsegate/monitor.env; systemctl restart pulsegate-monitor")
	put("/etc/pulsegate/pulsegate.toml", config+"metered = true\nformat = 'batch'\n"+guideBlocks(t, "metered-link.md", "toml")[1])
	packageHas(t, b.sh(guideBlocks(t, "metered-link.md", "sh")[0]), "upstream.metered", "gate/+/alarm")
	rig.Eventually(t, "an alarm, unpacked on its own topic", func() bool {
		b.sh(strings.Replace(heartbeat, "/heartbeat", "/alarm", 1))
		return len(arrivals.Messages("gate/boiler/alarm")) > 0
	})
}
