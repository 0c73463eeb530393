package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/login"
)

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

func (l *loader) access() (rules []edge.Rule) {
	for i, written := range l.File.Access {
		key := fmt.Sprintf("access[%d].", i)
		for _, who := range []struct {
			name string
			list []string
		}{{"devices", written.Devices}, {"users", written.Users}, {"listeners", written.Listeners}} {
			if who.list != nil && len(who.list) == 0 {
				l.refuse(key+who.name, "the list is empty; name some %s, or leave it out to mean all of them", who.name)
			}
		}
		for _, address := range written.Listeners {
			if !slices.ContainsFunc(l.File.Listeners, func(listener Listener) bool { return listener.Address == address }) {
				l.refuse(key+"listeners", "no [[listener]] has the address %q", address)
			}
		}
		l.check(key+"devices", edge.Rule{Devices: written.Devices}.Check())
		l.check(key+"users", edge.Rule{Users: written.Users}.Check())
		l.check(key+"publish", edge.Rule{Publish: written.Publish}.Check())
		l.check(key+"subscribe", edge.Rule{Subscribe: written.Subscribe}.Check())
		l.check(key+"deny", edge.Rule{Deny: written.Deny}.Check())
		rules = append(rules, edge.Rule(written))
	}
	return rules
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

// HasUser reports whether any listener knows a user.
func (c *Config) HasUser(name string) bool {
	return slices.ContainsFunc(c.Edge.Listeners, func(l edge.Listener) bool { return l.Users[name] != "" })
}

func (c *Config) userChanges(next *Config) (changes []string) {
	before, after := c.usersByFile(), next.usersByFile()
	for _, path := range slices.Sorted(maps.Keys(after)) {
		changes = append(changes, credentialChanges("users in "+path, before[path], after[path], func(a, b login.Hash) bool { return a == b })...)
	}
	return changes
}

func (c *Config) usersByFile() map[string]login.Users {
	byFile := map[string]login.Users{}
	for i, listener := range c.Edge.Listeners {
		byFile[c.File.Listeners[i].PasswordFile] = listener.Users
	}
	return byFile
}
