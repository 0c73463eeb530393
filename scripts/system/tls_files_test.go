//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// tlsSiteFiles makes a CA as an operator does, with bare openssl commands.
const tlsSiteFiles = `
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt
for name in localhost good stolen; do
	openssl req -new -newkey rsa:2048 -nodes -subj /CN=$name -keyout $name.key | openssl x509 -req -CA ca.crt -CAkey ca.key -out $name.crt
done
touch index.txt
printf '[ca]\ndefault_ca=c\n[c]\ndatabase=index.txt\ndefault_md=sha256\ndefault_crl_days=30\n' >ca.cnf
openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key -revoke stolen.crt
openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key -gencrl -out v1.crl
openssl crl -in v1.crl -noout -text | grep -q 'Version 1'
openssl x509 -in ca.crt -addtrust clientAuth -setalias site -out trusted.pem
openssl x509 -in ca.crt -addreject clientAuth -out rejected.pem
mkdir hashed unhashed
cp ca.crt hashed; cp ca.crt unhashed
openssl rehash hashed
`

func TestTLSFilesThatMosquittoTakes(t *testing.T) {
	t.Parallel()
	g, port := rig.NewGateway(t, rig.GatewayOptions{}), rig.FreePort(t)
	in := func(name string) string { return filepath.Join(g.Dir, name) }
	rig.Run(t, "sh", "-ec", `cd "$0"`+tlsSiteFiles, g.Dir)
	configure := func(lines string) {
		g.Options.Config = fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'tls'\ncert_file = 'localhost.crt'\nkey_file = 'localhost.key'\n%s", port.Addr(), lines)
		g.Configure()
	}
	admits := func(name string) bool {
		return rig.Try(t, rig.Cmd{Args: []string{
			"mosquitto_pub", "-h", "localhost", "-p", port.String(), "--cafile", in("ca.crt"), "--cert", in(name + ".crt"), "--key", in(name + ".key"),
			"-q", "1", "-t", "gate/" + name + "/x", "-n",
		}}).Code == 0
	}

	configure("ca_file = 'unhashed'")
	commandRefuses(t, g.Try("check"), "openssl rehash")
	configure("ca_file = 'rejected.pem'")
	commandRefuses(t, g.Try("check"), "may be trusted")

	configure("ca_file = 'ca.crt'")
	g.Start()
	if !admits("stolen") {
		t.Fatal("a certificate was refused before it was revoked")
	}
	for _, authority := range []string{"hashed", "trusted.pem"} {
		configure(fmt.Sprintf("ca_file = %q\ncrl_file = 'v1.crl'", authority))
		g.Reload()
		if !admits("good") || admits("stolen") {
			t.Errorf("with %s, the wrong certificates are admitted", authority)
		}
	}

	modem := func() bool {
		return rig.Try(t, rig.Cmd{Args: []string{
			"openssl", "s_client", "-connect", port.Addr(), "-tls1_2", "-cipher", "AES128-SHA256", "-cert", in("good.crt"), "-key", in("good.key"),
		}}).Code == 0
	}
	if modem() {
		t.Error("RSA key exchange is on by default")
	}
	g.WaitOutput("rsa_key_exchange = true")
	configure("ca_file = 'ca.crt'\nrsa_key_exchange = true")
	g.Reload()
	if !modem() || !admits("good") {
		t.Error("rsa_key_exchange does not admit both the modem and a modern client")
	}
}

func TestKeysThatMosquittoTakes(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{PSKConfig: `access = "all"`})
	admits := func(identity, key string) bool {
		return rig.Try(t, rig.Cmd{Args: []string{
			"mosquitto_pub", "-h", "127.0.0.1", "-p", g.PSK.String(), "--psk-identity", identity, "--psk", key, "-q", "1", "-t", "t", "-n",
		}}).Code == 0
	}
	written := map[string]string{"odd": "c0ffee1", "odd-zero": "0c0ffee", "zeros": "000c0ffee", "more-zeros": "00c0ffee1", "hall/door": "beef"}
	var file strings.Builder
	for identity, key := range written {
		fmt.Fprintf(&file, "%s:%s\n", identity, key)
	}
	commandSays(t, g.Run("key", "import", rig.WriteFile(t, filepath.Join(g.Dir, "psk"), file.String())), `"more-zeros" and 1 more`, "1.4.15")
	for identity, key := range written {
		if !admits(identity, key) {
			t.Errorf("libmosquitto reads %s otherwise", key)
		}
	}
	if admits("zeros", "c0ffee") {
		t.Error("a key without its zeros was admitted")
	}
	g.WaitOutput("drops its key's leading zero bytes")

	list, out := rig.WriteFile(t, filepath.Join(g.Dir, "list"), "\ufeffdoor\r\n\r\npump 2\r\nboiler\r\n"), filepath.Join(g.Dir, "out")
	commandRefuses(t, g.Try("key", "add", "--from", list, "odd", "--out", out), "none was added")
	commandSays(t, g.Run("key", "add", "--from", list, "boiler", "--out", out), "Added 3 keys")
	commandRefuses(t, g.Try("key", "add", "other", "--out", out), "exists")
	handed, err := os.ReadFile(out)
	rig.Check(t, err)
	lines := strings.Split(strings.TrimSpace(string(handed)+g.Run("key", "add", "other", "another")), "\n")
	for _, line := range lines {
		if identity, key, _ := strings.Cut(line, ":"); !admits(identity, key) {
			t.Errorf("the new key of %q does not work", identity)
		}
	}
	if info, err := os.Stat(out); err != nil || info.Mode().Perm() != 0o600 || len(lines) != 5 {
		t.Errorf("%d keys, in a file that is %v, %v", len(lines), info.Mode(), err)
	}
}
