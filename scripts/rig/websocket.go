package rig

import (
	"context"
	"net"
	"net/http"

	"github.com/coder/websocket"
)

// UpgradeToWebSocket opens a WebSocket for MQTT on conn, and closes conn if that fails.
func UpgradeToWebSocket(conn net.Conn, host string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	socket, _, err := websocket.Dial(ctx, "ws://"+host+"/mqtt", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{"mqtt"}})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return abruptConn{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket}, nil
}

// abruptConn closes without waiting for the peer.
type abruptConn struct {
	net.Conn
	socket *websocket.Conn
}

func (c abruptConn) Close() error { return c.socket.CloseNow() }
