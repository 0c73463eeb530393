package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
)

var bridgeProtocols = map[string]string{"mqttv50": "5", "mqttv311": "3.1.1"}

func (m *migration) upstream() {
	b := m.chooseBridge()
	if b == nil {
		return
	}
	s := b.Options
	m.out.table("[upstream]")
	m.out.setList("urls", m.urls(b)...)
	version := m.word(s, "bridge_protocol_version")
	m.out.set("protocol", bridgeProtocols[version])
	if version != "" && bridgeProtocols[version] == "" {
		m.notCarried(s["bridge_protocol_version"], "the upstream has to speak MQTT 5 or 3.1.1")
	}
	m.out.set("client_id", m.text(s, "remote_clientid"))
	m.out.set("username", m.text(s, "remote_username"))
	if password := m.text(s, "remote_password"); password != "" && s["remote_username"] != nil {
		m.out.set("password_file", m.files.add("upstream-password", password+"\n"))
	}
	m.upstreamTLS(s)
	if seconds := m.number(s, "keepalive_interval"); seconds > 0 {
		m.out.set("keepalive", fmt.Sprint(max(seconds, 5), "s")) // as Mosquitto raises it
	}
	if line := m.take(s, "restart_timeout"); line != nil {
		words := line.Words()
		longest, _ := strconv.Atoi(words[min(1, len(words)-1)]) // Mosquitto takes what is no number for its least
		m.out.set("max_backoff", fmt.Sprint(max(longest, 1), "s"))
	}
	if size := m.number(s, "bridge_max_packet_size"); size > 0 {
		m.out.set("max_packet", config.Size(min(size, largestPacket)).String())
	}
	m.out.setFlag("no_retain", !m.flag(s, "bridge_outgoing_retain", true))
	m.routes(b)

	m.note("The gateway reports under pulsegate/%s/ upstream. If that broker has an ACL, allow it to publish there.", m.ID)
	if s["remote_clientid"] == nil {
		m.note("%s: the client id upstream is now pulsegate-%s. If that broker expects Mosquitto's, set client_id under [upstream].", b.Start, m.ID)
	}
}

func (m *migration) chooseBridge() (chosen *mosquitto.Bridge) {
	for _, b := range m.source.Bridges {
		m.handled[b.Start] = true
		if chosen == nil && (m.Connection == "" || m.Connection == b.Start.Words()[0]) {
			chosen = b
			continue
		}
		m.notCarried(b.Start, "a gateway has one upstream, so nothing goes to or comes from this one; --connection chooses which")
		m.takeAll(b.Options)
		for _, line := range b.Topics {
			m.handled[line] = true
		}
	}
	if chosen == nil && m.Connection != "" {
		m.check(fmt.Errorf("%s has no connection named %q", m.source.Path, m.Connection))
	}
	return chosen
}

func (m *migration) urls(b *mosquitto.Bridge) (urls []string) {
	s, scheme := b.Options, "mqtt://"
	if m.flag(s, "bridge_tls_use_os_certs", false) || cmp.Or(s["bridge_cafile"], s["bridge_capath"], s["bridge_psk"]) != nil {
		scheme = "mqtts://"
	}
	line := m.take(s, "address")
	if line == nil {
		m.check(fmt.Errorf("%s: it has no address", b.Start))
		return nil
	}
	for _, address := range line.Words() {
		// The port follows the last colon, also that of an IPv6 address. TLS does not change its default.
		host, port := address, "1883"
		if colon := strings.LastIndexByte(address, ':'); colon >= 0 {
			host, port = address[:colon], address[colon+1:]
		}
		urls = append(urls, scheme+net.JoinHostPort(strings.Trim(host, "[]"), port))
	}
	return urls
}

func (m *migration) upstreamTLS(s mosquitto.Section) {
	if key := m.text(s, "bridge_psk"); key != "" {
		m.out.set("psk_identity", m.text(s, "bridge_identity"))
		m.out.set("psk_file", m.files.add("upstream-key", key+"\n"))
		return
	}
	if folder := s["bridge_capath"]; s["bridge_cafile"] == nil && folder != nil && strings.TrimRight(folder.Value, "/") == "/etc/ssl/certs" {
		m.take(s, "bridge_capath") // the system's authorities are the default
	} else {
		m.out.set("ca_file", m.authorities(s, "bridge_cafile", "bridge_capath"))
	}
	if cmp.Or(s["bridge_cafile"], s["bridge_capath"], s["bridge_tls_use_os_certs"]) == nil {
		return
	}
	m.out.set("cert_file", m.readable(s, "bridge_certfile"))
	m.out.set("key_file", m.readable(s, "bridge_keyfile"))
	m.out.setList("alpn", strings.Fields(m.text(s, "bridge_alpn"))...)
}

// topicLine is a bridge's "topic" line.
type topicLine struct {
	route.Route
	line *mosquitto.Line
}

var directions = map[string]route.Direction{"out": route.Up, "in": route.Down, "both": route.Both}

func (m *migration) routes(b *mosquitto.Bridge) {
	var remapped, plain []topicLine
	for _, r := range m.topicLines(b) {
		switch line := r.line; {
		case topic.CheckPlaceholders(line.Value) != nil:
			m.notCarried(line, "Mosquitto fills in no placeholder here; as it stands it is plain text")
		case strings.HasPrefix(r.LocalPrefix+r.Filter, "$SYS/"):
			m.notCarried(line, "$SYS is not bridged; the gateway's state goes up at pulsegate/<id>/status")
		case r.LocalPrefix+r.UpstreamPrefix != "":
			remapped = append(remapped, r)
		default:
			plain = append(plain, r)
		}
	}
	// The first route that matches counts, and Mosquitto looks for one with a prefix first.
	routes := m.usable(append(remapped, plain...))
	if len(routes) == 0 {
		m.check(fmt.Errorf("%s: it has no topic that can be carried", b.Start)) // or the default routes would apply
	}
	for _, r := range routes {
		if r.Direction != route.Up && topic.Overlap("cmd/#", r.LocalPrefix+r.Filter) {
			m.note("%s: a retained message that comes down under cmd/ now runs once, and is not retained here.", r.line)
		}
		m.out.table("[[route]]")
		m.out.set("direction", string(r.Direction))
		m.out.set("filter", r.Filter)
		m.out.set("local_prefix", r.LocalPrefix)
		m.out.set("upstream_prefix", r.UpstreamPrefix)
	}
}

// topicLines returns a bridge's topics as they work. For an "out" line Mosquitto
// unsubscribes upstream, which undoes an earlier line with the same filter there.
func (m *migration) topicLines(b *mosquitto.Bridge) (working []topicLine) {
	unsubscribes := m.flag(b.Options, "bridge_attempt_unsubscribe", true)
	last := map[string]topicLine{} // by upstream filter
	for _, line := range slices.Backward(b.Topics) {
		m.handled[line] = true
		r, err := parseRoute(line)
		if !m.check(err) {
			continue
		}
		later, found := last[r.UpstreamPrefix+r.Filter]
		if !found {
			last[r.UpstreamPrefix+r.Filter] = r
		}
		if unsubscribes && later.Direction == route.Up && r.Direction != route.Up {
			m.note(`%s brings nothing down now: the "out" on line %d made Mosquitto unsubscribe at once, so that only retained messages came. If it should, add a [[route]].`, line, later.line.Number)
			if r.Direction == route.Down {
				continue
			}
			r.Direction = route.Up
		}
		working = append(working, r)
	}
	slices.Reverse(working)
	return working
}

// parseRoute reads: topic PATTERN [[[out | in | both] QOS] LOCAL-PREFIX REMOTE-PREFIX]
func parseRoute(line *mosquitto.Line) (topicLine, error) {
	var words [5]string
	for i, word := range line.Words() {
		if i < len(words) && word != `""` {
			words[i] = word
		}
	}
	r := topicLine{line: line, Route: route.Route{
		Filter: words[0], Direction: directions[strings.ToLower(cmp.Or(words[1], "out"))], LocalPrefix: words[3], UpstreamPrefix: words[4],
	}}
	if r.Direction == "" || !slices.Contains([]string{"", "0", "1", "2"}, words[2]) {
		return r, fmt.Errorf("%s: expected a pattern, then out, in or both, then a QoS, then the two prefixes", line)
	}
	return r, nil
}

// usable leaves out, with a note, the routes that the bridge would refuse.
func (m *migration) usable(routes []topicLine) []topicLine {
	for len(routes) > 0 {
		written := make([]route.Route, len(routes))
		for i, r := range routes {
			written[i] = r.Route
		}
		_, err := route.NewTable(m.ID, written)
		wrong, ok := errors.AsType[*route.Error](err)
		if !ok {
			m.check(err)
			break
		}
		refused := routes[wrong.Index]
		if refused.Direction == route.Both { // one of its halves may still do
			up, down := refused, refused
			up.Direction, down.Direction = route.Up, route.Down
			routes = slices.Replace(routes, wrong.Index, wrong.Index+1, up, down)
			continue
		}
		m.notCarried(refused.line, fmt.Sprintf("as a route %s, %v", refused.Direction, wrong.Err))
		routes = slices.Delete(routes, wrong.Index, wrong.Index+1)
	}
	return routes
}
