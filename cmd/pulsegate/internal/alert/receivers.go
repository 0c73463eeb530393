package alert

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/hook"
)

// Format is a receiver's protocol.
type Format string

// The formats.
const (
	Alertmanager Format = "alertmanager"
	Slack        Format = "slack"
	Ntfy         Format = "ntfy"
	JSON         Format = "json"
)

// Receiver is somewhere that alerts go.
type Receiver struct {
	format    Format
	url, host string
}

// NewReceiver takes Alertmanager's address with or without the path of its API.
func NewReceiver(format Format, address string) (Receiver, error) {
	url, err := hook.Parse(address)
	if err != nil {
		return Receiver{}, err
	}
	path := strings.TrimRight(url.Path, "/")
	switch {
	case format == Alertmanager:
		url.Path = strings.TrimSuffix(path, alertsPath) + alertsPath
	case format == Ntfy && path == "":
		return Receiver{}, fmt.Errorf("it must end in a topic, as in %s://%s/my-topic", url.Scheme, url.Host)
	}
	return Receiver{format, url.String(), url.Host}, nil
}

// String leaves out the parts of the URL that may be secret.
func (r Receiver) String() string { return fmt.Sprintf("%s at %s", r.format, r.host) }

func (r Receiver) encode(n Notice, now time.Time) (http.Header, []byte) {
	title, text := n.text(now)
	switch r.format {
	case Alertmanager:
		return asJSON(alertmanagerAlerts(n, now))
	case Slack:
		// Slack would take <!channel> in a device's name for a mention.
		escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
		if len(n.Began)+len(n.Ended) > 1 {
			text = title + "\n" + text
		}
		return asJSON(struct {
			Text   string `json:"text"`
			Markup bool   `json:"mrkdwn"`
			Unfurl bool   `json:"unfurl_links"`
		}{Text: escape.Replace(text)})
	case Ntfy:
		priority, tag := "high", "warning"
		if len(n.Began) == 0 {
			priority, tag = "default", "white_check_mark"
		}
		title = strings.ReplaceAll(title, "=?", "= ?") // ntfy would decode it in a name too (RFC 2047)
		return http.Header{"Title": {mime.BEncoding.Encode("UTF-8", title)}, "Priority": {priority}, "Tags": {tag}}, []byte(text)
	default:
		n.Began, n.Ended = append([]Problem{}, n.Began...), append([]Problem{}, n.Ended...) // never null
		return asJSON(struct {
			Title string `json:"title"`
			Text  string `json:"text"`
			Notice
		}{title, text, n})
	}
}

func asJSON[T any](value T) (http.Header, []byte) {
	body, _ := json.Marshal(value) // cannot fail on these types
	return http.Header{"Content-Type": {"application/json"}}, body
}

const (
	alertsPath = "/api/v2/alerts"
	// Alertmanager forgets an alert that is not repeated. The lease outlasts a restart of the monitor.
	repeatEvery = time.Minute
	lease       = 15 * time.Minute
)

type alertmanagerAlert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

// alertmanagerAlerts keeps the cause out of the labels, since a cause may be
// revised, and other labels would make another alert.
func alertmanagerAlerts(n Notice, now time.Time) (alerts []alertmanagerAlert) {
	for i, p := range slices.Concat(n.Open, n.Ended) {
		a := alertmanagerAlert{
			Labels:      map[string]string{"alertname": "Pulsegate" + strings.ToUpper(string(p.Kind[:1])) + string(p.Kind[1:]), "severity": "critical"},
			Annotations: map[string]string{"summary": p.subject(), "description": p.Summary, "cause": p.Cause},
			StartsAt:    p.Since, EndsAt: now.Add(lease),
		}
		if p.Site != "" {
			a.Labels["gateway"] = p.Site
		}
		if p.Key != "" {
			a.Labels[string(p.Kind)] = p.Key
		}
		if p.Kind == Device || p.Kind == Warning {
			a.Labels["severity"] = "warning"
		}
		if p.Members != nil {
			a.Annotations["members"] = strings.Join(p.Members, ", ")
		}
		if i >= len(n.Open) {
			a.EndsAt = p.Ended
		} else if p.Silenced {
			// Left open, it would page again at each repeat_interval.
			a.EndsAt, a.Annotations["summary"] = now, "Silenced: "+p.subject()
		}
		if a.StartsAt.After(a.EndsAt) { // the clock was set back, and Alertmanager would refuse it for ever
			a.StartsAt = a.EndsAt
		}
		alerts = append(alerts, a)
	}
	return alerts
}
