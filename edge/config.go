package edge

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/edge/wsconn"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Config is everything about the broker that an operator chooses. The broker
// keeps the maps and slices, so they must not change afterwards.
type Config struct {
	// Gateway is this gateway's id. No client may publish under
	// pulsegate/<Gateway>/, where its reports stand.
	Gateway string
	// Version is shown at $SYS/broker/version.
	Version   string
	Listeners []Listener
	// Keys holds each PSK identity's key.
	Keys map[string][]byte
	// Shared lists the identities and users that many devices use.
	Shared []string
	// Access grants more than a device's own topics.
	Access []Rule
	Limits Limits
	// Route says whether a topic goes upstream, and in which lane. With none,
	// nothing does.
	Route func(topic string) (buffer.Lane, bool)
	// ComesDown says whether a filter selects any topic that comes from the upstream. With none, none does.
	ComesDown func(filter string) bool
}

// Rule grants topics to devices.
type Rule = access.Rule

// Security says how a listener's clients prove who they are.
type Security string

// The kinds of listener.
const (
	PSK   Security = "psk"
	TLS   Security = "tls"
	Plain Security = "plain"
)

// Listener is one port. Its address and security need a restart to change.
type Listener struct {
	Address  string   // default ":8883"
	Security Security // default PSK
	MinTLS   uint16   // a crypto/tls version; default TLS 1.2
	Access   access.Mode

	// With Users, a client has to log in, unless Anonymous admits it with no user name.
	Users     login.Users
	Anonymous bool
	// TrustUsername takes a client's word for its user, where there are no Users.
	TrustUsername bool

	WebSocket bool
	Origins   wsconn.Origins

	// TLS holds a TLS listener's Certificates. With ClientCAs, the broker
	// requires a verified client certificate, whose common name, or else first
	// DNS name, names the device. VerifyConnection, if set, is also asked
	// about live connections on Reconfigure, which is how a CRL ends them.
	TLS *tls.Config
}

// Limits bound what clients may use. Zero means the default, which for a rate
// is unlimited.
type Limits struct {
	IncomingRate int64 // bytes of MQTT a second, over all devices
	OutgoingRate int64
	DeviceRate   int64 // incoming bytes a second, for each device

	// Memory is the budget for all that clients can make the broker hold.
	Memory int64

	MaxMessage             int // bytes in one MQTT packet
	MaxConnections         int
	WarnConnectionsPercent int
	// MaxSessions counts connected and absent sessions. It is raised to
	// MaxConnections if it is lower.
	MaxSessions      int
	MaxSubscriptions int // for each session
	MaxRetained      int // topics
	MaxRetainedBytes int
	MaxQueued        int // messages that wait for one session
	MaxQueuedBytes   int // the same in bytes
	MaxTopicLevels   int

	// SessionExpiry is the longest that an absent client's session is kept.
	SessionExpiry time.Duration
	// ConnectTimeout is the time from accept to CONNECT, with the handshake.
	ConnectTimeout time.Duration
}

const (
	defaultConnections = 10_000
	defaultBytes       = 32 << 20 // of all retained messages, and of one queue
)

// WithDefaults returns the limits that are in force when l is configured.
func (l Limits) WithDefaults() Limits { return l.withDefaults(boxMemory()) }

func (l Limits) withDefaults(box int64) Limits {
	l.MaxMessage = cmp.Or(l.MaxMessage, 256<<10)
	l.MaxConnections = cmp.Or(l.MaxConnections, defaultConnections)
	l.WarnConnectionsPercent = cmp.Or(l.WarnConnectionsPercent, 80)
	l.MaxSessions = max(cmp.Or(l.MaxSessions, 50_000), l.MaxConnections)
	l.MaxSubscriptions = cmp.Or(l.MaxSubscriptions, 10_000)
	l.MaxRetained = cmp.Or(l.MaxRetained, 100_000)
	l.MaxRetainedBytes = cmp.Or(l.MaxRetainedBytes, defaultBytes)
	l.MaxQueued = cmp.Or(l.MaxQueued, 100_000)
	l.MaxQueuedBytes = cmp.Or(l.MaxQueuedBytes, defaultBytes)
	l.MaxTopicLevels = cmp.Or(l.MaxTopicLevels, 128)
	l.SessionExpiry = cmp.Or(l.SessionExpiry, 30*24*time.Hour)
	l.ConnectTimeout = cmp.Or(l.ConnectTimeout, 20*time.Second) // a handshake over lossy Wi-Fi can take that long
	l.Memory = cmp.Or(l.Memory, l.defaultMemory(box))
	return l
}

// AdmitsAnyone reports whether a client needs no key, certificate or password.
func (l Listener) AdmitsAnyone() bool {
	unproven := l.Security == Plain || l.Security == TLS && l.TLS.ClientCAs == nil
	return unproven && (l.Users == nil || l.Anonymous)
}

func (l Listener) withDefaults() Listener {
	l.Address = cmp.Or(l.Address, ":8883")
	l.Security = cmp.Or(l.Security, PSK)
	l.MinTLS = cmp.Or(l.MinTLS, tls.VersionTLS12)
	return l
}

// Deps are the parts of the gateway that the broker works with.
type Deps struct {
	Store    *buffer.Store
	Clock    *clock.Clock
	Log      *slog.Logger
	Observer Observer
	// Known names the devices of earlier runs. For a while after the start, their commands wait for them.
	Known []string
}
