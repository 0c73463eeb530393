package manual

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

// The system tests run the real page through man, and the real completion in bash.

func model() *kong.Application {
	var grammar struct {
		Config string `placeholder:"FILE" help:".toml, as in C:\\x."`
		Key    struct {
			Add struct {
				Name   string `arg:"" help:"The device's name."`
				Format string `short:"f" enum:"hex,raw" default:"hex" help:"How to print it."`
				Secret bool   `hidden:""`
			} `cmd:"" help:"Add a key."`
		} `cmd:"" help:"Keys."`
		Internal struct{} `cmd:"" hidden:""`
	}
	return kong.Must(&grammar, kong.Name("pulsegate")).Model
}

func checkText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if strings.Contains(text, "secret") || strings.Contains(text, "internal") {
		t.Errorf("something hidden shows in:\n%s", text)
	}
}

func TestManFollowsTheGrammarAndEscapesIt(t *testing.T) {
	checkText(t, Man(model(), "1.2.3"),
		`"pulsegate 1.2.3"`,
		"\\fB\\-\\-config=FILE\\fR\n\\&.toml, as in C:\\ex.\n",
		".SS pulsegate key add <name>\nAdd a key.\n",
		`The device\(aqs name.`)
}

func TestBashFollowsTheGrammar(t *testing.T) {
	checkText(t, Bash(model()),
		"subcommands['pulsegate key']='add'",
		"flags['pulsegate key add']='--help --config --format'",
		"values['pulsegate key add -f']='hex raw'",
		"values['pulsegate key --config']=''")
}
