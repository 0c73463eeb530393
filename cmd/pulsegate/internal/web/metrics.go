package web

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// No more devices than this are named in one scrape. Every other series follows
// the number of gateways alone.
const maxNamedDevices = 200

func prefixed(name, help string) metric { return metric{"pulsegate_" + name, help} }

var (
	healthy      = prefixed("healthy", "1 while /healthz says ok.")
	gatewayInfo  = prefixed("gateway_info", "What the gateway runs.")
	statusAge    = prefixed("status_age_seconds", "How old a monitor's figures for the gateway are.")
	siteSilenced = prefixed("site_silenced", "1 while the whole site is silenced.")
	uplinkUp     = prefixed("uplink_up", "1 while the gateway has a working session upstream.")
	uplinkDown   = prefixed("uplink_down_seconds", "How long the uplink has been down, and why; absent while it is up.")
	uplinkBytes  = prefixed("uplink_daily_bytes", "Bytes of IP packets on the uplink in a day, in both directions.")
	uplinkRTT    = prefixed("uplink_rtt_seconds", "The round trip to the upstream broker.")
	warning      = prefixed("warning", "1 for each warning that stands.")
	certificate  = prefixed("certificate_expiry_timestamp_seconds", "When the first of the gateway's certificates expires.")

	devices         = prefixed("devices", "Devices in each state.")
	devicesAlerting = prefixed("devices_alerting", "Devices that are failed or unreachable, and not silenced.")
	deviceDown      = prefixed("device_down_seconds", "How long a device has been failed or unreachable; absent while it is not.")
	devicesUnnamed  = prefixed("devices_unnamed", "Devices that are down, and that pulsegate_device_down_seconds had no room to name.")

	bufferMessages = prefixed("buffer_messages", "Messages waiting to go upstream.")
	bufferBytes    = prefixed("buffer_bytes", "Bytes that the waiting messages take.")
	bufferFill     = prefixed("buffer_fill_ratio", "How full the buffer is, from 0 to 1.")
	bufferOldest   = prefixed("buffer_oldest_age_seconds", "The age of the oldest waiting message.")
	bufferDropped  = prefixed("buffer_dropped_total", "Messages that were thinned, expired or overflowed a queue.")
	deadLetters    = prefixed("buffer_dead_letters", "Messages set aside because the upstream will not take them.")
	bufferWear     = prefixed("buffer_daily_write_bytes", "Bytes written to flash in a day, at the present rate.")
)

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	e := &exposition{samples: map[string][]byte{}}
	problem := s.ping(r.Context())
	e.add(healthy, oneIf(problem == nil))
	for _, counter := range s.config.Counters {
		e.add(prefixed(counter.Name, counter.Help), counter.Value())
	}
	if !s.walk(r, func() { s.addSites(e, errors.Is(problem, ErrCutOff)) }) {
		return
	}
	e.addProcess()
	w.Header().Set("Content-Type", expositionType)
	_ = e.writeTo(w) // it fails only when the reader has gone
}

// addSites gives trouble as it was last known, but nothing as good while the monitor is cut off.
func (s *Server) addSites(e *exposition, cutOff bool) {
	silences, gateways, down := s.config.History.Silences(), s.source.Gateways(), 0
	for _, g := range gateways {
		e.add(siteSilenced, oneIf(silences.Cover(g.Name, "")), "gateway", g.Name)
		if !cutOff || g.Uplink.State != report.UplinkUp {
			e.addUplink(g.Name, g.Uplink)
		}
		if good := g.Health.Devices[report.Online] + g.Health.Devices[report.Late]; cutOff && good > 0 {
			counts := maps.Clone(g.Health.Devices)
			counts[report.Online], counts[report.Late], counts[report.Unknown] = 0, 0, counts[report.Unknown]+good
			g.Health.Devices = counts
		}
		e.addHealth(g)
		down += g.Health.Devices[report.Failed] + g.Health.Devices[report.Unreachable]
	}
	trouble := noDevices
	if down > 0 { // on most days a scrape need not walk the devices
		trouble = s.source.Devices
	}
	e.addTrouble(gateways, trouble, silences)
}

func noDevices(func(Verdict) bool) {}

func (e *exposition) addUplink(name string, uplink report.Uplink) {
	e.add(uplinkUp, oneIf(uplink.State == report.UplinkUp), "gateway", name)
	if isOutage(uplink) {
		e.add(uplinkDown, secondsSince(uplink.Since), "cause", uplink.Cause, "gateway", name)
	} else if uplink.RTTMS > 0 {
		e.add(uplinkRTT, uplink.RTTMS/1000, "gateway", name)
	}
}

func (e *exposition) addHealth(g Gateway) {
	health, name := g.Health, g.Name
	for _, state := range report.States {
		e.add(devices, float64(health.Devices[state]), "gateway", name, "state", string(state))
	}
	sent := map[string]bool{} // one repeated series would fail the whole scrape
	for _, w := range health.Warnings {
		if !sent[w.Code] {
			sent[w.Code] = true
			e.add(warning, 1, "code", w.Code, "gateway", name)
		}
	}
	if health.Version == "" {
		return // a monitor has seen only this gateway's will, and zeroes would be a guess
	}
	add := func(m metric, value float64) { e.add(m, value, "gateway", name) }
	e.add(gatewayInfo, 1, "config_hash", health.ConfigHash, "gateway", name, "version", health.Version)
	add(bufferMessages, float64(health.Buffer.Messages))
	add(bufferBytes, float64(health.Buffer.Bytes))
	add(bufferFill, float64(health.Buffer.FillPercent)/100)
	add(bufferOldest, float64(health.Buffer.OldestAgeSeconds))
	add(bufferDropped, float64(health.Buffer.Dropped))
	add(deadLetters, float64(health.Buffer.DeadLetters))
	add(uplinkBytes, float64(health.UplinkBytesPerDay))
	add(bufferWear, float64(health.Buffer.BytesWrittenPerDay))
	if !health.CertificateExpiry.IsZero() {
		add(certificate, float64(health.CertificateExpiry.Unix()))
	}
	if !g.Reported.IsZero() {
		add(statusAge, secondsSince(g.Reported))
	}
}

// addTrouble names the devices that are down: first those that are not silenced,
// then failures, and then the oldest, so that a storm does not push out a series.
func (e *exposition) addTrouble(gateways []Gateway, all func(func(Verdict) bool), silences history.Silences) {
	type down struct {
		Verdict
		silenced bool
	}
	named := shortlist[down]{size: maxNamedDevices, compare: func(a, b down) int {
		return cmp.Or(cmp.Compare(oneIf(a.silenced), oneIf(b.silenced)), urgency(a.State)-urgency(b.State), a.Since.Compare(b.Since.Time), compareDevices(a.Verdict, b.Verdict))
	}}
	type siteState struct {
		gateway string
		state   report.State
	}
	alerting := map[siteState]int{}
	for v := range all {
		if v.State.IsDown() {
			silenced := silences.CoverVerdict(v)
			named.offer(down{v, silenced})
			if !silenced {
				alerting[siteState{v.Gateway, v.State}]++
			}
		}
	}
	for _, g := range gateways {
		for _, state := range []report.State{report.Failed, report.Unreachable} {
			e.add(devicesAlerting, float64(alerting[siteState{g.Name, state}]), "gateway", g.Name, "state", string(state))
		}
	}
	for _, d := range named.sorted() {
		e.add(deviceDown, secondsSince(d.Since), "cause", string(d.Cause), "device", d.Device, "gateway", d.Gateway,
			"silenced", strconv.FormatBool(d.silenced), "state", string(d.State), "via", d.Via)
	}
	e.add(devicesUnnamed, float64(max(named.offered-maxNamedDevices, 0)))
}

func secondsSince(t report.Time) float64 {
	return max(time.Since(t.Time).Round(time.Millisecond).Seconds(), 0)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
