package alert

import (
	"fmt"
	"mime"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)

// span is a problem that the monitor lists from one second to another.
type span struct {
	site             string
	from, to, onset  int
	silenced, hidden bool
}

// calls plays the spans for an hour, and returns each call's second and title.
func calls(spans ...span) (made []string) {
	t := tracker{after: 2 * time.Minute, problems: map[ID]*tracked{}}
	for second := range 3600 {
		var problems []Problem
		for _, s := range spans {
			if s.from <= second && second < s.to {
				since := noon.Add(time.Duration(s.from+s.onset) * time.Second)
				problems = append(problems, Problem{ID: ID{Site: s.site, Kind: Gateway}, Cause: "stopped", Since: since, Silenced: s.silenced, Hidden: s.hidden})
			}
		}
		now := noon.Add(time.Duration(second) * time.Second)
		t.observe(problems, now)
		if n, due := t.notice(now); due {
			title, _ := n.text(now)
			made = append(made, fmt.Sprint(second, " ", title))
			t.delivered(n, now)
		}
	}
	return made
}

func TestWhatIsToldAndWhen(t *testing.T) {
	var upgrade, storm, flapping []span
	for i := range 200 {
		upgrade = append(upgrade, span{site: fmt.Sprint(i), from: i, to: i + 18})
		storm = append(storm, span{site: fmt.Sprint(i), from: i / 4, to: 1000 + i/40})
	}
	for from := 0; from < 600; from += 60 {
		flapping = append(flapping, span{site: "a", from: from, to: from + 45})
	}
	for name, test := range map[string]struct {
		spans []span
		want  []string
	}{
		"a fleet restarts":           {upgrade, nil},
		"a backlog's stale verdict":  {[]span{{site: "a", from: 10, to: 13, onset: -3600}}, nil},
		"an outage":                  {[]span{{site: "a", to: 600}}, []string{"130 a: stopped", "640 Ended: a: stopped"}},
		"flapping":                   {flapping, []string{"130 a: stopped", "625 Ended: a: stopped"}},
		"a storm":                    {storm, []string{"130 44 problems at 44 sites", "190 156 problems at 156 sites", "1040 200 problems at 200 sites ended"}},
		"mended within a silence":    {[]span{{site: "a", to: 600, silenced: true}}, nil},
		"still down after a silence": {[]span{{site: "a", to: 600, silenced: true}, {site: "a", from: 600, to: 9999}}, []string{"610 a: stopped"}},
		"hidden before it was told":  {[]span{{site: "a", to: 60}, {site: "a", from: 60, to: 600, hidden: true}}, nil},
		"told, hidden, and seen again": {
			[]span{{site: "a", to: 300}, {site: "a", from: 300, to: 600, hidden: true}, {site: "a", from: 600, to: 900}},
			[]string{"130 a: stopped", "940 Ended: a: stopped"},
		},
		"told, silenced, still down": {
			[]span{{site: "a", to: 300}, {site: "a", from: 300, to: 600, silenced: true}, {site: "a", from: 600, to: 9999}},
			[]string{"130 a: stopped", "610 a: stopped"},
		},
	} {
		if got := calls(test.spans...); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestNamesStayTextAndMessagesStayShort(t *testing.T) {
	var n Notice
	for i := range 5000 {
		p := Problem{ID: ID{fmt.Sprint(i), Device, "<!channel>\r\nü" + strings.Repeat("é", 1000)}, Since: noon, Ended: noon}
		n.Began, n.Ended, n.Open = append(n.Began, p), append(n.Ended, p), append(n.Open, p, p)
	}
	if _, body := (Receiver{format: Slack}).encode(n, noon); strings.Contains(string(body), `\u003c`) || !strings.Contains(string(body), "lt;!channel") {
		t.Errorf("Slack gets %s", body)
	}
	if _, body := (Receiver{format: Ntfy}).encode(n, noon); len(body) > 4096 || strings.Count(string(body), "\n") != 2*(maxLines+1) {
		t.Errorf("ntfy gets %d bytes: %s", len(body), body)
	}
}

func TestNtfyDecodesNothingInAName(t *testing.T) {
	n := Notice{Began: []Problem{{ID: ID{"a", Device, "=?UTF-8?Q?x=0Ay?="}}}}
	header, _ := Receiver{format: Ntfy}.encode(n, noon)
	if title, err := new(mime.WordDecoder).DecodeHeader(header.Get("Title")); err != nil || strings.Contains(title, "\n") {
		t.Errorf("the title is %q: %v", title, err)
	}
}

func TestNoAlertEndsBeforeItStarts(t *testing.T) {
	a := alertmanagerAlerts(Notice{Ended: []Problem{{ID: ID{Kind: Monitor}, Since: noon, Ended: noon.Add(-time.Hour)}}}, noon)[0]
	if a.EndsAt.Before(a.StartsAt) {
		t.Errorf("%+v", a)
	}
}

func TestAProblemThatCameAndWentWhileCallsFailedIsToldAsEnded(t *testing.T) {
	tr := tracker{after: 2 * time.Minute, problems: map[ID]*tracked{}}
	var n Notice
	for second := range 3600 {
		now := noon.Add(time.Duration(second) * time.Second)
		var problems []Problem
		for site, length := range map[string]int{"long": 600, "short": 60} {
			if second < length {
				problems = append(problems, Problem{ID: ID{Site: site, Kind: Gateway}, Cause: "stopped", Since: noon})
			}
		}
		tr.observe(problems, now)
		var due bool
		n, due = tr.notice(now)
		if due {
			tr.missed(n)
		}
	}
	if _, text := n.text(noon); text != "Ended after 10m: long: stopped" || len(tr.lasting()) != 1 {
		t.Errorf("when it is back, the receiver is told %q", text)
	}
}

func TestAClockThatIsSetBackHoldsNoAlertUp(t *testing.T) {
	tr := tracker{after: 2 * time.Minute, problems: map[ID]*tracked{}}
	tr.observe([]Problem{{Since: noon}}, noon)
	setBack := noon.Add(-time.Hour)
	tr.observe([]Problem{{Since: setBack}}, setBack)
	if n, _ := tr.notice(setBack.Add(tr.after)); len(n.Began) != 1 {
		t.Errorf("the notice is %+v", n)
	}
}
