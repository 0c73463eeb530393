package view

import (
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// A cell wider than this has a line to itself, and its row goes on below.
const widestCell = 64

// table lines up cells that may be coloured, or hold wide characters.
type table struct{ rows [][]cell }

type cell struct {
	text  string
	state report.State // colours it, if set
}

func (t *table) add(texts ...string) []cell {
	row := make([]cell, len(texts))
	for i, text := range texts {
		row[i].text = text
	}
	t.rows = append(t.rows, row)
	return row
}

// Table writes rows, the first of which has the headings. Only a last cell may be coloured.
func (v View) Table(rows [][]string) {
	t := new(table)
	for _, row := range rows {
		t.add(row...)
	}
	v.table(t)
}

func (v View) table(t *table) {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, c := range row {
			if n := words.Columns(c.text); n <= widestCell {
				widths[i] = max(widths[i], n)
			}
		}
	}
	for _, row := range t.rows {
		var line strings.Builder
		column := 0
		for i, c := range row {
			column += widths[i] + 2
			if c.state == "" {
				line.WriteString(c.text)
			} else {
				line.WriteString(v.paint.State(c.state, c.text))
			}
			switch gap := widths[i] + 2 - words.Columns(c.text); {
			case i == len(row)-1:
			case gap < 2:
				line.WriteString("\n" + strings.Repeat(" ", column))
			default:
				line.WriteString(strings.Repeat(" ", gap))
			}
		}
		fmt.Fprintln(v.out, strings.TrimRight(line.String(), " "))
	}
}
