package history

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/duration"
)

const (
	// MaxSilenceText bounds a silence's patterns and its reason.
	MaxSilenceText = 256
	// Each alert is matched against all that are in force.
	maxSilencesInForce = 100
)

// SilenceRequest asks for a silence.
type SilenceRequest struct {
	Gateways string // a pattern, at a monitor
	Pattern  string
	For      time.Duration
	Reason   string
}

func (r SilenceRequest) check(fleet bool) error {
	switch {
	case r.Pattern == "":
		return errors.New("name the devices to silence, as in 'pump-*', or the whole site, as '*'")
	case r.For <= 0 || r.For > Retention:
		return errors.New("give --for, as in --for 2h; a silence lasts 400d at most")
	case max(len(r.Pattern), len(r.Gateways), len(r.Reason)) > MaxSilenceText:
		return fmt.Errorf("a silence's pattern and its reason may each have %d bytes at most", MaxSilenceText)
	case strings.Contains(r.Pattern, "/"):
		return fmt.Errorf("%q would match no device, since no name holds a slash", r.Pattern)
	case r.Gateways != "" && !fleet:
		return errors.New("--site is for a monitor; add --fleet, or leave it out")
	case r.Gateways == "" && fleet:
		return errors.New("name the gateways with --site, as in --site north-mill, or all of them as --site '*'")
	}
	return cmp.Or(checkPattern(r.Pattern), checkPattern(r.Gateways))
}

// Silencer begins and ends the silences of the history's owner.
type Silencer[T report.Moment] struct {
	Recorder[T]
	// Publish makes an event known, and has it recorded.
	Publish func(report.Event[T])
}

// Begun is a new silence.
type Begun struct {
	report.Silence
	// MatchesNothing says that no device or site has such a name so far, which may be a typing error.
	MatchesNothing bool `json:"matches_nothing,omitempty"`
}

// Begin starts a silence now.
func (s Silencer[T]) Begin(request SilenceRequest) (Begun, error) {
	h := s.history
	if err := request.check(h.Fleet()); err != nil {
		return Begun{}, err
	}
	inForce := h.Silences()
	if len(inForce.own()) >= maxSilencesInForce {
		return Begun{}, fmt.Errorf("%d silences are in force already; end some, or use a wider pattern", maxSilencesInForce)
	}
	now := h.boots.now()
	begun := silence{
		id: strings.ToLower(rand.Text()[:6]), gateways: request.Gateways, devices: request.Pattern,
		from: now, to: now + moment(request.For.Milliseconds()), reason: request.Reason,
	}
	s.announce(begun, now, "", "is silenced for "+duration.Format(request.For))
	_ = h.Commit() // it is in force all the same, and a failing disk has its warning
	return Begun{inForce.show(begun), h.matchesNothing(request)}, nil
}

func (h *History) matchesNothing(request SilenceRequest) bool {
	q := Query{Since: Bound{Ago: time.Millisecond}, Gateways: request.Gateways}
	if request.Pattern != report.WholeSite {
		q.Devices = request.Pattern
	} else if !h.Fleet() {
		return false
	}
	present, err := h.Report(q)
	return err == nil && len(present.Sites) == 0
}

// End ends the silences that have the given id or pattern, or with neither all of them.
func (s Silencer[T]) End(which string) ([]report.Silence, error) {
	h := s.history
	inForce, now := h.Silences(), h.boots.now()
	ended := []report.Silence{}
	for _, one := range inForce.own() {
		if which == "" || which == one.id || which == one.devices {
			one.to = now
			s.announce(one, now, "ended", "is no longer silenced")
			ended = append(ended, inForce.show(one))
		}
	}
	if len(ended) > 0 || which == "" {
		_ = h.Commit() // as in Begin
		return ended, nil
	}
	for _, one := range inForce.list {
		if which == one.id {
			return nil, fmt.Errorf("the silence %s was made on the gateway %q; end it there", one.id, one.site)
		}
	}
	return nil, fmt.Errorf("no silence made here has the id or pattern %q; `pulsegate silence list` shows those in force", which)
}

func (s Silencer[T]) announce(one silence, now moment, cause, predicate string) {
	s.history.keepSilence(one)
	subject := one.devices
	if subject == report.WholeSite {
		subject = "The whole site"
	}
	s.Publish(report.Event[T]{
		Origin: report.Origin{Gateway: one.gateways}, Type: report.Silenced, Time: s.time(now), From: s.time(one.from), To: s.time(one.to),
		Cause: cause, Silence: one.id, Device: one.devices, Reason: one.reason,
		Message: fmt.Sprintf("%s %s (%s).", subject, predicate, cmp.Or(one.reason, "no reason given")),
	})
}

// own returns those that were made here, and not on one of a monitor's gateways.
func (s Silences) own() (own []silence) {
	for _, one := range s.list {
		if one.site == "" {
			own = append(own, one)
		}
	}
	return own
}
