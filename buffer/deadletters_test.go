package buffer

import (
	"errors"
	"reflect"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestDeadLettersAreKeptListedRetriedAndDropped(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.send(3, 0)
	records := take(t, b.NewReader(Normal), all)
	for _, r := range append(records, records[0]) { // a crash before Ack brings one again
		must(t, b.DeadLetter(r, "refused"))
	}
	b.Ack(Normal, records[2].Position)
	b.restart()
	i := 0
	for d, err := range b.DeadLetters() {
		must(t, err)
		if records[i].Position = 0; !reflect.DeepEqual(d.Record, records[i]) || d.Reason != "refused" {
			t.Errorf("got %+v; want %+v", d, records[i])
		}
		i++
	}
	if events := b.events(report.DeadLetter); i != 3 || b.Stats().DeadLetters != 3 || events[0].Topic != records[0].Topic {
		t.Fatalf("%d letters; events %+v", i, events)
	}

	if _, err := b.DropDeadLetters(records[1].ID, ID{1, 1}); err == nil {
		t.Error("an unknown id was accepted")
	}
	dropped, dropErr := b.DropDeadLetters(records[0].ID)
	retried, retryErr := b.RetryDeadLetters()
	must(t, errors.Join(dropErr, retryErr))
	b.crashAndRun()
	again := b.drain(Normal)
	if wantRun(t, again, 1, 3); dropped != 1 || retried != 2 || b.Stats().DeadLetters != 0 || again[0].Received != records[1].Received {
		t.Errorf("dropped %d, retried %d: %+v", dropped, retried, again)
	}
}

func TestDeadLettersHaveALimit(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: MinSize})
	b.send(100, 1)
	var err error
	for _, r := range b.drain(Normal) {
		if err = b.DeadLetter(r, "refused"); err != nil {
			break
		}
	}
	if !errors.Is(err, ErrFull) || !b.warns("dead_letters_full") {
		t.Fatalf("%v, with %v", err, b.Warnings())
	}
	if _, err := b.DropDeadLetters(); err != nil || b.warns("dead_letters_full") {
		t.Errorf("%v, with %v", err, b.Warnings())
	}
}

func TestDeadEventBreedsNoOther(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.send(1, 1)
	must(t, b.DeadLetter(b.drain(Normal)[0], "refused"))
	must(t, b.DeadLetter(b.drain(Priority)[0], "refused"))
	if more := b.drain(Priority); len(more) > 0 {
		t.Errorf("%s", more[0].Payload)
	}
}

func TestRetriedVerdictCannotReplaceANewerOne(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.Report(report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "a", State: report.Failed}})
	verdict := b.drain(Priority)[0]
	must(t, b.DeadLetter(verdict, "refused"))
	b.drain(Priority)
	if n, err := b.RetryDeadLetters(verdict.ID, verdict.ID); n != 1 || err != nil {
		t.Fatalf("RetryDeadLetters = %d, %v", n, err)
	}
	if again := b.drain(Priority)[0]; !verdict.Retain || again.Retain || again.Topic != verdict.Topic {
		t.Errorf("%+v came back as %+v", verdict, again)
	}
}
