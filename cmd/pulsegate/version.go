package main

import (
	"regexp"
	"runtime/debug"
	"strings"
)

// release is the version of this source. The Makefile reads it here.
const release = "0.2.0"

// version is set by the Makefile, and otherwise worked out from the build.
var version string

func init() {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = versionOf(info.Main.Version)
	}
}

// Go names a build that has no tag after its commit: v0.0.0-20270102150405-0123456789ab+dirty.
var untagged = regexp.MustCompile(`\d{14}-([0-9a-f]{7})[0-9a-f]{5}(\+dirty)?$`)

// versionOf takes the version that `go install` or `go build` gave the module.
func versionOf(module string) string {
	if commit := untagged.FindStringSubmatch(module); commit != nil {
		return release + "+" + commit[1] + strings.Replace(commit[2], "+", ".", 1)
	}
	if tag, ok := strings.CutPrefix(module, "v"); ok {
		return tag
	}
	return release
}
