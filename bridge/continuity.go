package bridge

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// continuity notices that a broker has lost the gateway's session, and with it any
// commands that waited. It remembers on disk where there is a session, since the
// loss often falls in a time when the gateway was off.
type continuity struct {
	deps  Deps
	known map[string]bool // by sessionKey
}

const sessionKeyPrefix = "session/"

func sessionKey(conn *dial.Conn, clientID string) string {
	digest := sha256.Sum256([]byte(conn.URL.String() + "\n" + clientID))
	return fmt.Sprintf("%s%x", sessionKeyPrefix, digest[:8])
}

func (c *continuity) load() error {
	c.known = map[string]bool{}
	return c.deps.Store.Scan(buffer.Meta, func(key string, _ []byte) error {
		if strings.HasPrefix(key, sessionKeyPrefix) {
			c.known[key] = true
		}
		return nil
	})
}

// connected takes a connection that has shown that it works. away is how long the uplink has been down.
func (c *continuity) connected(conn *dial.Conn, config Config, lost bool, away time.Duration) {
	key := sessionKey(conn, config.ClientID)
	if !c.known[key] {
		c.known[key] = true
		var change buffer.Change
		change.Put(buffer.Meta, key, []byte{1})
		_, _ = c.deps.Store.Submit(&change) // without it, only a loss across the next restart goes unreported
		if conn.SessionExpiry < config.SessionExpiry {
			c.deps.Log.Info("the broker keeps commands for less time than was asked", "session_expiry", conn.SessionExpiry)
		}
		return
	}
	if !lost || len(config.Routes.Subscriptions()) == 0 {
		return
	}
	cause, why := "broker", "the broker no longer has this gateway's session"
	if away >= conn.SessionExpiry {
		cause, why = "expired", fmt.Sprintf("the broker keeps this gateway's session for only %v", conn.SessionExpiry)
	}
	message := why + ", so any commands that were sent while the uplink was down are lost"
	c.deps.Log.Warn("the upstream session was lost", "cause", cause, "detail", message)
	c.deps.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{Type: report.SessionLost, Time: c.deps.Clock.Stamp(), Cause: cause, Message: message}})
}
