package main

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/arguments"
)

func commands() []*kong.Node { return newParser(new(commandLine), nil).Model.Leaves(false) }

func TestEveryCommandCanBeRun(t *testing.T) {
	for _, command := range commands() {
		if (invocation{}).bind(command) == nil {
			t.Errorf("%s has no Run of a known form", command.FullPath())
		}
	}
}

func TestCommandLinesMeanWhatKongTakesThemFor(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the grammar hundreds of times, which takes minutes under emulation")
	}
	type parsed struct {
		line    commandLine
		printed string
		ok      bool
	}
	parse := func(args []string, with func(*kong.Kong, []string) (*kong.Context, error)) (p parsed) {
		var out bytes.Buffer
		parser := newParser(&p.line, args)
		parser.Stdout, parser.Exit = &out, func(int) {}
		_, err := with(parser, args)
		if out.Len() > 0 || err != nil {
			return parsed{printed: out.String()}
		}
		p.ok = true
		return p
	}
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for _, command := range commands() {
		for range 2 {
			var args []string
			var flags []*kong.Flag
			for node := command; node != nil; node = node.Parent {
				flags = append(flags, node.Flags...)
				if node.Parent != nil && (node != command || random.IntN(8) > 0) {
					args = append([]string{node.Name}, args...)
				}
			}
			for _, flag := range flags {
				chosen := random.IntN(len(flags)+6) < 2
				switch {
				case flag.Required == chosen:
				case flag.IsBool():
					args = append(args, "--"+flag.Name)
				default:
					args = append(args, "--"+flag.Name+"="+[]string{"1", "1", "7", "1s"}[random.IntN(4)])
				}
			}
			args = append(args, strings.Fields([]string{"", "man", "a b"}[random.IntN(3)])...)
			got, want := parse(args, arguments.Parse), parse(args, (*kong.Kong).Parse)
			// Exit returns here, so kong goes on from the help to the version.
			if !reflect.DeepEqual(got, want) && (got.printed == "" || !strings.Contains(want.printed, got.printed)) {
				t.Errorf("%q: accepted is %v, and for kong %v", args, got.ok, want.ok)
			}
			if want.ok {
				accepted++
			}
		}
	}
	if accepted < 15 {
		t.Errorf("only %d lines were valid", accepted)
	}
}

func TestUsageErrorsSayWhereToLook(t *testing.T) {
	for typed, want := range map[string]string{
		"remote -g a key add pump --out f": "`key add` works only on the box",
		"remote user -g a list":            "`user list` works only on the box",
		"remote buffer export -g a":        "`buffer export` works only on the box",
		"remote -g a reload":               "`reload` works only on the box",
		"remote -g a key revok pump":       "did you mean \"revoke\"?; see `pulsegate remote key --help`",
		"remote -g a status --wide":        "see `pulsegate remote status --help`",
		"remote -g a reboot":               "see `pulsegate remote --help`",
		"remote --nonsense":                "see `pulsegate remote --help`",
		"key revoke":                       "see `pulsegate key revoke --help`",
		"nonsense":                         "see `pulsegate --help`",
	} {
		args := strings.Fields(typed)
		if got := usageError(arguments.Parse(newParser(new(commandLine), args), args)); !strings.Contains(got.Error(), want) {
			t.Errorf("%s: got %v, want %s", typed, got, want)
		}
	}
}
