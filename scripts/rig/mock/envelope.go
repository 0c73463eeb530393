package mock

import (
	"encoding/json"
	"testing"
	"time"
)

// Envelope is what a consumer reads from a message in that format, going by docs/formats.md.
type Envelope struct {
	ID, Gateway, Payload string
	Time                 time.Time
	Binary               []byte `json:"payload_base64"`
	Uncertain            bool   `json:"time_uncertain"`
}

// ReadEnvelope fails the test if payload is none.
func ReadEnvelope(t testing.TB, payload []byte) (e Envelope) {
	t.Helper()
	if err := json.Unmarshal(payload, &e); err != nil || e.ID == "" {
		t.Fatalf("not an envelope: %.150q, %v", payload, err)
	}
	return e
}
