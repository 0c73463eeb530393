package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

// errUnanswered has its own exit code, since the request may yet be carried out.
var errUnanswered = errors.New("not answered")

const exitUnanswered = 3

// answerPrinter prints what each gateway says, and works out how the command ends.
type answerPrinter struct {
	run       func(control.Client) error
	json, csv bool
	changes   bool // so an answer counts only under the pinned key
	// mayBeAbsent allows a name to remove that no gateway has.
	mayBeAbsent bool

	answered, failed         int
	hasSection, hasCSVHeader bool
	// found says of each name that was to be removed whether any gateway had it.
	found map[string]bool
}

// prose is where words for a person go, beside the answers.
func (p *answerPrinter) prose() *os.File {
	if p.csv {
		return os.Stderr
	}
	return os.Stdout
}

func (p *answerPrinter) say(format string, args ...any) {
	view.To(p.prose(), p.prose()).Say(format, args...)
}

// answerLine is what --json prints for each gateway.
type answerLine struct {
	Gateway string `json:"gateway"`
	// Result is done, failed, unconfirmed, or else a remote.Outlook.
	Result      string          `json:"result"`
	Key         remote.Trust    `json:"key,omitempty"`
	Fingerprint string          `json:"fingerprint,omitempty"`
	Error       string          `json:"error,omitempty"`
	Answer      json.RawMessage `json:"answer,omitempty"`
}

func (p *answerPrinter) print(a remote.Answer) {
	line := answerLine{Gateway: a.Gateway, Result: "done", Key: a.Trust, Fingerprint: a.Fingerprint}
	if !p.json {
		p.heading(a)
	}
	if a.Err == nil {
		line.Answer, a.Err = p.render(a)
	}
	switch {
	case a.Err != nil:
		line.Result, line.Error, line.Answer = "failed", a.Err.Error(), nil
	case p.changes && a.Trust == remote.Changed:
		line.Result = "unconfirmed"
	default:
		p.tally(a.Body)
	}
	p.answered++
	if line.Result != "done" {
		p.failed++
	}
	if p.json {
		printLine(line)
	} else if a.Err != nil {
		fmt.Fprintln(p.prose(), "Failed:", words.SafeLines(a.Err.Error()))
	}
}

// render runs the command on an answer. It prints text and CSV, and returns JSON.
func (p *answerPrinter) render(a remote.Answer) (json.RawMessage, error) {
	var out bytes.Buffer
	if p.json || p.csv {
		stdout = &out
		defer func() { stdout = os.Stdout }()
	}
	err := p.run(a.Client())
	if errors.Is(err, errNoSuchDevice) { // which is judged over all gateways
		if !p.json {
			p.say("Note: %v.", err)
		}
		err = nil
	}
	switch text := strings.TrimSpace(out.String()); {
	case err != nil:
		return nil, err
	case p.csv:
		if p.hasCSVHeader {
			_, _ = out.ReadString('\n')
		}
		p.hasCSVHeader = true
		fmt.Print(&out)
	case p.json && a.Lines:
		return validJSON("[" + strings.ReplaceAll(text, "\n", ",") + "]")
	case p.json:
		return validJSON(text)
	}
	return nil, nil
}

func validJSON(text string) (json.RawMessage, error) {
	if !json.Valid([]byte(text)) {
		return nil, errors.New("the answer is not JSON")
	}
	return json.RawMessage(text), nil
}

func (p *answerPrinter) heading(a remote.Answer) {
	p.beginSection("== " + a.Gateway)
	switch a.Trust {
	case remote.New:
		fmt.Fprintf(p.prose(), "First contact; key pinned: %s\n", a.Fingerprint)
	case remote.Changed:
		p.say("UNVERIFIED: this answer is signed with %s, which is not the pinned key. "+
			"If the box was replaced or emptied, add --trust-new-key. If not, the broker may have forged it.", a.Fingerprint)
	}
}

func (p *answerPrinter) tally(body []byte) {
	var r control.Removed
	if !p.changes || json.Unmarshal(body, &r) != nil {
		return
	}
	for _, name := range r.Absent {
		if !p.found[name] {
			p.found[name] = false
		}
	}
	for _, name := range r.Removed {
		p.found[name] = true
	}
}

func printLine(line answerLine) {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(line) // the answer has been checked
}

// finish names the gateways that have not answered, and returns the command's error.
func (p *answerPrinter) finish(silent []remote.Silent, err error, patterns []string) error {
	if errors.Is(err, context.Canceled) && len(silent) > 0 {
		err = nil // the operator has stopped waiting
	}
	p.printSilent(silent)
	total := words.Plural(p.answered+len(silent), "gateway")
	nowhere := slices.DeleteFunc(slices.Sorted(maps.Keys(p.found)), func(name string) bool { return p.found[name] })
	var willNotRun int
	for _, s := range silent {
		if s.Outlook == remote.Off || p.changes && s.Outlook != remote.Waiting {
			willNotRun++
		}
	}
	switch {
	case err != nil:
		return err
	case p.answered+len(silent) == 0:
		return fmt.Errorf("no gateway on this broker matches %s; if the broker keeps no retained messages, give each id in full once", strings.Join(patterns, " or "))
	case p.failed > 0:
		return fmt.Errorf("%s of %s failed, or could not be verified", words.Count(p.failed), total)
	case willNotRun > 0:
		return fmt.Errorf("the command was not carried out on %s of %s", words.Count(willNotRun), total)
	case len(silent) > 0:
		return fmt.Errorf("%w by %s of %s", errUnanswered, words.Count(len(silent)), total)
	case len(nowhere) > 0 && !p.mayBeAbsent:
		return fmt.Errorf("no gateway has %s", words.List(nowhere, 0))
	case p.answered > 1 && !p.json:
		fmt.Fprintf(os.Stderr, "\nAll %s answered.\n", total)
	}
	return nil
}

// outlooks words each kind of silence, in the order of printing.
var outlooks = []struct {
	remote.Outlook
	heading, advice string
}{
	{remote.Waiting, "No answer yet from:", "The request waits at the broker for as long as that keeps the gateway's session. " +
		"Later, the command `requests` shows whether a change has run. If one that is online stays silent, the broker may block its remote topics."},
	{remote.Offline, "No answer, since they are offline, from:", "Earlier commands that only read still wait there, so this one does not. A change would."},
	{remote.Off, "Remote management is off, so the request will not run, at:", "To turn it on, set remote.authorized_keys on the box."},
	{remote.Unknown, "No answer, and the request will not run later, at:", "Check the id, and that remote.authorized_keys is set there. " +
		"A gateway has to have been connected once since it was set."},
}

func (p *answerPrinter) printSilent(silent []remote.Silent) {
	if p.json {
		for _, s := range silent {
			printLine(answerLine{Gateway: s.Gateway, Result: string(s.Outlook)})
		}
		return
	}
	for _, outlook := range outlooks {
		some := slices.DeleteFunc(slices.Clone(silent), func(s remote.Silent) bool { return s.Outlook != outlook.Outlook })
		if len(some) == 0 {
			continue
		}
		p.beginSection(outlook.heading)
		for _, s := range some {
			view.To(p.prose(), p.prose()).Item(strings.TrimSpace(s.Gateway + "  " + words.Code(s.State)))
		}
		p.say("%s", outlook.advice)
	}
}

func (p *answerPrinter) beginSection(heading string) {
	if p.hasSection {
		fmt.Fprintln(p.prose())
	}
	p.hasSection = true
	fmt.Fprintln(p.prose(), words.Safe(heading))
}
