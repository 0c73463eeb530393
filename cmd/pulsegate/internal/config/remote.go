package config

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

// Remote says who may manage the gateway through its upstream.
type Remote struct {
	AuthorizedKeys string `toml:"authorized_keys"`
}

func (l *loader) remote() {
	const key = "remote.authorized_keys"
	path := l.File.Remote.AuthorizedKeys
	text, _ := l.text(key, path) // taking out the last key must not keep it in force, or stop the gateway
	var err error
	l.Operators, err = remote.ParseOperators(text)
	if err != nil {
		l.check(key, fmt.Errorf("%s, %w", l.absolute(path), err))
	}
	l.Bridge.Private = len(l.Operators) > 0
}

// Secrets returns the passwords and tokens that the config holds or names.
func (c *Config) Secrets() []string {
	b := c.Bridge
	secrets := []string{b.Password, b.Proxy.Password, hex.EncodeToString(b.PSK.Key), c.Web.Password}
	for _, url := range b.URLs {
		secrets = append(secrets, url.Password, url.Query)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}
