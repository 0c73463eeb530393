package config

import (
	"cmp"
)

// File is the config as it is written. docs/configuration.md describes each key.
type File struct {
	ID        string     `toml:"id"`
	StateDir  string     `toml:"state_dir"`
	LogLevel  string     `toml:"log_level"`
	Listeners []Listener `toml:"listener"`
	Keys      Keys       `toml:"keys"`
	Access    []Access   `toml:"access"`
	Upstream  Upstream   `toml:"upstream"`
	Routes    []Route    `toml:"route"`
	Buffer    Buffer     `toml:"buffer"`
	History   History    `toml:"history"`
	Limits    Limits     `toml:"limits"`
	Liveness  Liveness   `toml:"liveness"`
	HTTP      HTTP       `toml:"http"`
	Remote    Remote     `toml:"remote"`
}

// Listener is one port for devices.
type Listener struct {
	Address        string `toml:"address"`
	Security       string `toml:"security"`
	MinTLS         string `toml:"min_tls"`
	Access         string `toml:"access"`
	CertFile       string `toml:"cert_file"`
	KeyFile        string `toml:"key_file"`
	CAFile         string `toml:"ca_file"`
	CRLFile        string `toml:"crl_file"`
	RSAKeyExchange bool   `toml:"rsa_key_exchange"`

	PasswordFile  string   `toml:"password_file"`
	Anonymous     bool     `toml:"anonymous"`
	TrustUsername bool     `toml:"trust_username"`
	WebSocket     bool     `toml:"websocket"`
	Origins       []string `toml:"origins"`
}

// Keys says where the pre-shared keys are.
type Keys struct {
	File   string   `toml:"file"`
	Shared []string `toml:"shared"`
}

// Access grants topics to some clients, or denies them.
type Access struct {
	Devices   []string `toml:"devices"`
	Users     []string `toml:"users"`
	Anonymous bool     `toml:"anonymous"`
	Listeners []string `toml:"listeners"`
	Publish   []string `toml:"publish"`
	Subscribe []string `toml:"subscribe"`
	Deny      []string `toml:"deny"`
	Fallback  bool     `toml:"fallback"`
}

// Upstream is the broker in the cloud.
type Upstream struct {
	URLs     []Secret `toml:"urls"` // a URL may hold a password or a token
	Protocol string   `toml:"protocol"`
	Format   string   `toml:"format"`
	Profile  string   `toml:"profile"`
	ClientID string   `toml:"client_id"`
	Metered  bool     `toml:"metered"`

	Username     string   `toml:"username"`
	Password     Secret   `toml:"password"`
	PasswordFile string   `toml:"password_file"`
	CAFile       string   `toml:"ca_file"`
	CertFile     string   `toml:"cert_file"`
	KeyFile      string   `toml:"key_file"`
	ServerName   string   `toml:"server_name"`
	ALPN         []string `toml:"alpn"`
	PSKIdentity  string   `toml:"psk_identity"`
	PSK          Secret   `toml:"psk"`
	PSKFile      string   `toml:"psk_file"`
	Proxy        Secret   `toml:"proxy"`

	Keepalive     Duration `toml:"keepalive"`
	SessionExpiry Duration `toml:"session_expiry"`
	MaxBackoff    Duration `toml:"max_backoff"`
	BatchDelay    Duration `toml:"batch_delay"`
	MaxRate       float64  `toml:"max_rate"`
	MaxInflight   int      `toml:"max_inflight"`
	MaxPacket     Size     `toml:"max_packet"`
	NoRetain      bool     `toml:"no_retain"`
}

// Route says which topics cross the bridge.
type Route struct {
	Direction      string   `toml:"direction"`
	Filter         string   `toml:"filter"`
	LocalPrefix    string   `toml:"local_prefix"`
	UpstreamPrefix string   `toml:"upstream_prefix"`
	Priority       bool     `toml:"priority"`
	Expiry         Duration `toml:"expiry"`
	Once           bool     `toml:"once"`
}

// Buffer bounds the use of the disk.
type Buffer struct {
	MaxSize  Size     `toml:"max_size"`
	AckDelay Duration `toml:"ack_delay"`
}

// History bounds the record of verdicts and outages.
type History struct {
	MaxSize Size `toml:"max_size"`
}

// HistorySize returns the bytes that the history may take.
func (f *File) HistorySize() int64 { return int64(cmp.Or(f.History.MaxSize, f.Buffer.MaxSize/8)) }

// Limits bound what devices may use.
type Limits struct {
	IncomingRate           Size     `toml:"incoming_rate"`
	OutgoingRate           Size     `toml:"outgoing_rate"`
	DeviceRate             Size     `toml:"device_rate"`
	Memory                 Size     `toml:"memory"`
	MaxMessage             Size     `toml:"max_message"`
	MaxConnections         int      `toml:"max_connections"`
	WarnConnectionsPercent int      `toml:"warn_connections_percent"`
	MaxSessions            int      `toml:"max_sessions"`
	MaxSubscriptions       int      `toml:"max_subscriptions"`
	MaxRetained            int      `toml:"max_retained"`
	MaxRetainedBytes       Size     `toml:"max_retained_bytes"`
	MaxQueued              int      `toml:"max_queued"`
	MaxQueuedBytes         Size     `toml:"max_queued_bytes"`
	MaxTopicLevels         int      `toml:"max_topic_levels"`
	SessionExpiry          Duration `toml:"session_expiry"`
	ConnectTimeout         Duration `toml:"connect_timeout"`
}

// Liveness says how devices are judged.
type Liveness struct {
	HeartbeatTopics OneOrMore   `toml:"heartbeat_topic"`
	Expected        []string    `toml:"expected"`
	Ignore          []string    `toml:"ignore"`
	ReconnectWithin Duration    `toml:"reconnect_within"`
	ForgetAfter     Duration    `toml:"forget_after"`
	MaxDevices      int         `toml:"max_devices"`
	Periods         []Period    `toml:"period"`
	Rules           []Rule      `toml:"rule"`
	Equipment       []Equipment `toml:"equipment"`
}

// Period says how often some devices send heartbeats, and how long they may be away.
type Period struct {
	Devices []string `toml:"devices"`
	Every   Duration `toml:"every"`
	Away    Duration `toml:"away"`
}

// Rule says what the messages on some topics mean for a device.
type Rule struct {
	Topic     string    `toml:"topic"`
	Offline   OneOrMore `toml:"offline"`
	Parent    string    `toml:"parent"`
	Heartbeat bool      `toml:"heartbeat"`
}

// Equipment is an access point or switch that some devices are behind.
type Equipment struct {
	Name    string   `toml:"name"`
	Address string   `toml:"address"`
	Devices []string `toml:"devices"`
}

// HTTP is the status page, /metrics and /healthz.
type HTTP struct {
	Address      string `toml:"address"`
	Password     Secret `toml:"password"`
	PasswordFile string `toml:"password_file"`
}
