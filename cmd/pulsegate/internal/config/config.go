// Package config reads the gateway's TOML file, and turns it into the settings
// of each part. Every problem is reported with its file, line and cause.
package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/watch"
)

const (
	// DefaultPath is the one config that may be absent, which means all defaults.
	DefaultPath = "/etc/pulsegate/pulsegate.toml"
	// StateDirMode keeps other users away from keys, messages and the control socket.
	StateDirMode = 0o750
)

// Config is a valid config, with every file that it names already read.
type Config struct {
	Path     string
	File     *File
	LogLevel slog.Level
	Edge     edge.Config
	Bridge   bridge.Config
	Watch    watch.Config
	Web      web.Config
	// Operators may manage the gateway remotely.
	Operators []remote.Operator
	// Expiring is the certificate of ours that expires first, if there is one.
	Expiring Certificate
	DropIns  []string
	// Named maps the files that make up the config, as it names them, to their paths.
	Named         map[string]string
	NamedStateDir string

	// Overrides are the settings changed by command, which File includes.
	Overrides Overrides
	// OverridesErr says why some stored ones are not in force, if that is so.
	OverridesErr error

	idSource string                       // the id as it is written
	written  *Config                      // without the overrides, if there are any
	digests  map[string][sha256.Size]byte // of the files that it names, by key
}

// Certificate says when the certificate in a file expires.
type Certificate struct {
	Path     string
	NotAfter time.Time
}

// Load reads and checks a config, and all the files that it names.
func Load(path string) (*Config, error) {
	l, err := read(path)
	if err != nil {
		return nil, err
	}
	return l.build()
}

// Parse is Load for a config that is in no file yet. Errors call it by name.
func Parse(name, text string) (*Config, error) {
	l, err := decodeLayers([]layer{{path: name, text: text}})
	if err != nil {
		return nil, err
	}
	return l.build()
}

func (l *loader) build() (*Config, error) {
	// What follows from a misspelt key would only hide it.
	if len(l.problems) == 0 {
		l.general()
		l.upstream()
		l.broker()
		l.policy()
		l.http()
		l.remote()
	}
	if len(l.problems) > 0 {
		return nil, l.err()
	}
	return l.withStoredOverrides(), nil
}

// Locate reads only as much as it takes to find the gateway and its keys, so
// that commands still work while the rest of the config is wrong.
func Locate(path string) (*File, error) {
	l, err := read(path)
	if err != nil {
		return nil, err
	}
	// A misspelt state_dir or keys.file must not send a command to the default one.
	if len(l.problems) > 0 && l.stateUnknown {
		return nil, l.err()
	}
	return l.File, nil
}

// loader builds a Config from its source.
type loader struct {
	source
	*Config
}

func read(path string) (*loader, error) {
	layers, err := readLayers(path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s; run the command with sudo", err.Error()) // not wrapped, or callers would add their own advice
	case err != nil:
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return decodeLayers(layers)
}

func decodeLayers(layers []layer) (*loader, error) {
	path := layers[0].path
	if mosquitto.IsConfig(layers[0].text) {
		return nil, fmt.Errorf("%s is a mosquitto.conf; `pulsegate migrate %[1]s --id NAME` prints a config that behaves the same", path)
	}
	f := defaults()
	l := &loader{Config: &Config{Path: path, File: f, Named: map[string]string{}, digests: map[string][sha256.Size]byte{}}}
	for _, layer := range layers {
		if err := l.decode(f, layer); err != nil {
			return nil, err
		}
	}
	if f.StateDir == "" {
		l.refuse("state_dir", "it cannot be empty")
		return nil, l.err()
	}
	for _, dropIn := range layers[1:] {
		l.DropIns = append(l.DropIns, dropIn.path)
	}
	l.idSource = f.ID
	if f.ID != "" {
		var err error
		f.ID, err = expandID(f.ID)
		unknown := !l.check("id", err)
		l.stateUnknown = l.stateUnknown || unknown && strings.Contains(f.StateDir+f.Keys.File, "{id}")
	}
	l.NamedStateDir, f.StateDir = l.expand(f.StateDir), l.absolute(f.StateDir)
	f.Keys.File = cmp.Or(l.resolve(f.Keys.File), filepath.Join(f.StateDir, "keys"))
	if len(f.Listeners) == 0 {
		f.Listeners = []Listener{{}}
	}
	for i := range f.Listeners {
		f.Listeners[i].fillDefaults()
		f.Listeners[i].PasswordFile = l.resolve(f.Listeners[i].PasswordFile)
	}
	return l, nil
}

func defaults() *File {
	return &File{
		StateDir: "/var/lib/pulsegate",
		LogLevel: "info",
		Upstream: Upstream{Protocol: string(dial.Auto), Format: string(bridge.Raw)},
		Buffer:   Buffer{MaxSize: buffer.DefaultMaxSize},
		Limits:   defaultLimits(),
		Liveness: defaultLiveness(),
	}
}

// Name is the gateway's id. A gateway with no upstream may do without one.
func (f *File) Name() string { return cmp.Or(f.ID, "local") }

// BufferOptions returns what the config says about the buffer.
func (f *File) BufferOptions() buffer.Options {
	return buffer.Options{Dir: f.StateDir, Gateway: f.Name(), MaxSize: int64(f.Buffer.MaxSize), AckDelay: time.Duration(f.Buffer.AckDelay)}
}

func (l *loader) general() {
	f := l.File
	if f.ID == "" && len(f.Upstream.URLs) > 0 {
		l.refuse("upstream.urls", `an upstream needs this gateway's id; put id = "gw-01", say, above the first [header]`)
	}
	l.LogLevel = choose(l, "log_level", f.LogLevel, map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError,
	})
	within(l, "buffer.max_size", f.Buffer.MaxSize, buffer.MinSize, 1<<50)
	within(l, "buffer.ack_delay", f.Buffer.AckDelay, 0, Duration(time.Second))
}

// policy builds the settings that overrides can change. It reads no file.
func (l *loader) policy() {
	l.Bridge.Routes, l.Bridge.MaxCommand = l.routes(), int(min(l.File.Limits.MaxMessage, largestPacket))
	if l.Bridge.Routes != nil {
		l.Edge.Route = l.Bridge.Routes.Up
	}
	l.Edge.Limits, l.Edge.Access = l.limits(), l.access()
	l.Watch = watch.Config{}
	l.liveness()
}

func (l *loader) http() {
	h := l.File.HTTP
	l.Web = web.Config{Address: h.Address, Password: l.secret("http.password", h.Password, h.PasswordFile)}
	if h.Address == "" || !l.address("http.address", h.Address) {
		return
	}
	if err := web.Check(l.Web); errors.Is(err, web.ErrNeedsPassword) {
		l.refuse("http.address", "%v; set http.password_file, or listen on 127.0.0.1", err)
	} else {
		l.check("http.address", err)
	}
}
