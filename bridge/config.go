package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/gather"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

// Config describes the upstream. A zero field means its default.
type Config struct {
	Gateway string
	URLs    []transport.URL // in order of preference
	Routes  *route.Table

	Protocol dial.Protocol
	Format   Format
	Profile  cloud.Profile // default: by the first URL's host
	Limits   cloud.Limits  // each one that is set replaces the profile's
	// Metered spends as few bytes as it can. It raises the defaults of KeepAlive, MaxBackoff and BatchDelay.
	Metered bool

	ClientID           string // default pulsegate-<gateway>
	Username, Password string // a URL's own take precedence
	TLS                dial.TLS
	PSK                dial.PSK
	Proxy              transport.URL

	// KeepAlive is how often an idle link is tried. Longer saves bytes; shorter
	// lets the cloud see a dead gateway sooner. Default 60 s.
	KeepAlive time.Duration
	// SessionExpiry is how long commands wait upstream, on MQTT 5. Default 7 days.
	SessionExpiry time.Duration
	// MaxBackoff is the longest wait between two attempts to connect. Default 30 s.
	MaxBackoff time.Duration
	// BatchDelay is how long a message is held so that others can join its batch or, if
	// Metered, its packets. Default 500 ms, and longer where that leaves batches of one.
	BatchDelay time.Duration
	// MaxCommand is the largest packet that may come down, in bytes. Default 256 KiB.
	MaxCommand int
	// Private subscribes to PrivateTopic.
	Private bool

	pairs bool // BatchDelay was left to us, and may be stretched
}

// Format is the form in which devices' messages go up.
type Format string

// The formats.
const (
	Raw      Format = "raw"
	Envelope Format = "envelope"
	Batch    Format = "batch"
)

// Validate says what is wrong with c, in the words of the config file.
func (c Config) Validate() error {
	c = c.withDefaults()
	if err := c.Profile.Check(); err != nil {
		return err
	}
	switch {
	case !slices.Contains([]Format{Raw, Envelope, Batch}, c.Format):
		return fmt.Errorf(`format %q is not "raw", "envelope" or "batch"`, c.Format)
	case min(c.SessionExpiry, c.MaxBackoff, c.BatchDelay) < 0 || min(c.Limits.InFlight, c.Limits.PacketSize, c.MaxCommand) < 0 || c.Limits.Rate < 0:
		return errors.New("a limit or a duration cannot be negative")
	}
	return c.dial().Validate()
}

func (c Config) dial() dial.Config {
	return dial.Config{
		URLs: c.URLs, Protocol: c.Protocol, ClientID: c.ClientID, Username: c.Username, Password: c.Password,
		TLS: c.TLS, PSK: c.PSK, Proxy: c.Proxy, KeepAlive: c.KeepAlive, SessionExpiry: c.SessionExpiry,
		ConnectGap: c.Limits.ConnectGap, MaxIncoming: max(c.MaxCommand, maxPrivateRequest/link.OversizeFactor), NoRetain: c.Limits.NoRetain,
		Metered: c.Metered,
	}
}

func (c Config) withDefaults() Config {
	if c.Profile == "" && len(c.URLs) > 0 {
		c.Profile = cloud.ForHost(c.URLs[0].Host)
	}
	c.Limits = c.Profile.With(c.Limits)
	if c.Metered {
		c.KeepAlive = cmp.Or(c.KeepAlive, 4*time.Minute) // carriers forget an idle connection after as little as five
		c.MaxBackoff = cmp.Or(c.MaxBackoff, 5*time.Minute)
		c.BatchDelay = cmp.Or(c.BatchDelay, gather.Longest)
	}
	c.pairs = c.BatchDelay == 0
	c.Protocol = cmp.Or(c.Protocol, dial.Auto)
	c.Format = cmp.Or(c.Format, Raw)
	c.ClientID = cmp.Or(c.ClientID, "pulsegate-"+c.Gateway)
	c.KeepAlive = cmp.Or(c.KeepAlive, time.Minute)
	c.SessionExpiry = cmp.Or(c.SessionExpiry, c.Limits.SessionExpiry, 7*24*time.Hour)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, 30*time.Second)
	c.BatchDelay = cmp.Or(c.BatchDelay, 500*time.Millisecond)
	c.MaxCommand = cmp.Or(c.MaxCommand, 256<<10)
	if c.Limits.KeepAlive > 0 {
		c.KeepAlive = min(c.KeepAlive, c.Limits.KeepAlive)
	}
	if c.Routes == nil {
		c.Routes = &route.Table{}
		if routes, err := route.NewTable(c.Gateway, nil); err == nil {
			c.Routes = routes
		}
	}
	return c
}

// serves reports whether a connection made under c also serves d.
func (c Config) serves(d Config) bool {
	if d.MaxCommand/link.OversizeFactor < c.MaxCommand {
		d.MaxCommand = c.MaxCommand
	}
	c.PSK.Handshake, d.PSK.Handshake = nil, nil
	return reflect.DeepEqual(c, d)
}
