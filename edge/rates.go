package edge

import (
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/throttle"
)

// readRates passes each read through its device's own rate, and then through the rate that all share.
type readRates struct {
	conns   *connections
	timers  *deadline.Schedule
	limited *limitedDevices
	read    func(c *conn, limit int)

	shared     throttle.Line[*conn]
	devices    *throttle.PerDevice[*conn]
	deviceRate int64
}

// apply follows limits.device_rate. A connection keeps a rate once it has one.
func (r *readRates) apply(c *conn) {
	if c.rate == nil && r.deviceRate > 0 {
		c.rate = r.devices.Acquire(c.session.Device)
	}
	if c.rate != nil {
		c.rate.Set(r.deviceRate)
	}
}

// offer reads c as far as the rates allow, or has it wait for its turn.
func (r *readRates) offer(c *conn) {
	allowance := readChunk
	if c.rate != nil {
		allowance = c.rate.Allowance(r.timers.Now)
	}
	if allowance > 0 {
		r.offerToShared(c, allowance)
		return
	}
	r.limited.note(c.account.Owner, "rate", errDeviceRate)
	c.rate.Wait(c)
	r.conns.pauseRead(c)
}

func (r *readRates) offerToShared(c *conn, grant int) {
	c.grant = grant
	if allowance := r.shared.Allowance(r.timers.Now); allowance > 0 || c.phase != connected {
		r.takeTurn(c, allowance)
		return
	}
	r.shared.Join(c)
	r.conns.pauseRead(c)
}

func (r *readRates) takeTurn(c *conn, allowance int) {
	c.listed &^= inReadLine
	if c.phase == connected {
		r.read(c, min(allowance, c.grant))
	}
}

func (r *readRates) spend(c *conn, n int) {
	r.shared.Spend(n, r.timers.Now)
	if c.rate != nil {
		c.rate.Spend(n, r.timers.Now)
	}
}
