// Package hook posts to webhooks. Their URLs are often secrets, so no error quotes one.
package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const maxRetryAfter = 10 * time.Minute

var client = &http.Client{
	Timeout: 15 * time.Second,
	// A redirect would turn the POST into a GET, whose success would lose the call.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Parse takes an http or https URL.
func Parse(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("it must be a URL that starts with http:// or https://")
	}
	return parsed, nil
}

// Refusal is an answer other than 2xx.
type Refusal struct {
	Status     int
	RetryAfter time.Duration
}

func (r Refusal) Error() string {
	return fmt.Sprintf("it answered %d %s", r.Status, http.StatusText(r.Status))
}

// BlamesCall reports whether the same call would be refused again.
func (r Refusal) BlamesCall() bool {
	return r.Status == http.StatusBadRequest || r.Status == http.StatusRequestEntityTooLarge || r.Status == http.StatusUnprocessableEntity
}

// Post makes one call. A user and password in the URL are sent as basic authentication.
func Post(ctx context.Context, to string, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to, bytes.NewReader(body))
	if err != nil {
		return errors.Unwrap(err)
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 == 2 {
		return nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return Refusal{response.StatusCode, min(time.Duration(seconds)*time.Second, maxRetryAfter)}
}
