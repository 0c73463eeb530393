package remote

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Answer is what one gateway said.
type Answer struct {
	Gateway     string
	Fingerprint string // of the key that signed it
	Trust       Trust
	Err         error // why the request was not carried out
	Body        []byte
	Lines       bool // Body is lines of JSON, not one value
}

// Trust says how a gateway's key compares with the one on record.
type Trust string

// The kinds of trust.
const (
	Pinned  Trust = "known"
	New     Trust = "new" // it has just been recorded
	Changed Trust = "changed"
)

// Silent is a gateway that has not answered.
type Silent struct {
	Gateway string
	State   report.GatewayState // its retained status, if it has one
	Outlook Outlook
}

// Outlook says what becomes of a request that has had no answer.
type Outlook string

// The outlooks. Only under the first may the request still run.
const (
	Waiting Outlook = "waiting" // at the broker
	Off     Outlook = "off"     // the gateway's status says that it takes no requests
	Offline Outlook = "offline" // and so many reads wait for it that this one does not
	Unknown Outlook = "unknown" // the gateway has never announced itself, or the broker did not take the request
)

const (
	// More, and the broker is making them up.
	maxTargets = 100_000
	// Bounds what a broker can make this command sign and send for one gateway.
	maxSends = 4
	// With more, a script that polls could fill a session's queue, and crowd out a revocation.
	maxWaitingReads = 16
)

// targets follows one order to each gateway that it is for. It does no I/O.
type targets struct {
	order    order
	patterns []string
	changes  bool // the order is a change, and not a read
	known    *Known
	trustNew bool

	all        map[string]*target
	unanswered int
	settled    bool              // the retained messages have come
	outgoing   []message.Message // for the caller to send
}

type target struct {
	name      string
	state     report.GatewayState
	off       bool // by its status, which may be out of date
	challenge string
	requests  []digest // all that were sent
	newKey    bool
	parts     assembly
	answered  bool
}

func isPattern(text string) bool { return strings.ContainsAny(text, `*?[\`) }

func (ts *targets) find(name string) *target {
	t := ts.all[name]
	if t == nil && matches(ts.patterns, name) && topic.CheckLevel(name) == nil && len(ts.all) < maxTargets {
		t = &target{name: name}
		ts.all[name] = t
		ts.unanswered++
	}
	return t
}

// settle turns to the gateways that no hello came from.
func (ts *targets) settle() {
	ts.settled = true
	for _, name := range slices.AppendSeq(slices.DeleteFunc(slices.Clone(ts.patterns), isPattern), maps.Keys(ts.known.gateways)) {
		ts.find(name)
	}
	for _, t := range ts.all {
		ts.sendFirst(t)
	}
}

// sendFirst uses the last challenge known. With none, the gateway's refusal will bring one.
func (ts *targets) sendFirst(t *target) {
	if len(t.requests) == 0 {
		ts.send(t, ts.known.gateways[t.name].challenge)
	}
}

func (ts *targets) send(t *target, challenge string) {
	if len(t.requests) < maxSends {
		payload := ts.order.to(t.name, challenge)
		t.challenge, t.requests = challenge, append(t.requests, sha256.Sum256(payload))
		m := message.Message{Topic: topicOf(t.name, "request"), Payload: payload, QoS: 1}
		if ts.obstacle(t) != "" {
			m.QoS = 0 // it arrives only if the status is wrong
		}
		ts.outgoing = append(ts.outgoing, m)
	}
}

// obstacle says why the request should not wait for t at the broker, if it should not.
func (ts *targets) obstacle(t *target) Outlook {
	offline := t.state == report.GatewayStopped || t.state == report.GatewayLost
	switch {
	case t.off:
		return Off
	case offline && !ts.changes && ts.known.gateways[t.name].waitingReads >= maxWaitingReads:
		return Offline
	}
	return ""
}

// receive takes any message from the broker, and returns the answer that it completes, if any.
func (ts *targets) receive(m message.Message) *Answer {
	name, kind, _ := strings.Cut(strings.TrimPrefix(m.Topic, report.Root+"/"), "/")
	switch kind {
	case "status":
		ts.receiveStatus(name, m.Payload)
	case "remote/hello":
		ts.receiveHello(name, m)
	case "remote/answer":
		return ts.receivePart(name, m.Payload)
	}
	return nil
}

func (ts *targets) receiveStatus(name string, payload []byte) {
	var status report.Status
	if json.Unmarshal(payload, &status) != nil || status.State == "" {
		return
	}
	t := ts.find(name)
	if t == nil {
		return
	}
	wasBlocked := ts.obstacle(t) != ""
	t.state, t.off = status.State, !status.Remote
	switch {
	case t.answered:
	case wasBlocked && ts.obstacle(t) == "" && len(t.requests) > 0:
		ts.send(t, t.challenge)
	case ts.settled:
		ts.sendFirst(t)
	}
}

var validChallenge = regexp.MustCompile(`^[A-Z2-7]{26,64}$`)

func (ts *targets) receiveHello(name string, m message.Message) {
	var h hello
	signer, ok := unseal(m.Payload, helloNamespace, &h)
	if !ok || h.Gateway != name || !validChallenge.MatchString(h.Challenge) {
		return
	}
	t := ts.find(name)
	if t == nil {
		return
	}
	ts.trust(t, signer, h.Challenge)
	switch {
	case t.answered:
	case t.challenge == "":
		ts.send(t, h.Challenge)
	case !m.Retain: // it has come back to a broker that lost its session, and the request with it
		ts.send(t, t.challenge)
	}
}

// trust pins a key on first contact, and notes the challenge if the key is the pinned one.
func (ts *targets) trust(t *target, signer, challenge string) Trust {
	p := ts.known.gateways[t.name]
	if p.fingerprint != signer {
		if p.fingerprint != "" && (!ts.trustNew || t.answered) {
			return Changed
		}
		p, t.newKey = pin{fingerprint: signer}, true
	}
	if challenge != "" {
		p.challenge = challenge
	} else {
		p.waitingReads = 0 // it has answered
	}
	ts.known.learn(t.name, p)
	if t.newKey {
		return New
	}
	return Pinned
}

func (ts *targets) receivePart(name string, payload []byte) *Answer {
	t := ts.all[name]
	if t == nil || t.answered {
		return nil
	}
	var p part
	signer, ok := unseal(payload, answerNamespace, &p)
	if !ok || p.Gateway != name || !slices.Contains(t.requests, p.Request) || !t.parts.add(signer, p) {
		return nil
	}
	a := &Answer{Gateway: name, Fingerprint: signer, Trust: ts.trust(t, signer, ""), Lines: outcome(p.Outcome) == lines}
	a.Body, a.Err = t.parts.body()
	t.parts = assembly{}
	switch o := outcome(p.Outcome); {
	case a.Err != nil, o == value, o == lines:
	case o != stale:
		a.Body, a.Err = nil, errors.New(string(a.Body))
	case p.Request != t.requests[len(t.requests)-1]:
		return nil // a newer one is on its way
	case a.Trust != Changed && validChallenge.Match(a.Body) && len(t.requests) < maxSends:
		ts.trust(t, signer, string(a.Body))
		ts.send(t, string(a.Body))
		return nil
	default:
		a.Body, a.Err = nil, errors.New("nothing was done, because the request was addressed to an earlier state of this gateway")
	}
	t.answered = true
	ts.unanswered--
	return a
}

// finish lists those that have not answered, and counts the reads that are left
// waiting. taken holds the topics on which the broker has acknowledged a request.
func (ts *targets) finish(taken map[string]bool) (silent []Silent) {
	for _, name := range slices.Sorted(maps.Keys(ts.all)) {
		t := ts.all[name]
		if t.answered {
			continue
		}
		outlook := ts.obstacle(t)
		if outlook == "" && t.challenge != "" && taken[topicOf(name, "request")] {
			outlook = Waiting
		}
		if p := ts.known.gateways[name]; outlook == Waiting && !ts.changes && p.challenge != "" {
			p.waitingReads++
			ts.known.learn(name, p)
		}
		silent = append(silent, Silent{Gateway: name, State: t.state, Outlook: cmp.Or(outlook, Unknown)})
	}
	return silent
}
