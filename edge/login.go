package edge

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/edge/wire"
)

var errLoginPending = errors.New("its password is being checked")

// logins has passwords checked off the loop.
type logins struct {
	checker  *login.Checker
	mailbox  *mailbox
	answered func(*conn) // on the loop
}

// pendingLogin is a password check that a CONNECT waits for.
type pendingLogin struct {
	hash     login.Hash // that it is checked against
	cancel   func()
	accepted bool
}

// check verifies the password in a CONNECT. After errLoginPending, the same
// CONNECT is handled again once the answer is in.
func (ls *logins) check(c *conn, request *wire.Connect) error {
	l := c.port.config
	if l.Users == nil && !l.TrustUsername {
		return nil
	}
	if len(request.Username) > maxNameLength {
		return because(packets.ErrNotAuthorized, "the user name is too long")
	}
	c.credential.username = request.Username
	hash := l.Users[request.Username]
	switch {
	case l.Users == nil, c.credential.hash != "", request.Username == "" && l.Anonymous:
		return nil
	case request.Username == "":
		return because(packets.ErrNotAuthorized, "it gave no user name, and the listener has a password_file")
	case c.login == nil:
		ls.start(c, request, hash)
		if !c.login.accepted {
			return errLoginPending
		}
	}
	answer := c.login
	c.login = nil
	switch {
	case hash == "":
		return because(packets.ErrNotAuthorized, "the user is unknown: add it with `pulsegate user add`")
	case !answer.accepted || answer.hash != hash: // there may have been a reload meanwhile
		return because(packets.ErrNotAuthorized, "the password is wrong")
	}
	c.credential.hash = hash
	return nil
}

func (ls *logins) start(c *conn, request *wire.Connect, hash login.Hash) {
	pending := &pendingLogin{hash: hash}
	attempt := login.Attempt{Host: c.socket.Remote.Addr(), User: request.Username, Password: request.Password, Users: c.port.config.Users}
	c.login = pending
	pending.accepted, pending.cancel = ls.checker.Check(attempt, func(accepted bool) {
		ls.mailbox.post(func() {
			pending.accepted = accepted
			if c.phase == awaitingConnect {
				ls.answered(c)
			}
		})
	})
}

// abandonLogin is for a connection that has no more use for the answer.
func (c *conn) abandonLogin() {
	if c.login != nil && c.login.cancel != nil {
		c.login.cancel()
	}
	c.login = nil
}
