package evidence

import (
	"strings"
	"testing"
	"time"
)

func TestEveryPhraseIsASentence(t *testing.T) {
	for p := range Phrases {
		text := p.About("it").With(1, 2).String()
		if isLabel := p == ViaLabel || p == IncidentLabel; strings.HasSuffix(text, ".") == isLabel || strings.Contains(text, "%") {
			t.Errorf("phrase %d is %q", p, text)
		}
	}
}

func TestFiguresAreInWordsAndTextStaysText(t *testing.T) {
	for want, fact := range map[string]Fact{
		"No heartbeat for 2.5 min; its period is 30 s.": Overdue.Lasting(150*time.Second, 30*time.Second),
		"Nothing heard from it for 3 days.":             Quiet.Lasting(72 * time.Hour),
		"a%2Fb%d answers.":                              ElementAlive.About("a%2Fb%d"),
	} {
		if got := fact.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
