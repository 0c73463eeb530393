package migrate

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

const (
	hash = "$7$101$nsd0Hm+YFCXn5UEv$olZSzWwjKE/WfwIbXzqyXMOqR53ClgIatUZ/TPeWBBmFhyGZm7ac+GbjpRJcX40ESOxLuuMC9YOCojZrM2Pxgg=="
	open = "listener 1883\nallow_anonymous true\n"
	link = open + "connection c\naddress h\n"
	tls  = "listener 8883\ncertfile crt\nkeyfile key\n"
)

// site writes a mosquitto.conf among the usual files, and returns its folder.
func site(t *testing.T, conf string, more map[string]string) string {
	dir, ca := t.TempDir(), rig.NewCA(t)
	server := ca.Issue("gateway")
	for name, source := range map[string]string{"ca": ca.CertFile, "crt": server.CertFile, "key": server.KeyFile} {
		rig.Check(t, os.Symlink(source, filepath.Join(dir, name)))
	}
	files := map[string]string{"mosquitto.conf": conf, "passwd": "ann:" + hash + "\n", "psk": "pump:abcd\n", "psk2": "other:abcd\n"}
	maps.Copy(files, more)
	for name, text := range files {
		rig.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		rig.WriteFile(t, filepath.Join(dir, name), text)
	}
	return dir
}

// run returns the config and the notes, or the error, with the folder left out.
func run(dir string) (output string, failed bool) {
	plan, err := New(filepath.Join(dir, "mosquitto.conf"), Options{ID: "gw", StateDir: filepath.Join(dir, "state")})
	if err == nil {
		_, err = plan.Apply()
	}
	if err != nil {
		return strings.ReplaceAll(err.Error(), dir+"/", ""), true
	}
	return strings.ReplaceAll(plan.Config+strings.Join(plan.Notes, "\n"), dir+"/", ""), false
}

type example struct {
	conf, want string
	files      map[string]string
}

func acl(text string) map[string]string { return map[string]string{"acl": text} }

func TestWhatIsCarriedAndWhatIsNamed(t *testing.T) {
	for _, c := range []example{
		{conf: "persistence true", want: "address = \"127.0.0.1:1883\"\nsecurity = \"plain\"\nanonymous = true\naccess = \"all\""},
		{conf: "port 1884\nbind_address fd00::1\nallow_anonymous true", want: `address = "[fd00::1]:1884"`},
		{conf: open + "socket_domain ipv4", want: `address = "0.0.0.0:1883"`},
		{conf: "allow_anonymous true\nlistener 1883 ::\nlistener 1883 0.0.0.0", want: "state\"\n\n[[listener]]\naddress = \":1883\"\nsecurity = \"plain\"\nanonymous = true\naccess = \"all\"\n\n[limits]"},
		{conf: open + "socket_domain ipv4\nlistener 1883\nsocket_domain ipv6", want: `address = ":1883"`},
		{conf: "listener 0 /run/mqtt\n" + open, want: "mosquitto.conf:1: listener is not carried: there are no Unix socket"},
		{conf: "per_listener_settings true\nlistener 1884\n" + open, want: "mosquitto.conf:2: listener is left out: it has no password_file"},
		{conf: "per_listener_settings true\npassword_file passwd\nlistener 1884\nallow_anonymous true", want: "\":1883\"\nsecurity = \"plain\"\npassword_file"},
		{conf: open + "log_type error\nlog_type warning", want: "mosquitto.conf:3: log_type is not carried"},
		{conf: open + "protocol websockets\nwebsockets_origin http://a\nwebsockets_origin http://b", want: `origins = ["http://a", "http://b"]`},
		{conf: tls + "cafile ca\nrequire_certificate true\nuse_subject_as_username true\ntls_version tlsv1.3", want: "min_tls = \"1.3\"\ncert_file = \"crt\"\nkey_file = \"key\"\nca_file = \"ca\"\naccess"},
		{conf: "listener 1883\npassword_file /mosquitto/config/passwd", want: "/mosquitto/config/passwd is taken to be passwd"},
		{conf: "listener 1883\npassword_file passwd", files: map[string]string{"passwd": "ann:plain\n"}, want: "passwd:1: ann: the password is not hashed"},
		{conf: "listener 1883\npassword_file passwd\nacl_file acl\nuse_username_as_clientid true", files: acl("pattern write a/%c"), want: `publish = ["a/{user}"]`},
		{conf: open + "acl_file acl", files: acl("user a b\ntopic read say \"hi\" now"), want: "users = [\"a b\"]\nsubscribe = [\"say \\\"hi\\\" now\"]"},
		{conf: open + "acl_file acl", files: acl("topic a/%c\ntopic a/{user}"), want: "acl:2: topic is not carried"},

		{conf: open, want: "MiB\"\nmax_topic_levels = 201\nsession_expiry = \"10y\""},
		{conf: open + "max_packet_size 500000\nmax_connections 20\nmax_queued_messages 0", want: "max_message = \"500KB\"\nmax_connections = 20\nmax_queued = 2147483647"},
		{conf: open + "message_size_limit 1024\npersistent_client_expiration 2m", want: "max_message = \"2KiB\"\nmax_topic_levels = 201\nsession_expiry = \"60d\""},

		{conf: link + "topic #", want: "direction = \"up\"\nfilter = \"#\""},
		{conf: link + "topic a/# IN 0 # from the cloud", want: "direction = \"down\"\nfilter = \"a/#\"\n\n"},
		{conf: link + "topic \"a b/#\" both 2 l/ r/", want: "filter = \"a b/#\"\nlocal_prefix = \"l/\"\nupstream_prefix = \"r/\""},
		{conf: link + "topic a\naddress one:8883 fd00::1:1883\nbridge_cafile ca\nrestart_timeout 5 60", want: "urls = [\"mqtts://one:8883\", \"mqtts://[fd00::1]:1883\"]\nca_file = \"ca\"\nmax_backoff = \"60s\""},
		{conf: link + "topic a\nusername me\npassword secret #1\nclientid box", want: "client_id = \"box\"\nusername = \"me\"\npassword_file = \"state/upstream-password\""},
		{conf: link + "topic a\nbridge_identity me\nbridge_psk 5ec2e7", want: "psk_identity = \"me\"\npsk_file = \"state/upstream-key\""},
		{conf: link + "topic a\nconnection other\naddress h\ntopic b", want: "mosquitto.conf:6: connection is not carried"},
		{conf: link + "topic a in\ntopic a out", want: "mosquitto.conf:5: topic brings nothing down"},
		{conf: link + "topic a in\ntopic a out\nbridge_attempt_unsubscribe false", want: `direction = "down"`},
		{conf: link + "topic $aws/things/a/shadow/# both 1", want: "direction = \"both\"\nfilter = \"$aws/things/a/shadow/#\""},
		{conf: link + "topic # in 1 cmd/ orders/", want: "mosquitto.conf:5: topic: a retained message that comes down under cmd/ now runs once"},
		{conf: link + "topic a\ntopic $SYS/# out", want: "mosquitto.conf:6: topic is not carried"},
		{conf: link + "topic a\ntopic $SYS/# in", want: "mosquitto.conf:6: topic is not carried"},
	} {
		got, failed := run(site(t, c.conf, c.files))
		if failed || !strings.Contains(got, c.want) || strings.Contains(got, "secret") || strings.Contains(got, "5ec2e7") {
			t.Errorf("%s\ngives no\n%s\nin\n%s", c.conf, c.want, got)
		}
	}
}

func TestFailsRatherThanGrantMoreOrGuess(t *testing.T) {
	const more = " cannot be carried, and without it clients could do more"
	for _, c := range []example{
		{conf: open + "auth_plugin /lib/auth.so", want: "mosquitto.conf:3: plugin" + more},
		{conf: "per_listener_settings true\n" + open + "listener 1884\nplugin /lib/auth.so", want: "mosquitto.conf:5: plugin" + more},
		{conf: "per_listener_settings true\nlistener 1 0.0.0.0\nallow_anonymous true\nlistener 1 ::\npassword_file passwd", want: ":4: listener" + more},
		{conf: open + "mount_point a/", want: ":3: mount_point" + more},
		{conf: open + "clientid_prefixes ok-", want: ":3: clientid_prefixes" + more},
		{conf: open + "bind_interface eth1", want: ":3: bind_interface" + more},
		{conf: open + "socket_domain ipv6", want: ":3: socket_domain" + more},
		{conf: open + "use_username_as_clientid true", want: ":3: use_username_as_clientid" + more},
		{conf: open + "require_certificate true", want: ":3: require_certificate" + more},
		{conf: tls + "allow_anonymous true\nrequire_certificate true", want: ":5: require_certificate" + more},
		{conf: tls + "cafile ca\nrequire_certificate true\nuse_subject_as_username true\nacl_file acl", files: acl("user CN=a\ntopic a"), want: "use_subject_as_username" + more},
		{conf: open + "acl_file acl", files: acl("topic #\ntopic deny a/%u"), want: "acl:2: topic" + more},
		{conf: "per_listener_settings true\n" + open + "psk_hint h\npsk_file psk\nlistener 2\nallow_anonymous true\npsk_hint h\npsk_file psk2", want: ":9: psk_file" + more},

		{conf: open + "acl_file missing", want: "mosquitto.conf:3: acl_file: there is no missing"},
		{conf: open + "password_file missing", want: "mosquitto.conf:3: password_file: there is no missing"},
		{conf: open + "acl_flie acl", want: `mosquitto.conf:3: "acl_flie" is not an option`},
		{conf: link + "remote_password=hunter2", want: "mosquitto.conf:5: remote_password takes its value after a space"},
		{conf: open + "acl_file acl", files: acl("topic reed a"), want: `acl:1: topic: "reed" is not read`},
		{conf: open + "password_file passwd\npassword_file psk", want: "it is already set at mosquitto.conf:3"},
		{conf: open + "per_listener_settings true", want: "it has to come before allow_anonymous"},
		{conf: "listener 1883\nallow_anonymous yes", want: ":2: allow_anonymous: it takes true or false"},
		{conf: "listener 1883", want: "no listener is left"},
		{conf: open + "certfile crt", want: "TLS needs both"},
		{conf: "listener 1\npassword_file passwd\ncertfile crt\nkeyfile ca", want: "listener.cert_file"},
		{conf: link, want: "it has no topic"},
	} {
		dir := site(t, c.conf, c.files)
		got, failed := run(dir)
		if left, _ := os.ReadDir(filepath.Join(dir, "state")); !failed || !strings.Contains(got, c.want) || len(left) > 0 {
			t.Errorf("%s\ngives no %q in\n%s\nand leaves %v", c.conf, c.want, got, left)
		}
	}
}

func TestIncludedFilesAreReadInOrderAndEachStartsAfresh(t *testing.T) {
	got, _ := run(site(t, "per_listener_settings true\nlistener 1\ninclude_dir d\nallow_anonymous true\n", map[string]string{
		"d/B.conf": "listener 3\npassword_file passwd", "d/a.conf": "listener 2\npassword_file passwd",
		"d/c.conf": "allow_anonymous true", "d/old.conf.bak": "nonsense",
	}))
	first, second, third := strings.Index(got, `":1"`), strings.Index(got, `":2"`), strings.Index(got, `":3"`)
	if first < 0 || first > second || second > third || strings.Count(got, "anonymous = true") != 1 || !strings.Contains(got, "d/c.conf:1: allow_anonymous has no effect") {
		t.Error(got)
	}
}

func TestFilesAsPeopleKeepThemMeanTheSame(t *testing.T) {
	const conf, rules = "listener 1883\npassword_file passwd\nacl_file acl\n", "user ann\ntopic read a/#\n"
	untidy := strings.NewReplacer("\n", " \r\n  # a note\r\n\t", " ", "\t ")
	want, _ := run(site(t, conf, acl(rules)))
	if got, _ := run(site(t, "\ufeff"+untidy.Replace(conf), acl(untidy.Replace(rules)))); got != want {
		t.Errorf("%s\nis not\n%s", got, want)
	}
}

func TestSecondRunTakesMosquittosChangesAndKeepsPulsegates(t *testing.T) {
	dir := site(t, "listener 1883\npsk_hint h\npsk_file psk\npassword_file passwd",
		map[string]string{"psk": "same:01\nrevoked:02\nreplaced:03\nretired:04\nrenewed:05\n"})
	first, _ := run(dir)
	if again, _ := run(dir); again != first {
		t.Errorf("the same site gives\n%s", again)
	}
	users := rig.WriteFile(t, filepath.Join(dir, "state", "users"), "") // as after a revocation
	keys := rig.WriteFile(t, filepath.Join(dir, "state", "keys"), "same:01\nreplaced:13\nretired:04\nrenewed:05\nown:16\n")
	rig.WriteFile(t, filepath.Join(dir, "psk"), "same:01\nrevoked:22\nreplaced:03\nrenewed:25\nnew:27\n")
	for range 2 {
		got, _ := run(dir)
		for _, want := range []string{`password_file = "state/users"`, `file = "state/keys"`, "not brought back: ann.", "not brought back: revoked.", "kept so: own, replaced."} {
			if !strings.Contains(got, want) {
				t.Errorf("no %s in\n%s", want, got)
			}
		}
		for path, want := range map[string]string{users: "", keys: "new:27\nown:16\nrenewed:25\nreplaced:13\nsame:01\n"} {
			if text, _ := os.ReadFile(path); string(text) != want {
				t.Errorf("%s holds %q", path, text)
			}
		}
	}
}

func TestFileThatIsNoCopyIsLeftAloneAndNamed(t *testing.T) {
	dir := site(t, open+"psk_hint h\npsk_file psk", map[string]string{"state/keys": "own:01\n"})
	for range 2 {
		got, _ := run(dir)
		left, _ := os.ReadFile(filepath.Join(dir, "state/keys"))
		if string(left) != "own:01\n" || !strings.Contains(got, `file = "state/keys-2"`) || !strings.Contains(got, "admits what state/keys does not: pump.") {
			t.Error(got)
		}
	}
}

func TestRevocationOutlastsTheFileThatWasInTheWay(t *testing.T) {
	dir := site(t, open+"psk_hint h\npsk_file psk", map[string]string{"state/keys": "own:01\n"})
	run(dir)
	rig.WriteFile(t, filepath.Join(dir, "state/keys-2"), "") // as after a revocation
	rig.Check(t, os.Remove(filepath.Join(dir, "state/keys")))
	if got, _ := run(dir); !strings.Contains(got, `file = "state/keys-2"`) || !strings.Contains(got, "not brought back: pump.") {
		t.Error(got)
	}
}

func TestEachPasswordFileKeepsItsCopyWhenListenersChange(t *testing.T) {
	const start, second = "per_listener_settings true\n", "listener 1884\npassword_file twin\n"
	dir := site(t, start+"listener 1883\npassword_file passwd\n"+second, map[string]string{"twin": "ann:" + hash + "\n"})
	run(dir)
	rig.WriteFile(t, filepath.Join(dir, "state/users-2"), "") // as after a revocation
	rig.WriteFile(t, filepath.Join(dir, "mosquitto.conf"), start+second)
	if got, _ := run(dir); !strings.Contains(got, `password_file = "state/users-2"`) {
		t.Error(got)
	}
}

func TestAuthoritiesThatTheServiceCannotReadAreCopied(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give state_dir to another user")
	}
	dir := site(t, tls+"capath cas\nrequire_certificate true\nallow_anonymous true", map[string]string{"cas/notes": "", "state/other": ""})
	rig.Check(t, os.Symlink("../ca", filepath.Join(dir, "cas/0123abcd.0")))
	rig.Check(t, os.Chown(filepath.Join(dir, "state"), 65534, 65534))
	if got, failed := run(dir); failed || !strings.Contains(got, `ca_file = "state/authorities.pem"`) {
		t.Error(got)
	}
}

// Whatever it reads, it prints a valid config or says why not.
func FuzzMigrate(f *testing.F) {
	f.Add(link+"topic a/# both 1 \"\" b/\nacl_file acl\nmax_packet_size 10", "user a\ntopic read #\npattern deny %u/%c")
	f.Fuzz(func(t *testing.T, conf, rules string) {
		if strings.Contains(conf, " /") || strings.Contains(conf, "\t/") || strings.Contains(conf, "..") {
			return // it would name this machine's files
		}
		dir := t.TempDir()
		rig.WriteFile(t, filepath.Join(dir, "mosquitto.conf"), conf)
		rig.WriteFile(t, filepath.Join(dir, "acl"), rules)
		if got, _ := run(dir); got == "" {
			t.Error("no output")
		}
	})
}
