// Package cloud holds the limits that cloud services enforce without stating them
// in CONNACK. docs/cloud.md gives the figures.
package cloud

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

// Limits are what a broker enforces. Zero is none.
type Limits struct {
	Rate       float64 // publishes per second
	InFlight   int
	PacketSize int
	NoRetain   bool // clear every retain flag

	BytesPerSecond, InFlightBytes int
	TopicBytes, TopicLevels       int
	RetainedBytes                 int           // of a retained message
	RetainedGap                   time.Duration // between two retained publishes on one topic
	ConnectGap                    time.Duration // between two connections with one client id
	KeepAlive, SessionExpiry      time.Duration // the longest
}

// Profile names a cloud service whose limits are known.
type Profile string

// The profiles. With none, the broker's host name decides.
const (
	AWSIoTCore     Profile = "aws-iot-core"
	AzureEventGrid Profile = "azure-event-grid"
)

// Rates and gaps keep a tenth clear of the services' own, since a network
// bunches up what was sent evenly.
var profiles = map[Profile]Limits{
	"": {},
	AWSIoTCore: {
		Rate: 90, InFlight: 100, PacketSize: 128 << 10, BytesPerSecond: 460_000, TopicBytes: 256, TopicLevels: 8,
		RetainedGap: 1100 * time.Millisecond, KeepAlive: 1200 * time.Second,
	},
	AzureEventGrid: {
		Rate: 900, InFlight: 1000, PacketSize: 512 << 10, BytesPerSecond: 900_000, InFlightBytes: 64_000, TopicBytes: 256, TopicLevels: 15,
		RetainedBytes: 64_000, ConnectGap: 1100 * time.Millisecond, KeepAlive: 1160 * time.Second, SessionExpiry: 8 * time.Hour,
	},
}

var awsHost = regexp.MustCompile(`\.iot\.[a-z0-9-]+\.amazonaws\.com(\.cn)?$`)

// ForHost returns the profile of the service that has this host name, if any has.
func ForHost(host string) Profile {
	switch host = canonical(host); {
	case awsHost.MatchString(host):
		return AWSIoTCore
	case strings.HasSuffix(host, ".eventgrid.azure.net"):
		return AzureEventGrid
	}
	return ""
}

// FixedTopics names the service at host, if it takes only topics of its own and so cannot be an upstream.
func FixedTopics(host string) string {
	switch host = "." + canonical(host); {
	case strings.HasSuffix(host, ".azure-devices.net"):
		return "Azure IoT Hub"
	case strings.HasSuffix(host, ".thingsboard.cloud"), strings.HasSuffix(host, ".thingsboard.io"):
		return "ThingsBoard"
	}
	return ""
}

func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// Check returns an error for a profile that is not known.
func (p Profile) Check() error {
	if _, known := profiles[p]; !known {
		return fmt.Errorf("profile %q is not %q or %q", p, AWSIoTCore, AzureEventGrid)
	}
	return nil
}

// With returns the profile's limits, with those that a user can set taken from own where they are set.
func (p Profile) With(own Limits) Limits {
	l := profiles[p]
	l.Rate, l.InFlight = cmp.Or(own.Rate, l.Rate), cmp.Or(own.InFlight, l.InFlight)
	l.PacketSize, l.NoRetain = cmp.Or(own.PacketSize, l.PacketSize), own.NoRetain
	return l
}

// CheckTopic says why a topic is over the limits, if it is.
func (l Limits) CheckTopic(name string) error {
	switch longest := cmp.Or(l.TopicBytes, math.MaxUint16); {
	case len(name) > longest:
		return fmt.Errorf("longer than %d bytes", longest)
	case l.TopicLevels > 0 && strings.Count(name, "/") >= l.TopicLevels:
		return fmt.Errorf("more than %d levels", l.TopicLevels)
	}
	return nil
}

// Retains reports whether a message with a payload of this size may keep its retain flag.
func (l Limits) Retains(size int) bool {
	return !l.NoRetain && (l.RetainedBytes == 0 || size <= l.RetainedBytes)
}
