package rig

import (
	"cmp"
	"fmt"
	"os/user"
	"path/filepath"
	"slices"
	"syscall"
)

// The two builds of Mosquitto, as Tool names them.
const (
	MosquittoDebian = "mosquitto"
	Mosquitto20     = "mosquitto20/mosquitto"
)

// MosquittoOptions say how a Mosquitto differs from the usual one, which admits
// anyone, allows 1,000 messages in flight and drops none.
type MosquittoOptions struct {
	Program string // Mosquitto20 by default, which keeps to its window
	Host    *Host
	// Config comes last in the file, so it may override settings and add listeners.
	Config string

	Env     []string
	Wrapper []string // a program that runs the broker, with its arguments
}

// Mosquitto is a real broker. On a Host it listens on every address.
type Mosquitto struct {
	*Process
	Port    Port
	Dir     string // where it persists, if told to
	Options MosquittoOptions
	t       T
}

// NewMosquitto prepares a broker, and does not start it.
func NewMosquitto(t T, o MosquittoOptions) *Mosquitto {
	t.Helper()
	return &Mosquitto{Port: FreePort(t), Dir: TempDir(t), Options: o, t: t}
}

// StartMosquitto returns a broker that is ready.
func StartMosquitto(t T, o MosquittoOptions) *Mosquitto {
	t.Helper()
	m := NewMosquitto(t, o)
	m.Start()
	return m
}

// Start starts the broker, or starts it again, and waits until it is ready.
func (m *Mosquitto) Start() {
	m.t.Helper()
	config := m.writeConfig()
	args := slices.Concat(m.Options.Wrapper, []string{Tool(m.t, cmp.Or(m.Options.Program, Mosquitto20)), "-c", config})
	m.Process = Start(m.t, Cmd{Host: m.Options.Host, Env: m.Options.Env, Args: args})
	m.waitReady(func() bool { return m.printed(" running\n") })
}

// Reload writes the config from Options, and waits until the broker rereads it.
func (m *Mosquitto) Reload() {
	m.t.Helper()
	m.writeConfig()
	m.Signal(syscall.SIGHUP)
	m.WaitOutput("Reloading config")
}

func (m *Mosquitto) writeConfig() (path string) {
	// It keeps this user because a change of user would clear its death signal.
	me, err := user.Current()
	Check(m.t, err)
	listener := m.Port.String()
	if m.Options.Host == nil {
		listener += " 127.0.0.1"
	}
	return WriteFile(m.t, filepath.Join(m.Dir, "mosquitto.conf"), fmt.Sprintf(`user %s
persistence_location %s/
allow_anonymous true
max_inflight_messages 1000
max_queued_messages 100000000
set_tcp_nodelay true
listener %s
%s
`, me.Username, m.Dir, listener, m.Options.Config))
}

// Endpoint is the broker's plain listener, as seen from its own host.
func (m *Mosquitto) Endpoint() Endpoint {
	return Endpoint{From: m.Options.Host, Address: m.Port.Addr()}
}

// Record subscribes to the broker.
func (m *Mosquitto) Record(filters ...string) *Recorder {
	m.t.Helper()
	return Record(m.t, m.Endpoint(), filters...)
}
