//go:build system

package system

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// guideBlocks returns a guide's blocks of code in one language.
func guideBlocks(t *testing.T, guide, language string) (blocks []string) {
	text, err := os.ReadFile(rig.Root(t) + "/docs/guides/" + guide)
	rig.Check(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// packageGuidesWork follows the guides on a fleet and on replacing a box, with their own config and commands.
func packageGuidesWork(t *testing.T, r, _ packageRelease) {
	const id = "site-02005e100002"
	ca, files, key := rig.NewCA(t), rig.TempDir(t), sshKey(t, "-t", "ed25519", "-N", "")
	newBox := func(mac string) (*packageBox, *rig.Mosquitto) {
		b := newDebianBox(t)
		b.host.IP("link add eth0 address %s type veth peer name other", mac)
		b.boot()
		b.sh("dpkg --install " + b.bring(r.file("amd64.deb")))
		b.sh(fmt.Sprintf("mkdir -p /etc/ssl/certs /root/.ssh; install -m 644 %s /etc/ssl/certs/ca-certificates.crt; mv %s /root/.ssh/pulsegate", b.bring(ca.CertFile), b.bring(key)))
		b.sh("echo 127.0.0.2 broker.example >>/etc/hosts; systemctl stop pulsegate") // which holds the broker's port
		issued := ca.Issue("broker", "broker.example")
		return b, rig.StartMosquitto(t, rig.MosquittoOptions{Host: b.host, Config: fmt.Sprintf(
			"listener 8883 127.0.0.2\ncertfile %s\nkeyfile %s\npassword_file %[3]s/users\nacl_file %[3]s/acl", issued.CertFile, issued.KeyFile, files)})
	}
	rig.WriteFile(t, files+"/acl", guideBlocks(t, "fleet.md", "text")[0])
	rig.WriteFile(t, files+"/users", id+":secret\noperator:PASSWORD\n")
	rig.Run(t, "mosquitto_passwd", "-U", files+"/users")
	// The broker shares each box's network, so the gateway leaves it one address.
	const ownPort = "printf '[[listener]]\\naddress = \"127.0.0.1:8883\"\\n' >/etc/pulsegate/pulsegate.d/port.toml"

	old, _ := newBox("02:00:5e:10:00:02")
	old.sh(fmt.Sprintf("cat %s >/etc/pulsegate/pulsegate.d/fleet.toml; cat %s >/etc/pulsegate/authorized_keys; %s",
		old.bring(rig.WriteFile(t, files+"/fleet.toml", guideBlocks(t, "fleet.md", "toml")[0])), old.bring(key+".pub"), ownPort))
	packageHas(t, old.try("pulsegate check").Stderr, "/etc/pulsegate/"+id+".password")
	packageHas(t, old.sh("echo secret >/etc/pulsegate/"+id+".password; pulsegate check --upstream"), id)
	old.sh("pulsegate key add pump-3; systemctl start pulsegate")
	old.addKey()
	rig.Eventually(t, "the gateway's hello", func() bool { return old.try(asOperator+"pulsegate remote -g 'site-*' status").Code == 0 })
	commands := guideBlocks(t, "fleet.md", "sh")
	packageHas(t, old.sh("export HOME=/root\n"+strings.Join(commands[1:len(commands)-1], "")),
		"open to 1 operator", "pulsegate started", "Revoked 1 key: pump-3", "key revoke pump-3", "'10KB'  # overridden")
	old.publish("heartbeat", "1\n")

	steps := guideBlocks(t, "replace-a-box.md", "sh")
	old.sh("cd /root\n" + strings.Join(steps[:3], ""))
	spare, _ := newBox("02:00:5e:10:00:99")
	rig.Run(t, "cp", old.root+"/root/gw-01.tar.gz", spare.root+"/root/")
	rig.Run(t, "cp", old.root+"/root/.ssh/known_gateways", spare.root+"/root/.ssh/")
	packageHas(t, spare.sh(steps[3]), "Restored "+id, "Gateway   "+id)
	spare.checkPrivate("/var/lib/pulsegate")
	spare.publish("heartbeat", "2\n")
	if output := spare.sh(asOperator + "pulsegate remote -g " + id + " key revoke sensor"); strings.Contains(output, "pinned") {
		t.Errorf("the spare is taken for another gateway:\n%s", output)
	}
}

const asOperator = "export PULSEGATE_URL=mqtts://operator:PASSWORD@broker.example:8883 PULSEGATE_SIGN_WITH=/root/.ssh/pulsegate; "
