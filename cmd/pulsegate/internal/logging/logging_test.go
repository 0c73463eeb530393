package logging

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestDeviceTextCannotForgeALine(t *testing.T) {
	var out strings.Builder
	New(Journal(&out), slog.LevelInfo, nil).With("listener", ":8883").Warn("refused", "device", "a\n<3>forged\x1b[0m")
	if want := `<4>refused: listener=:8883 device="a\n<3>forged\x1b[0m"` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestLongTextIsCut(t *testing.T) {
	var out strings.Builder
	New(Journal(&out), slog.LevelInfo, nil).Warn("refused", "topic", strings.Repeat("é", 30_000), "device", "a")
	if want := "<4>refused: topic=" + strings.Repeat("é", longestText/2) + "… device=a\n"; out.String() != want {
		t.Errorf("got %d bytes, want %d", out.Len(), len(want))
	}
}

type lockedBuilder struct {
	sync.Mutex
	strings.Builder
}

func (b *lockedBuilder) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Builder.Write(p)
}

func TestRepeatedErrorCannotFloodOrHideOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out lockedBuilder
		log := New(Journal(&out), slog.LevelInfo, nil)
		for i := range 1000 {
			log.Error("disk failed", "try", i)
		}
		log.Info("uplink is up")
		time.Sleep(2 * summaryDelay)
		out.Lock()
		defer out.Unlock()
		want := "<6>uplink is up\n<3>disk failed: (980 more like this were not logged)\n"
		if got := out.String(); strings.Count(got, "\n") != repeatBurst+2 || !strings.HasSuffix(got, want) {
			t.Errorf("got\n%s", got)
		}
	})
}
