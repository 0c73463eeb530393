package throttle

import (
	"time"

	"github.com/pulsegate/pulsegate/edge/deadline"
)

// PerDevice holds each device's own rate.
type PerDevice[T any] struct {
	timers  *deadline.Schedule
	move    func(who T, allowance int)
	devices map[string]*Device[T]
}

// Device is the rate that one device's connections share. It outlasts them until
// it has rested, so that reconnecting gains nothing.
type Device[T any] struct {
	Line[T]
	timers *deadline.Schedule
	timer  deadline.Timer
	users  int
}

// NewPerDevice calls move for those who have waited, as Line.Serve does.
func NewPerDevice[T any](timers *deadline.Schedule, move func(who T, allowance int)) *PerDevice[T] {
	return &PerDevice[T]{timers, move, map[string]*Device[T]{}}
}

// Len returns how many devices are remembered.
func (p *PerDevice[T]) Len() int { return len(p.devices) }

// Acquire returns a device's rate, until Release.
func (p *PerDevice[T]) Acquire(name string) *Device[T] {
	d := p.devices[name]
	if d == nil {
		d = &Device[T]{timers: p.timers}
		d.timer.Fire = func() {
			d.Serve(p.timers.Now, p.move)
			if d.users == 0 && d.Rested(p.timers.Now) {
				p.timers.Stop(&d.timer)
				delete(p.devices, name)
				return
			}
			d.schedule()
		}
		p.devices[name] = d
	}
	d.users++
	return d
}

// Release undoes Acquire.
func (d *Device[T]) Release() {
	d.users--
	d.schedule()
}

// Set sets the bytes a second.
func (d *Device[T]) Set(bytes int64) {
	d.SetRate(bytes, d.timers.Now)
	d.schedule()
}

// Wait puts who in line for a turn.
func (d *Device[T]) Wait(who T) {
	d.Join(who)
	d.schedule()
}

func (d *Device[T]) schedule() {
	if at, ok := d.NextTurn(d.timers.Now); ok {
		d.timers.Set(&d.timer, at)
	} else if d.users == 0 {
		d.timers.After(&d.timer, time.Second)
	}
}
