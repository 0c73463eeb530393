package mosquitto

import (
	"slices"
	"strings"
)

// scope is what an option applies to.
type scope uint8

const (
	unknown scope = iota
	global
	ofSecurity // a listener with per_listener_settings, and otherwise all of them
	ofListener
	ofBridge
)

var options = map[scope][]string{
	global: strings.Fields(`
		allow_duplicate_messages autosave_interval autosave_on_changes check_retain_source clientid_prefixes
		connection_messages enable_control_api global_max_clients global_max_connections global_plugin include_dir
		log_dest log_facility log_timestamp log_timestamp_format log_type max_inflight_bytes max_inflight_messages
		max_keepalive max_packet_size max_queued_bytes max_queued_messages memory_limit message_size_limit
		packet_buffer_size per_listener_settings persistence persistence_file persistence_location
		persistent_client_expiration pid_file plugin_load queue_qos0_messages retain_available retain_expiry_interval
		retry_interval set_tcp_nodelay store_clean_interval sys_interval upgrade_outgoing_qos user
		websockets_headers_size websockets_log_level`),
	ofSecurity: strings.Fields(`
		acl_file allow_anonymous allow_zero_length_clientid auth_plugin_deny_special_chars auto_id_prefix
		password_file plugin psk_file`),
	ofListener: strings.Fields(`
		accept_protocol_versions bind_address bind_interface cafile capath certfile ciphers ciphers_tls1.3 crlfile
		dhparamfile disable_client_cert_date_checks enable_proxy_protocol http_dir keyfile listener
		listener_allow_anonymous listener_auto_id_prefix max_connections max_qos max_topic_alias
		max_topic_alias_broker mount_point plugin_use port protocol proxy_protocol_v2_require_tls psk_hint
		require_certificate socket_domain tls_engine tls_engine_kpass_sha1 tls_keyform tls_version
		use_identity_as_username use_subject_as_username use_username_as_clientid websockets_origin`),
	ofBridge: strings.Fields(`
		address cleansession connection idle_timeout keepalive_interval local_cleansession local_clientid
		local_password local_username notification_topic notifications notifications_local_only remote_clientid
		remote_password remote_username restart_timeout round_robin start_type threshold topic try_private`),
}

var oldNames = map[string]string{
	"addresses": "address", "auth_plugin": "plugin", "clientid": "remote_clientid", "password": "remote_password",
	"retained_persistence": "persistence", "username": "remote_username",
}

func scopeOf(name string) scope {
	switch {
	case strings.HasPrefix(name, "bridge_"):
		return ofBridge
	case strings.HasPrefix(name, "auth_opt_"), strings.HasPrefix(name, "plugin_opt_"):
		return global
	}
	for scope, names := range options {
		if slices.Contains(names, name) {
			return scope
		}
	}
	return unknown
}
