// Package alert tells people of the problems that have lasted long enough to
// matter, and of their end. It works from what is wrong now and what each receiver
// was last told, so a receiver that was out of reach gets one summary, not a replay.
package alert

import (
	"cmp"
	"slices"
	"time"
)

// Kind is what a problem is about.
type Kind string

// The kinds, from the widest to the narrowest.
const (
	Monitor  Kind = "monitor"  // it is cut off from its broker
	Gateway  Kind = "gateway"  // out of reach, or stopped
	Incident Kind = "incident" // one cause that cuts off several devices
	Device   Kind = "device"
	Warning  Kind = "warning" // in a gateway's status
)

var kinds = []Kind{Monitor, Gateway, Incident, Device, Warning}

// ID names a problem for as long as it lasts.
type ID struct {
	Site string `json:"site"`
	Kind Kind   `json:"kind"`
	Key  string `json:"key,omitempty"` // a device's name, an incident's id or a warning's code
}

func (a ID) compare(b ID) int {
	return cmp.Or(cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)), cmp.Compare(a.Site, b.Site), cmp.Compare(a.Key, b.Key))
}

// Problem is one thing that is wrong.
type Problem struct {
	ID
	Since    time.Time `json:"since"`
	Ended    time.Time `json:"ended,omitzero"`
	Cause    string    `json:"cause"`
	Members  []string  `json:"members,omitempty"` // of an incident
	Summary  string    `json:"summary"`           // one sentence, which may hold any text
	Silenced bool      `json:"silenced,omitempty"`
	// Hidden says that something else explains it, or that it cannot be judged now. Only
	// its ID and Silenced are set. It raises no alert, and one that was raised stays open.
	Hidden bool `json:"-"`
}
