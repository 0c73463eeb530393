package bridge

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// noteSession reports that a broker has lost the gateway's session, and with it any commands that
// waited. It remembers on disk where there is a session, since the loss often falls in a time when
// the gateway was off. conn has shown that it works, and away is how long the uplink was down.
func noteSession(deps Deps, conn *dial.Conn, config Config, lost bool, away time.Duration) {
	digest := sha256.Sum256([]byte(conn.URL.String() + "\n" + config.ClientID))
	key := fmt.Sprintf("session/%x", digest[:8])
	known, err := deps.Store.Get(buffer.Meta, key)
	if known == nil && err == nil {
		remember(deps.Store, key, []byte{1})
		if conn.SessionExpiry < config.SessionExpiry {
			deps.Log.Info("the broker keeps commands for less time than was asked", "session_expiry", conn.SessionExpiry)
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
	deps.Log.Warn("the upstream session was lost", "cause", cause, "detail", message)
	deps.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{Type: report.SessionLost, Time: deps.Clock.Stamp(), Cause: cause, Message: message}})
}
