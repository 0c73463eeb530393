package web

import (
	"bufio"
	"io"
	"strconv"
	"strings"
)

// exposition gathers samples, and writes them in Prometheus's text format 0.0.4,
// in which those of one metric must stand together.
type exposition struct {
	order   []metric
	samples map[string][]byte
}

const expositionType = "text/plain; version=0.0.4; charset=utf-8"

// metric is a counter if its name ends in _total, and otherwise a gauge.
type metric struct {
	name, help string
}

var (
	escapeHelp  = strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	escapeLabel = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)
)

// add takes labels as pairs of a name and a value.
func (e *exposition) add(m metric, value float64, labels ...string) {
	line, known := e.samples[m.name]
	if !known {
		e.order = append(e.order, m)
	}
	line = append(line, m.name...)
	separator := byte('{')
	for i := 0; i < len(labels); i, separator = i+2, ',' {
		line = append(append(append(line, separator), labels[i]...), `="`...)
		line = append(append(line, escapeLabel.Replace(strings.ToValidUTF8(labels[i+1], "\uFFFD"))...), '"')
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	e.samples[m.name] = append(strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64), '\n')
}

func (e *exposition) writeTo(w io.Writer) error {
	out := bufio.NewWriter(w)
	for _, m := range e.order {
		kind := "gauge"
		if strings.HasSuffix(m.name, "_total") {
			kind = "counter"
		}
		_, _ = out.WriteString("# HELP " + m.name + " " + escapeHelp.Replace(m.help) + "\n# TYPE " + m.name + " " + kind + "\n")
		_, _ = out.Write(e.samples[m.name]) // Flush reports a failure
	}
	return out.Flush()
}
