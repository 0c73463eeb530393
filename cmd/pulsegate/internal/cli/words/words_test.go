package words

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestWording(t *testing.T) {
	for _, c := range [][2]string{
		{Age(-time.Second), "0s"},
		{Age(250 * time.Second), "4m 10s"},
		{Age(2*time.Hour + 59*time.Second), "2h"},
		{Age(75 * time.Hour), "3d 3h"},
		{Plural(1, "message"), "1 message"},
		{Plural(12400, "message"), "12,400 messages"},
		{Plural(0, "key"), "0 keys"},
		{Safe("Küche 2"), "Küche 2"},
		{Safe("a\x1b[2J\nb\xff\u202e"), `a\x1b[2J\nb\xff\u202e`},
		{Devices(map[report.State]int{report.Failed: 1, report.Online: 41, report.Late: 0}), "41 online, 1 failed"},
		{Verdict(report.Unreachable, report.LANDown), "unreachable (lan down)"},
		{Hang("Note ", strings.Repeat("abcdefghi ", 8)), "Note" + strings.Repeat(" abcdefghi", 7) + "\n     abcdefghi"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
