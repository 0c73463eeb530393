// Package mosquitto reads Mosquitto's own files as Mosquitto 2 does. It is more
// lenient only where Mosquitto would not start: tabs, indented comments, and a
// byte order mark.
package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Section holds options by name. Of one that is repeated, the last counts.
type Section map[string]*Line

// Listener is a port and its options. The default listener, which takes the
// options that no "listener" line precedes in their file, has no Start.
type Listener struct {
	Start   *Line
	Options Section
}

// Bridge is a "connection" and its options.
type Bridge struct {
	Start   *Line
	Options Section
	Topics  []*Line
}

// Config is a mosquitto.conf with its includes.
type Config struct {
	Path      string
	Lines     []*Line // every option, in the order of reading
	Global    Section
	Default   *Listener
	Listeners []*Listener
	Bridges   []*Bridge

	perListener bool
}

// Read reads a mosquitto.conf and the files that it includes.
func Read(path string) (*Config, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	c := &Config{Path: path, Global: Section{}, Default: &Listener{Options: Section{}}}
	return c, c.read(path)
}

// Security returns the section that holds a listener's password_file, acl_file,
// psk_file and allow_anonymous.
func (c *Config) Security(l *Listener) Section {
	if c.perListener {
		return l.Options
	}
	return c.Global
}

// Resolve returns the file that a line names. Mosquitto starts a relative path
// at its working directory, which is unknown here, and mostly the config's.
func (c *Config) Resolve(line *Line) (string, error) {
	folder := filepath.Dir(c.Path)
	candidates := []string{line.Value}
	if !filepath.IsAbs(line.Value) {
		candidates = []string{filepath.Join(folder, line.Value), line.Value}
	} else if rest, ok := strings.CutPrefix(line.Value, "/mosquitto/"); ok { // where the Docker image mounts its volumes
		candidates = append(candidates, filepath.Join(folder, "..", rest), filepath.Join(folder, strings.TrimPrefix(rest, "config/")))
	}
	for _, path := range candidates {
		_, err := os.Stat(path)
		if err == nil {
			return filepath.Abs(path)
		}
		if !errors.Is(err, os.ErrNotExist) {
			return "", fmt.Errorf("%s: %w", line, err)
		}
	}
	return "", fmt.Errorf("%s: there is no %s", line, candidates[0])
}

// A listener or bridge ends with the file that it is in.
func (c *Config) read(path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	listener, bridge := c.Default, (*Bridge)(nil)
	for line := range lines(path, text) {
		line.Name = cmp.Or(oldNames[line.Name], line.Name)
		c.Lines = append(c.Lines, line)
		switch scope := scopeOf(line.Name); {
		case scope == unknown:
			name, _, _ := strings.Cut(line.Name, "=") // what follows may be a secret
			if scopeOf(name) != unknown {
				return fmt.Errorf("%s:%d: %s takes its value after a space, with no =", path, line.Number, name)
			}
			return fmt.Errorf("%s:%d: %.40q is not an option of Mosquitto 2.0 or 2.1", path, line.Number, name)
		case line.Value == "":
			return fmt.Errorf("%s: it has no value", line)
		case line.Name == "include_dir":
			err = c.include(line)
		case line.Name == "per_listener_settings":
			err = c.setPerListener(line)
		case line.Name == "listener":
			listener = &Listener{Start: line, Options: Section{}}
			c.Listeners = append(c.Listeners, listener)
		case line.Name == "connection":
			bridge = &Bridge{Start: line, Options: Section{}}
			c.Bridges = append(c.Bridges, bridge)
		case line.Name == "port", line.Name == "bind_address":
			err = c.Default.Options.set(line)
		case scope == ofBridge && bridge == nil:
			return fmt.Errorf(`%s: no "connection" line comes before it in its file`, line)
		case line.Name == "topic":
			bridge.Topics = append(bridge.Topics, line)
		case scope == ofBridge:
			err = bridge.Options.set(line)
		case scope == ofListener:
			err = listener.Options.set(line)
		case scope == ofSecurity:
			err = c.Security(listener).set(line)
		default:
			err = c.Global.set(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Section) set(line *Line) error {
	earlier := s[line.Name]
	if earlier != nil && earlier.Value != line.Value && strings.HasSuffix(line.Name, "file") {
		return fmt.Errorf("%s: it is already set at %s:%d, and Mosquitto does not start with two", line, earlier.File, earlier.Number)
	}
	s[line.Name], line.Earlier = line, earlier
	return nil
}

func (c *Config) setPerListener(line *Line) (err error) {
	c.perListener, err = line.Bool()
	if !c.perListener {
		return err
	}
	for name := range c.Global {
		if scopeOf(name) == ofSecurity {
			return fmt.Errorf("%s: it has to come before %s, or Mosquitto does not start", line, name)
		}
	}
	return nil
}

func (c *Config) include(line *Line) error {
	if line.File != c.Path {
		return nil // only the main file may include others
	}
	folder, err := c.Resolve(line)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return fmt.Errorf("%s: %w", line, err)
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return slices.Compare(includeOrder(a.Name()), includeOrder(b.Name())) })
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if path == c.Path {
			return fmt.Errorf("%s: the folder holds the main file itself", line)
		}
		if strings.HasSuffix(path, ".conf") && entry.Name() != ".conf" && !entry.IsDir() {
			if err := c.read(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// includeOrder sorts names as A.conf, a.conf, B.conf.
func includeOrder(name string) (key []byte) {
	for _, letter := range []byte(name) {
		upper := letter
		if 'a' <= letter && letter <= 'z' {
			upper -= 'a' - 'A'
		}
		key = append(key, upper, letter)
	}
	return key
}

// IsConfig reports whether text starts as a mosquitto.conf does, and no TOML can.
func IsConfig(text string) bool {
	for line := range lines("", text) {
		return scopeOf(line.Name) != unknown && line.Value != "" && line.Value[0] != '='
	}
	return false
}
