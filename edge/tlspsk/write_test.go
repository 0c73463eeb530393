package tlspsk

import (
	"crypto/tls"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

// writtenSizes has the server write, and returns the plaintext size of each record.
func writtenSizes(t *testing.T, p *pair, size int) (sizes []int) {
	t.Helper()
	p.down.writes = nil
	must(p.server.Write(pattern(size)))
	if len(p.down.writes) != 1 || p.server.outbox != nil {
		t.Fatalf("%d writes of the socket; outbox %v", len(p.down.writes), p.server.outbox)
	}
	for _, record := range splitRecords(p.down.take()) {
		_, plaintext, err := p.client.in.open(record)
		expectError(t, err, nil)
		sizes = append(sizes, len(plaintext))
	}
	return sizes
}

func TestRecordSizes(t *testing.T) {
	for name, test := range map[string]struct {
		setup        setup
		fragmentCode uint8
		sizeLimit    uint16
		want         []int
	}{
		"a client that says nothing":  {gcm12, 0, 0, []int{1024, 76}},
		"max_fragment_length":         {gcm12, 1, 0, []int{512, 512, 76}},
		"max_fragment_length in 1.3":  {gcm13, 1, 0, []int{511, 511, 78}},
		"a large max_fragment_length": {gcm12, 4, 0, []int{1024, 76}},
		"record_size_limit":           {gcm12, 0, 600, []int{600, 500}},
		"record_size_limit in 1.3":    {gcm13, 0, 600, []int{599, 501}},
		"a large record_size_limit":   {gcm13, 0, 0xffff, []int{1024, 76}},
		"both":                        {gcm12, 1, 700, []int{700, 400}},
		"1/n-1 in 1.0":                {legacy10, 0, 0, []int{1, 1024, 75}},
		"no split in 1.1":             {setup{version: tls.VersionTLS11}, 0, 0, []int{1024, 76}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup)
			p.editOffer = func(o *offer) { o.hello.maxFragmentCode, o.hello.recordSizeLimit = test.fragmentCode, test.sizeLimit }
			if got := writtenSizes(t, p.establish(t), 1100); !slices.Equal(got, test.want) {
				t.Errorf("records of %v bytes, want %v", got, test.want)
			}
		})
	}
}

func TestNoEmptyRecordIsSent(t *testing.T) {
	p := newPair(legacy10).establish(t)
	must(p.server.Write(nil))
	if p.down.data.Len() > 0 {
		t.Error("an empty Write sent a record")
	}
	if got := writtenSizes(t, p, 1); !slices.Equal(got, []int{1}) {
		t.Errorf("one byte went as records of %v", got)
	}
}

func TestWriteTimeoutIsPermanent(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	c := keyedPair(gcm12).server
	c.conn = near
	for _, deadline := range []time.Time{time.Unix(1, 0), {}} {
		expectError(t, c.SetWriteDeadline(deadline), nil)
		_, err := c.Write([]byte("x"))
		expectError(t, err, os.ErrDeadlineExceeded)
	}
}

func TestRecordsAllocateNothing(t *testing.T) {
	eachSetup(t, allSetups(), func(t *testing.T, s setup) {
		p, data, b := newPair(s).establish(t), pattern(100), make([]byte, 4096)
		p.up.forget = true
		// The least of several: a collection or the race detector may empty a pool.
		least := 1e9
		for range 100 {
			least = min(least, testing.AllocsPerRun(1, func() {
				must(p.client.Write(data))
				must(p.server.Read(b))
				_, _ = p.server.Read(b) // times out
			}))
		}
		// The CCM library allocates within itself. So does a hash's AppendBinary, under the race detector.
		build, _ := debug.ReadBuildInfo()
		racing := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
		allocates := slices.Contains([]cipherKind{aesCCM, aesCCM8}, suiteByID(s.suite).cipher) || racing && s.macThenEncrypt
		if (least > 0) != allocates {
			t.Errorf("%v allocations for a record", least)
		}
	})
}
