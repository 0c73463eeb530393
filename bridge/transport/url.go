package transport

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// URL is the address of a broker. It is comparable.
type URL struct {
	Scheme             string // mqtt, mqtts, ws or wss
	Host               string
	Port               uint16
	Path, Query        string // of a WebSocket, escaped
	Username, Password string
}

var defaultPorts = map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}

// ParseURL reads a broker's address. Its errors never repeat the text, which
// may hold a password.
func ParseURL(text string) (URL, error) {
	if !strings.Contains(text, "://") {
		return URL{}, errors.New("a broker's URL starts with mqtt://, mqtts://, ws:// or wss://")
	}
	parsed, err := url.Parse(text)
	if err != nil {
		return URL{}, errors.New("it is not a URL like mqtts://broker.example:8883")
	}
	defaultPort, ok := defaultPorts[parsed.Scheme]
	if !ok {
		return URL{}, fmt.Errorf("the scheme %q is not one of mqtt, mqtts, ws and wss", parsed.Scheme)
	}
	if parsed.Hostname() == "" {
		return URL{}, errors.New("the URL names no host")
	}
	if strings.Contains(parsed.Hostname(), ":") && !strings.HasPrefix(parsed.Host, "[") {
		return URL{}, errors.New("an IPv6 address stands in brackets, as in mqtts://[2001:db8::1]:8883")
	}
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return URL{}, errors.New("the port must be from 1 to 65535")
	}
	u := URL{Scheme: parsed.Scheme, Host: parsed.Hostname(), Port: uint16(port), Username: parsed.User.Username()}
	u.Password, _ = parsed.User.Password()
	switch {
	case u.webSocket():
		u.Path, u.Query = cmp.Or(parsed.EscapedPath(), "/mqtt"), parsed.RawQuery
	case strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "":
		return URL{}, errors.New("only a ws:// or wss:// URL can have a path")
	}
	return u, nil
}

// String leaves out the user, the password and the query, where tokens travel.
func (u URL) String() string { return u.Scheme + "://" + u.Address() + u.Path }

// LogValue keeps the secrets from a handler that would print the fields.
func (u URL) LogValue() slog.Value { return slog.StringValue(u.String()) }

// Address returns host:port.
func (u URL) Address() string { return net.JoinHostPort(u.Host, strconv.Itoa(int(u.Port))) }

// Secure reports whether the connection is encrypted.
func (u URL) Secure() bool { return u.Scheme == "mqtts" || u.Scheme == "wss" }

func (u URL) webSocket() bool { return u.Scheme == "ws" || u.Scheme == "wss" }

// ParseProxy reads the address of an HTTP proxy, with its user and password.
func ParseProxy(text string) (URL, error) {
	rest, ok := strings.CutPrefix(text, "http://")
	if !ok {
		return URL{}, errors.New("a proxy's URL is like http://proxy.example:3128")
	}
	u, err := ParseURL("ws://" + rest) // the same syntax and default port
	if err != nil {
		return URL{}, fmt.Errorf("a proxy's URL is like http://proxy.example:3128: %w", err)
	}
	u.Scheme, u.Path, u.Query = "http", "", ""
	return u, nil
}
