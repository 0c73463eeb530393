package history

import (
	"cmp"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// Incident is one as the page and the alerts give it.
type Incident struct {
	Event
	Silenced bool `json:"silenced,omitempty"`
}

// Incident sums up an open one from the verdicts on its members, which a monitor
// has even if it missed the event. Its words are the event's, if that is among open.
func (s Silences) Incident(members []Verdict, open []Event) Incident {
	// A dead hub is a member too, but those behind it know the cause.
	example := slices.MaxFunc(members, func(a, b Verdict) int { return cmp.Compare(a.Via, b.Via) })
	one := Incident{Silenced: true, Event: Event{
		Origin: report.Origin{Gateway: example.Gateway}, Incident: example.Incident, From: example.Since, Cause: string(example.Cause), Via: example.Via,
		Count: int64(len(members)), Message: words.Incident(len(members), example.Cause, example.Via),
	}}
	for _, v := range members {
		one.Members = append(one.Members, v.Device)
		one.Silenced = one.Silenced && s.CoverVerdict(v)
		if v.Since.Before(one.From.Time) {
			one.From = v.Since
		}
	}
	slices.Sort(one.Members)
	if i := slices.IndexFunc(open, func(e Event) bool { return e.Incident == one.Incident }); i >= 0 {
		one.Message, one.Evidence = cmp.Or(open[i].Message, one.Message), open[i].Evidence
	}
	return one
}
