package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/edge"
)

// listener is a port that is carried.
type listener struct {
	options, security mosquitto.Section
	start             *mosquitto.Line // nil for one that no line opens
	address           string
	kind              edge.Security
	certified         bool // clients need a certificate
	aclFile           string
	identityIsUser    bool // the key's identity or the certificate's name
	subjectIsUser     bool
	userIsClientID    bool
}

func (l *listener) String() string {
	if l.start != nil {
		return l.start.String()
	}
	return "the default listener"
}

// listeners writes those that anyone can connect to, and returns them.
func (m *migration) listeners() (carried []*listener) {
	for _, written := range append(slices.Clone(m.source.Listeners), m.source.Default) {
		l := &listener{options: written.Options, security: m.source.Security(written), start: written.Start}
		isDefault := written.Start == nil
		if isDefault && !m.opensDefaultListener() {
			for _, name := range slices.Sorted(maps.Keys(l.options)) {
				line := m.take(l.options, name)
				m.note(`%s has no effect: no "listener" line comes before it in its file.`, line)
			}
			continue
		}
		sibling := m.otherFamily(written)
		if sibling != nil && familyOf(written) == "ipv6" {
			m.handled[l.start] = true
			m.takeAll(l.options)
			continue
		}
		l.address = m.address(l)
		if sibling != nil {
			l.address = strings.TrimPrefix(l.address, "0.0.0.0")
		}
		taken := slices.ContainsFunc(carried, func(other *listener) bool { return other.address == l.address })
		if taken {
			m.note("%s is left out: an earlier one has %s.", l, l.address)
		}
		if l.address == "" || taken || !m.listener(l) {
			m.takeAll(l.options)
			continue
		}
		carried = append(carried, l)
	}
	if len(carried) == 0 && len(m.problems) == 0 {
		m.check(errors.New("no listener is left that a client could connect to:\n" + strings.Join(m.notes, "\n")))
	}
	return carried
}

// familyOf names the one IP version on whose every address a listener is open, if there is one.
func familyOf(l *mosquitto.Listener) string {
	if l.Start == nil {
		return ""
	}
	host := append(l.Start.Words(), "")[1]
	if domain := l.Options["socket_domain"]; domain != nil && host == "" {
		return domain.Words()[0]
	}
	return map[string]string{"0.0.0.0": "ipv4", "::": "ipv6"}[host]
}

// otherFamily returns the listener that differs from l only in its IP version.
// One listener on all addresses stands for the two.
func (m *migration) otherFamily(l *mosquitto.Listener) *mosquitto.Listener {
	settings := func(l *mosquitto.Listener) map[string]string {
		values := map[string]string{"listener": l.Start.Words()[0]}
		for name, line := range l.Options {
			values[name] = line.Value
		}
		delete(values, "socket_domain")
		return values
	}
	wanted := map[string]string{"ipv4": "ipv6", "ipv6": "ipv4"}[familyOf(l)]
	for _, other := range m.source.Listeners {
		if wanted != "" && familyOf(other) == wanted && maps.Equal(settings(l), settings(other)) {
			return other
		}
	}
	return nil
}

// With neither a listener nor a port, Mosquitto 2 serves anyone on loopback.
func (m *migration) localOnly() bool {
	defaults := m.source.Default.Options
	return len(m.source.Listeners) == 0 && defaults["port"] == nil && defaults["bind_address"] == nil
}

// Any of these opens port 1883 beside the other listeners, when it stands before them.
var defaultListenerOptions = strings.Fields(`port bind_address bind_interface cafile capath certfile keyfile ciphers crlfile
	dhparamfile psk_hint mount_point socket_domain password_file psk_file plugin`)

func (m *migration) opensDefaultListener() bool {
	defaults := m.source.Default.Options
	limit := defaults["max_connections"]
	return m.localOnly() || limit != nil && limit.Words()[0] != "-1" ||
		slices.ContainsFunc(defaultListenerOptions, func(name string) bool { return defaults[name] != nil })
}

// address is empty for a listener that is left out.
func (m *migration) address(l *listener) string {
	host, port := m.word(l.options, "bind_address"), cmp.Or(m.word(l.options, "port"), "1883")
	switch {
	case l.start != nil:
		m.handled[l.start] = true
		words := append(l.start.Words(), "")
		port, host = words[0], words[1]
	case m.localOnly():
		host = "127.0.0.1"
		m.note(`There is no listener, so Mosquitto 2 serves only programs on this box. If this is Mosquitto 1, add "listener 1883" and its allow_anonymous, and migrate again.`)
	}
	if port == "0" && l.start != nil {
		m.notCarried(l.start, "there are no Unix socket listeners; point its clients at a listener on 127.0.0.1")
		return ""
	}
	if _, err := netip.ParseAddrPort("0.0.0.0:" + port); err != nil {
		m.check(fmt.Errorf("%s: %q is not a port", l, port))
	}
	if line := l.options["bind_interface"]; line != nil {
		m.wouldGrantMore(line, `remove it, and give the interface's address, as in "listener 1883 192.168.1.1"`)
	}
	switch domain := m.word(l.options, "socket_domain"); {
	case host == "" && domain == "ipv4":
		host = "0.0.0.0"
	case host == "" && domain == "ipv6":
		m.wouldGrantMore(l.options["socket_domain"], "IPv4 would be served too; remove it, or give the listener an address")
	case host == "::":
		m.wouldGrantMore(cmp.Or(l.start, l.options["bind_address"]), `IPv4 would be served too; remove the "::", or give an address`)
	}
	return net.JoinHostPort(host, port)
}

func (m *migration) listener(l *listener) (carried bool) {
	protocol := cmp.Or(m.word(l.options, "protocol"), "mqtt")
	if protocol != "mqtt" && protocol != "websockets" {
		m.note("%s is left out: its protocol is %s.", l, protocol)
		return false
	}
	m.classify(l, protocol)
	anonymous := m.flag(l.options, "listener_allow_anonymous", m.flag(l.security, "allow_anonymous", m.localOnly()))
	passwordFile := m.take(l.security, "password_file")
	byCredential := l.identityIsUser || l.subjectIsUser
	plugin := cmp.Or(l.security["plugin"], l.options["plugin_use"], m.source.Global["global_plugin"])
	switch {
	case plugin != nil: // it may admit clients that the other options do not
		m.wouldGrantMore(plugin, leftoverFor(plugin.Name).why)
		return false
	case byCredential && l.kind == edge.TLS && !l.certified:
		m.note("%s is left out: it takes the user from a certificate that it does not require, so Mosquitto admits nobody there.", l)
		return false
	case !byCredential && !anonymous && passwordFile == nil:
		m.note("%s is left out: it has no password_file and allow_anonymous is not true, so Mosquitto 2 admits nobody there.", l)
		return false
	case byCredential:
		anonymous, passwordFile = false, nil
	}
	l.userIsClientID = m.flag(l.options, "use_username_as_clientid", false)
	if l.userIsClientID {
		m.userAsClientID(l, anonymous && passwordFile == nil)
		anonymous = false
	}
	l.aclFile = m.path(l.security, "acl_file")

	m.out.table("[[listener]]")
	m.out.set("address", l.address)
	m.out.set("security", string(l.kind))
	m.out.setFlag("websocket", protocol == "websockets")
	m.tls(l)
	if passwordFile != nil {
		m.out.set("password_file", m.users(m.path(l.security, "password_file")))
	}
	unchecked := !byCredential && passwordFile == nil
	m.out.setFlag("anonymous", anonymous && (passwordFile != nil || l.kind != edge.PSK && !l.certified))
	m.out.setFlag("trust_username", unchecked && l.aclFile != "")
	if l.aclFile != "" {
		m.out.set("access", "rules")
	} else {
		m.out.set("access", "all")
	}
	if protocol == "websockets" {
		m.origins(l, anonymous || passwordFile == nil)
	}
	return true
}

// classify finds how a listener is secured.
func (m *migration) classify(l *listener, protocol string) {
	certificate, key, hint := m.take(l.options, "certfile"), m.take(l.options, "keyfile"), m.take(l.options, "psk_hint")
	switch {
	case certificate != nil && key != nil:
		l.kind, l.certified = edge.TLS, m.flag(l.options, "require_certificate", false)
		if hint != nil {
			m.notCarried(hint, "one port cannot take both certificates and pre-shared keys; give the keys a listener of their own")
		}
	case certificate != nil || key != nil:
		m.check(fmt.Errorf("%s: TLS needs both certfile and keyfile", cmp.Or(certificate, key)))
	case hint != nil && protocol == "websockets":
		m.wouldGrantMore(hint, "WebSocket listeners take no pre-shared keys")
	case hint != nil:
		l.kind = edge.PSK
		m.note("%s: the hint itself is not sent, which matters only to a device that chooses its key by it.", hint)
	default:
		l.kind = edge.Plain
	}
	identity, subject := m.flag(l.options, "use_identity_as_username", false), m.flag(l.options, "use_subject_as_username", false)
	l.identityIsUser = identity && l.kind != edge.Plain
	l.subjectIsUser = subject && !identity && l.kind == edge.TLS
	if m.flag(l.options, "require_certificate", false) && l.kind == edge.Plain {
		m.wouldGrantMore(l.options["require_certificate"], "the listener has no certfile and keyfile")
	}
}

func (m *migration) userAsClientID(l *listener, unchecked bool) {
	line := l.options["use_username_as_clientid"]
	if unchecked {
		m.wouldGrantMore(line, "without a password_file, clients that give no user name would get in")
		return
	}
	m.note("%s is carried into the access rules. Sessions still go by client id, so a device that resumes one has to keep its id.", line)
}

var tlsVersions = map[string]string{"tlsv1": "1.0", "tlsv1.1": "1.1", "tlsv1.2": "", "tlsv1.3": "1.3"}

func (m *migration) tls(l *listener) {
	version := m.word(l.options, "tls_version")
	least, known := tlsVersions[version]
	switch {
	case l.kind == edge.Plain, version == "":
	case !known:
		m.check(fmt.Errorf("%s: %q is not a version of TLS", l.options["tls_version"], version))
	case l.kind == edge.TLS && least != "" && least < "1.2":
		m.notCarried(l.options["tls_version"], "a listener with a certificate needs TLS 1.2 or later")
	default:
		m.out.set("min_tls", least)
	}
	if l.kind == edge.TLS {
		m.out.set("cert_file", m.readable(l.options, "certfile"))
		m.out.set("key_file", m.readable(l.options, "keyfile"))
	}
	if !l.certified {
		for _, name := range []string{"cafile", "capath", "crlfile"} {
			m.take(l.options, name) // they are only about clients' certificates
		}
		return
	}
	authorities := m.authorities(l.options, "cafile", "capath")
	if l.options["cafile"] == nil && l.options["capath"] == nil {
		m.wouldGrantMore(l.options["require_certificate"], "there is no cafile or capath")
	}
	m.note("If many devices use one certificate, list its common name in keys.shared, and each gets its own verdict.")
	m.out.set("ca_file", authorities)
	m.out.set("crl_file", m.readable(l.options, "crlfile"))
}

func (m *migration) origins(l *listener, open bool) {
	var origins []string
	for line := m.take(l.options, "websockets_origin"); line != nil; line = line.Earlier {
		origins = slices.Insert(origins, 0, line.Value)
	}
	m.out.setList("origins", origins...)
	if open && origins == nil {
		m.note(`%s asks for no password, so web pages are kept out of it. List yours there, as in origins = ["http://192.168.1.5:8123"].`, l)
	}
}
