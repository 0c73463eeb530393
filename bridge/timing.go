package bridge

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/dial"
)

// timing holds the waits that are not settings. Tests shorten them.
type timing struct {
	firstRetry    time.Duration // wide enough to spread a fleet that loses one broker
	stable        time.Duration // a session this old resets the backoff
	dial          time.Duration // for one URL, from DNS to CONNACK
	silence       time.Duration // the least wait for an answer: several TCP retransmissions
	goodbye       time.Duration // for `stopped`, on a link that may be dead
	settle        time.Duration // before a link that came back is tried
	firstProbe    time.Duration // for a preferred URL or interface
	resendGap     time.Duration // between two tries of a message
	firstOmission time.Duration // without a request that ends connections
	firstYield    time.Duration // to another gateway with our id
	clockGrace    time.Duration // for a time service, once the link is up
	statusGap     time.Duration // between two statuses that only bring news
	statusRepeat  time.Duration // for a will that the broker publishes after the takeover
	limitedAfter  time.Duration // at a limit, before status says so
	replayQuiet   time.Duration // with no message, before a replay may be over
	aside         aside.Timing
}

var realTiming = timing{
	firstRetry: time.Second, stable: 10 * time.Second, dial: 10 * time.Second, silence: 3 * time.Second,
	goodbye: 1500 * time.Millisecond, settle: time.Second, firstProbe: 5 * time.Second, resendGap: 100 * time.Millisecond,
	firstOmission: 5 * time.Second, firstYield: 30 * time.Second, clockGrace: 15 * time.Second,
	statusGap: time.Second, statusRepeat: 3 * time.Second, limitedAfter: time.Second, replayQuiet: time.Second,
	aside: aside.Timing{Retry: 2 * time.Second, ClosingRetry: 20 * time.Second},
}

func (t timing) ofDialer() dial.Timing {
	return dial.Timing{Dial: t.dial, Probe: t.silence, Settle: t.settle, FirstProbe: t.firstProbe, Stable: t.stable}
}
