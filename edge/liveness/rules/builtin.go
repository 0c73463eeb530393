package rules

var (
	offline     = []string{"offline"}
	offlineJSON = []string{"offline", `{"state":"offline"}`}
	lost        = []string{"lost"}
	homieLeaves = []string{"disconnected", "sleeping"}
	always      = []string{AnyPayload}
)

// builtIn describes common products as they are by default.
var builtIn = []Rule{
	// Tasmota sends STATE every TelePeriod. Its FullTopic has the prefix first or second.
	{kind: "Tasmota", Topic: "tele/{device...}/STATE", Heartbeat: true},
	{kind: "Tasmota", Topic: "tele/{device...}/LWT", Offline: offline},
	{kind: "Tasmota", Topic: "{device...}/tele/STATE", Heartbeat: true, binding: besideWill},
	{kind: "Tasmota", Topic: "{device...}/tele/LWT", Offline: offline, binding: besideWill},

	// Zigbee2MQTT knows better than we do how long a Zigbee device may be quiet.
	// Before version 2 its payloads were plain words.
	{kind: "Zigbee2MQTT", Topic: "{device...}/bridge/state", Offline: offlineJSON, binding: besideWill},
	{kind: "Zigbee2MQTT", Topic: "{device...}/availability", Offline: offlineJSON, binding: underWill, except: "bridge"},
	{kind: "Zigbee2MQTT", Topic: "{device}", passive: true, binding: underWill, except: "bridge"},

	// Homie 5 has its version in the topic. Homie 3 sends $stats at an interval.
	{kind: "Homie", Topic: "homie/5/{device}/$state", Offline: lost, leaving: homieLeaves},
	{kind: "Homie", Topic: "homie/{device}/$state", Offline: lost, leaving: homieLeaves},
	{kind: "Homie", Topic: "homie/{device}/$stats/uptime", Heartbeat: true},

	// Sparkplug reports by exception, so data is no heartbeat.
	{kind: "Sparkplug B", Topic: "spBv1.0/{group}/NBIRTH/{device}"},
	{kind: "Sparkplug B", Topic: "spBv1.0/{group}/NDEATH/{device}", Offline: always},
	{kind: "Sparkplug B", Topic: "spBv1.0/{group}/DBIRTH/{parent}/{device}"},
	{kind: "Sparkplug B", Topic: "spBv1.0/{group}/DDEATH/{parent}/{device}", Offline: always},

	{kind: "Shelly", Topic: "shellies/{device}/online", Offline: []string{"false"}},
	{kind: "Shelly", Topic: "{device}/online", Offline: []string{"false"}, binding: besideWill, common: true},
	{kind: "Shelly", Topic: "{group...}/{device}/online", Offline: []string{"false"}, binding: besideWill, common: true},

	{kind: "ESPHome", Topic: "{device}/status", Offline: offline, binding: besideWill, common: true},
	{kind: "ESPHome", Topic: "{group...}/{device}/status", Offline: offline, binding: besideWill, common: true},
}
