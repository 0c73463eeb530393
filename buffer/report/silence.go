package report

// WholeSite is the pattern that silences a gateway and its uplink as well as every device.
const WholeSite = "*"

// MaxSilences is how many a status lists, since it must stay small. The events tell of them all.
const MaxSilences = 16

// Silence is a time of maintenance. Its devices are judged as ever, but raise no alert.
type Silence struct {
	ID      string `json:"id"`
	Gateway string `json:"gateway,omitempty"` // a pattern, if it was made at a monitor
	Pattern string `json:"pattern"`           // of devices' names
	From    Time   `json:"from"`
	To      Time   `json:"to"`
	Reason  string `json:"reason,omitempty"`
}
