package liveness

import (
	"strconv"
	"strings"
	"time"
)

// phrase names a sentence of evidence. The values are stored, so new ones go last.
type phrase uint8

const (
	sayFirstHeartbeat phrase = iota
	sayNoHeartbeats
	sayPeriod
	sayOverdue
	sayQuiet
	sayChecking
	sayClosed
	sayReset
	sayNotBack
	sayKeepalive
	sayTimedOut
	sayAnswers
	sayStillTalks
	sayNoAnswer
	sayLossy
	sayCannotProbe
	sayVisitor
	sayRelayed
	sayPeersFine
	sayPeersQuiet
	sayNoPeers
	sayLocal
	sayLinkDown
	sayAddressGone
	sayDisconnected
	sayOneOff
	sayRestarted
	sayStalled
	sayHeld
	sayGatewayClosed
	sayNeverSeen
	sayAfterTrouble
	sayResumed
	sayResumedHung
	sayReturned
	sayReachable
	sayAddress
	sayLinkBack
	sayResetOnNudge
	labelVia      // not a sentence: its text is a verdict's via
	labelIncident // and this one's the id of its incident
	sayOverdueIrregular
	sayIrregular
	saySleeps
	sayTurnedAway
	sayRevoked
	sayTakenOver
	saySaidOffline
	sayReportedOffline
	sayReportedLeaving
	sayJudgedByHub
	sayHeardAgain
	sayRelayedOthers
	sayHubGone
	sayHubIdle
	sayHubRevoked
	sayCrashLoop
	sayTakeovers
	sayTwoHosts
	saySameAddress
	sayLoopOver
	sayPortDown
	sayElementMute
	sayElementAnswers
	sayElementAlive
	sayPathWorks
	sayTogether
	saySharedPower
	sayHostMute
	sayAllClosed
	sayAllStopped
	sayMayBeProxy
	sayBehindNAT
	sayHostAnswersPing
	sayTimeout
)

// A few are only in verdicts that earlier versions stored. In a sentence, %d is the next figure as a duration, %n the next as a count,
// and %s the fact's text.
var sentences = [...]string{
	sayFirstHeartbeat: "Its first heartbeat arrived.",
	sayNoHeartbeats:   "It is connected but sends no heartbeats, so it is judged by its connection.",
	sayPeriod:         "Its heartbeats come every %d.",
	sayOverdue:        "No heartbeat for %d; its period is %d.",
	sayQuiet:          "Nothing heard from it for %d.",
	sayChecking:       "The gateway is checking; this is no alarm.",
	sayClosed:         "It closed its connection without DISCONNECT, as a program does when it dies.",
	sayReset:          "Its host reset the connection: the program died or the host rebooted.",
	sayNotBack:        "It has not connected again in %d.",
	sayKeepalive:      "Its connection was closed when its MQTT keepalive ran out.",
	sayTimedOut:       "Its connection timed out.",
	sayAnswers:        "Its host answers TCP probes: check the program.",
	sayStillTalks:     "It still sends other packets, so only its heartbeat has stopped.",
	sayNoAnswer:       "Its host answered no TCP probe for %d: check its power and its own link.",
	sayLossy:          "Its link loses packets, so the gateway waited longer.",
	sayCannotProbe:    "This kernel gives no results of TCP probes, so its host may still be up.",
	sayVisitor:        "It holds no connection between heartbeats, so its host cannot be probed.",
	sayRelayed:        "Its heartbeats were published by %s: check that too.",
	sayPeersFine:      "The LAN works: %n of %n neighbours checked on %s answered.",
	sayPeersQuiet:     "%n of %n neighbours checked on %s went quiet too: check the switch, access point or power they share.",
	sayNoPeers:        "No neighbour on %s could be checked, so the LAN is unverified.",
	sayLocal:          "It runs on the gateway itself, so no LAN is involved.",
	sayLinkDown:       "The gateway's interface %s has no carrier: check its cable and the switch.",
	sayAddressGone:    "The gateway no longer has the address %s, which this device connected to.",
	sayDisconnected:   "It said DISCONNECT after %d.",
	sayOneOff:         "It was seen %d ago, too seldom to show a period.",
	sayRestarted:      "The gateway restarted, and has not heard from it since.",
	sayStalled:        "The gateway itself was stalled or suspended, and has not heard from it since.",
	sayHeld:           "The gateway has been holding back its data, or its acknowledgements, because of a rate limit or a busy disk.",
	sayGatewayClosed:  "The gateway closed or refused its connection (a limit, a revoked key or a full buffer): see the log.",
	sayNeverSeen:      "It is listed as expected, but has never been seen.",
	sayAfterTrouble:   "It has had %d to come back since %s.",
	sayResumed:        "Back after %d on the same connection, so it never died: its heartbeats were held up.",
	sayResumedHung:    "Back after %d on the same connection, so it never died: its program had paused.",
	sayReturned:       "Back after %d, on a new connection.",
	sayReachable:      "Its host answers again on the same connection, and no heartbeat is overdue.",
	sayAddress:        "Its address was %s.",
	sayLinkBack:       "The network is back, and no heartbeat is overdue.",
	sayResetOnNudge:   "Its host reset the connection when sent data: the program had probably ended, and a DISCONNECT may have been lost.",

	sayOverdueIrregular: "No heartbeat for %d; they are irregular, and its longest usual gap is %d.",
	sayIrregular:        "Its heartbeats are irregular: %d apart on average, and up to %d.",
	saySleeps:           "It sleeps, and connects for a heartbeat every %d.",
	sayTurnedAway:       "The gateway closed or refused its connection (a limit or a full buffer): see the log.",
	sayRevoked:          "Its key, certificate or password was revoked or replaced.",
	sayTakenOver:        "Another client took over its client id.",
	saySaidOffline:      "It said that it was going offline.",
	sayReportedOffline:  "%s says that it is offline.",
	sayReportedLeaving:  "%s says that it has stopped, or gone to sleep.",
	sayJudgedByHub:      "It is behind the hub %s, and is online until that says otherwise.",
	sayHeardAgain:       "Its hub has published for it again, after %d.",
	sayRelayedOthers:    "Its hub %s is online, so check the device and its link to the hub.",
	sayHubGone:          "Nothing can be heard through %s, which has stopped: see its own verdict.",
	sayHubIdle:          "The hub %s is connected, but has stopped publishing for all of its devices: check the hub and its radio or bus.",
	sayHubRevoked:       "The key of the hub %s was revoked.",
	sayCrashLoop:        "It keeps dying: %n connections in %d ended without DISCONNECT.",
	sayTakeovers:        "Its client id was taken over %n times in %d.",
	sayTwoHosts:         "Two hosts use it, at %s: give each an id of its own.",
	saySameAddress:      "The last two connections came from %s: two programs share the id, or one keeps restarting.",
	sayLoopOver:         "Its connection has become steady again.",
	sayPortDown:         "The bridge port %s has no carrier: check its cable and what is plugged into it.",
	sayElementMute:      "%s does not answer: check it, its power and the way to it.",
	sayElementAnswers:   "%s itself answers, so the fault is beyond it.",
	sayElementAlive:     "%s answers.",
	sayPathWorks:        "The LAN works: %n of %n other hosts on %s are not in doubt.",
	sayTogether:         "%n hosts on %s fell silent within %d, and perhaps at one moment: that is too close for chance.",
	saySharedPower:      "Check an access point or switch that they share; a shared power supply would look the same.",
	sayHostMute:         "The address %s, which several devices share, answers no probe: check that host or proxy.",
	sayAllClosed:        "All %n connections from %s closed together: the proxy or program there has stopped.",
	sayAllStopped:       "The devices that share the address %s all stopped together: check the proxy or program there.",
	sayMayBeProxy:       "Several devices share its address %s. If that is a proxy, probes reach only the proxy, and not the device.",
	sayBehindNAT:        "It was behind the NAT box %s.",
	sayTimeout:          "It is judged after %d without one.",
	sayHostAnswersPing:  "Its host answers, so check the program.",
}

// fact is one sentence of evidence, in the few bytes that history keeps.
type fact struct {
	phrase  phrase
	figures [2]int64 // durations are in milliseconds
	text    string
}

func (p phrase) plain() fact { return fact{phrase: p} }

func (p phrase) about(text string) fact { return fact{phrase: p, text: text} }

func (p phrase) lasting(spans ...time.Duration) fact {
	f := fact{phrase: p}
	for i, span := range spans {
		f.figures[i] = max(span, 0).Milliseconds()
	}
	return f
}

func inSentences(facts []fact) []string {
	all := make([]string, len(facts))
	for i, f := range facts {
		all[i] = f.String()
	}
	return all
}

func (f fact) String() string {
	var out strings.Builder
	rest, figures := sentences[f.phrase], f.figures[:]
	for {
		text, after, found := strings.Cut(rest, "%")
		if !found && out.Len() == 0 {
			return text
		}
		out.WriteString(text)
		if !found {
			return out.String()
		}
		switch rest = after[1:]; after[0] {
		case 'd':
			out.WriteString(inWords(figures[0]))
			figures = figures[1:]
		case 'n':
			out.WriteString(strconv.FormatInt(figures[0], 10))
			figures = figures[1:]
		default:
			out.WriteString(f.text)
		}
	}
}

// inWords gives milliseconds in one unit, to about two figures.
func inWords(ms int64) string {
	value, unit := float64(ms)/1000, " s"
	switch {
	case value >= 2*86400:
		value, unit = value/86400, " days"
	case value >= 2*3600:
		value, unit = value/3600, " h"
	case value >= 2*60:
		value, unit = value/60, " min"
	}
	decimals := 1
	if value >= 20 {
		decimals = 0
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0") + unit
}
