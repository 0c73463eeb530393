package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/login"
)

// CredentialFiles returns the files that say who may connect.
func (f *File) CredentialFiles() []string { return append([]string{f.Keys.File}, f.PasswordFiles()...) }

// WithCredentials returns a copy of c that has the credential files as they now are.
func (c *Config) WithCredentials() (*Config, error) {
	next := *c
	var err error
	next.Edge.Keys, err = keys.Load(c.File.Keys.File)
	if err == nil {
		next.Edge.Listeners, _, err = c.File.withUsers(c.Edge.Listeners)
	}
	return &next, err
}

// PasswordFiles returns the listeners' password files, each once.
func (f *File) PasswordFiles() (paths []string) {
	for _, listener := range f.Listeners {
		if listener.PasswordFile != "" && !slices.Contains(paths, listener.PasswordFile) {
			paths = append(paths, listener.PasswordFile)
		}
	}
	return paths
}

// withUsers returns a copy of listeners that has the password files as they now
// are. On an error it says whose file is at fault.
func (f *File) withUsers(listeners []edge.Listener) (_ []edge.Listener, faulty int, err error) {
	listeners, read := slices.Clone(listeners), map[string]login.Users{"": nil}
	for i, written := range f.Listeners {
		path := written.PasswordFile
		if _, ok := read[path]; !ok {
			read[path], err = passwords.Read(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil, i, fmt.Errorf("there is no %s; `pulsegate user add NAME` makes it", path)
		}
		if err != nil {
			return nil, i, err
		}
		listeners[i].Users = read[path]
	}
	return listeners, 0, nil
}

// HasUser reports whether any listener knows a user.
func (c *Config) HasUser(name string) bool {
	return slices.ContainsFunc(c.Edge.Listeners, func(l edge.Listener) bool { return l.Users[name] != "" })
}
