package manual

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

//go:embed completion.bash
var completion string

// Bash returns a completion script for bash.
func Bash(app *kong.Application) string {
	var tables strings.Builder
	entry := func(table, key string, words []string) {
		quoted := strings.ReplaceAll(strings.Join(words, " "), "'", `'\''`)
		fmt.Fprintf(&tables, "\t%s['%s']='%s'\n", table, key, quoted)
	}
	for _, node := range append([]*kong.Node{app.Node}, commands(app.Node)...) {
		var subcommands, flags []string
		for _, child := range children(node) {
			subcommands = append(subcommands, child.Name)
		}
		for _, group := range node.AllFlags(true) {
			for _, flag := range group {
				flags = append(flags, "--"+flag.Name)
				if flag.IsBool() || flag.IsCounter() {
					continue
				}
				entry("values", path(node)+" --"+flag.Name, flag.EnumSlice())
				if flag.Short != 0 {
					entry("values", path(node)+" -"+string(flag.Short), flag.EnumSlice())
				}
			}
		}
		entry("subcommands", path(node), subcommands)
		entry("flags", path(node), flags)
	}
	return strings.Replace(completion, "\t# TABLES\n", tables.String(), 1)
}
