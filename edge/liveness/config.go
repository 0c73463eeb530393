package liveness

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
)

// Config says which devices are watched and what is expected of them. A zero
// field means its default.
type Config struct {
	// HeartbeatTopics are topic filters. {device} stands for the device's name;
	// without it, a heartbeat counts for the client that published it.
	HeartbeatTopics []string
	// Rules say what other messages mean. They come before the built-in ones.
	Rules []rules.Rule
	// Equipment lists access points and switches, from the gateway outwards.
	Equipment []Equipment
	// Periods says what is expected of the devices it matches. The first match wins.
	Periods []Period
	// Expected names devices that are reported if they never appear, and that
	// are never forgotten.
	Expected []string
	// Ignore holds patterns of names that get no verdict.
	Ignore []string
	// ReconnectWithin is how long a healthy device may take to connect again.
	// Too short blames devices for the gateway's restart; too long delays the
	// news of one that died meanwhile.
	ReconnectWithin time.Duration
	// ForgetAfter is how long an absent device stays in the roster.
	ForgetAfter time.Duration
	// MaxDevices bounds the roster.
	MaxDevices int
}

// Period is the heartbeat interval of some devices.
type Period struct {
	Devices []string      // patterns
	Every   time.Duration // zero if it is to be learned
	Away    time.Duration // how long they may be away, with no alarm
}

// Equipment is something that the kernel cannot see, and that some devices are behind.
type Equipment struct {
	Name string
	// Address is where it answers, if it does.
	Address netip.Addr
	// Devices holds patterns of names, addresses, and prefixes such as 10.0.3.0/24.
	Devices []string
}

func (e Equipment) serves(name string, address netip.Addr) bool {
	return glob.MatchAny(e.Devices, name) || slices.ContainsFunc(e.Devices, func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		return err == nil && prefix.Contains(address) || text == address.String()
	})
}

func (e Equipment) check() error {
	if err := topic.CheckLevel(e.Name); err != nil {
		return fmt.Errorf("the name %q of some equipment: %w", e.Name, err)
	}
	if len(e.Devices) == 0 {
		return fmt.Errorf(`%s needs the devices that are behind it, such as ["hall-*", "10.0.3.0/24"]`, e.Name)
	}
	if a := e.Address; a.IsMulticast() || a.IsUnspecified() {
		return fmt.Errorf("%s: %v is not the address of one box", e.Name, a)
	}
	for _, text := range e.Devices {
		if _, err := netip.ParsePrefix(text); err != nil && strings.Contains(text, "/") {
			return fmt.Errorf("%s: %q is neither a pattern of names nor a prefix such as 10.0.3.0/24", e.Name, text)
		}
	}
	return checkPatterns(e.Devices)
}

// The defaults of Config.
const (
	DefaultHeartbeatTopic  = rules.DefaultHeartbeatTopic
	DefaultReconnectWithin = 30 * time.Second
	DefaultForgetAfter     = 30 * 24 * time.Hour
	DefaultMaxDevices      = 20_000
)

// Check says what is wrong with c, if anything.
func (c Config) Check() error {
	if _, err := rules.New(c.Rules, c.HeartbeatTopics); err != nil {
		return err
	}
	for _, r := range c.Rules {
		if err := topic.CheckLevel(r.Parent); err != nil && r.Parent != "" {
			return fmt.Errorf("parent %q: %w", r.Parent, err)
		}
	}
	for i, e := range c.Equipment {
		if err := e.check(); err != nil {
			return err
		}
		if slices.ContainsFunc(c.Equipment[:i], func(other Equipment) bool { return other.Name == e.Name }) {
			return fmt.Errorf("two pieces of equipment are called %s", e.Name)
		}
	}
	for _, period := range c.Periods {
		if len(period.Devices) == 0 {
			return errors.New(`a period needs the devices it applies to, such as ["*"]`)
		}
		if period.Away < 0 || period.Away > habit.LongestGap {
			return fmt.Errorf("away cannot be negative, or more than %v", habit.LongestGap)
		}
		if onlyAway := period.Every == 0 && period.Away > 0; !onlyAway && (period.Every < habit.ShortestGap || period.Every > habit.LongestGap) {
			return fmt.Errorf("the period %v is not between %v and %v", period.Every, habit.ShortestGap, habit.LongestGap)
		}
		if err := checkPatterns(period.Devices); err != nil {
			return err
		}
	}
	for _, name := range c.Expected {
		if err := topic.CheckLevel(name); err != nil {
			return fmt.Errorf("expected device %q: %w", name, err)
		}
		if strings.Contains(name, "*") {
			return fmt.Errorf("expected device %q: list names, not patterns", name)
		}
		if glob.MatchAny(c.Ignore, name) {
			return fmt.Errorf("device %q is both expected and ignored", name)
		}
	}
	if c.ReconnectWithin < 0 || c.ForgetAfter < 0 || c.MaxDevices < 0 {
		return errors.New("reconnect_within, forget_after and max_devices cannot be negative")
	}
	if limit := c.withDefaults().MaxDevices; len(c.Expected) > limit {
		return fmt.Errorf("%d devices are expected, but max_devices is %d", len(c.Expected), limit)
	}
	return checkPatterns(c.Ignore)
}

func (c Config) withDefaults() Config {
	c.ReconnectWithin = cmp.Or(c.ReconnectWithin, DefaultReconnectWithin)
	c.ForgetAfter = cmp.Or(c.ForgetAfter, DefaultForgetAfter)
	c.MaxDevices = cmp.Or(c.MaxDevices, DefaultMaxDevices)
	return c
}

// periodOf returns what is set for a device.
func (c Config) periodOf(name string) Period {
	for _, period := range c.Periods {
		if glob.MatchAny(period.Devices, name) {
			return period
		}
	}
	return Period{}
}

func checkPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if err := glob.Check(pattern); err != nil {
			return fmt.Errorf("device pattern %q: %w", pattern, err)
		}
	}
	return nil
}
