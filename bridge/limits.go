package bridge

import (
	"cmp"
	"time"
)

// Limits are what a broker enforces without saying so in CONNACK. Zero is none.
type Limits struct {
	Rate       float64 // publishes per second
	InFlight   int
	PacketSize int
	NoRetain   bool // clear every retain flag

	ConnectGap              time.Duration
	bytesPerSecond          int
	TopicBytes, TopicLevels int
}

// Profile names a cloud service whose limits are known.
type Profile string

// The profiles. docs/cloud.md gives their figures.
const (
	AWSIoTCore     Profile = "aws-iot-core"
	AzureEventGrid Profile = "azure-event-grid"
)

type profile struct {
	Limits
	sessionExpiry time.Duration
}

// The rates stay a tenth under the services' own, since a network bunches up
// what was sent evenly.
var profiles = map[Profile]profile{
	"":             {},
	AWSIoTCore:     {Limits: Limits{Rate: 90, InFlight: 100, PacketSize: 128 << 10, bytesPerSecond: 460_000, TopicBytes: 256, TopicLevels: 8}},
	AzureEventGrid: {Limits{Rate: 900, InFlight: 1000, PacketSize: 512 << 10, NoRetain: true, bytesPerSecond: 900_000, TopicBytes: 256, TopicLevels: 15}, 8 * time.Hour},
}

func (l Limits) over(base Limits) Limits {
	base.Rate = cmp.Or(l.Rate, base.Rate)
	base.InFlight = cmp.Or(l.InFlight, base.InFlight)
	base.PacketSize = cmp.Or(l.PacketSize, base.PacketSize)
	base.NoRetain = l.NoRetain || base.NoRetain
	return base
}
