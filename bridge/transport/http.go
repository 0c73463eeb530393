package transport

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"
)

// Far above any real answer to CONNECT or to an upgrade.
const maxHeaderBytes = 64 << 10

// StatusError is an HTTP refusal, by a proxy or by a WebSocket server.
type StatusError int

func (e StatusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(e), http.StatusText(int(e)))
}

// tunnel asks the proxy for a connection to u (RFC 9110, 9.3.6).
func (o Options) tunnel(_ context.Context, conn net.Conn, u URL) (net.Conn, string, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: u.Address()}, Host: u.Address(), Header: http.Header{}}
	if o.Proxy.Username != "" {
		secret := base64.StdEncoding.EncodeToString([]byte(o.Proxy.Username + ":" + o.Proxy.Password))
		request.Header.Set("Proxy-Authorization", "Basic "+secret)
	}
	if err := request.Write(conn); err != nil {
		return nil, "", err
	}
	// The client speaks first in every layer above, so the reader cannot take too much.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHeaderBytes)), request)
	if err != nil {
		return nil, "", err
	}
	if response.StatusCode/100 != 2 {
		return nil, "", StatusError(response.StatusCode)
	}
	return conn, "tunnel to " + u.Address(), nil
}

// upgrade opens a WebSocket on conn, which is already as secure as u asks.
func upgrade(ctx context.Context, conn net.Conn, u URL) (net.Conn, string, error) {
	client := &http.Client{
		Transport: &http.Transport{
			DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	defer client.CloseIdleConnections()
	u.Host, _, _ = strings.Cut(u.Host, "%") // an IPv6 zone means nothing to the server
	target := "ws://" + u.Address() + u.Path
	if u.Query != "" {
		target += "?" + u.Query
	}
	socket, response, err := websocket.Dial(ctx, target, &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}})
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, "", StatusError(response.StatusCode)
	}
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // without the URL, whose query may be a token
	}
	if err != nil {
		return nil, "", err
	}
	return websocket.NetConn(context.Background(), socket, websocket.MessageBinary), u.Path, nil
}
