package web

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// metric is one family. No label ever names a device or a topic, so the number
// of series follows the number of gateways alone.
type metric struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
}

func newMetric(name, help string, labels ...string) metric {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return metric{prometheus.NewDesc("pulsegate_"+name, help, labels, nil), kind}
}

var (
	healthy     = newMetric("healthy", "1 while /healthz says ok.")
	gatewayInfo = newMetric("gateway_info", "What the gateway runs.", "gateway", "version", "config_hash")
	uplinkUp    = newMetric("uplink_up", "1 while the gateway has a working session upstream.", "gateway")
	uplinkDown  = newMetric("uplink_down_seconds", "How long the uplink has been down, and why; absent while it is up.", "gateway", "cause")
	uplinkBytes = newMetric("uplink_daily_bytes", "Bytes of IP packets on the uplink in a day, in both directions.", "gateway")
	uplinkRTT   = newMetric("uplink_rtt_seconds", "The round trip to the upstream broker.", "gateway")
	devices     = newMetric("devices", "Devices in each state.", "gateway", "state")
	warning     = newMetric("warning", "1 for each warning that stands.", "gateway", "code")
	certificate = newMetric("certificate_expiry_timestamp_seconds", "When the first of the gateway's certificates expires.", "gateway")

	bufferMessages = newMetric("buffer_messages", "Messages waiting to go upstream.", "gateway")
	bufferBytes    = newMetric("buffer_bytes", "Bytes that the waiting messages take.", "gateway")
	bufferFill     = newMetric("buffer_fill_ratio", "How full the buffer is, from 0 to 1.", "gateway")
	bufferOldest   = newMetric("buffer_oldest_age_seconds", "The age of the oldest waiting message.", "gateway")
	bufferDropped  = newMetric("buffer_dropped_total", "Messages that were thinned, expired or overflowed a queue.", "gateway")
	deadLetters    = newMetric("buffer_dead_letters", "Messages set aside because the upstream will not take them.", "gateway")
	bufferWear     = newMetric("buffer_daily_write_bytes", "Bytes written to flash in a day, at the present rate.", "gateway")
)

func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

// collector reads the source at each scrape.
type collector struct{ server *Server }

// Describe sends nothing, which lets the set of metrics vary between scrapes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	send := func(m metric, value float64, labels ...string) {
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "\uFFFD")
		}
		out <- prometheus.MustNewConstMetric(m.description, m.kind, value, labels...)
	}
	send(healthy, oneIf(c.server.ping(context.Background()) == nil))
	for _, counter := range c.server.config.Counters {
		send(newMetric(counter.Name, counter.Help), counter.Value())
	}
	for _, gateway := range c.server.source.Gateways() {
		collectUplink(send, gateway.Name, gateway.Uplink)
		collectHealth(send, gateway.Name, gateway.Health)
	}
}

type sender func(m metric, value float64, labels ...string)

func collectUplink(send sender, name string, uplink report.Uplink) {
	send(uplinkUp, oneIf(uplink.State == report.UplinkUp), name)
	if isOutage(uplink) {
		send(uplinkDown, max(time.Since(uplink.Since.Time).Seconds(), 0), name, uplink.Cause)
	} else if uplink.RTTMS > 0 {
		send(uplinkRTT, uplink.RTTMS/1000, name)
	}
}

func collectHealth(send sender, name string, health report.Health) {
	for _, state := range report.States {
		send(devices, float64(health.Devices[state]), name, string(state))
	}
	if health.Version == "" {
		return // a monitor has seen only this gateway's will, and zeroes would be a guess
	}
	send(gatewayInfo, 1, name, health.Version, health.ConfigHash)
	send(bufferMessages, float64(health.Buffer.Messages), name)
	send(bufferBytes, float64(health.Buffer.Bytes), name)
	send(bufferFill, float64(health.Buffer.FillPercent)/100, name)
	send(bufferOldest, float64(health.Buffer.OldestAgeSeconds), name)
	send(bufferDropped, float64(health.Buffer.Dropped), name)
	send(deadLetters, float64(health.Buffer.DeadLetters), name)
	send(uplinkBytes, float64(health.UplinkBytesPerDay), name)
	send(bufferWear, float64(health.Buffer.BytesWrittenPerDay), name)
	if !health.CertificateExpiry.IsZero() {
		send(certificate, float64(health.CertificateExpiry.Unix()), name)
	}
	sent := map[string]bool{} // one repeated series would fail the whole scrape
	for _, w := range health.Warnings {
		if !sent[w.Code] {
			sent[w.Code] = true
			send(warning, 1, name, w.Code)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
