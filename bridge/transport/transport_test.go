package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

func TestParseURL(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://a":                   "mqtt://a:1883",
		"MQTTS://me:secret@a/":       "mqtts://a:8883",
		"mqtts://[2001:db8::1]:1":    "mqtts://[2001:db8::1]:1",
		"ws://a":                     "ws://a:80/mqtt",
		"wss://a/b%20c?token=secret": "wss://a:443/b%20c",
		"me:secret@a:1883":           "starts with mqtt://",
		"tcp://me:secret@a":          `"tcp" is not one of`,
		"mqtt://me:secret@a:65536":   "from 1 to 65535",
		"mqtt://me:secret@a b":       "not a URL",
		"mqtt://me:secret@":          "no host",
		"mqtt://a/secret":            "can have a path",
	} {
		u, err := ParseURL(text)
		got := u.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("token") != "secret" {
		http.Error(w, "no", http.StatusForbidden)
		return
	}
	if socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}}); err == nil && socket.Subprotocol() == "mqtt" {
		conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
		_, _ = io.Copy(conn, conn)
	}
}

func TestEveryLayerAtOnce(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echoSocket))
	defer server.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6c2VjcmV0" || r.Host != "example.com:443" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		target, _ := net.Dial("tcp", server.Listener.Addr().String())
		defer target.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, target) }()
		_, _ = io.Copy(target, client)
	}))
	defer proxy.Close()
	trusted := &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}

	dial := func(user, token string, config *tls.Config) (net.Conn, error) {
		u, _ := ParseURL("wss://example.com/mqtt?token=" + token) // only the proxy sees this name
		via, _ := ParseProxy("http://" + user + ":secret@" + proxy.Listener.Addr().String())
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		return Dial(ctx, u, Options{TLS: config, Proxy: via})
	}
	conn, err := dial("me", "secret", trusted)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	sent := strings.Repeat("x", 100_000)
	go func() { _, _ = io.WriteString(conn, sent) }()
	if got, err := io.ReadAll(io.LimitReader(conn, int64(len(sent)))); string(got) != sent {
		t.Errorf("%d bytes came back: %v", len(got), err)
	}

	for want, c := range map[Stage]struct {
		user, token string
		config      *tls.Config
	}{Proxy: {"you", "secret", trusted}, TLS: {"me", "secret", nil}, WebSocket: {"me", "secret2", trusted}} {
		_, err := dial(c.user, c.token, c.config)
		if failed, ok := errors.AsType[*Error](err); !ok || failed.Stage != want || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want a failure of %s", err, want)
		}
	}
}

func TestSilentOrClosingServerEndsTheDial(t *testing.T) {
	for _, scheme := range []string{"mqtts", "ws"} {
		for _, closes := range []bool{false, true} {
			u, _ := ParseURL(scheme + "://broker.invalid")
			u.Query = "token=secret"
			ours, theirs := net.Pipe()
			if closes {
				theirs.Close()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			_, err := Dial(ctx, u, Options{TCP: func(context.Context, string, uint16) (net.Conn, error) { return ours, nil }})
			cancel()
			if err == nil || !closes && !errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s: %v", scheme, err)
			}
		}
	}
}
