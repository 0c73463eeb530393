package rules

import (
	"errors"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// field is what a placeholder stands for.
type field uint8

const (
	noField field = iota
	deviceField
	parentField
	groupField
	fields
)

var placeholders = map[string]field{"device": deviceField, "parent": parentField, "group": groupField}

// captures holds the text that each placeholder matched.
type captures [fields]string

// template is a topic filter with placeholders.
type template struct {
	// The literal text that every match starts and ends with, to reject most topics at once.
	prefix, suffix string

	levels []level
	rest   bool // it ends in #
}

type level struct {
	before, after string // a literal level is all in before
	field         field
	any           bool // +
	spans         bool // the placeholder takes one or more levels
}

func parseTemplate(text string) (template, error) {
	if err := topic.CheckFilter(text); err != nil {
		return template{}, err
	}
	if err := topic.CheckPlaceholders(text, "{device}", "{parent}", "{group}", "{device...}", "{parent...}", "{group...}"); err != nil {
		return template{}, err
	}
	t := template{prefix: text}
	if i := strings.IndexAny(text, "{+#"); i >= 0 {
		t.prefix = strings.TrimSuffix(text[:i], "/") // a/# matches a
	}
	t.suffix = text[strings.LastIndexAny(text, "}+#")+1:]
	text, t.rest = strings.CutSuffix(text, "#")
	if t.rest {
		if text == "" {
			return t, nil
		}
		text = strings.TrimSuffix(text, "/")
	}
	for part := range strings.SplitSeq(text, "/") {
		l, err := parseLevel(part)
		if err != nil {
			return template{}, err
		}
		if l.field != noField && t.has(l.field) {
			return template{}, errors.New("a placeholder can stand only once")
		}
		if l.spans && (t.rest || slices.ContainsFunc(t.levels, func(l level) bool { return l.spans })) {
			return template{}, errors.New("only one part can stand for several levels")
		}
		t.levels = append(t.levels, l)
	}
	return t, nil
}

func parseLevel(text string) (level, error) {
	if !strings.ContainsAny(text, "{}") {
		return level{before: text, any: text == "+"}, nil
	}
	before, rest, _ := strings.Cut(text, "{")
	name, after, closed := strings.Cut(rest, "}")
	name, spans := strings.CutSuffix(name, "...")
	if !closed || placeholders[name] == noField || strings.ContainsAny(before+after, "{}") {
		return level{}, errors.New("the placeholders are {device}, {parent} and {group}, and a level can hold one")
	}
	return level{before: before, after: after, field: placeholders[name], spans: spans}, nil
}

func (t *template) has(f field) bool {
	return slices.ContainsFunc(t.levels, func(l level) bool { return l.field == f })
}

func (t *template) match(name string, found *captures) bool {
	if !strings.HasSuffix(name, t.suffix) || !strings.HasPrefix(name, t.prefix) || t.prefix == "" && strings.HasPrefix(name, "$") {
		return false
	}
	*found = captures{}
	more := true
	for i := range t.levels {
		if !more {
			return false
		}
		l := &t.levels[i]
		var part string
		if l.spans {
			part, name, more = cutLeaving(name, len(t.levels)-i-1)
		} else {
			part, name, more = strings.Cut(name, "/")
		}
		if !l.match(part, found) {
			return false
		}
	}
	return t.rest || !more
}

// cutLeaving cuts a topic before its last n levels.
func cutLeaving(name string, n int) (head, tail string, more bool) {
	end := len(name)
	for range n {
		end = strings.LastIndexByte(name[:end], '/')
		if end < 0 {
			return "", "", false
		}
	}
	if n == 0 {
		return name, "", false
	}
	return name[:end], name[end+1:], true
}

func (l *level) match(part string, found *captures) bool {
	if l.field == noField {
		return l.any || part == l.before
	}
	part, starts := strings.CutPrefix(part, l.before)
	part, ends := strings.CutSuffix(part, l.after)
	found[l.field] = part
	return starts && ends && part != ""
}
