package command

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/downlink"
)

// Beyond this many messages in doubt, each is reported at once.
const maxMissed = 4096

// noteMissed takes a live message of MQTT 3.1.1 that no device subscribes to. If it
// proves to be retained, a later subscriber gets it, so its report waits for a replay.
func (in *Inbox) noteMissed(number uint64, upstream, local string) {
	in.mu.Lock()
	defer in.unlock()
	if len(in.missed) >= maxMissed {
		in.deps.Store.Report(downlink.NoSubscriber(in.deps.Clock.Stamp(), upstream, local))
		return
	}
	in.missed[number] = upstream + "\x00" + local
	in.history.writes = append(in.history.writes, write{missedKey + strconv.FormatUint(number, 10), []byte(in.missed[number])})
}

// loadMissed takes a stored row if it is one of noteMissed's, and returns its number. It needs mu.
func (in *Inbox) loadMissed(key string, value []byte) uint64 {
	text, ours := strings.CutPrefix(key, missedKey)
	number, err := strconv.ParseUint(text, 10, 64)
	if !ours || err != nil {
		return 0
	}
	in.missed[number] = string(value)
	return number
}

// reportMissed follows the replays for the messages up to a number. It spares those whose
// topic has had a value retained since: that is the message, or its successor. It needs mu.
func (in *Inbox) reportMissed(through uint64) {
	for _, number := range slices.Sorted(maps.Keys(in.missed)) {
		if number > through {
			return
		}
		upstream, local, _ := strings.Cut(in.missed[number], "\x00")
		if in.history.retained.rows[digestOf(upstream, nil)].number < number {
			in.deps.Store.Report(downlink.NoSubscriber(in.deps.Clock.Stamp(), upstream, local))
		}
		delete(in.missed, number)
		in.history.writes = append(in.history.writes, write{key: missedKey + strconv.FormatUint(number, 10)})
	}
}
