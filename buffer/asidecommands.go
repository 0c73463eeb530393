package buffer

import (
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// RetryRequests rises, and Appended is signalled, when an operator has retried, dropped or imported dead letters.
func (l *deadLetters) RetryRequests() uint64 { return l.retryRequests.Load() }

// DeadLetters yields all that is set aside, queue by queue. It ends after an error.
func (l *deadLetters) DeadLetters() iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		names, _ := l.queues.Names()
		for _, queue := range names {
			for d, err := range l.inQueue(queue, 0) {
				if !yield(d, err) || err != nil {
					return
				}
			}
		}
	}
}

// choose checks that ids name dead letters, and returns how many they are. No id means all.
func (l *deadLetters) choose(ids []ID) (chosen map[ID]bool, count int, err error) {
	l.memory.locked(func() { count, err = int(l.memory.aside.count), l.memory.writable() })
	if err != nil || len(ids) == 0 {
		return nil, count, err
	}
	chosen = map[ID]bool{}
	for _, id := range ids {
		chosen[id] = false
	}
	for d, err := range l.DeadLetters() {
		if err != nil {
			return nil, 0, err
		}
		if _, ok := chosen[d.ID]; ok {
			chosen[d.ID] = true
		}
	}
	for _, id := range ids {
		if !chosen[id] {
			return nil, 0, fmt.Errorf("there is no dead letter %v; `pulsegate buffer dead` lists them", id)
		}
	}
	return chosen, len(chosen), nil
}

// RetryDeadLetters has the uplink try every queue now, so that each keeps its
// order. It returns how many ids were given, or with none how many letters there are.
func (l *deadLetters) RetryDeadLetters(ids ...ID) (int, error) {
	_, count, err := l.choose(ids)
	if err == nil {
		l.requestRetry()
	}
	return count, err
}

// DropDeadLetters deletes the given dead letters, or all if none is given, and returns how many.
func (l *deadLetters) DropDeadLetters(ids ...ID) (count int, err error) {
	chosen, _, err := l.choose(ids)
	if err != nil {
		return 0, err
	}
	defer l.requestRetry()
	names, _ := l.queues.Names()
	for _, queue := range names {
		err = errors.Join(err, l.queues.Remove(queue, 0, math.MaxUint64, func(e aside.Entry) bool {
			r := field.Reader{Rest: e.Body}
			drop := chosen == nil || chosen[ID{Stream: r.Uint64(), N: r.Uint64()}]
			if drop {
				count++
			}
			return drop
		}))
	}
	return count, errors.Join(err, l.committer.flush())
}

func (l *deadLetters) requestRetry() {
	l.retryRequests.Add(1)
	wake.Signal(l.memory.appended)
}
