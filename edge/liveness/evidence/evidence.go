// Package evidence holds the sentences that give the reasons for a verdict.
package evidence

import (
	"strconv"
	"strings"
	"time"
)

// Phrase names a sentence.
type Phrase uint8

// The phrases. Their values are stored, so new ones go last.
const (
	FirstHeartbeat Phrase = iota
	NoHeartbeats
	Period
	Overdue
	Quiet
	Checking
	Closed
	Reset
	NotBack
	Keepalive
	TimedOut
	Answers
	StillTalks
	NoAnswer
	Lossy
	CannotProbe
	Visitor
	Relayed
	PeersFine
	PeersQuiet
	NoPeers
	Local
	LinkDown
	AddressGone
	Disconnected
	OneOff
	Restarted
	Stalled
	Held
	GatewayClosed
	NeverSeen
	AfterTrouble
	Resumed
	ResumedHung
	Returned
	Reachable
	Address
	LinkBack
	ResetOnNudge
	ViaLabel      // not a sentence: its text is a verdict's via
	IncidentLabel // and this one's the id of its incident
	OverdueIrregular
	Irregular
	Sleeps
	TurnedAway
	Revoked
	TakenOver
	SaidOffline
	ReportedOffline
	ReportedLeaving
	JudgedByHub
	HeardAgain
	RelayedOthers
	HubGone
	HubIdle
	HubRevoked
	CrashLoop
	Takeovers
	TwoHosts
	SameAddress
	LoopOver
	PortDown
	ElementMute
	ElementAnswers
	ElementAlive
	PathWorks
	Together
	SharedPower
	HostMute
	AllClosed
	AllStopped
	MayBeProxy
	BehindNAT
	HostAnswersPing
	Timeout
	MayBeSleeper

	Phrases // their number
)

// In a sentence, %d is the next figure as a duration, %n the next as a count, and %s
// the fact's text. A few are only in verdicts that earlier versions stored.
var sentences = [Phrases]string{
	FirstHeartbeat: "Its first heartbeat arrived.",
	NoHeartbeats:   "It is connected but sends no heartbeats, so it is judged by its connection.",
	Period:         "Its heartbeats come every %d.",
	Overdue:        "No heartbeat for %d; its period is %d.",
	Quiet:          "Nothing heard from it for %d.",
	Checking:       "The gateway is checking; this is no alarm.",
	Closed:         "It closed its connection without DISCONNECT, as a program does when it dies.",
	Reset:          "Its host reset the connection: the program died or the host rebooted.",
	NotBack:        "It has not connected again in %d.",
	Keepalive:      "Its connection was closed when its MQTT keepalive ran out.",
	TimedOut:       "Its connection timed out.",
	Answers:        "Its host answers TCP probes: check the program.",
	StillTalks:     "It still sends other packets, so only its heartbeat has stopped.",
	NoAnswer:       "Its host answered no TCP probe for %d: check its power and its own link.",
	Lossy:          "Its link loses packets, so the gateway waited longer.",
	CannotProbe:    "This kernel gives no results of TCP probes, so its host may still be up.",
	Visitor:        "It holds no connection between heartbeats, so its host cannot be probed.",
	Relayed:        "Its heartbeats were published by %s: check that too.",
	PeersFine:      "The LAN works: %n of %n neighbours checked on %s answered.",
	PeersQuiet:     "%n of %n neighbours checked on %s went quiet too: check the switch, access point or power they share.",
	NoPeers:        "No neighbour on %s could be checked, so the LAN is unverified.",
	Local:          "It runs on the gateway itself, so no LAN is involved.",
	LinkDown:       "The gateway's interface %s has no carrier: check its cable and the switch.",
	AddressGone:    "The gateway no longer has the address %s, which this device connected to.",
	Disconnected:   "It said DISCONNECT after %d.",
	OneOff:         "It was seen %d ago, too seldom to show a period.",
	Restarted:      "The gateway restarted, and has not heard from it since.",
	Stalled:        "The gateway itself was stalled or suspended, and has not heard from it since.",
	Held:           "The gateway has been holding back its data, or its acknowledgements, because of a rate limit or a busy disk.",
	GatewayClosed:  "The gateway closed or refused its connection (a limit, a revoked key or a full buffer): see the log.",
	NeverSeen:      "It is listed as expected, but has never been seen.",
	AfterTrouble:   "It has had %d to come back since %s.",
	Resumed:        "Back after %d on the same connection, so it never died: its heartbeats were held up.",
	ResumedHung:    "Back after %d on the same connection, so it never died: its program had paused.",
	Returned:       "Back after %d, on a new connection.",
	Reachable:      "Its host answers again on the same connection, and no heartbeat is overdue.",
	Address:        "Its address was %s.",
	LinkBack:       "The network is back, and no heartbeat is overdue.",
	ResetOnNudge:   "Its host reset the connection when sent data: the program had probably ended, and a DISCONNECT may have been lost.",

	OverdueIrregular: "No heartbeat for %d; they are irregular, and its longest usual gap is %d.",
	Irregular:        "Its heartbeats are irregular: %d apart on average, and up to %d.",
	Sleeps:           "It sleeps, and connects for a heartbeat every %d.",
	TurnedAway:       "The gateway closed or refused its connection (a limit or a full buffer): see the log.",
	Revoked:          "Its key, certificate or password was revoked or replaced.",
	TakenOver:        "Another client took over its client id.",
	SaidOffline:      "It said that it was going offline.",
	ReportedOffline:  "%s says that it is offline.",
	ReportedLeaving:  "%s says that it has stopped, or gone to sleep.",
	JudgedByHub:      "It is behind the hub %s, and is online until that says otherwise.",
	HeardAgain:       "Its hub has published for it again, after %d.",
	RelayedOthers:    "Its hub %s is online, so check the device and its link to the hub.",
	HubGone:          "Nothing can be heard through %s, which has stopped: see its own verdict.",
	HubIdle:          "The hub %s is connected, but has stopped publishing for all of its devices: check the hub and its radio or bus.",
	HubRevoked:       "The key of the hub %s was revoked.",
	CrashLoop:        "It keeps dying: %n connections in %d ended without DISCONNECT.",
	Takeovers:        "Its client id was taken over %n times in %d.",
	TwoHosts:         "Two hosts use it, at %s: give each an id of its own.",
	SameAddress:      "The last two connections came from %s: two programs share the id, or one keeps restarting.",
	LoopOver:         "Its connection has become steady again.",
	PortDown:         "The bridge port %s has no carrier: check its cable and what is plugged into it.",
	ElementMute:      "%s does not answer: check it, its power and the way to it.",
	ElementAnswers:   "%s itself answers, so the fault is beyond it.",
	ElementAlive:     "%s answers.",
	PathWorks:        "The LAN works: %n of %n other hosts on %s are not in doubt.",
	Together:         "%n hosts on %s fell silent within %d, and perhaps at one moment: that is too close for chance.",
	SharedPower:      "Check an access point or switch that they share; a shared power supply would look the same.",
	HostMute:         "The address %s, which several devices share, answers no probe: check that host or proxy.",
	AllClosed:        "All %n connections from %s closed together: the proxy or program there has stopped.",
	AllStopped:       "The devices that share the address %s all stopped together: check the proxy or program there.",
	MayBeProxy:       "Several devices share its address %s. If that is a proxy, probes reach only the proxy, and not the device.",
	BehindNAT:        "It was behind the NAT box %s.",
	Timeout:          "It is judged after %d without one.",
	MayBeSleeper:     "If it is meant to connect for each heartbeat, have it send DISCONNECT, or give its period in [[liveness.period]].",
	HostAnswersPing:  "Its host answers, so check the program.",
}

// Fact is one sentence of evidence, in the few bytes that history keeps.
type Fact struct {
	Phrase  Phrase
	Figures [2]int64 // durations are in milliseconds
	Text    string
}

// Plain returns the sentence with no figures and no text.
func (p Phrase) Plain() Fact { return Fact{Phrase: p} }

// About returns the sentence with a text.
func (p Phrase) About(text string) Fact { return Fact{Phrase: p, Text: text} }

// Lasting returns the sentence with up to two durations.
func (p Phrase) Lasting(spans ...time.Duration) Fact {
	f := Fact{Phrase: p}
	for i, span := range spans {
		f.Figures[i] = max(span, 0).Milliseconds()
	}
	return f
}

// With returns f with its figures.
func (f Fact) With(first, second int64) Fact {
	f.Figures = [2]int64{first, second}
	return f
}

// Sentences puts facts in words.
func Sentences(facts []Fact) []string {
	all := make([]string, len(facts))
	for i, f := range facts {
		all[i] = f.String()
	}
	return all
}

func (f Fact) String() string {
	var out strings.Builder
	rest, figures := sentences[f.Phrase], f.Figures[:]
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
			out.WriteString(f.Text)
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
