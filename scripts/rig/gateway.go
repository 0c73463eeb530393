package rig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// GatewayOptions say how a gateway differs from the defaults.
type GatewayOptions struct {
	ID         string // "gw" by default
	Host       *Host
	StateDir   string   // a new folder by default
	Upstream   []string // URLs
	Identities []string // each has its Key
	Shared     []string // the same, for many devices
	HTTP       bool     // serve the page and metrics on Gateway.HTTP

	PSKConfig      string // more lines for the PSK listener
	UpstreamConfig string // more lines for [upstream]
	Config         string // more tables

	Env     []string
	Wrapper []string // a program that runs the gateway, with its arguments
}

// Gateway is the real binary. On a Host it listens on every address.
type Gateway struct {
	*Process
	// Options can be changed before Configure or Reload.
	Options GatewayOptions
	// Plain confines each client to its own topics, as PSK does. Open does not.
	PSK, Plain, Open, HTTP         Port
	Dir, StateDir, Config, KeyFile string

	t             T
	runtimeDir    string // in RAM, as under systemd, so that what is written there is not counted as wear
	notifications output
}

// NewGateway writes a gateway's config and keys, and does not start it.
func NewGateway(t T, o GatewayOptions) *Gateway {
	t.Helper()
	o.ID = cmp.Or(o.ID, "gw")
	g := &Gateway{Options: o, PSK: FreePort(t), Plain: FreePort(t), Open: FreePort(t), HTTP: FreePort(t), Dir: TempDir(t), t: t}
	g.StateDir = cmp.Or(o.StateDir, filepath.Join(g.Dir, "state"))
	g.Config, g.KeyFile = filepath.Join(g.Dir, "pulsegate.toml"), filepath.Join(g.Dir, "keys")
	Check(t, os.MkdirAll(g.StateDir, 0o700))
	g.WriteKeys()
	g.Configure()
	g.runtimeDir = tempDirIn(t, "/dev/shm")
	g.listenForNotifications()
	return g
}

// StartGateway returns a gateway that is ready.
func StartGateway(t T, o GatewayOptions) *Gateway {
	t.Helper()
	g := NewGateway(t, o)
	g.Start()
	return g
}

// WriteKeys replaces the key file with the identities in Options.
func (g *Gateway) WriteKeys() {
	WriteFile(g.t, g.KeyFile, KeyFile(slices.Concat(g.Options.Identities, g.Options.Shared)...))
}

// Configure writes the config file from Options.
func (g *Gateway) Configure() {
	o := g.Options
	text := fmt.Sprintf("id = %q\nstate_dir = %q\n", o.ID, g.StateDir)
	listener := func(port Port, security, more string) {
		text += fmt.Sprintf("\n[[listener]]\naddress = %q\nsecurity = %q\n%s\n", o.Host.bind(port), security, more)
	}
	listener(g.PSK, "psk", o.PSKConfig)
	listener(g.Plain, "plain", "")
	listener(g.Open, "plain", `access = "all"`)
	text += fmt.Sprintf("\n[keys]\nfile = %q\nshared = %s\n", g.KeyFile, tomlList(o.Shared))
	text += fmt.Sprintf("\n[upstream]\nurls = %s\n%s\n", tomlList(o.Upstream), o.UpstreamConfig)
	if o.HTTP {
		text += fmt.Sprintf("\n[http]\naddress = %q\n", g.HTTP.Addr())
	}
	WriteFile(g.t, g.Config, text+"\n"+o.Config+"\n")
}

func tomlList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func (g *Gateway) notifySocket() string { return filepath.Join(g.Dir, "notify") }

func (g *Gateway) listenForNotifications() {
	socket, err := net.ListenPacket("unixgram", g.notifySocket())
	Check(g.t, err)
	g.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = g.notifications.Write(append(buffer[:n], '\n'))
		}
	}()
}

// Notifications returns all that the gateway has told its service manager.
func (g *Gateway) Notifications() string { return g.notifications.String() }

// Start starts the gateway, or starts it again, and waits until it is ready.
func (g *Gateway) Start() {
	g.t.Helper()
	past := len(g.Notifications())
	g.Launch()
	g.waitReady(func() bool { return strings.Contains(g.Notifications()[past:], "READY=1") })
}

// Launch starts the gateway, and does not wait.
func (g *Gateway) Launch() {
	g.t.Helper()
	run := g.Command("run")
	run.Args = slices.Concat(g.Options.Wrapper, run.Args)
	run.Env = append(run.Env, "NOTIFY_SOCKET="+g.notifySocket())
	g.Process = Start(g.t, run)
}

// Stop ends the gateway with SIGTERM, after which it has to exit with 0.
func (g *Gateway) Stop() {
	g.t.Helper()
	if code := g.Terminate().Code; code != 0 {
		g.t.Fatalf("the gateway exited with %d on SIGTERM", code)
	}
}

// Hangup sends SIGHUP, and does not wait.
func (g *Gateway) Hangup() { g.Signal(syscall.SIGHUP) }

// Reload writes the config from Options, has it accepted, and returns what
// the reload command printed.
func (g *Gateway) Reload() string {
	g.t.Helper()
	g.Configure()
	return g.Run("reload")
}

// Command is a pulsegate command with this gateway's config, for Start or Try.
func (g *Gateway) Command(args ...string) Cmd {
	g.t.Helper()
	return Cmd{
		Host: g.Options.Host, Env: append([]string{"RUNTIME_DIRECTORY=" + g.runtimeDir}, g.Options.Env...),
		Args: slices.Concat([]string{Binary(g.t)}, args, []string{"--config", g.Config}),
	}
}

// Run runs a command that has to succeed, and returns its standard output.
func (g *Gateway) Run(args ...string) string {
	g.t.Helper()
	return Must(g.t, g.Command(args...))
}

// Try runs a command that may fail.
func (g *Gateway) Try(args ...string) Result {
	g.t.Helper()
	return Try(g.t, g.Command(args...))
}

// Endpoint is a plain listener, as seen from the gateway's own host.
func (g *Gateway) Endpoint(port Port) Endpoint {
	return Endpoint{From: g.Options.Host, Address: port.Addr()}
}

// As is the PSK listener, as seen from the gateway's own host.
func (g *Gateway) As(identity string) Endpoint {
	return Endpoint{From: g.Options.Host, Address: g.PSK.Addr(), Identity: identity}
}
