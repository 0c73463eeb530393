package config

import "github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"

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
