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
)

// Anyone who may publish on the broker can write to these topics, so all that
// is kept has a size. Real reports are far below each.
const (
	maxReport   = 32 << 10
	maxName     = 1024
	maxCode     = 64
	maxSentence = 500
	maxEvidence = 8
	maxWarnings = 24
)

// address is what a report's topic says. The broker's access rules guard the
// topic and not the payload, so it is the topic that is believed.
type address struct {
	gateway string
	kind    string // the third level
	device  string
}

func parseAddress(name string) (address, error) {
	levels := strings.SplitN(name, "/", 4)
	if len(levels) < 3 || levels[0] != report.Root {
		return address{}, errors.New("it is not on a report's topic")
	}
	// A clone does not keep the rest of the packet alive.
	at := address{gateway: strings.Clone(levels[1]), kind: levels[2]}
	if len(levels) == 4 {
		at.device = strings.Clone(levels[3])
		if err := checkName(at.device); err != nil {
			return address{}, fmt.Errorf("the device's name: %w", err)
		}
	}
	if err := checkName(at.gateway); err != nil {
		return address{}, fmt.Errorf("the gateway's name: %w", err)
	}
	return at, nil
}

func checkName(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("it is longer than %d bytes", maxName)
	}
	return topic.CheckLevel(name)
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
	v.Gateway, v.Device, v.ID = at.gateway, at.device, clip(v.ID, maxCode)
	v.Decided = cmp.Or(plausible(v.Decided), plausible(v.Since), now)
	v.Since, v.LastSeen = cmp.Or(plausible(v.Since), v.Decided), plausible(v.LastSeen)
	evidence := []string{}
	for _, sentence := range v.Evidence[:min(len(v.Evidence), maxEvidence)] {
		evidence = append(evidence, clip(sentence, maxSentence))
	}
	v.Evidence = evidence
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
	e.Gateway, e.ID, e.Cause = at.gateway, clip(e.ID, maxCode), clip(e.Cause, maxSentence)
	e.From, e.To = plausible(e.From), plausible(e.To)
	e.Time = cmp.Or(plausible(e.Time), e.To, now)
	e.Device, e.Topic, e.Message = clip(e.Device, maxName), clip(e.Topic, maxName), clip(e.Message, 2*maxSentence)
	return e, nil
}

func parseStatus(payload []byte) (report.Status, error) {
	status, err := decode[report.Status](payload)
	if err != nil {
		return status, err
	}
	if !isAway(status.State) && status.State != report.GatewayOnline && status.State != report.GatewayCatchingUp {
		return status, errors.New("it has no known state")
	}
	status.Time, status.Instance = plausible(status.Time), clip(status.Instance, maxCode)
	if h := status.Health; h != nil {
		h.Version, h.ConfigHash = clip(h.Version, maxCode), clip(h.ConfigHash, maxCode)
		h.CertificateExpiry = plausible(h.CertificateExpiry)
		counts := map[report.State]int{}
		for _, state := range report.States {
			if n := h.Devices[state]; n > 0 {
				counts[state] = n
			}
		}
		warnings := []report.Warning{}
		for _, w := range h.Warnings[:min(len(h.Warnings), maxWarnings)] {
			warnings = append(warnings, report.Warning{Code: clip(w.Code, maxCode), Message: clip(w.Message, maxSentence)})
		}
		h.Devices, h.Warnings = counts, warnings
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

func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
