package transport

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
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
	scheme, rest, ok := strings.Cut(strings.TrimSpace(text), "://")
	if !ok || strings.ContainsAny(scheme, ":@") {
		return URL{}, errors.New("a broker's URL starts with mqtt://, mqtts://, ws:// or wss://")
	}
	user, password, rest, err := cutCredentials(rest, strings.HasPrefix(strings.ToLower(scheme), "ws"))
	if err != nil {
		return URL{}, err
	}
	if strings.Contains(rest, "#") {
		return URL{}, errors.New("a broker's URL cannot have a part after #")
	}
	parsed, err := url.Parse(scheme + "://" + bareZone.ReplaceAllString(rest, "$1%25$2"))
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
	u := URL{Scheme: parsed.Scheme, Host: parsed.Hostname(), Port: uint16(port), Username: user, Password: password}
	switch {
	case u.webSocket():
		u.Path, u.Query = cmp.Or(parsed.EscapedPath(), "/mqtt"), parsed.RawQuery
	case strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "":
		return URL{}, errors.New("only a ws:// or wss:// URL can have a path")
	}
	return u, nil
}

var (
	// An IPv6 zone as ip(8) shows it, without the escape of RFC 6874.
	bareZone = regexp.MustCompile(`^(\[[0-9A-Fa-f:.]+)%(?:25)?([^\]]+\])`)
	// All that comes before a query's first value, after a path.
	beforeQueryValue = regexp.MustCompile(`^[^?#]*/[^?#]*\?[^@]*?=`)
)

// cutCredentials takes the user and password from the start of what follows the scheme.
// They end at the last @, so they may be written as they are. net/url would end them
// at a /, ? or #, and take the start of a password for a port.
func cutCredentials(text string, hasPath bool) (user, password, rest string, err error) {
	head := text
	if hasPath {
		head = cmp.Or(beforeQueryValue.FindString(text), text)
	}
	at := strings.LastIndexByte(head, '@')
	if at < 0 {
		return "", "", text, nil
	}
	if hasPath && strings.ContainsAny(text[:at], "/?") {
		return "", "", "", errors.New("it is not clear where the host begins; in a password write / as %2F and ? as %3F, and in a path write @ as %40")
	}
	user, password, _ = strings.Cut(text[:at], ":")
	return unescape(user), unescape(password), text[at+1:], nil
}

// unescape takes text with a stray % as it stands.
func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return plain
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
