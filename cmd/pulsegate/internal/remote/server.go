package remote

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Options are what a Server needs.
type Options struct {
	Gateway string
	Dir     string // state_dir
	Clock   *clock.Clock
	Log     *slog.Logger
	Link    Link
	Handler http.Handler // the control socket's
	Report  func(report.Event[clock.Stamp])
}

// Server runs the requests that come from the upstream, one at a time. It does
// nothing, and touches no file, until it is given operators.
type Server struct {
	Options
	announcer *announcer
	outbox    *outbox
	wake      chan struct{}

	// Only Run uses these.
	journal *journal
	// Anyone at the broker can cause a refusal, so they must cost little.
	refusals, staleEvents *rate.Limiter
	staleIDs              []string

	mu          sync.Mutex
	operators   []Operator
	inbox       []delivery
	inboxBytes  int
	fingerprint string
	changes     []control.Change
}

type delivery struct {
	payload []byte
	ack     func()
}

// NewServer returns a server with no operators.
func NewServer(o Options) *Server {
	return &Server{
		Options: o, wake: make(chan struct{}, 1),
		announcer: &announcer{gateway: o.Gateway, link: o.Link, log: o.Log, wake: make(chan struct{}, 1)},
		outbox:    &outbox{gateway: o.Gateway, link: o.Link, log: o.Log, filled: make(chan struct{}, 1), connected: make(chan struct{}, 1)},
		refusals:  rate.NewLimiter(rate.Every(10*time.Second), 20), staleEvents: rate.NewLimiter(rate.Every(time.Hour), 20),
	}
}

// Authorize replaces the operators.
func (s *Server) Authorize(operators []Operator) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.operators = operators
	wake.Signal(s.wake)
}

// Status returns the fingerprint of the key that signs the answers, and the
// number of operators. Without operators there is no key.
func (s *Server) Status() (fingerprint string, operators int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fingerprint, len(s.operators)
}

// Changes returns the latest changes that were asked for, oldest first.
func (s *Server) Changes() []control.Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]control.Change{}, s.changes...)
}

// Connected tells the server that requests can reach it again.
func (s *Server) Connected(sessionPresent bool) {
	s.announcer.connected(sessionPresent)
	wake.Signal(s.outbox.connected)
}

// All the requests that can wait for an offline gateway fit many times over.
const maxInbox = 2 << 20

// Receive takes a request without blocking. Run calls ack once the request is safe.
func (s *Server) Receive(payload []byte, ack func()) {
	const overhead = 256
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inboxBytes+len(payload)+overhead > maxInbox {
		s.Log.Warn("remote requests come faster than they can be checked; one was dropped")
		ack()
		return
	}
	s.inbox, s.inboxBytes = append(s.inbox, delivery{payload, ack}), s.inboxBytes+len(payload)+overhead
	wake.Signal(s.wake)
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { s.announcer.run(ctx) })
	sending.Go(func() { s.outbox.run(ctx) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		}
		s.mu.Lock()
		inbox := s.inbox
		s.inbox, s.inboxBytes = nil, 0
		s.mu.Unlock()
		s.refresh()
		for _, d := range inbox {
			if ctx.Err() == nil { // or else the broker sends it again
				s.handle(ctx, d)
			}
		}
	}
}

// refresh opens the journal when it is first needed, publishes what has changed
// in it, and returns the operators.
func (s *Server) refresh() []Operator {
	s.mu.Lock()
	operators := s.operators
	s.mu.Unlock()
	if len(operators) == 0 {
		s.announcer.set(nil)
		return nil
	}
	if s.journal == nil {
		s.open()
	}
	key := s.journal.key()
	s.mu.Lock()
	s.fingerprint, s.changes = fingerprint(key.Public().(ed25519.PublicKey)), slices.Clone(s.journal.Changes)
	s.mu.Unlock()
	s.announcer.set(seal(key, helloNamespace, hello{s.Gateway, s.journal.challenge()}))
	return operators
}

func (s *Server) open() {
	var err error
	s.journal, err = openJournal(s.Dir, s.Gateway)
	if err != nil {
		s.Log.Warn("remote changes are refused until the disk takes writes", "error", err)
	}
	for i := range s.journal.Changes {
		// To run it now could undo what was done on the box since.
		if change := &s.journal.Changes[i]; change.Result == "" {
			s.finish(change, "interrupted", errors.New("the gateway stopped while it ran, so it may not be in force; send it again"))
		}
	}
}

func (s *Server) handle(ctx context.Context, d delivery) {
	ack := sync.OnceFunc(d.ack)
	defer ack()
	operators := s.refresh()
	if len(operators) == 0 {
		return
	}
	request := sha256.Sum256(d.payload)
	v, err := verify(d.payload, s.Gateway, operators)
	var a answer
	switch {
	case err != nil:
		s.Log.Warn("refused a remote request", "cause", err)
		if errors.Is(err, errMalformed) || !s.refusals.Allow() {
			return
		}
		a = shortAnswer(request, failed, "the request was refused: "+err.Error())
	case s.journal.seen(v.ID):
		s.Log.Info("ignored a remote request that has come before", "signer", v.operator)
		return
	case !s.journal.accepts(v.challenge):
		s.reportStale(v)
		if !s.refusals.Allow() {
			return
		}
		a = shortAnswer(request, stale, s.journal.challenge())
	default:
		a = answer{request: request}
		a.outcome, a.compressed, err = s.run(ctx, v, ack)
		if err != nil {
			a = shortAnswer(request, failed, fmt.Sprintf("%.4000s", err))
		}
		s.refresh()
	}
	s.outbox.add(s.journal.key(), a)
}

// reportStale tells of a change that waited for a box that has been replaced, since nobody waits for its answer.
func (s *Server) reportStale(v verified) {
	operation := allowed[v.Route]
	if operation.command == "" || v.challenge == "" || slices.Contains(s.staleIDs, v.ID) || !s.staleEvents.Allow() {
		return
	}
	s.staleIDs = append(s.staleIDs[max(0, len(s.staleIDs)+1-keptChanges):], v.ID)
	s.Report(report.Event[clock.Stamp]{
		Type: report.RemoteRefused, Time: s.Clock.Stamp(), Cause: "stale", Signer: v.operator.String(),
		Message: fmt.Sprintf("Refused `%s` from %s: it was addressed to an earlier state of this gateway. Send it again if it is still wanted.", operation.describe(v.Query), v.operator),
	})
}

// run runs a request that has not come before. Even a refusal is final, so that
// the broker cannot offer the request again when the reason has passed.
func (s *Server) run(ctx context.Context, v verified, recorded func()) (outcome, []byte, error) {
	s.journal.note(v.ID)
	operation, err := s.admit(v)
	if operation.command == "" {
		_ = s.journal.save() // a failing disk is when status is wanted most
		recorded()
		if err != nil {
			return failed, nil, err
		}
		return operation.run(ctx, s.Handler, v.statement)
	}

	change := s.journal.addChange(control.Change{ID: v.ID, Issued: v.Issued, Signer: v.operator.String(), Command: operation.describe(v.Query)})
	if unsaved := s.journal.save(); unsaved != nil {
		err = fmt.Errorf("nothing was changed, because the gateway cannot record the request: %w", unsaved)
	}
	recorded()
	var o outcome
	var compressed []byte
	if err == nil {
		o, compressed, err = operation.run(context.WithoutCancel(ctx), s.Handler, v.statement)
	}
	if err != nil {
		s.finish(change, "failed", err)
	} else {
		s.finish(change, "done", nil)
	}
	return o, compressed, err
}

func (s *Server) admit(v verified) (operation, error) {
	operation, ok := allowed[v.Route]
	now, _ := s.Clock.Wall(s.Clock.Stamp())
	// Any other clock may be wrong, and must not lock the operator out.
	synced := s.Clock.Epoch().Trust == clock.Synced
	switch {
	case !ok:
		return operation, fmt.Errorf("this gateway does not allow %.80q remotely", v.Route)
	case synced && now.After(operation.expires(v.statement)):
		return operation, fmt.Errorf("the request expired at %s", operation.expires(v.statement).Format(time.RFC3339))
	case synced && v.Issued.Sub(now) > 24*time.Hour:
		return operation, fmt.Errorf("the request is dated %s; set the clock of the machine that signed it", v.Issued.Format(time.RFC3339))
	case operation.kind == "":
		return operation, nil
	}
	if later := s.journal.advance(operation.kind+" "+v.operator.String(), v.Issued); !later.IsZero() {
		return operation, fmt.Errorf("a %s change that the same key signed later has run already; send this one again if it is still wanted. "+
			"That one is dated %s, so until your clock has passed that, sign with another key", operation.kind, later.Format(time.RFC3339))
	}
	return operation, nil
}

func (s *Server) finish(change *control.Change, result string, err error) {
	change.Result = result
	message := fmt.Sprintf("%s ran `%s` remotely.", change.Signer, change.Command)
	if err != nil {
		change.Error = fmt.Sprintf("%.300s", err)
		message = fmt.Sprintf("%s asked for `%s` remotely, which failed: %s", change.Signer, change.Command, change.Error)
	}
	s.Report(report.Event[clock.Stamp]{Type: report.RemoteChange, Time: s.Clock.Stamp(), Cause: result, Signer: change.Signer, Message: message})
	_ = s.journal.save() // at worst, the next start calls it interrupted
}

// Link is the gateway's connection to its upstream. A broker may close it on a topic that
// it forbids, so a failed Send is not tried again at every connection: the uplink would stay down.
type Link interface {
	// Send returns nil once the broker has acknowledged the message.
	Send(ctx context.Context, topic string, payload []byte, retain bool) error
	// MaxPayload is zero while there is no connection.
	MaxPayload() int
}
