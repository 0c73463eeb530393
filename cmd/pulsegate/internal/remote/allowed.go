package remote

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/duration"
)

// operation is something that an operator may ask for.
type operation struct {
	// command names a change in events. Reads have none.
	command string
	// kind groups the changes whose order matters.
	kind string
	// length names the argument that says for how long the change is wanted.
	length string
	// fixed are arguments that the operator cannot choose.
	fixed url.Values
}

// allowed lists the control socket's routes that can be reached through the
// broker. None may take a path, carry a secret, or affect how the gateway reaches its upstream.
var allowed = map[string]operation{
	"GET /status":      {},
	"GET /devices":     {},
	"GET /device":      {},
	"GET /events":      {fixed: url.Values{"follow": {"false"}}},
	"GET /report":      {},
	"GET /silences":    {},
	"GET /logs":        {},
	"GET /requests":    {},
	"GET /settings":    {},
	"GET /buffer":      {},
	"GET /buffer/dead": {fixed: url.Values{"payloads": {"false"}}},

	"POST /forget":         {command: "devices forget"},
	"POST /revoke-keys":    {command: "key revoke"},
	"POST /revoke-users":   {command: "user revoke"},
	"POST /buffer/retry":   {command: "buffer retry"},
	"POST /buffer/drop":    {command: "buffer drop"},
	"POST /silence":        {command: "silence", kind: "silence", length: "for"},
	"POST /silence/end":    {command: "silence end", kind: "silence"},
	"POST /settings/set":   {command: "config set", kind: "config"},
	"POST /settings/unset": {command: "config unset", kind: "config"},
}

// describe puts a change in words that are short enough for an event.
func (o operation) describe(query url.Values) string {
	parts := []string{o.command}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value := strings.TrimSpace(strings.Join(query[name], " "))
		if len(query) > 1 && value != "" {
			value = name + "=" + value
		}
		parts = append(parts, value)
	}
	text := strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
	if text == o.command {
		text += " --all"
	}
	return words.Clip(text, 300)
}

// expires returns when s is too late. A silence that began after its maintenance would hide real failures.
func (o operation) expires(s statement) time.Time {
	length, err := duration.Parse(s.Query.Get(o.length))
	if end := s.Issued.Add(length); err == nil && length > 0 && end.Before(s.Expires) {
		return end
	}
	return s.Expires
}

// A year's report takes seconds on a small box.
const runTimeout = 2 * time.Minute

// run hands a request to the control socket's handler.
func (o operation) run(ctx context.Context, handler http.Handler, s statement) (_ outcome, compressed []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	query := url.Values{}
	maps.Copy(query, s.Query)
	maps.Copy(query, o.fixed)
	request, err := control.NewRequest(ctx, s.Route, query)
	if err != nil {
		return failed, nil, err
	}
	r := &recorder{header: http.Header{}}
	r.compressor = gzip.NewWriter(&r.compressed)
	defer func() {
		if cause := recover(); cause != nil { // as the socket's own server does
			err = fmt.Errorf("the handler failed: %v", cause)
		}
	}()
	handler.ServeHTTP(r, request)
	r.compressor.Close()
	streamed, streamErr := control.StreamResult(r.header)
	switch {
	case r.tooLarge():
		return failed, nil, errTooLarge
	case r.refusal != nil:
		return failed, nil, errors.New(strings.TrimSpace(r.refusal.String()))
	case streamed:
		return lines, r.compressed.Bytes(), streamErr
	}
	return value, r.compressed.Bytes(), nil
}

// recorder compresses what a handler writes.
type recorder struct {
	header     http.Header
	refusal    *bytes.Buffer // takes the body, after a status other than 200
	compressor *gzip.Writer
	compressed bytes.Buffer
	size       int
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) Flush() {}

func (r *recorder) WriteHeader(status int) {
	if status != http.StatusOK {
		r.refusal = new(bytes.Buffer)
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.refusal != nil {
		return r.refusal.Write(p)
	}
	r.size += len(p)
	if r.tooLarge() {
		return 0, errTooLarge
	}
	return r.compressor.Write(p)
}

func (r *recorder) tooLarge() bool {
	return r.size > maxAnswer || r.compressed.Len() > maxCompressedAnswer
}
