package remote

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// These let a command that was written for the control socket work remotely.

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Capture returns the request that a command makes, without sending it.
func Capture(command func(control.Client) error) (route string, query url.Values, err error) {
	captured := errors.New("captured")
	err = command(control.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		route, query = r.Method+" "+r.URL.Path, r.URL.Query()
		return nil, captured
	})})
	if _, ok := allowed[route]; !ok || !errors.Is(err, captured) {
		return "", nil, cmp.Or(err, errors.New("this command does not work remotely"))
	}
	return route, query, nil
}

// In JSON, what could move a terminal's cursor: ESC and the C1 controls, escaped or
// as they are. One pattern for both would have no literal prefix, and be far slower.
var escapedControl = regexp.MustCompile(`\\u00(?i:1b|[89][0-9a-f])`)

func withoutControls(body []byte) []byte {
	return bytes.Map(func(r rune) rune {
		if 0x80 <= r && r <= 0x9f {
			return utf8.RuneError
		}
		return r
	}, escapedControl.ReplaceAllLiteral(body, []byte(`\ufffd`)))
}

// Client returns a client that gives a as the answer to its one request. The views
// escape what devices say, but take a gateway's own words as they are.
func (a Answer) Client() control.Client {
	body := withoutControls(a.Body)
	var used bool
	return control.Client{Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		if used {
			return nil, errors.New("this command makes a second request, which cannot be sent remotely")
		}
		used = true
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
	})}
}
