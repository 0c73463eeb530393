package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestTheTableLinesUpWideNames(t *testing.T) {
	var out strings.Builder
	now := time.Now()
	device := func(name string) verdict {
		return verdict{Origin: report.Origin{Gateway: "gw"}, Device: name, State: report.Online, Since: report.Time{Time: now}}
	}
	snapshot{Devices: []verdict{device("冷蔵庫"), device("pump-3")}}.print(&out, false, now)
	if want := "gw       冷蔵庫  0s   online\ngw       pump-3  0s   online\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("the table is\n%s", &out)
	}
}
