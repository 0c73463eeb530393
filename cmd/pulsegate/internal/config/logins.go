package config

import (
	"fmt"
	"net"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/access"
)

// logins checks the keys of a listener that say who may connect, and how.
func (l *loader) logins(key string, written Listener, listener *edge.Listener) {
	listener.Anonymous, listener.TrustUsername = written.Anonymous, written.TrustUsername
	listener.WebSocket, listener.Origins = written.WebSocket, written.Origins
	hasPasswords, hasCA := written.PasswordFile != "", written.CAFile != ""
	switch {
	case listener.Security == edge.TLS && !hasCA && !hasPasswords && !written.Anonymous:
		l.refuse(key+".security", `"tls" needs the ca_file that signs the devices' certificates, or a password_file; anonymous = true admits anyone`)
	case listener.Security == edge.TLS && !hasCA && written.CRLFile != "":
		l.refuse(key+".crl_file", "it needs the ca_file that signs it")
	case written.Anonymous && !hasPasswords && (hasCA || listener.Security == edge.PSK):
		l.refuse(key+".anonymous", "it lets in clients that give no user name, and there is no password_file that asks for one")
	case written.TrustUsername && hasPasswords:
		l.refuse(key+".trust_username", "with a password_file, a user name is always checked")
	}
	switch {
	case written.WebSocket && listener.Security == edge.PSK:
		l.refuse(key+".websocket", `it goes with security = "plain" or "tls"`)
	case !written.WebSocket && written.Origins != nil:
		l.refuse(key+".origins", "only a listener with websocket = true uses them")
	default:
		l.check(key+".origins", listener.Origins.Check())
	}
}

// OpenToTheNetwork returns the addresses, beyond loopback, at which anyone is admitted.
func (c *Config) OpenToTheNetwork() (addresses []string) {
	for _, listener := range c.Edge.Listeners {
		if listener.AdmitsAnyone() && !listensOnLoopback(listener.Address) {
			addresses = append(addresses, listener.Address)
		}
	}
	return addresses
}

func listensOnLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return web.IsLoopback(host)
}

// LoginNotes says which listeners let in more, or less, than one might think.
func (c *Config) LoginNotes() (notes []string) {
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	for _, listener := range c.Edge.Listeners {
		local := listensOnLoopback(listener.Address)
		switch {
		case listener.AdmitsAnyone() && local:
			note("%s admits anyone on this box, with no key or password.", listener.Address)
		case listener.AdmitsAnyone():
			note("Anyone who can reach %s can pose as a device: it asks for no key or password, and is not on loopback.", listener.Address)
		case listener.Users != nil && len(listener.Users) == 0 && !listener.Anonymous:
			note("Nobody can log in at %s yet. `pulsegate user add NAME` admits a user.", listener.Address)
		case listener.Security == edge.Plain && !local:
			note("Passwords cross the network unencrypted to %s.", listener.Address)
		}
		if listener.TrustUsername {
			note("At %s a client can claim to be any user, and gets that user's topics.", listener.Address)
		}
		ruled := func(r edge.Rule) bool { return len(r.Listeners) == 0 || slices.Contains(r.Listeners, listener.Address) }
		if listener.Access == access.Rules && !slices.ContainsFunc(c.Edge.Access, ruled) {
			note("No [[access]] rule is for %s, so its clients can neither publish nor read.", listener.Address)
		}
	}
	return notes
}
