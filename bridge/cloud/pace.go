package cloud

import "time"

// Pacer spaces publishes so that they keep within Limits. It does no I/O: time
// is an argument. The zero value has no limits.
type Pacer struct {
	Limits Limits

	next time.Time
	// When each topic was last retained, in two generations, so that old entries go at no cost.
	retained, older map[string]time.Time
	rotated         time.Time
}

// Next returns when the next publish may go.
func (p *Pacer) Next() time.Time { return p.next }

// Sent notes a publish of this size.
func (p *Pacer) Sent(size int, now time.Time) {
	if p.Limits.Rate <= 0 {
		return
	}
	// A late timer may be made up for by this much, and the pace allows for that.
	const slack = 10 * time.Millisecond
	seconds := 1 / p.Limits.Rate
	if p.Limits.BytesPerSecond > 0 {
		seconds = max(seconds, float64(size)/float64(p.Limits.BytesPerSecond))
	}
	if p.next.Before(now.Add(-slack)) {
		p.next = now.Add(-slack)
	}
	p.next = p.next.Add(time.Duration(seconds * float64(time.Second+2*slack)))
}

// NextRetained returns when topic may next be retained. A message that comes
// sooner can go without its flag if a later one will replace it, and otherwise waits.
func (p *Pacer) NextRetained(topic string) time.Time {
	last, ok := p.retained[topic]
	if !ok {
		last = p.older[topic]
	}
	return last.Add(p.Limits.RetainedGap)
}

// Retained notes a retained publish.
func (p *Pacer) Retained(topic string, now time.Time) {
	if p.Limits.RetainedGap == 0 {
		return
	}
	if now.Sub(p.rotated) > p.Limits.RetainedGap {
		p.retained, p.older, p.rotated = map[string]time.Time{}, p.retained, now
	}
	p.retained[topic] = now
}
