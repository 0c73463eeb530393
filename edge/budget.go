package edge

import (
	"math"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// The bounds of limits.memory.
const (
	MinMemory = 4 << 20
	// MemoryPerMessage is how many of the largest messages it must hold: a device's
	// share is a quarter, and a message is in memory several times on its way through.
	MemoryPerMessage = 16
	// A larger default would let a faulty device take more, and help no site that
	// is within the other defaults.
	largestDefaultMemory = 64 << 20
)

// boxMemory is the box's RAM, or the limit of the gateway's cgroup if that is lower.
var boxMemory = sync.OnceValue(func() int64 {
	least := uint64(math.MaxInt64)
	for _, find := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := find(); err == nil {
			least = min(least, limit)
		}
	}
	return int64(least)
})

// limits returns the limits in force on a box of that size. A password check cannot
// give way, and anyone can ask for one, so the default budget leaves room for it.
func (c Config) limits(box int64) Limits {
	var check int64
	for _, l := range c.Listeners {
		check = max(check, l.Users.Memory())
	}
	return c.Limits.withDefaults(box - check)
}

// defaultMemory is a third of the box. It grows with the limits that were raised
// above their defaults, so that raising one is enough.
func (l Limits) defaultMemory(box int64) int64 {
	wanted := int64(largestDefaultMemory)
	if l.MaxConnections > defaultConnections {
		wanted = wanted * int64(l.MaxConnections) / defaultConnections
	}
	for _, bytes := range []int{l.MaxQueuedBytes, l.MaxRetainedBytes} {
		if bytes > defaultBytes {
			wanted = max(wanted, 5*int64(bytes))
		}
	}
	return max(min(wanted, box/3), MemoryPerMessage*int64(l.MaxMessage), MinMemory)
}
