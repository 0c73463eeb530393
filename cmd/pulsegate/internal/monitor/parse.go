package monitor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Anyone who may publish on the broker can write to these topics, so all that
// is kept has a size. Real reports are far below each.
const (
	maxReport   = 32 << 10
	maxName     = topic.MaxLevel
	maxCode     = 64
	maxCause    = 200
	maxSentence = 500
	maxEvidence = 8
	maxWarnings = 24
	maxTopics   = 16
)

// address is what a report's topic says. The broker's access rules guard the
// topic and not the payload, so it is the topic that is believed.
type address struct {
	gateway string
	device  string
}

func parseAddress(name string) (address, error) {
	levels := strings.SplitN(name, "/", 4)
	if len(levels) < 3 || levels[0] != report.Root {
		return address{}, errors.New("it is not on a report's topic")
	}
	// A clone does not keep the rest of the packet alive.
	at := address{gateway: strings.Clone(levels[1])}
	if len(levels) == 4 {
		at.device = strings.Clone(levels[3])
		if err := topic.CheckLevel(at.device); err != nil {
			return address{}, fmt.Errorf("the device's name: %w", err)
		}
	}
	if err := topic.CheckLevel(at.gateway); err != nil {
		return address{}, fmt.Errorf("the gateway's name: %w", err)
	}
	return at, nil
}

func decode[T any](payload []byte) (decoded T, err error) {
	err = json.Unmarshal(payload, &decoded)
	return decoded, err
}

func parseVerdict(at address, payload []byte, now report.Time) (verdict, error) {
	v, err := decode[verdict](payload)
	switch {
	case err != nil:
		return v, err
	case !slices.Contains(report.States, v.State):
		return v, errors.New("it has no known state")
	case !isCode(v.Cause):
		return v, errors.New("its cause is not a code")
	case v.Device != "" && v.Device != at.device:
		return v, errors.New("it names another device than its topic does")
	}
	v.Gateway, v.Device, v.ID = at.gateway, at.device, words.Clip(v.ID, maxCode)
	v.Decided = cmp.Or(plausible(v.Decided), plausible(v.Since), now)
	v.Since, v.LastSeen = cmp.Or(plausible(v.Since), v.Decided), plausible(v.LastSeen)
	v.Evidence = clipAll(v.Evidence, maxEvidence, maxSentence)
	v.Via, v.Incident, v.Roster = words.Clip(v.Via, maxName), words.Clip(v.Incident, maxCode), words.Clip(v.Roster, maxCode)
	if v.State == report.Online {
		v.Via, v.Incident = "", ""
	}
	return v, nil
}

func parseEvent(at address, payload []byte, now report.Time) (event, error) {
	e, err := decode[event](payload)
	switch {
	case err != nil:
		return e, err
	case e.Type == "" || !isCode(e.Type):
		return e, errors.New("its type is not a code")
	}
	e.Gateway, e.ID, e.Cause = at.gateway, words.Clip(e.ID, maxCode), words.Clip(e.Cause, maxCause)
	e.From, e.To = plausible(e.From), plausible(e.To)
	e.Time = cmp.Or(plausible(e.Time), e.To, now)
	e.Device, e.Topic, e.Message = words.Clip(e.Device, maxName), words.Clip(e.Topic, maxName), words.Clip(e.Message, 2*maxSentence)
	e.Incident, e.Via, e.Evidence = words.Clip(e.Incident, maxCode), words.Clip(e.Via, maxName), clipAll(e.Evidence, maxEvidence, maxSentence)
	e.Silence, e.Reason = words.Clip(e.Silence, maxCode), words.Clip(e.Reason, history.MaxSilenceText)
	return e, nil
}

func parseStatus(at address, payload []byte) (report.Status, error) {
	status, err := decode[report.Status](payload)
	if err != nil {
		return status, err
	}
	if !isAway(status.State) && status.State != report.GatewayOnline && status.State != report.GatewayCatchingUp {
		return status, errors.New("it has no known state")
	}
	status.Gateway, status.Time, status.Instance = at.gateway, plausible(status.Time), words.Clip(status.Instance, maxCode)
	if h := status.Health; h != nil {
		h.Version, h.ConfigHash = words.Clip(h.Version, maxCode), words.Clip(h.ConfigHash, maxCode)
		h.CertificateExpiry = plausible(h.CertificateExpiry)
		counts := map[report.State]int{}
		for _, state := range report.States {
			if n := h.Devices[state]; n > 0 {
				counts[state] = n
			}
		}
		warnings := []report.Warning{}
		for _, w := range h.Warnings[:min(len(h.Warnings), maxWarnings)] {
			warnings = append(warnings, report.Warning{Code: words.Clip(w.Code, maxCode), Message: words.Clip(w.Message, maxSentence)})
		}
		h.Devices, h.Warnings = counts, warnings
		h.Roster, h.DeviceTopics = words.Clip(h.Roster, maxCode), clipAll(h.DeviceTopics, maxTopics, maxName)
		h.Silences = h.Silences[:min(len(h.Silences), report.MaxSilences)]
		for i, s := range h.Silences {
			h.Silences[i] = report.Silence{
				ID: words.Clip(s.ID, maxCode), Pattern: words.Clip(s.Pattern, history.MaxSilenceText), Reason: words.Clip(s.Reason, history.MaxSilenceText),
				From: plausible(s.From), To: plausible(s.To),
			}
		}
	}
	return status, nil
}

func isCode[S ~string](code S) bool {
	return len(code) <= maxCode && strings.Trim(string(code), "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
}

// plausible drops a time that could not be written back in RFC 3339.
func plausible(t report.Time) report.Time {
	if year := t.UTC().Year(); year < 1900 || year > 9999 {
		return report.Time{}
	}
	return report.Time{Time: t.UTC()}
}

func clipAll(texts []string, most, size int) []string {
	clipped := []string{}
	for _, text := range texts[:min(len(texts), most)] {
		clipped = append(clipped, words.Clip(text, size))
	}
	return clipped
}
