//go:build system

package system

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// A tlsProgram is the command line of a TLS client that acts as a pipe.
type tlsProgram func(port rig.Port, identity string) []string

// A tlsPeer is a client that is not ours, and what it should end up using.
type tlsPeer struct {
	name    string
	program tlsProgram
	version uint16
	suite   uint16 // zero where it depends on this machine's AES instructions
	expect  tlsExpectation
}

type tlsExpectation struct {
	retry      bool // a HelloRetryRequest; the system's OpenSSL config may cause others
	downOnly   bool // gnutls-cli with --recordsize drops the rest of a longer write
	noKeyShare bool // TLS 1.3's psk_ke
	maxRecord  int  // plaintext bytes; 1,024 by default
}

func tlsOpenSSL(tool string, args ...string) tlsProgram {
	return func(port rig.Port, identity string) []string {
		return append([]string{tool, "s_client", "-quiet", "-connect", port.Addr(), "-psk_identity", identity, "-psk", rig.KeyHex(identity)}, args...)
	}
}

func (p tlsProgram) withoutConfig() tlsProgram {
	return func(port rig.Port, identity string) []string {
		return append([]string{"env", "OPENSSL_CONF=/dev/null"}, p(port, identity)...)
	}
}

func tlsGnuTLS(priority string, args ...string) tlsProgram {
	return func(port rig.Port, identity string) []string {
		return append([]string{"gnutls-cli", "--logfile=/dev/stderr", "--port", port.String(), "127.0.0.1",
			"--pskusername", identity, "--pskkey", rig.KeyHex(identity), "--priority", priority}, args...)
	}
}

// tlsCompile builds a client from testdata/tls.
func tlsCompile(t *testing.T, name string, libraries ...string) func(args ...string) tlsProgram {
	binary := filepath.Join(t.TempDir(), name)
	rig.Run(t, append([]string{"gcc", "-Wall", "-Wextra", "-o", binary, "testdata/tls/" + name + ".c"}, libraries...)...)
	return func(args ...string) tlsProgram {
		return func(port rig.Port, identity string) []string {
			return append([]string{binary, port.String(), identity, rig.KeyHex(identity)}, args...)
		}
	}
}

func tlsPeers(t *testing.T) []tlsPeer {
	const (
		v10, v11, v12, v13 = tls.VersionTLS10, tls.VersionTLS11, tls.VersionTLS12, tls.VersionTLS13

		ecdhe    = tlspsk.TLS_ECDHE_PSK_WITH_CHACHA20_POLY1305_SHA256
		ecdheGCM = tlspsk.TLS_ECDHE_PSK_WITH_AES_128_GCM_SHA256 // mbedTLS lacks it
		cbc128   = tlspsk.TLS_PSK_WITH_AES_128_CBC_SHA
		cbc256   = tlspsk.TLS_PSK_WITH_AES_256_CBC_SHA
	)
	openssl := func(args ...string) tlsProgram { return tlsOpenSSL("openssl", args...) }
	old := func(args ...string) tlsProgram { return tlsOpenSSL(rig.Tool(t, "openssl102/openssl"), args...) }
	mbed := tlsCompile(t, "mbedtls", "-lmbedtls", "-lmbedx509", "-lmbedcrypto")
	wolf := tlsCompile(t, "wolfssl", "-lwolfssl")
	var usual tlsExpectation

	peers := []tlsPeer{
		{"OpenSSL3", openssl(), v13, 0, usual},
		{"OpenSSL3 no config", openssl().withoutConfig(), v13, 0, usual},
		{"OpenSSL3 AES", openssl("-ciphersuites", "TLS_AES_128_GCM_SHA256"), v13, tlspsk.TLS_AES_128_GCM_SHA256, usual},
		{"OpenSSL3 ChaCha20", openssl("-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256"), v13, tlspsk.TLS_CHACHA20_POLY1305_SHA256, usual},
		{"OpenSSL3 CCM", openssl("-ciphersuites", "TLS_AES_128_CCM_SHA256"), v13, tlspsk.TLS_AES_128_CCM_SHA256, usual},
		{"OpenSSL3 CCM_8", openssl("-ciphersuites", "TLS_AES_128_CCM_8_SHA256"), v13, tlspsk.TLS_AES_128_CCM_8_SHA256, usual},
		{"OpenSSL3 P-384 first", openssl("-groups", "P-384:P-256"), v13, 0, tlsExpectation{retry: true}},
		{"OpenSSL3 P-384 alone", openssl("-groups", "P-384"), v13, 0, usual},
		{"OpenSSL3 psk_ke", openssl("-allow_no_dhe_kex", "-groups", "X448"), v13, 0, tlsExpectation{noKeyShare: true}},
		{"OpenSSL3 padded small fragments", openssl("-maxfraglen", "512", "-record_padding", "256"), v13, 0, tlsExpectation{maxRecord: 512}},
		{"OpenSSL3 1.2", openssl("-tls1_2"), v12, ecdhe, usual},
		{"OpenSSL3 1.2 no config", openssl("-tls1_2").withoutConfig(), v12, ecdhe, usual},
		{"OpenSSL3 1.2 X25519", openssl("-tls1_2", "-groups", "X25519"), v12, ecdhe, usual},
		{"OpenSSL3 1.0 encrypt-then-MAC", openssl("-tls1", "-cipher", "PSK:@SECLEVEL=0").withoutConfig(), v10, tlspsk.TLS_ECDHE_PSK_WITH_AES_128_CBC_SHA256, usual},
		{"OpenSSL1.0.2 1.0", old("-tls1"), v10, cbc128, usual},
		{"OpenSSL1.0.2 1.0 AES-256", old("-tls1", "-cipher", "PSK-AES256-CBC-SHA"), v10, cbc256, usual},
		{"OpenSSL1.0.2 1.1", old("-tls1_1"), v11, cbc128, usual},
		{"OpenSSL1.0.2 1.2", old("-tls1_2"), v12, cbc128, usual},
		{"GnuTLS psk_ke", tlsGnuTLS("NORMAL:-KX-ALL:+PSK"), v13, 0, tlsExpectation{noKeyShare: true}},
		{"GnuTLS psk_dhe_ke", tlsGnuTLS("NORMAL:+ECDHE-PSK:+PSK"), v13, 0, usual},
		{"GnuTLS record_size_limit", tlsGnuTLS("NORMAL:+ECDHE-PSK", "--recordsize=600"), v13, 0, tlsExpectation{maxRecord: 600, downOnly: true}},
		// With ECDHE-PSK in TLS 1.2, gnutls-cli 3.7 crashes as it prints the session, whoever the server is.
		{"GnuTLS 1.2", tlsGnuTLS("NORMAL:-VERS-TLS1.3:+PSK"), v12, 0, usual},
		{"GnuTLS 1.2 record_size_limit", tlsGnuTLS("NORMAL:-VERS-TLS1.3:+PSK", "--recordsize=600"), v12, 0, tlsExpectation{maxRecord: 600, downOnly: true}},
		{"GnuTLS 1.0", tlsGnuTLS("NORMAL:-VERS-ALL:+VERS-TLS1.0:+PSK"), v10, cbc128, usual},
		{"mbedTLS", mbed(), v12, ecdhe, usual},
		{"mbedTLS CCM_8 1024", mbed("c0a8", "2"), v12, tlspsk.TLS_PSK_WITH_AES_128_CCM_8, usual},
		{"mbedTLS CCM_8 512", mbed("c0a9", "1"), v12, tlspsk.TLS_PSK_WITH_AES_256_CCM_8, tlsExpectation{maxRecord: 512}},
		{"wolfSSL 1.2", wolf("1.2"), v12, ecdhe, usual},
		{"wolfSSL 1.2 GCM", wolf("1.2", "ECDHE-PSK-AES128-GCM-SHA256"), v12, ecdheGCM, usual},
		{"wolfSSL 1.3", wolf("1.3"), v13, 0, usual},
	}
	// The first is all that Zephyr offers by default.
	for name, suite := range map[string]uint16{
		"PSK-AES128-CBC-SHA256": tlspsk.TLS_PSK_WITH_AES_128_CBC_SHA256, "PSK-AES256-CBC-SHA384": tlspsk.TLS_PSK_WITH_AES_256_CBC_SHA384,
	} {
		peers = append(peers, tlsPeer{"OpenSSL3 MAC-then-encrypt " + name, openssl("-tls1_2", "-no_etm", "-cipher", name), v12, suite, usual})
	}
	for _, suite := range tlspsk.CipherSuites() {
		if !tlsIsSuite13(suite) && suite != ecdheGCM {
			peers = append(peers, tlsPeer{"mbedTLS " + tlspsk.CipherSuiteName(suite), mbed(fmt.Sprintf("%x", suite)), v12, suite, usual})
		}
		if !slices.ContainsFunc(peers, func(p tlsPeer) bool { return p.suite == suite }) {
			t.Errorf("no peer exercises %s", tlspsk.CipherSuiteName(suite))
		}
	}
	return peers
}

func tlsIsSuite13(suite uint16) bool { return suite>>8 == 0x13 }

// tlsPipe starts a program, and returns its standard input and output as a connection.
func tlsPipe(t *testing.T, args []string) net.Conn {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	rig.Check(t, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer ours.Close()
	defer theirs.Close()

	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, &stderr
	rig.Check(t, cmd.Start())
	conn, err := net.FileConn(ours)
	rig.Check(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		if err := cmd.Wait(); t.Failed() {
			t.Logf("%s: %v\n%s", strings.Join(args, " "), err, &stderr)
		}
	})
	return conn
}
