// Package manual derives the man page and shell completion from the grammar of
// the command line, so that neither can go stale.
package manual

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

//go:embed closing.roff
var closingSections string

// Man returns the page for section 1, in roff.
func Man(app *kong.Application, version string) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"%s %s\" \"User Commands\"\n.ad l\n", strings.ToUpper(app.Name), app.Name, version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- MQTT edge gateway\n", app.Name)
	fmt.Fprintf(&page, ".SH SYNOPSIS\n.B %s\n[\\fIcommand\\fR] [\\fIflags\\fR]\n", app.Name)
	fmt.Fprintf(&page, ".SH DESCRIPTION\n%s\n.SH OPTIONS\n", escape(app.Help))
	writeValues(&page, app.Node)
	page.WriteString(".SH COMMANDS\n")
	for _, command := range commands(app.Node) {
		usage := path(command)
		for _, argument := range command.Positional {
			usage += " " + argument.Summary()
		}
		fmt.Fprintf(&page, ".SS %s\n%s\n", escape(usage), escape(strings.TrimSpace(command.Help+"\n\n"+command.Detail)))
		writeValues(&page, command)
	}
	return page.String() + closingSections
}

func writeValues(page *strings.Builder, node *kong.Node) {
	item := func(term string, value *kong.Value) {
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR\n%s\n", escape(term), escape(kong.DefaultHelpValueFormatter(value)))
	}
	for _, argument := range node.Positional {
		item(argument.Summary(), argument)
	}
	for _, flag := range node.Flags {
		if !flag.Hidden {
			item(flag.String(), flag.Value)
		}
	}
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`, "'", `\(aq`, "`", `\(ga`)

// escape keeps text from being read as requests, and flags fit to be copied.
func escape(text string) string {
	lines := strings.Split(roffEscapes.Replace(text), "\n")
	for i, line := range lines {
		if line == "" {
			lines[i] = ".sp"
		} else if line[0] == '.' {
			lines[i] = `\&` + line
		}
	}
	return strings.Join(lines, "\n")
}

func children(node *kong.Node) []*kong.Node {
	return slices.DeleteFunc(slices.Clone(node.Children), func(child *kong.Node) bool { return child.Hidden })
}

// commands lists all below node, each before its own subcommands.
func commands(node *kong.Node) []*kong.Node {
	var all []*kong.Node
	for _, child := range children(node) {
		all = append(append(all, child), commands(child)...)
	}
	return all
}

// path is what a user types to reach node.
func path(node *kong.Node) string {
	if node.Parent == nil {
		return node.Name
	}
	return path(node.Parent) + " " + node.Name
}
