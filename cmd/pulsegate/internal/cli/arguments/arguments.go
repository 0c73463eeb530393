// Package arguments parses a command line with kong, without kong's own Parse,
// Validate and Run. Those look methods up by name, which makes the linker keep
// every exported method in the program: 2 MB of a router's flash.
package arguments

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"
)

// Parse fills the parser's grammar. It runs no hooks. For --help and --version
// it prints them, and calls the parser's Exit. With an error, the line is as far as it was read.
func Parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	line, _ := kong.Trace(parser, args) // it leaves its error in the line
	switch {
	case line.Error != nil:
		return line, line.Error
	case Given(line, "help"):
		defer parser.Exit(0)
		return line, line.PrintUsage(false)
	case Given(line, "version"):
		defer parser.Exit(0)
		_, err := fmt.Fprintln(parser.Stdout, parser.Model.Vars()["version"])
		return line, err
	}
	if err := line.Reset(); err != nil {
		return line, err
	}
	if _, err := line.Apply(); err != nil {
		return line, err
	}
	return line, check(line)
}

// Given reports whether a flag is on the command line.
func Given(line *kong.Context, flag string) bool {
	return slices.ContainsFunc(line.Path, func(step *kong.Path) bool { return step.Flag != nil && step.Flag.Name == flag })
}

// check enforces the tags required, enum, xor and and.
func check(line *kong.Context) error {
	command, flags := line.Selected(), line.Flags()
	values := slices.Clone(command.Positional)
	for _, flag := range flags {
		values = append(values, flag.Value)
	}
	var missing []string
	for _, value := range values {
		got := fmt.Sprint(value.Target)
		switch {
		case value.Required && !value.Set:
			missing = append(missing, value.ShortSummary())
		case value.Enum != "" && !slices.Contains(value.EnumSlice(), got):
			return fmt.Errorf("%s must be %s, not %q", value.ShortSummary(), oneOf(value.EnumSlice()), got)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing %s", strings.Join(missing, ", "))
	}
	if len(command.Children) > 0 {
		var names []string
		for _, child := range command.Children {
			names = append(names, child.Name)
		}
		return fmt.Errorf("expected %s", oneOf(names))
	}
	return checkGroups(flags)
}

func checkGroups(flags []*kong.Flag) error {
	share := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(group string) bool { return slices.Contains(b, group) })
	}
	for i, a := range flags {
		for _, b := range flags[i+1:] {
			switch {
			case a.Set && b.Set && share(a.Xor, b.Xor):
				return fmt.Errorf("--%s and --%s can't be used together", a.Name, b.Name)
			case a.Set != b.Set && share(a.And, b.And):
				return fmt.Errorf("--%s and --%s must be used together", a.Name, b.Name)
			}
		}
	}
	return nil
}

func oneOf(words []string) string {
	var quoted []string
	for _, word := range words {
		if word != "" {
			quoted = append(quoted, strconv.Quote(word))
		}
	}
	return english.WordSeries(quoted, "or")
}
