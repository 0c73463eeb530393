package wsconn

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
)

// Origins lists the web pages that may connect, as scheme://host[:port], in
// which * stands for any text. A browser lets any page open a WebSocket to any
// host, and only tells the host whose page it is.
type Origins []string

// AnyOrigin matches every page.
const AnyOrigin = "*"

// OriginError says that a web page was turned away.
type OriginError struct{ Origin string }

func (e *OriginError) Error() string { return fmt.Sprintf("the origin %q is not allowed", e.Origin) }

// Check says why the list cannot be used, if it cannot.
func (o Origins) Check() error {
	for _, pattern := range o {
		_, host, found := strings.Cut(strings.TrimSuffix(pattern, "/"), "://")
		if pattern != AnyOrigin && (!found || host == "" || strings.Contains(host, "/")) {
			return fmt.Errorf(`%q is not an origin; write it as "https://panel.example" or "http://192.168.1.5:8123"`, pattern)
		}
	}
	return nil
}

// Brackets belong to an IPv6 address.
var onlyStars = strings.NewReplacer(`\`, `\\`, `?`, `\?`, `[`, `\[`)

func (o Origins) admit(r *http.Request, encrypted bool) error {
	origin := strings.ToLower(r.Header.Get("Origin"))
	listed := slices.ContainsFunc(o, func(pattern string) bool {
		matched, _ := path.Match(onlyStars.Replace(strings.ToLower(strings.TrimSuffix(pattern, "/"))), origin) // it is well formed
		return matched || pattern == AnyOrigin
	})
	if origin == "" || listed {
		return nil
	}
	// Paho and others that are no browser give the broker's own address. So does
	// a page whose owner has pointed its name at this box, unless TLS stops it.
	page, err := url.Parse(origin)
	if err == nil && strings.EqualFold(page.Host, r.Host) && (encrypted || isLocalName(page.Hostname())) {
		return nil
	}
	return &OriginError{origin}
}

// isLocalName reports whether nobody on the internet can say where name leads.
func isLocalName(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil || !strings.Contains(name, ".") ||
		slices.ContainsFunc([]string{".local", ".localhost", ".lan", ".internal", ".home.arpa"}, func(suffix string) bool {
			return strings.HasSuffix(name, suffix)
		})
}
