package edge

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
)

// The kinds of ledger.Owner.Source. They are stored, and shown to operators.
const (
	identitySource    = "identity "
	userSource        = "user "
	certificateSource = "certificate "
	listenerSource    = "listener "
	// Rows from 0.1.0 do not say which shared identity or listener they came by.
	unknownSource = "clients from before the upgrade"
)

// owner says who is charged for a client whose device has that name.
func (s *settings) owner(c *conn, device string) ledger.Owner {
	proof, o := &c.credential, ledger.Owner{Device: device, Shared: s.provenName(c) == ""}
	switch ownIdentity := proof.identity != "" && !proof.shared; {
	case !ownIdentity && proof.login() != "":
		o.Source = userSource + proof.login()
	case proof.key != nil:
		o.Source = identitySource + proof.identity
	case proof.identity != "":
		o.Source = certificateSource + proof.identity
	default:
		o.Source = listenerSource + c.port.config.Address
	}
	return o
}

// withdrawn reports whether the key or user that admitted a's device is gone. One
// that was only replaced is not, nor a user where no listener asks for passwords any more.
func (s *settings) withdrawn(a *ledger.Account) bool {
	if identity, ok := strings.CutPrefix(a.Source, identitySource); ok {
		return s.Keys[identity] == nil
	}
	user, ok := strings.CutPrefix(a.Source, userSource)
	return ok && slices.ContainsFunc(s.Listeners, func(l Listener) bool { return l.Users != nil }) &&
		!slices.ContainsFunc(s.Listeners, func(l Listener) bool { return l.Users[user] != "" })
}

// guessSessionOwner is for a row from 0.1.0.
func (s *settings) guessSessionOwner(key session.Key, certified bool) ledger.Owner {
	switch {
	case certified:
		return ledger.Owner{Source: certificateSource + key.Device, Device: key.Device}
	case !key.Plain && (key.Device != topic.EscapeLevel(key.ClientID) || s.Keys[key.Device] != nil && s.named[key.Device]):
		return ledger.Owner{Source: identitySource + key.Device, Device: key.Device}
	}
	return ledger.Owner{Source: unknownSource, Device: key.Device, Shared: true}
}

// guessRetainedOwner is for a row from 0.1.0. A topic's second level is mostly its device.
func (s *settings) guessRetainedOwner(name string) ledger.Owner {
	root, rest, _ := strings.Cut(name, "/")
	device, _, _ := strings.Cut(rest, "/")
	return s.guessSessionOwner(session.Key{Device: cmp.Or(device, "-"), ClientID: cmp.Or(device, "-"), Plain: root != "gate"}, false)
}
