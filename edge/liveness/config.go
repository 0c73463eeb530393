package liveness

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// Config says which devices are watched and what is expected of them. A zero
// field means its default.
type Config struct {
	// HeartbeatTopic is a topic filter. {device} stands for the device's name;
	// without it, a heartbeat counts for the client that published it.
	HeartbeatTopic string
	// Periods replaces learning for the devices it matches. The first match wins.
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
	Devices []string // patterns, as in path.Match
	Every   time.Duration
}

// The defaults of Config.
const (
	DefaultHeartbeatTopic  = "gate/{device}/heartbeat"
	DefaultReconnectWithin = 30 * time.Second
	DefaultForgetAfter     = 30 * 24 * time.Hour
	DefaultMaxDevices      = 20_000
)

// Check says what is wrong with c, if anything.
func (c Config) Check() error {
	if _, err := ParseTopic(c.HeartbeatTopic); err != nil {
		return err
	}
	for _, period := range c.Periods {
		if len(period.Devices) == 0 {
			return errors.New(`a period needs the devices it applies to, such as ["*"]`)
		}
		if period.Every < shortestGap || period.Every > longestGap {
			return fmt.Errorf("the period %v is not between %v and %v", period.Every, shortestGap, longestGap)
		}
		if err := checkPatterns(period.Devices); err != nil {
			return err
		}
	}
	for _, name := range c.Expected {
		if err := checkName(name); err != nil {
			return fmt.Errorf("expected device %q: %w", name, err)
		}
		if strings.Contains(name, "*") {
			return fmt.Errorf("expected device %q: list names, not patterns", name)
		}
		if matchAny(c.Ignore, name) {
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

// periodOf returns the period that is set for a device, or zero.
func (c Config) periodOf(name string) time.Duration {
	for _, period := range c.Periods {
		if matchAny(period.Devices, name) {
			return period.Every
		}
	}
	return 0
}

func matchAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // Check has seen the pattern
		return matched
	})
}

func checkPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("device pattern %q: %w", pattern, err)
		}
	}
	return nil
}

// The broker's limit on names. One taken from a topic could be 64 KiB long.
const longestName = 1024

func checkName(name string) error {
	if len(name) > longestName {
		return fmt.Errorf("it is longer than %d bytes", longestName)
	}
	return topic.CheckLevel(name)
}
