package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// ErrNotRunning means that no gateway listens on the socket.
var ErrNotRunning = errors.New("the gateway is not running")

var errStopped = errors.New("the gateway stopped before it had finished answering")

const (
	// A frozen gateway accepts connections and never answers.
	answerTimeout  = 15 * time.Second
	redialInterval = 20 * time.Millisecond
)

// Client talks to the gateway whose state_dir it names.
type Client struct {
	Dir string
	// Transport, if it is set, carries the requests in place of the socket.
	Transport http.RoundTripper
}

// Status returns the gateway at a glance.
func (c Client) Status(ctx context.Context) (Status, error) {
	return ask[Status](ctx, c, "GET /status", nil)
}

// Verdicts returns every device's verdict, by name.
func (c Client) Verdicts(ctx context.Context) ([]Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	response, err := c.send(ctx, "GET /devices", nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	verdicts, err := readArray[Verdict](response.Body)
	return verdicts, c.explain(err)
}

// Device returns one device with its history.
func (c Client) Device(ctx context.Context, name string) (Device, error) {
	return ask[Device](ctx, c, "GET /device", url.Values{"name": {name}})
}

// Forget takes devices off the roster.
func (c Client) Forget(ctx context.Context, names []string) (Removed, error) {
	return ask[Removed](ctx, c, "POST /forget", url.Values{"name": names})
}

// Reload has the gateway read its config again.
func (c Client) Reload(ctx context.Context) (Reloaded, error) {
	return ask[Reloaded](ctx, c, "POST /reload", nil)
}

// Backlog sums up the buffer. It reads all of it, so it has no time limit.
func (c Client) Backlog(ctx context.Context) (Backlog, error) {
	return await[Backlog](ctx, c, "GET /buffer", nil)
}

// BacklogCount returns the number of messages that wait.
func (c Client) BacklogCount(ctx context.Context) (Counted, error) {
	return ask[Counted](ctx, c, "GET /buffer/count", nil)
}

// Export passes each waiting Message to line.
func (c Client) Export(ctx context.Context, line func([]byte) error) error {
	return c.lines(ctx, "GET /buffer/export", nil, line)
}

// DeadLetters passes each dead letter, as a Message, to line.
func (c Client) DeadLetters(ctx context.Context, line func([]byte) error) error {
	return c.lines(ctx, "GET /buffer/dead", nil, line)
}

// Retry has dead letters tried again now: all of them, if no id is given.
func (c Client) Retry(ctx context.Context, ids []string) (Counted, error) {
	return await[Counted](ctx, c, "POST /buffer/retry", url.Values{"id": ids})
}

// Drop deletes dead letters: all of them, if no id is given.
func (c Client) Drop(ctx context.Context, ids []string) (Counted, error) {
	return await[Counted](ctx, c, "POST /buffer/drop", url.Values{"id": ids})
}

// Import adds the backlog of a database that was set aside.
func (c Client) Import(ctx context.Context, path string) (Counted, error) {
	return await[Counted](ctx, c, "POST /buffer/import", url.Values{"path": {path}})
}

func ask[T any](ctx context.Context, c Client, route string, query url.Values) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return await[T](ctx, c, route, query)
}

func await[T any](ctx context.Context, c Client, route string, query url.Values) (answer T, err error) {
	response, err := c.send(ctx, route, query)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	return answer, c.explain(json.NewDecoder(response.Body).Decode(&answer))
}

// readArray decodes each element as it comes, while the gateway encodes the next.
func readArray[T any](r io.Reader) ([]T, error) {
	decoder, elements := json.NewDecoder(bufio.NewReaderSize(r, 64<<10)), []T{}
	_, err := decoder.Token() // [
	for err == nil && decoder.More() {
		var element T
		err = decoder.Decode(&element)
		elements = append(elements, element)
	}
	if err == nil {
		_, err = decoder.Token() // ]
	}
	return elements, err
}

func (c Client) lines(ctx context.Context, route string, query url.Values, line func([]byte) error) error {
	response, err := c.send(ctx, route, query)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for body := bufio.NewReaderSize(response.Body, 64<<10); ; {
		text, err := body.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return c.explain(err)
		}
		if err := line(text); err != nil {
			return err
		}
	}
	_, err = StreamResult(response.Trailer)
	return err
}

// NewRequest returns the request for a route such as "GET /status".
func NewRequest(ctx context.Context, route string, query url.Values) (*http.Request, error) {
	method, path, _ := strings.Cut(route, " ")
	return http.NewRequestWithContext(ctx, method, "http://pulsegate"+path+"?"+query.Encode(), http.NoBody)
}

func (c Client) send(ctx context.Context, route string, query url.Values) (*http.Response, error) {
	request, err := NewRequest(ctx, route, query)
	if err != nil {
		return nil, err
	}
	transport := c.Transport
	if transport == nil {
		transport = &http.Transport{
			DisableKeepAlives: true,
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, c.explain(err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		refusal, _ := io.ReadAll(response.Body)
		return nil, errors.New(strings.TrimSpace(string(refusal)))
	}
	return response, nil
}

// dial waits for a gateway that runs without a socket to remake it, or to exit.
func (c Client) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for {
		conn, err := dial(ctx, c.Dir)
		if !nobodyListens(err) || !c.Running() {
			return conn, err
		}
		if !wake.After(ctx, redialInterval) {
			return nil, ctx.Err()
		}
	}
}

func (c Client) explain(err error) error {
	switch {
	case nobodyListens(err):
		return fmt.Errorf("%w in %s; start it with `systemctl start pulsegate` or `pulsegate run`", ErrNotRunning, c.Dir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("this user may not reach the gateway in %s; run the command with sudo", c.Dir)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the gateway did not answer in %v; look at its log, and restart it if it is stuck", answerTimeout)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return errStopped
	}
	return err
}
