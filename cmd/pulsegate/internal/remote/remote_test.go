package remote

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)

func newKey(t testing.TB) ssh.Signer {
	_, private, err := ed25519.GenerateKey(nil)
	rig.Check(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	rig.Check(t, err)
	return signer
}

// site is a gateway's Server, through any number of runs. The test plays the broker.
type site struct {
	*Server
	t       *testing.T
	id, dir string
	alice   ssh.Signer
	source  *clocktest.Source
	stop    func()
	respond http.HandlerFunc

	mu      sync.Mutex
	down    bool
	refused int
	sent    []message.Message
	hello   message.Message
	ran     []string
	events  []report.Event[clock.Stamp]
}

func newSite(t *testing.T, id string, alice ssh.Signer) *site {
	s := &site{t: t, id: id, dir: t.TempDir(), alice: alice, source: clocktest.Boot(1, time.Unix(0, 0))}
	s.respond = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }
	s.start()
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *site) start() {
	s.Server = NewServer(Options{
		Gateway: s.id, Dir: s.dir, Clock: clock.New(s.source), Log: slog.New(slog.DiscardHandler), Link: s,
		Report: func(e report.Event[clock.Stamp]) { s.events = append(s.events, e) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.ran = append(s.ran, r.URL.RequestURI())
			s.respond(w, r)
		}),
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	s.stop = sync.OnceFunc(func() { cancel(); rig.Check(s.t, <-done) })
	s.Authorize([]Operator{{s.alice.PublicKey(), "alice"}})
	s.Connected(true)
	synctest.Wait()
}

func (s *site) restart() { s.stop(); s.start() }

func (s *site) MaxPayload() int { return 1024 }

func (s *site) Send(_ context.Context, topic string, payload []byte, retain bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch m := (message.Message{Topic: topic, Payload: payload, Retain: retain}); {
	case s.down:
		s.refused++
		return errors.New("not connected")
	case len(payload) > s.MaxPayload():
		s.t.Errorf("%d bytes in one message", len(payload))
	case retain:
		s.hello = m
	default:
		s.sent = append(s.sent, m)
	}
	return nil
}

// deliver returns what the gateway sends in return.
func (s *site) deliver(payload []byte) (sent []message.Message) {
	s.t.Helper()
	var acks int
	s.Receive(payload, func() { acks++ })
	if synctest.Wait(); acks != 1 {
		s.t.Errorf("the request was acknowledged %d times", acks)
	}
	return s.takeSent()
}

func (s *site) takeSent() (sent []message.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent, s.sent = s.sent, nil
	return sent
}

func (s *site) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

func (s *site) wantRuns(n int) {
	s.t.Helper()
	if len(s.ran) != n {
		s.t.Errorf("%s ran %q, want %d", s.id, s.ran, n)
	}
}

func newKnown(t *testing.T) *Known {
	known, err := LoadKnown(filepath.Join(t.TempDir(), "known_gateways"), "broker:1883")
	rig.Check(t, err)
	return known
}

func newTargets(t *testing.T, signer ssh.Signer, known *Known, route string, issued time.Time) *targets {
	patterns := []string{"gw-*"}
	o, err := sign(statement{Issued: issued, Expires: issued.Add(time.Hour), Patterns: patterns, Route: route, Query: url.Values{"name": {"pump-3"}}}, signer)
	rig.Check(t, err)
	return &targets{order: o, patterns: patterns, changes: Call{Route: route}.Changes(), known: known, all: map[string]*target{}}
}

// request returns a revocation, or another route, addressed to s.
func (s *site) request(route string, issued time.Time) (*targets, []byte) {
	ts := newTargets(s.t, s.alice, newKnown(s.t), route, issued)
	ts.receive(s.hello)
	payload := ts.outgoing[0].Payload
	ts.outgoing = nil
	return ts, payload
}

const revoke = "POST /revoke-keys"

// relay is an honest broker between a command and one gateway.
func relay(ts *targets, s *site) (last *Answer) {
	for len(ts.outgoing) > 0 {
		next := ts.outgoing[0]
		ts.outgoing = ts.outgoing[1:]
		last = ts.receiveAll(s.deliver(next.Payload))
	}
	return last
}

func (ts *targets) receiveAll(messages []message.Message) (last *Answer) {
	for _, m := range messages {
		if a := ts.receive(m); a != nil {
			last = a
		}
	}
	return last
}

func (s *site) ask(route string, issued time.Time) *Answer {
	ts, payload := s.request(route, issued)
	return ts.receiveAll(s.deliver(payload))
}

func wantFailure(t *testing.T, a *Answer, want string) {
	t.Helper()
	if a == nil || a.Err == nil || !strings.Contains(a.Err.Error(), want) {
		t.Errorf("got %+v, want the error %q", a, want)
	}
}

func inBubble(t *testing.T, test func(t *testing.T, s *site)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, "gw-1", newKey(t))) })
}

func TestChangeRunsOnceAndNamesItsSignerOnABoxIn1970(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ts, payload := s.request(revoke, noon)
		if a := ts.receiveAll(s.deliver(payload)); a == nil || a.Err != nil || a.Trust != New || string(a.Body) != "{}" {
			t.Fatalf("got %+v", a)
		}
		replay := func() {
			t.Helper()
			s.deliver(payload)
			if n := len(slices.DeleteFunc(slices.Clone(s.ran), func(uri string) bool { return uri != "/revoke-keys?name=pump-3" })); n != 1 {
				t.Fatalf("it has run %d times", n)
			}
		}
		replay()
		s.restart()
		replay()
		if e := s.events; len(e) != 1 || !strings.Contains(e[0].Signer, ssh.FingerprintSHA256(s.alice.PublicKey())) || !strings.Contains(e[0].Message, "alice") ||
			!strings.Contains(e[0].Message, "key revoke pump-3") || s.Changes()[0].Result != "done" {
			t.Errorf("events %+v, changes %+v", e, s.Changes())
		}
		for range 3 { // until its id is forgotten
			for range requestsPerChallenge {
				s.journal.note(rand.Text())
			}
			replay()
		}
	})
}

func TestRequestsWaitThroughARestartAndAChangeOfChallenge(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		_, waiting := s.request(revoke, noon)
		for range requestsPerChallenge + 1 {
			s.journal.note(rand.Text())
		}
		rig.Check(t, s.journal.save())
		s.restart()
		s.deliver(waiting)
		s.wantRuns(1)
	})
}

func TestNoAlteredOrRedirectedRequestRuns(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		_, payload := s.request(revoke, noon)
		for i := range payload {
			altered := slices.Clone(payload)
			altered[i] ^= 1
			if _, err := verify(altered, s.id, s.operators); err == nil {
				t.Fatalf("it passes with byte %d changed", i)
			}
		}
		other := newSite(t, "gw-2", s.alice)
		other.deliver(payload)
		var r request
		rig.Check(t, ssh.Unmarshal(payload, &r))
		r.Gateway, r.Challenge = other.id, other.journal.challenge()
		other.deliver(ssh.Marshal(r))
		other.wantRuns(0)

		outside := newSite(t, "lab", s.alice)
		outside.deliver(newTargets(t, s.alice, nil, revoke, noon).order.to("lab", outside.journal.challenge()))
		outside.wantRuns(0)

		stranger := newTargets(t, newKey(t), newKnown(t), revoke, noon)
		stranger.receive(s.hello)
		wantFailure(t, relay(stranger, s), "not in this gateway's remote.authorized_keys")
		s.Authorize(nil)
		s.deliver(payload)
		if s.wantRuns(0); len(s.events) > 0 {
			t.Errorf("strangers caused %+v", s.events)
		}
	})
}

func TestOldRequestsAreDeadOnARestoredEmptiedOrClonedBox(t *testing.T) {
	for name, change := range map[string]func(s *site){
		"restored": func(s *site) { rig.Check(s.t, os.Remove(filepath.Join(s.dir, JournalName))) },
		"emptied":  func(s *site) { s.dir = s.t.TempDir() },
		"damaged":  func(s *site) { rig.WriteFile(s.t, filepath.Join(s.dir, JournalName), `{"generations":[`) },
		"cloned":   func(s *site) { s.id = "gw-2"; s.start(); s.stop(); s.id = "gw-1" },
		"copied": func(s *site) {
			s.journal.File-- // as a journal from an earlier file has it
			text, _ := json.Marshal(s.journal)
			rig.WriteFile(s.t, filepath.Join(s.dir, JournalName), string(text))
		},
	} {
		inBubble(t, func(t *testing.T, s *site) {
			_, payload := s.request(revoke, noon)
			before, _ := s.Status()
			s.stop()
			change(s)
			s.start()
			s.deliver(payload)
			s.deliver(payload)
			after, _ := s.Status()
			keeps := name != "emptied" && name != "cloned"
			if len(s.ran) > 0 || len(s.events) != 1 || s.events[0].Type != report.RemoteRefused || (before == after) != keeps {
				t.Errorf("%s: ran %q, events %+v, key %s and then %s", name, s.ran, s.events, before, after)
			}
		})
	}
}

func TestCommandAddressesAgainOnlyOnThePinnedKeysWord(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		known := newKnown(t)
		call := func(trustNew bool) *Answer {
			ts := newTargets(t, s.alice, known, revoke, noon)
			ts.patterns, ts.trustNew = []string{"gw-1"}, trustNew
			ts.settle() // the broker retains nothing
			return relay(ts, s)
		}
		if a := call(false); a.Err != nil || a.Trust != New {
			t.Errorf("first contact: %+v", a)
		}
		rig.Check(t, known.Save())
		known, _ = LoadKnown(known.path, known.broker)
		if a := call(false); a.Err != nil || a.Trust != Pinned {
			t.Errorf("second contact: %+v", a)
		}
		s.dir = t.TempDir()
		s.restart()
		if a := call(false); a.Err == nil || a.Trust != Changed {
			t.Errorf("another box: %+v", a)
		}
		s.wantRuns(2)
		if a := call(true); a.Err != nil || a.Trust != New {
			t.Errorf("another box, trusted: %+v", a)
		}
	})
}

func TestBrokerCannotForgeOrReuseAnAnswer(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		_, earlier := s.request(revoke, noon)
		oldAnswer := s.deliver(earlier)
		ts, _ := s.request(revoke, noon)
		if a := ts.receiveAll(oldAnswer); a != nil {
			t.Errorf("the answer to another request was taken: %+v", a)
		}
		_, forger, _ := ed25519.GenerateKey(nil)
		ts.receive(message.Message{Topic: s.hello.Topic, Payload: seal(forger, helloNamespace, hello{s.id, rand.Text()}), Retain: true})
		forged := shortAnswer(ts.all[s.id].requests[0], value, "{}").messages(forger, s.id, maxPart)[0]
		if a := ts.receive(message.Message{Topic: topicOf(s.id, "answer"), Payload: forged}); a.Trust != Changed {
			t.Errorf("a forged answer is %q", a.Trust)
		}
	})
}

func TestRequestIsSentAgainWhenTheBrokerHasLostTheSession(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ts, _ := s.request(revoke, noon)
		s.hello = message.Message{}
		s.Connected(true)
		if synctest.Wait(); s.hello.Payload != nil {
			t.Error("the hello was sent to a broker that has it")
		}
		s.Connected(false)
		synctest.Wait()
		s.hello.Retain = false
		for range 10 {
			ts.receive(s.hello)
		}
		if len(ts.outgoing) != maxSends-1 {
			t.Errorf("%d requests for 10 hellos", len(ts.outgoing))
		}
		relay(ts, s)
		if s.wantRuns(1); ts.unanswered != 0 {
			t.Error("no answer")
		}
	})
}

func TestFewReadsWaitAndNothingForAGatewayThatTakesNoRequests(t *testing.T) {
	status := func(state report.GatewayState, remote bool) message.Message {
		payload, _ := json.Marshal(report.Status{State: state, Remote: remote})
		return message.Message{Topic: report.StatusTopic("gw-1"), Payload: payload}
	}
	for _, c := range []struct {
		route  string
		status message.Message
		want   Outlook
	}{
		{revoke, status(report.GatewayLost, true), Waiting},
		{revoke, status(report.GatewayOnline, false), Off},
		{revoke, status(report.GatewayLost, false), Off},
		{"GET /status", status(report.GatewayStopped, true), Offline},
	} {
		inBubble(t, func(t *testing.T, s *site) {
			var ts *targets
			var first message.Message
			known := newKnown(t)
			for polls := range maxWaitingReads + 1 {
				want := c.want
				if want == Offline && polls < maxWaitingReads {
					want = Waiting
				}
				ts = newTargets(t, s.alice, known, c.route, noon)
				ts.receiveAll([]message.Message{c.status, s.hello})
				first = ts.outgoing[0]
				if got := ts.finish(map[string]bool{first.Topic: true})[0].Outlook; got != want || (first.QoS == 1) != (got == Waiting) {
					t.Errorf("%s after %s: %s at QoS %d, want %s", c.route, c.status.Payload, got, first.QoS, want)
				}
				rig.Check(t, known.Save())
				known, _ = LoadKnown(known.path, known.broker)
			}
			if first.QoS == 0 {
				ts.outgoing = nil
			}
			ts.receive(status(report.GatewayOnline, true))
			if a := relay(ts, s); a == nil || a.Err != nil || ts.known.gateways[s.id].waitingReads > 0 {
				t.Errorf("%s after %s: once it is back: %+v", c.route, c.status.Payload, a)
			}
		})
	}
}

func TestBrokerThatClosesOnTheHelloIsSeldomGivenCause(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.hello = message.Message{}
		s.setDown(true)
		for range 3600 {
			s.Connected(false)
			time.Sleep(time.Second)
		}
		s.setDown(false)
		time.Sleep(time.Hour)
		if synctest.Wait(); s.refused > 20 || s.hello.Payload == nil {
			t.Errorf("%d tries in an hour, and then the hello %q", s.refused, s.hello.Payload)
		}
	})
}

func TestOnlyASynchronisedClockExpiresRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.source = clocktest.Boot(2, noon.AddDate(9, 0, 0))
		s.restart()
		s.ask(revoke, noon)
		s.wantRuns(1)
		s.source = clocktest.Boot(3, noon)
		s.source.Sync()
		s.restart()
		ts, expired := s.request(revoke, noon.Add(-2*time.Hour))
		wantFailure(t, ts.receiveAll(s.deliver(expired)), "expired")
		wantFailure(t, s.ask(revoke, noon.AddDate(1, 0, 0)), "set the clock")
		s.source = clocktest.Boot(4, time.Unix(0, 0))
		s.restart()
		s.deliver(expired)
		s.wantRuns(1)
	})
}

func TestSilenceDoesNotBeginAfterItsMaintenanceHasEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.source = clocktest.Boot(2, noon)
		s.source.Sync()
		s.restart()
		silence := func(length string) *Answer {
			ts := newTargets(t, s.alice, newKnown(t), "POST /silence", noon)
			var err error
			ts.order, err = sign(statement{
				Issued: noon.Add(-3 * time.Hour), Expires: noon.Add(time.Hour), Patterns: ts.patterns, Route: "POST /silence", Query: url.Values{"for": {length}},
			}, s.alice)
			rig.Check(t, err)
			ts.receive(s.hello)
			return relay(ts, s)
		}
		wantFailure(t, silence("2h"), "expired at 2027-03-01T11:00:00Z")
		silence("4h")
		s.wantRuns(1)
	})
}

func TestOvertakenSettingIsRefusedAndRevocationIsNot(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ask("POST /settings/unset", noon)
		wantFailure(t, s.ask("POST /settings/set", noon.Add(-time.Second)), "signed later has run already")
		s.ask(revoke, noon)
		s.ask(revoke, noon.Add(-time.Second))
		s.wantRuns(3)
	})
}

func TestOnlyAllowedRoutesRunWithTheirFixedArguments(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for _, route := range []string{"POST /reload", "GET /buffer/export", "POST /buffer/import", "GET /snapshot", "GET /status/../snapshot", "GET /status?x=", ""} {
			wantFailure(t, s.ask(route, noon), "does not allow")
		}
		s.ask("GET /buffer/dead", noon)
		if !slices.Equal(s.ran, []string{"/buffer/dead?name=pump-3&payloads=false"}) {
			t.Errorf("ran %q", s.ran)
		}
	})
}

func TestFailingDiskStopsChangesAndNotReads(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		rig.Check(t, os.RemoveAll(s.dir))
		ts, refused := s.request(revoke, noon)
		wantFailure(t, ts.receiveAll(s.deliver(refused)), "cannot record the request")
		if a := s.ask("GET /status", noon); a.Err != nil {
			t.Error(a.Err)
		}
		rig.Check(t, os.Mkdir(s.dir, 0o700))
		s.deliver(refused)
		s.wantRuns(1)
	})
}

func TestChangeCutShortByACrashIsReportedAndNotRunAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		journal, atCrash := filepath.Join(s.dir, JournalName), filepath.Join(s.dir, "at-crash")
		s.respond = func(http.ResponseWriter, *http.Request) { rig.Check(t, os.Link(journal, atCrash)) }
		_, payload := s.request(revoke, noon)
		s.deliver(payload)
		s.stop()
		rig.Check(t, os.Rename(atCrash, journal))
		s.start()
		s.deliver(payload)
		if s.wantRuns(1); s.Changes()[0].Result != "interrupted" || s.events[1].Cause != "interrupted" {
			t.Errorf("changes %+v, events %+v", s.Changes(), s.events)
		}
	})
}

func TestLargeAnswerComesInPartsThroughAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var body string
		for range 500 {
			body += rand.Text()
		}
		s.respond = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
		ts, payload := s.request("GET /devices", noon)
		s.setDown(true)
		s.deliver(payload)
		s.setDown(false)
		time.Sleep(2 * time.Second)
		synctest.Wait()
		sent := s.takeSent()
		slices.Reverse(sent)
		if a := ts.receiveAll(slices.Concat(sent[:1], sent)); len(sent) < 5 || a == nil || string(a.Body) != body {
			t.Errorf("%d parts gave %.100v", len(sent), a)
		}

		s.respond = func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxAnswer+1)) }
		wantFailure(t, s.ask("GET /report", noon), "ask for less")
		s.respond = func(http.ResponseWriter, *http.Request) { panic("oops") }
		wantFailure(t, s.ask("GET /report", noon), "oops")
	})
}

func FuzzNothingFromTheBrokerCrashesEitherEnd(f *testing.F) {
	alice, key := newKey(f), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	o, err := sign(statement{Patterns: []string{"*"}}, alice)
	rig.Check(f, err)
	f.Add(o.to("other", ""))
	f.Add(ssh.Marshal(hello{"gw", rand.Text()}))
	f.Add(ssh.Marshal(part{Gateway: "gw", Outcome: "stale", Count: 1, Data: shortAnswer(digest{}, stale, rand.Text()).compressed}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if _, err := verify(payload, "gw", []Operator{{key: alice.PublicKey()}}); err == nil {
			t.Error("it was accepted")
		}
		ts := targets{order: o, patterns: []string{"*"}, known: &Known{gateways: map[string]pin{}, learned: map[string]pin{}}, all: map[string]*target{}}
		ts.find("gw").requests = []digest{{}}
		for kind, namespace := range map[string]string{"hello": helloNamespace, "answer": answerNamespace} {
			signed := sealed{key.Public().(ed25519.PublicKey), payload, ed25519.Sign(key, signedData(namespace, payload))}
			ts.receive(message.Message{Topic: topicOf("gw", kind), Payload: payload})
			ts.receive(message.Message{Topic: topicOf("gw", kind), Payload: ssh.Marshal(signed)})
		}
		if len(ts.outgoing) >= maxSends {
			t.Errorf("%d requests", len(ts.outgoing))
		}
	})
}

func TestEventSaysWhatAChangeWasFor(t *testing.T) {
	for want, got := range map[string]string{
		"buffer drop --all":           allowed["POST /buffer/drop"].describe(nil),
		"silence end --all":           allowed["POST /silence/end"].describe(url.Values{"which": {""}}),
		"silence for=2h pattern=pump": allowed["POST /silence"].describe(url.Values{"for": {"2h"}, "pattern": {"pump"}, "reason": {""}}),
		"99 pump-99 pump-99 p…":       allowed[revoke].describe(url.Values{"name": slices.Repeat([]string{"pump-99"}, 100)}),
	} {
		if !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want it to end in %q", got, want)
		}
	}
}
