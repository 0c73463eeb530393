package control

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/duration"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Entry is a verdict or an event.
type Entry = history.Entry

// HandleHistory adds the requests that read a gateway's or a monitor's history to mux.
func HandleHistory(mux *http.ServeMux, h *history.History) {
	handleLines(mux, "GET /events", func(r *http.Request, lines *json.Encoder, flush func() error) error {
		q, err := parseQuery(r)
		if err != nil {
			return err
		}
		return h.Entries(r.Context(), q, r.FormValue("follow") == "true", func(entries []Entry) error {
			for _, entry := range entries {
				if err := lines.Encode(entry); err != nil {
					return err
				}
			}
			return flush()
		})
	})
	handle(mux, "GET /report", func(r *http.Request) (history.Report, error) {
		q, err := parseQuery(r)
		if err != nil {
			return history.Report{}, err
		}
		return h.Report(q)
	})
	handle(mux, "GET /silences", func(*http.Request) ([]report.Silence, error) { return h.Silences().At(""), nil })
}

// Silencer begins and ends silences.
type Silencer interface {
	Begin(history.SilenceRequest) (history.Begun, error)
	End(which string) ([]report.Silence, error)
}

// HandleSilences adds the requests that change silences to mux.
func HandleSilences(mux *http.ServeMux, s Silencer) {
	handle(mux, "POST /silence", func(r *http.Request) (history.Begun, error) {
		length, err := duration.Parse(r.FormValue("for"))
		if err != nil {
			return history.Begun{}, err
		}
		return s.Begin(history.SilenceRequest{Gateways: r.FormValue("site"), Pattern: r.FormValue("pattern"), For: length, Reason: r.FormValue("reason")})
	})
	handle(mux, "POST /silence/end", func(r *http.Request) ([]report.Silence, error) { return s.End(r.FormValue("which")) })
}

func parseQuery(r *http.Request) (history.Query, error) {
	q := history.Query{Gateways: r.FormValue("site"), Devices: r.FormValue("device")}
	err := errors.Join(q.Since.UnmarshalText([]byte(r.FormValue("since"))), q.Until.UnmarshalText([]byte(r.FormValue("until"))))
	return q, err
}

func queryValues(q history.Query) url.Values {
	return url.Values{"since": {q.Since.String()}, "until": {q.Until.String()}, "site": {q.Gateways}, "device": {q.Devices}}
}

// Events passes each Entry that q chooses to line and, with follow, waits for more.
func (c Client) Events(ctx context.Context, q history.Query, follow bool, line func([]byte) error) error {
	values := queryValues(q)
	values.Set("follow", strconv.FormatBool(follow))
	return c.lines(ctx, "GET /events", values, line)
}

// Report returns availability. It reads the whole span, so it has no time limit.
func (c Client) Report(ctx context.Context, q history.Query) (history.Report, error) {
	return await[history.Report](ctx, c, "GET /report", queryValues(q))
}

// Silences returns those in force.
func (c Client) Silences(ctx context.Context) ([]report.Silence, error) {
	return ask[[]report.Silence](ctx, c, "GET /silences", nil)
}

// Silence begins one.
func (c Client) Silence(ctx context.Context, r history.SilenceRequest) (history.Begun, error) {
	return ask[history.Begun](ctx, c, "POST /silence", url.Values{
		"site": {r.Gateways}, "pattern": {r.Pattern}, "for": {duration.Format(r.For)}, "reason": {r.Reason},
	})
}

// EndSilences ends those with an id or a pattern: all of them, if none is given.
func (c Client) EndSilences(ctx context.Context, which string) ([]report.Silence, error) {
	return ask[[]report.Silence](ctx, c, "POST /silence/end", url.Values{"which": {which}})
}
