package config

import (
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
)

func defaultLiveness() Liveness {
	return Liveness{
		MaxDevices:      liveness.DefaultMaxDevices,
		ReconnectWithin: Duration(liveness.DefaultReconnectWithin), ForgetAfter: Duration(liveness.DefaultForgetAfter),
	}
}

func (l *loader) liveness() {
	w, c := l.File.Liveness, &l.Watch
	c.MaxDevices = within(l, "liveness.max_devices", w.MaxDevices, 1, math.MaxInt32)
	c.ReconnectWithin = time.Duration(within(l, "liveness.reconnect_within", w.ReconnectWithin, Duration(time.Second), decade))
	c.ForgetAfter = time.Duration(within(l, "liveness.forget_after", w.ForgetAfter, Duration(time.Second), decade))
	set := stepwise(l, c, liveness.Config.Check)
	set("liveness.heartbeat_topic", func() { c.HeartbeatTopics = w.heartbeatTopics() })
	set("liveness.ignore", func() { c.Ignore = w.Ignore })
	set("liveness.expected", func() { c.Expected = w.Expected })
	for i, written := range w.Periods {
		period := liveness.Period{Devices: written.Devices, Every: time.Duration(written.Every), Away: time.Duration(written.Away)}
		l.check(fmt.Sprintf("liveness.period[%d]", i), liveness.Config{Periods: []liveness.Period{period}}.Check())
		c.Periods = append(c.Periods, period)
	}
	for i, written := range w.Rules {
		rule := rules.Rule{Topic: written.Topic, Offline: written.Offline, Parent: written.Parent, Heartbeat: written.Heartbeat}
		l.check(fmt.Sprintf("liveness.rule[%d]", i), liveness.Config{Rules: []rules.Rule{rule}}.Check())
		c.Rules = append(c.Rules, rule)
	}
	for i, written := range w.Equipment {
		key := fmt.Sprintf("liveness.equipment[%d]", i)
		address, err := netip.ParseAddr(written.Address)
		if err != nil && written.Address != "" {
			l.check(key+".address", fmt.Errorf("%q is not an IP address, such as 192.168.1.2", written.Address))
			continue
		}
		set(key, func() {
			c.Equipment = append(c.Equipment, liveness.Equipment{Name: written.Name, Address: address.Unmap(), Devices: written.Devices})
		})
	}
}

func (w Liveness) heartbeatTopics() []string {
	if len(w.HeartbeatTopics) == 0 || len(w.HeartbeatTopics) == 1 && w.HeartbeatTopics[0] == "" {
		return []string{liveness.DefaultHeartbeatTopic}
	}
	return w.HeartbeatTopics
}

// HeartbeatTopic returns the first of the heartbeat topics, for examples.
func (w Liveness) HeartbeatTopic() string { return w.heartbeatTopics()[0] }

// OneOrMore is a list that may be written as its one text.
type OneOrMore []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (o *OneOrMore) UnmarshalText(text []byte) error {
	*o = OneOrMore{string(text)}
	return nil
}
