package migrate

import (
	"cmp"
	"strings"
)

// leftover says what becomes of options that nothing in the config stands for.
type leftover struct {
	names string // separated by spaces; one that ends in _ is a prefix
	same  string // a value with which Pulsegate behaves alike, or anyValue
	why   string
	// restricts is set if clients could do more without the option.
	restricts bool
}

const anyValue = "*"

var leftovers = []leftover{
	{names: "per_listener_settings include_dir", same: anyValue},

	{names: "plugin plugin_load plugin_use global_plugin", restricts: true, why: "there are no plug-ins; move its users to a password_file and its rules to an acl_file"},
	{names: "mount_point", restricts: true, why: "topics are never rewritten for a listener; confine its clients with an acl_file"},
	{names: "clientid_prefixes", restricts: true, why: "any client id is admitted; remove it, and rely on passwords or keys"},
	{names: "enable_proxy_protocol proxy_protocol_v2_require_tls", restricts: true, why: "the PROXY protocol is not spoken; have the proxy pass TCP through"},
	{names: "auth_opt_ plugin_opt_ auth_plugin_deny_special_chars", why: "there are no plug-ins"},

	{names: "persistence", same: "true", why: "sessions and retained messages are always kept on disk"},
	{names: "persistence_ autosave_ store_clean_interval", why: "state is in state_dir, and is written as it changes"},
	{names: "log_ connection_messages websockets_log_level", why: "the log goes to the journal or syslog, at log_level"},
	{names: "user pid_file", why: "the service manager sees to that"},
	{names: "set_tcp_nodelay", same: "true", why: "TCP_NODELAY is always on"},
	{names: "sys_interval", same: "10", why: "$SYS is sent every 10 s"},
	{names: "memory_limit", same: "0", why: "limits.memory suits the box unless it is set"},
	{names: "max_inflight_", why: "up to 1,024 messages are in flight, always in order"},
	{names: "queue_qos0_messages", same: "false", why: "QoS 0 is buffered for the upstream, but is not queued for an absent client"},
	{names: "upgrade_outgoing_qos", same: "false", why: "a message is never delivered above the QoS that it was published with"},
	{names: "allow_duplicate_messages", same: "false", why: "a client gets one copy, however many of its subscriptions match"},
	{names: "allow_zero_length_clientid", same: "true", why: "a client with no id is given one"},
	{names: "auto_id_prefix listener_auto_id_prefix", same: "auto-", why: `assigned ids start with "auto-"`},
	{names: "check_retain_source", same: "false", why: "a retained message stays when its publisher loses access"},
	{names: "retain_available", same: "true", why: "retained messages are always available"},
	{names: "max_qos", same: "2", why: "every QoS is available"},
	{names: "max_keepalive", same: "65535", why: "a client's own keepalive is used"},
	{names: "max_topic_alias max_topic_alias_broker", why: "32 topic aliases are allowed"},
	{names: "http_dir", why: "a WebSocket listener serves no files; serve the pages from a web server"},
	{names: "ciphers ciphers_tls1.3 dhparamfile bridge_ciphers bridge_ciphers_tls1.3", why: "the cipher suites are fixed; see docs/tls.md"},
	{names: "tls_keyform", same: "pem", why: "a private key has to be in a PEM file"},
	{names: "tls_engine tls_engine_", why: "a private key has to be in a PEM file"},

	{names: "bridge_insecure", same: "false", why: "the upstream's name is always verified; set upstream.server_name to the one in its certificate"},
	{names: "bridge_tls_version", same: "tlsv1.2", why: "the upstream gets TLS 1.2 or 1.3"},
	{names: "bridge_require_ocsp", same: "false", why: "OCSP is not checked"},
	{names: "cleansession local_cleansession", same: "false", why: "sessions are always kept, so that nothing is lost in an outage"},
	{names: "notifications", same: "false", why: "the gateway's state is retained at pulsegate/<id>/status"},
	{names: "notification_topic notifications_local_only", why: "the gateway's state is retained at pulsegate/<id>/status"},
	{names: "start_type", same: "automatic", why: "the uplink is always kept up; on a costly link, set upstream.metered"},
	{names: "idle_timeout threshold", why: "the uplink is always kept up"},
	{names: "round_robin", same: "false", why: "upstream.urls are tried in order of preference"},
	{names: "try_private", why: "loops are prevented on any broker"},
	{names: "local_clientid local_username local_password", why: "the bridge is part of the gateway, and does not log in to it"},
}

func leftoverFor(option string) leftover {
	for _, l := range leftovers {
		for name := range strings.FieldsSeq(l.names) {
			if name == option || strings.HasSuffix(name, "_") && strings.HasPrefix(option, name) {
				return l
			}
		}
	}
	return leftover{}
}

// leftovers accounts for each line that has not been dealt with.
func (r *reader) leftovers() {
	for _, line := range r.source.Lines {
		switch l := leftoverFor(line.Name); {
		case r.handled[line], l.same == anyValue, l.same != "" && l.same == line.Words()[0]:
		case l.restricts:
			r.wouldGrantMore(line, l.why)
		default:
			r.notCarried(line, cmp.Or(l.why, "nothing in Pulsegate stands for it"))
		}
	}
}
