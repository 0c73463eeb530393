package main

import "slices"

// row is one load, the brokers that take it, and what Pulsegate should reach.
type row struct {
	name, title string
	secure      bool   // devices use TLS-PSK
	format      string // Pulsegate's, if not the default
	atOnce      bool   // its runs go side by side, since it times nothing
	smallBox    bool
	load        func(*trial)
	contenders  []contender
	targets     []target
}

func rows() []row {
	tuned := []contender{mosquitto20, mosquittoDebian}
	usual := append([]contender{pulsegate}, tuned...)
	floodPeers := slices.Concat(tuned, []contender{mosquittoNagle})
	flooded := append([]contender{pulsegate}, floodPeers...)
	twice := func(f figure) target { return target{figure: f, peers: floodPeers, times: 2} }
	level := func(f figure) target { return target{figure: f, peers: tuned, times: 1} }
	// A window of n caps a drain at 5n a second, so only the widest can be the best.
	wideWindows := []contender{mosquitto20.withWidestWindow(), mosquittoDebian.withWidestWindow()}

	all := slices.Concat(
		[]row{flashRow(), dataRow()},
		[]row{{
			name: "steady", title: "1,000 messages a second from 50 devices, half of them QoS 1, through to a real Mosquitto",
			secure: true, load: steady, contenders: usual, targets: []target{{figure: cpuPerMessage, peers: tuned, times: 2}},
		}},
		overBoth(row{
			name: "ingest16", title: "QoS 1 from 100 devices, 16 in flight, uplink away",
			load: ingest{window: 16, each: 2000}.run, contenders: flooded,
			targets: []target{twice(rate), twice(cpuPerMessage)},
		}),
		[]row{{
			name: "forward16", title: "QoS 1 from 100 devices, 16 in flight, through to a real Mosquitto",
			secure: true, load: ingest{window: 16, each: 1000, uplink: true}.run, contenders: flooded,
			targets: []target{twice(rate), twice(cpuPerMessage)},
		}},
		overBoth(row{
			name: "ingest1", title: "QoS 1 from 100 devices, 1 in flight, uplink away",
			load: ingest{window: 1, each: 500}.run, contenders: usual,
			targets: []target{level(cpuPerMessage)},
		}),
		overBoth(row{
			name: "durable", title: "a shorter ingest1, against saving on every change",
			load: ingest{window: 1, each: 200}.run, contenders: []contender{pulsegate, mosquittoSaving},
			targets: []target{{figure: rate, peers: []contender{mosquittoSaving}, times: 5}},
		}),
		[]row{{
			name: "heartbeats", title: "QoS 0 from 5,000 devices, one a second each, through to the upstream",
			secure: true, load: heartbeats, contenders: usual,
			targets: []target{level(cpuPerMessage)},
		}, {
			name: "drain-raw", title: "a backlog of 50,000 to a Mosquitto 200 ms away",
			secure: true, load: drain{each: 500, upstreamWindow: widestWindow}.run, contenders: []contender{pulsegate, mosquitto20},
			targets: []target{{figure: rate, peers: []contender{mosquitto20}, times: 2}, {figure: rate, limit: 10_000}},
		}, {
			name: "drain-batch", title: "a backlog of 300,000 to a Mosquitto 200 ms away, which allows Pulsegate 20 in flight",
			secure: true, load: drain{each: 3000, upstreamWindow: 20}.run, contenders: slices.Concat([]contender{pulsegate}, wideWindows),
			format: "batch",
			targets: []target{
				{figure: rate, peers: wideWindows, times: 2},
				{figure: rate, limit: 50_000},
				{figure: uplinkBytes, peers: wideWindows, times: 4},
			},
		}, {
			name: "connections", title: "10,000 devices connect, send a heartbeat and stay",
			secure: true, load: connections, contenders: usual,
			targets: []target{
				{figure: memoryPerConnection, peers: tuned, times: 1, goal: 2},
				{figure: handshakes, peers: tuned, times: 2},
			},
		}, {
			name: "reconnect", title: "100 devices connect and disconnect, 50 times each",
			secure: true, load: reconnect, contenders: usual,
			targets: []target{{figure: handshakes, peers: tuned, times: 2}},
		}},
		overBoth(row{
			name: "fanout0", title: "QoS 0 from 1 publisher to 100 subscribers",
			load: fanOut{qos: 0, messages: 2000}.run, contenders: flooded, targets: []target{twice(rate)},
		}),
		overBoth(row{
			name: "fanout1", title: "QoS 1 from 1 publisher to 100 subscribers",
			load: fanOut{qos: 1, messages: 1000}.run, contenders: flooded, targets: []target{twice(rate)},
		}),
		overBoth(row{
			name: "latency", title: "device to upstream at 1,000 messages a second, half of them QoS 1",
			load: latency, contenders: []contender{pulsegate, mosquitto20},
			targets: []target{{figure: latencyP99, limit: 5}},
		}),
		[]row{{
			name: "idle", title: "connected upstream, with no devices",
			load: idle, contenders: []contender{pulsegate},
			targets: []target{{figure: wakeups, limit: 10}},
		}},
	)
	return append(all, onSmallBox(all, "steady", "forward16", "ingest16-psk", "ingest1-psk", "heartbeats", "reconnect")...)
}

// overBoth returns r over TLS-PSK and over plain TCP.
func overBoth(r row) []row {
	secure, plain := r, r
	secure.name, secure.secure = r.name+"-psk", true
	plain.name = r.name + "-plain"
	return []row{secure, plain}
}
