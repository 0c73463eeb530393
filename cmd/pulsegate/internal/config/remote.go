package config

import (
	"encoding/hex"
	"slices"
)

// Secrets returns the passwords and tokens that the config holds or names.
func (c *Config) Secrets() []string {
	b := c.Bridge
	secrets := []string{b.Password, b.Proxy.Password, hex.EncodeToString(b.PSK.Key), c.Web.Password}
	for _, url := range b.URLs {
		secrets = append(secrets, url.Password, url.Query)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}
