package config

import (
	"fmt"
	"math"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/liveness"
)

func defaultLiveness() Liveness {
	return Liveness{
		HeartbeatTopic: liveness.DefaultHeartbeatTopic, MaxDevices: liveness.DefaultMaxDevices,
		ReconnectWithin: Duration(liveness.DefaultReconnectWithin), ForgetAfter: Duration(liveness.DefaultForgetAfter),
	}
}

func (l *loader) liveness() {
	w, c := l.File.Liveness, &l.Watch
	c.MaxDevices = within(l, "liveness.max_devices", w.MaxDevices, 1, math.MaxInt32)
	c.ReconnectWithin = time.Duration(within(l, "liveness.reconnect_within", w.ReconnectWithin, Duration(time.Second), decade))
	c.ForgetAfter = time.Duration(within(l, "liveness.forget_after", w.ForgetAfter, Duration(time.Second), decade))
	set := stepwise(l, c, liveness.Config.Check)
	l.check("liveness.heartbeat_topic", topic.CheckPlaceholders(w.HeartbeatTopic, "{device}"))
	set("liveness.heartbeat_topic", func() { c.HeartbeatTopic = w.HeartbeatTopic })
	set("liveness.ignore", func() { c.Ignore = w.Ignore })
	set("liveness.expected", func() { c.Expected = w.Expected })
	for i, written := range w.Periods {
		period := liveness.Period{Devices: written.Devices, Every: time.Duration(written.Every)}
		l.check(fmt.Sprintf("liveness.period[%d]", i), liveness.Config{Periods: []liveness.Period{period}}.Check())
		c.Periods = append(c.Periods, period)
	}
}
