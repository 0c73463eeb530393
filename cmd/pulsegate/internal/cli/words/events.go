package words

import (
	"strings"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// So many of an incident's members are named in a sentence.
const namedMembers = 10

// Event gives an event's title: "uplink outage", "incident ended after 4m".
func Event(e report.Event[report.Time]) string {
	switch {
	case e.Type == report.Incident && !e.To.IsZero():
		return "incident ended after " + Age(e.To.Sub(e.From.Time))
	case e.Type == report.Restart && !e.From.IsZero() && !e.TimeUncertain:
		return "restart after " + Age(e.To.Sub(e.From.Time))
	}
	return Code(e.Type)
}

// EventDetail gives its message and, for an incident, its evidence and members.
// The text is not made Safe.
func EventDetail(e report.Event[report.Time]) string {
	sentences := append([]string{e.Message}, e.Evidence...)
	if len(e.Members) > 0 {
		sentences = append(sentences, "Devices: "+List(e.Members, int(e.Count))+".")
	}
	return strings.Join(sentences, " ")
}

// List gives the first few names of total: "a, b and 12 more".
func List(names []string, total int) string {
	named := names[:min(len(names), namedMembers)]
	text := strings.Join(named, ", ")
	if more := max(total, len(names)) - len(named); more > 0 {
		text += " and " + Count(more) + " more"
	}
	return text
}

// Incident sums one up from the verdicts on its members. The text is not made Safe.
func Incident(members int, cause report.Cause, via string) string {
	if via != "" {
		via = " at " + via
	}
	return Plural(members, "device") + " cut off" + via + " (" + Code(cause) + ")."
}
