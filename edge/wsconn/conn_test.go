package wsconn

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// script is a stream that never blocks, whose input the test supplies.
type script struct {
	net.Conn
	in, out bytes.Buffer
	ended   bool
	writes  int
}

func (s *script) Read(p []byte) (int, error) {
	if s.in.Len() == 0 && !s.ended {
		return 0, os.ErrDeadlineExceeded
	}
	return s.in.Read(p)
}

func (s *script) Write(p []byte) (int, error) { s.writes++; return s.out.Write(p) }
func (s *script) Close() error                { return nil }

const upgrade = "GET /mqtt HTTP/1.1\r\nHost: 127.0.0.1:9001\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"

// The first byte of a frame.
const (
	unfinishedBinary, lastPart, wholeText, wholeBinary, closeFrame, pingFrame = 0x02, 0x80, 0x81, 0x82, 0x88, 0x89
)

func frame(first byte, payload string) []byte {
	header := []byte{first, 0x80 | byte(len(payload))}
	if len(payload) > 125 {
		header = []byte{first, 0x80 | 126, byte(len(payload) >> 8), byte(len(payload))}
	}
	mask := []byte{1, 2, 3, 4}
	masked := []byte(payload)
	for i := range masked {
		masked[i] ^= mask[i%len(mask)]
	}
	return slices.Concat(header, mask, masked)
}

func accept(t *testing.T, early []byte) (*Conn, *script) {
	s := &script{}
	s.in.WriteString(upgrade + string(early))
	c, err := Accept(s, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Release)
	// The key and its answer are RFC 6455's example.
	if reply := s.out.String(); !strings.Contains(reply, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=") || !strings.Contains(reply, ": mqtt\r\n") {
		t.Fatalf("the reply is %q", reply)
	}
	s.out.Reset()
	return c, s
}

func TestStreamIsTheSameHoweverItArrives(t *testing.T) {
	long := strings.Repeat("0123456789", 1000)
	input := slices.Concat(frame(wholeBinary, "a"), frame(wholeBinary, ""), frame(unfinishedBinary, "b"), frame(pingFrame, "hi"), frame(lastPart, long))
	for _, step := range []int{1, 7, len(input)} {
		c, s := accept(t, frame(wholeBinary, "early"))
		var got []byte
		for part := range slices.Chunk(input, step) {
			s.in.Write(part)
			more, err := io.ReadAll(c)
			if got = append(got, more...); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
		if string(got) != "earlyab"+long || s.out.String() != "\x8a\x02hi" {
			t.Errorf("in steps of %d: %d bytes, and the answer %q", step, len(got), s.out.String())
		}
	}
}

func TestReadingMayPauseInTheMiddleOfAPing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ping := frame(pingFrame, "hi")
		c, s := accept(t, ping[:len(ping)-1])
		_, _ = io.ReadAll(c)
		time.Sleep(time.Hour)
		s.in.Write(append(ping[len(ping)-1:], frame(wholeBinary, "after")...))
		if got, err := io.ReadAll(c); string(got) != "after" || s.out.String() != "\x8a\x02hi" {
			t.Errorf("read %q, %v, and answered %q", got, err, s.out.String())
		}
	})
}

func TestPingsThatComeTogetherCostOneWrite(t *testing.T) {
	c, s := accept(t, bytes.Repeat(frame(pingFrame, ""), 500))
	s.writes = 0
	_, _ = io.ReadAll(c)
	if s.out.String() != strings.Repeat("\x8a\x00", 500) || s.writes != 1 {
		t.Errorf("answered with %d bytes in %d writes", s.out.Len(), s.writes)
	}
}

func TestHowAStreamEnds(t *testing.T) {
	for name, c := range map[string]struct {
		input []byte
		fault bool
	}{
		"close frame":    {frame(closeFrame, "\x03\xe8"), false},
		"hang-up":        {nil, false},
		"cut in a frame": {frame(wholeBinary, "never whole")[:10], false},
		"text":           {frame(wholeText, "x"), true},
		"no mask":        {[]byte{wholeBinary, 1, 'x'}, true},
	} {
		conn, s := accept(t, append(frame(wholeBinary, "last"), c.input...))
		s.ended = true
		if got, err := io.ReadAll(conn); string(got) != "last" || (err != nil) != c.fault {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestWriteAndCloseDoNotWaitForThePeer(t *testing.T) {
	c, s := accept(t, nil)
	_, readErr := c.Read(make([]byte, 1))
	_, writeErr := c.Write([]byte("ack"))
	if err := errors.Join(writeErr, c.Close()); err != nil || !errors.Is(readErr, os.ErrDeadlineExceeded) {
		t.Fatal(err, readErr)
	}
	if got := s.out.String(); got != "\x82\x03ack\x88\x02\x03\xe8" {
		t.Errorf("wrote %q", got)
	}
}

func TestWhatIsNoWebSocketIsRefused(t *testing.T) {
	for _, input := range []string{"\x10\x0c\x00\x04MQTT", "GET / HTTP/1.1\r\nHost: a\r\n\r\n", "GET / HTTP/1.1\r\nCookie: " + strings.Repeat("x", maxRequest)} {
		s := &script{}
		s.in.WriteString(input)
		if _, err := Accept(s, Options{}); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%.20q: %v", input, err)
		}
	}
}

func TestOrigins(t *testing.T) {
	listed := Origins{"https://Panel.example/", "http://*.site.example:8123", "http://[fd00::1]:80"}
	if listed.Check() != nil || (Origins{"panel.example"}).Check() == nil || (Origins{"https://a/page"}).Check() == nil {
		t.Error("the wrong lists pass the check")
	}
	for _, c := range []struct {
		origins      Origins
		host, origin string
		encrypted    bool
		admitted     bool
	}{
		{nil, "gw.example:9001", "", false, true},
		{nil, "127.0.0.1:9001", "http://127.0.0.1:9001", false, true},
		{nil, "gw.local:9001", "https://gw.local:9001", false, true},
		{nil, "gw.example:9001", "https://gw.example:9001", true, true},
		{nil, "rebound.example:9001", "http://rebound.example:9001", false, false},
		{nil, "127.0.0.1:9001", "http://127.0.0.1:8080", false, false},
		{nil, "127.0.0.1:9001", "null", false, false},
		{listed, "gw:9001", "https://panel.example", false, true},
		{listed, "gw:9001", "http://panel.example", false, false},
		{listed, "gw:9001", "http://ha.site.example:8123", false, true},
		{listed, "gw:9001", "http://[fd00::1]:80", false, true},
		{listed, "gw:9001", "http://f:80", false, false},
		{Origins{AnyOrigin}, "gw:9001", "https://any.example", false, true},
	} {
		err := c.origins.admit(&http.Request{Host: c.host, Header: http.Header{"Origin": {c.origin}}}, c.encrypted)
		if (err == nil) != c.admitted {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
