package ledger

import (
	"errors"
	"strings"
	"testing"
)

func TestCheckNamesWhatIsShort(t *testing.T) {
	var l Ledger
	l.SetLimits(Limits{Connections: 2, Disk: 1000})
	l.Add(Connections, 2)
	if err := l.Check(Connections, 1); !errors.Is(err, Connections) || !strings.Contains(err.Error(), "max_connections") {
		t.Errorf("past the limit: %v", err)
	}
	l.Add(Connections, -1)
	if err := l.Check(Connections, 1); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	l.Add(RetainedDisk, 400)
	if got := l.Limit(QueueDisk); got != 600 {
		t.Errorf("queues may take %d of the 600 bytes that are left", got)
	}
}
