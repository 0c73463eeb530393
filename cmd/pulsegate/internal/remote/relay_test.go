package remote

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestAnswerCannotDriveTheTerminal(t *testing.T) {
	for body, want := range map[string]string{
		`["a\u001B[2J"]`: "a\ufffd[2J",
		`["\u009b"]`:     "\ufffd",
		"[\"\u009b\"]":   "\ufffd",
		`["5 °C\u003c"]`: "5 °C<",
	} {
		got, err := Answer{Body: []byte(body)}.Client().Logs(t.Context(), 1)
		if err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v", body, got, err)
		}
	}
}

func BenchmarkAnswerOf10000Devices(b *testing.B) {
	verdicts := make([]control.Verdict, 10_000)
	for i := range verdicts {
		verdicts[i].Device, verdicts[i].Evidence = fmt.Sprint("device-", i), []string{"A heartbeat came on its connection."}
	}
	body, err := json.Marshal(verdicts)
	rig.Check(b, err)
	for b.Loop() {
		_, err := Answer{Body: body}.Client().Verdicts(b.Context())
		rig.Check(b, err)
	}
}
