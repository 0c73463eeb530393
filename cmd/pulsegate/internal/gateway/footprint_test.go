package gateway

import (
	"slices"
	"testing"
)

func TestOnlyUnchangedPagesOfTheExecutableAreShed(t *testing.T) {
	const smaps = `00400000-00e8b000 r-xp 00000000 fe:00 1   /usr/bin/pulse gate
Rss:                9836 kB
Anonymous:             0 kB
00e8b000-00f00000 r--p 00a8b000 fe:00 1   /usr/bin/pulse gate
Anonymous:           120 kB
0195f000-019e8000 rw-p 0155f000 fe:00 1   /usr/bin/pulse gate
Anonymous:             0 kB
70000000-70001000 r--p 00000000 00:00 0   [vvar]
Anonymous:             0 kB
`
	if got := cleanRanges(smaps, "/usr/bin/pulse gate"); !slices.Equal(got, []addressRange{{0x400000, 0xe8b000}}) {
		t.Errorf("got %x", got)
	}
}
