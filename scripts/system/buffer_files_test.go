//go:build system

package system

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// bufferNoise returns a source of bytes that cannot be compressed.
func bufferNoise() func(size int) []byte {
	random := rand.NewChaCha8([32]byte{})
	return func(size int) []byte {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return data
	}
}

func bufferFreeSpace(t *testing.T, dir string) int64 {
	var fs unix.Statfs_t
	rig.Check(t, unix.Statfs(dir, &fs))
	return int64(fs.Bavail * uint64(fs.Bsize))
}

// bufferStoppedWithBacklog returns a site whose gateway has stored 10,000 heartbeats.
func bufferStoppedWithBacklog(t *testing.T) *bufferSite {
	s := newBufferSite(t, 10, rig.GatewayOptions{})
	s.Start()
	s.connect()
	s.fleet.Burst(1000)
	s.Stop()
	s.fleet.Drop()
	return s
}

// rewrite changes a file in the state directory, and returns its new content.
func (s *bufferSite) rewrite(name string, change func([]byte)) []byte {
	path := filepath.Join(s.StateDir, name)
	content, err := os.ReadFile(path)
	rig.Check(s.t, err)
	change(content)
	rig.WriteFile(s.t, path, string(content))
	return content
}

func TestBufferDamagedPageInMidQueue(t *testing.T) {
	t.Parallel()
	s := bufferStoppedWithBacklog(t)
	s.rewrite("buffer.db", func(content []byte) { clear(content[len(content)/2&^1023:][:1024]) })
	s.link.Restore()
	s.Start()
	s.WaitStatus("the drain", func(status rig.Status) bool { return status.Buffer.Messages == 0 && status.Warns("buffer_damaged") })
	rig.Eventually(t, "the loss to be reported, and the rest delivered", func() bool {
		events := s.events("buffer_damaged")
		return len(events) == 1 && s.fleet.Totals().Arrived+int(events[0].Count) == 10_000
	})
	if totals := s.fleet.Totals(); totals.Arrived < 8000 || totals.Altered+totals.Reordered > 0 {
		t.Errorf("%+v", totals)
	}
}

func TestBufferZeroFilledDatabaseStillStarts(t *testing.T) {
	t.Parallel()
	s := bufferStoppedWithBacklog(t)
	s.rewrite("buffer.db", func(content []byte) { clear(content) })
	s.link.Restore()
	s.Start()
	s.wantLiveTraffic()
	s.waitWarning("buffer_damaged", true)
	rig.Eventually(t, "the event", func() bool { return len(s.events("buffer_damaged")) == 1 })
}

func TestBufferSecondGatewayIsRefused(t *testing.T) {
	t.Parallel()
	first := rig.StartGateway(t, rig.GatewayOptions{})
	second := rig.NewGateway(t, rig.GatewayOptions{StateDir: first.StateDir})
	if result := second.Try("run"); result.Code == 0 || !strings.Contains(result.Stderr, "another pulsegate process") {
		t.Errorf("%+v", result)
	}
	first.Status()
}

func TestBufferRollbackAndImport(t *testing.T) {
	t.Parallel()
	s := bufferStoppedWithBacklog(t)
	version := func(v uint32) func([]byte) {
		const userVersionOffset = 60
		return func(content []byte) { binary.BigEndian.PutUint32(content[userVersionOffset:], v) }
	}
	newer := s.rewrite("buffer.db", version(3))
	s.link.Restore()
	s.Start()
	s.wantLiveTraffic()
	s.waitWarning("buffer_set_aside", true)
	aside := filepath.Join(s.StateDir, "buffer.aside-1.db")
	if result := s.Try("buffer", "import", aside); result.Code == 0 || !strings.Contains(result.Stderr, "newer version") {
		t.Errorf("%+v", result)
	}
	if content, err := os.ReadFile(aside); !bytes.Equal(content, newer) {
		t.Errorf("the file has changed: %v", err)
	}
	s.rewrite("buffer.aside-1.db", version(2)) // as after the upgrade
	s.Run("buffer", "import", aside)
	s.fleet.WaitArrived()
	s.waitWarning("buffer_set_aside", false)
}

func TestBufferExportRunningAndStopped(t *testing.T) {
	t.Parallel()
	s := bufferStoppedWithBacklog(t)
	count := func() int { return strings.Count(s.Run("buffer", "export"), `"gate/`) }
	stopped := count()
	s.Start()
	if running := count(); stopped != 10_000 || running != 10_000 {
		t.Errorf("%d while stopped, %d while running", stopped, running)
	}
	s.link.Restore()
	s.Stop()
	s.Start()
	s.fleet.WaitArrived()
}

func TestBufferDamageWithNoRoomForACopyStillDrains(t *testing.T) {
	t.Parallel()
	volume := rig.NewTmpfs(t, 16<<20)
	s := newBufferSite(t, 10, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.Start()
	s.connect()
	s.fleet.Burst(3000)
	s.Stop()
	s.rewrite("buffer.db", func(content []byte) { clear(content[:1024]) })
	volume.Fill()
	s.Start()
	s.waitWarning("disk_failing", true)
	s.link.Restore()
	s.fleet.WaitArrived()
	s.wantRecovery() // in the room that the damaged file has left
}
