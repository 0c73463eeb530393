package edge

import (
	"bytes"
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A full store is searched for expired messages at most this often.
const sweepInterval = 10 * time.Second

// A retained QoS 0 value that keeps changing, as a heartbeat does, is soon out
// of date whatever the disk holds. So only its first changes are written at once.
const (
	promptWrites = 3
	writeSpacing = 2 * time.Second // changes closer than this share a write anyway
	restingTime  = time.Hour       // unchanged for this long, it starts again
)

// churn is how restless a retained topic has been.
type churn struct {
	counted clock.Instant
	writes  int
}

func (c churn) afterChange(now clock.Instant) churn {
	switch since := now.Sub(c.counted); {
	case c.writes == 0, since > restingTime:
		return churn{now, 1}
	case since >= writeSpacing:
		return churn{now, min(c.writes, promptWrites) + 1}
	}
	return c
}

var errRetainedFull = errors.New("the retained store is full (limits.max_retained, limits.max_retained_bytes or half of the buffer's room for state)")

type retainedStore struct {
	tree      retained.Tree[retainedMessage]
	expiring  map[*retainedMessage]struct{}
	count     int // those from clients and the upstream
	nextSweep clock.Instant
	refused   clock.Instant // when it was last full
}

type retainedMessage struct {
	*kept
	written  epoch
	churn    churn
	volatile bool // the gateway's own
}

// retainedCost is what k takes as a retained message.
func (k *kept) retainedCost() (memory, disk int64) {
	return k.size + int64(strings.Count(k.Topic, "/")+1)*levelOverhead, k.size + int64(len(k.Topic)) + rowOverhead/2
}

// retainPlan is what a publish does to the retained store. The zero plan is nothing.
type retainPlan struct {
	old      *retainedMessage // to remove
	put      *kept
	churn    churn
	volatile bool
	stands   bool // the message is retained afterwards
	unsynced bool // an earlier write of the same thing may not be on disk
}

func (b *Broker) planRetain(change *buffer.Change, m *message.Message, name string, from origin) (retainPlan, error) {
	old := b.retained.tree.Get(name)
	if len(m.Payload) == 0 {
		if old != nil && !old.volatile {
			change.Delete(buffer.Retained, name)
		}
		return retainPlan{old: old, unsynced: true}, nil
	}
	repeat := old != nil && old.QoS == m.QoS && bytes.Equal(old.Payload, m.Payload) &&
		(old.Properties == m.Properties || reflect.DeepEqual(old.Properties, m.Properties))
	if repeat && !old.expires() {
		return retainPlan{stands: true, unsynced: old.written > b.journal.synced}, nil
	}
	k := b.keep(m, name)
	var restless churn
	if m.QoS == 0 {
		if old != nil {
			restless = old.churn
		}
		restless = restless.afterChange(b.now)
	}
	switch {
	case from.gateway:
	case !b.fitsRetained(k, old):
		b.retained.refused = b.now
		if from.packetID != 0 {
			return retainPlan{}, errRetainedFull
		}
		// Nobody can be told no, so the message goes on, and no stale value stays.
		b.log.Warn("a message was passed on but not retained", "topic", name, "reason", errRetainedFull)
		if old != nil {
			change.Delete(buffer.Retained, name)
		}
		return retainPlan{old: old}, nil
	case restless.writes > promptWrites, repeat && m.QoS == 0: // of a repeat, only the expiry has moved
		b.storeMessage(change.PutLazy, buffer.Retained, name, k)
	default:
		b.storeMessage(change.Put, buffer.Retained, name, k)
	}
	return retainPlan{old: old, put: k, churn: restless, volatile: from.gateway, stands: true}, nil
}

func (b *Broker) fitsRetained(k *kept, old *retainedMessage) bool {
	memory, disk := k.retainedCost()
	if old != nil {
		oldMemory, oldDisk := old.retainedCost()
		if memory, disk = memory-oldMemory, disk-oldDisk; disk <= 0 {
			return true
		}
	}
	fits := func() bool {
		limits, u := &b.settings.Limits, &b.usage
		return (old != nil || b.retained.count < limits.MaxRetained) &&
			u.retainedMemory+memory <= int64(limits.MaxRetainedBytes) && u.retainedRows+disk <= u.room/2
	}
	if !fits() && b.now >= b.retained.nextSweep {
		b.retained.nextSweep = b.now.Add(sweepInterval)
		for r := range b.retained.expiring {
			if r != old {
				b.expireRetained(r)
			}
		}
	}
	return fits()
}

func (b *Broker) applyRetain(name string, plan retainPlan) {
	if plan.old != nil {
		b.accountRetained(plan.old, -1)
	}
	if plan.put != nil {
		b.putRetained(&retainedMessage{kept: plan.put, written: b.journal.open, churn: plan.churn, volatile: plan.volatile})
	} else if plan.old != nil {
		b.retained.tree.Delete(name)
	}
}

func (b *Broker) putRetained(r *retainedMessage) {
	b.retained.tree.Set(r.Topic, r)
	b.accountRetained(r, 1)
}

func (b *Broker) accountRetained(r *retainedMessage, sign int) {
	if r.volatile {
		return
	}
	b.retained.count += sign
	memory, disk := r.retainedCost()
	b.usage.retainedMemory += int64(sign) * memory
	b.usage.retainedRows += int64(sign) * disk
	if sign < 0 {
		delete(b.retained.expiring, r)
	} else if r.expires() {
		b.retained.expiring[r] = struct{}{}
	}
}

// expireRetained removes r if its time is up, and reports whether it was.
func (b *Broker) expireRetained(r *retainedMessage) bool {
	if !b.expired(r.kept) {
		return false
	}
	b.journal.state.Delete(buffer.Retained, r.Topic)
	b.applyRetain(r.Topic, retainPlan{old: r})
	return true
}

// sendRetained queues the retained messages that sub selects, oldest first.
func (b *Broker) sendRetained(sub *subscription) {
	found, visited := b.retained.tree.Match(sub.group.filter)
	b.work += visited + retainedWork*len(found)
	found = slices.DeleteFunc(found, b.expireRetained)
	slices.SortFunc(found, func(x, y *retainedMessage) int { return cmp.Compare(x.order, y.order) })
	for _, r := range found {
		d := sub.deliveryOf(&r.Message)
		d.kept, d.retain = r.kept, true
		b.enqueueKept(sub.session, d)
	}
	b.trimQueues()
}
