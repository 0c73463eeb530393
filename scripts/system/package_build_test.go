//go:build system

package system

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// packageRelease is a folder that `make packages` wrote.
type packageRelease struct{ dir, version string }

// Yocto's package has a name that nfpm would rewrite, and a program that runs here.
var packageArchs = []string{"DEB_ARCHS=amd64", "OPENWRT_ARCHS=x86_64", "YOCTO_ARCHS=aarch64:amd64"}

func (r packageRelease) file(suffix string) string {
	if arch, ok := strings.CutSuffix(suffix, ".apk"); ok {
		return filepath.Join(r.dir, arch, "pulsegate-"+r.version+".apk")
	}
	return filepath.Join(r.dir, "pulsegate_"+r.version+"_"+suffix)
}

func buildPackages(t *testing.T, source, version, umask string) packageRelease {
	r := packageRelease{rig.TempDir(t), version}
	rig.Must(t, rig.Cmd{Dir: source, Env: []string{"SOURCE_DATE_EPOCH=1790000000", "MAKEFLAGS="},
		Args: append([]string{"sh", "-c", `umask $0 && exec make packages "$@"`, umask, "DIST=" + r.dir, "VERSION=" + version}, packageArchs...)})
	return r
}

func TestPackage(t *testing.T) {
	// All is built before the parallel tests start, so that the compiler does not disturb them.
	old, next := buildPackages(t, rig.Root(t), "1.0.0", "022"), buildPackages(t, rig.Root(t), "1.0.1", "022")
	first := buildFirstRelease(t)
	t.Run("SameBytesFromAnotherFolderUmaskAndTime", func(t *testing.T) { packageIsReproducible(t, old) })
	t.Run("DebPassesLintian", func(t *testing.T) {
		rig.Run(t, "lintian", "--allow-root", "--fail-on", "error,warning", old.file("amd64.deb"))
	})
	t.Parallel()
	for name, test := range map[string]func(t *testing.T, old, next packageRelease){
		"DebFromFirstRelease":    func(t *testing.T, _, next packageRelease) { packageDebFromFirstRelease(t, first, next) },
		"IpkFromFirstRelease":    func(t *testing.T, _, next packageRelease) { packageIpkFromFirstRelease(t, first, next) },
		"GuidesWork":             packageGuidesWork,
		"FirstGuidesWork":        packageFirstGuidesWork,
		"MonitorUnderSystemd":    packageMonitorUnderSystemd,
		"DebIsWhole":             packageDebIsWhole,
		"UnknownArchIsRefused":   packageUnknownArchIsRefused,
		"DebUnderSystemd":        packageDebUnderSystemd,
		"DebInAnImageBuild":      packageDebInAnImageBuild,
		"DebAsOperatorsChangeIt": packageDebAsOperatorsChangeIt,
		"YoctoUnderSystemd":      packageYoctoUnderSystemd,
		"OpenWrtStructure":       packageOpenWrtStructure,
		"OpenWrtScriptsWithOpkg": func(t *testing.T, old, next packageRelease) { packageOpenWrtScripts(t, "ipk", old, next) },
		"OpenWrtScriptsWithApk":  func(t *testing.T, old, next packageRelease) { packageOpenWrtScripts(t, "apk", old, next) },
		"OpenWrtInAnImageBuild":  packageOpenWrtInAnImageBuild,
	} {
		t.Run(name, func(t *testing.T) { test(t, old, next) })
	}
}

func packageIsReproducible(t *testing.T, r packageRelease) {
	elsewhere := rig.TempDir(t)
	rig.Must(t, rig.Cmd{Dir: rig.Root(t), Args: []string{"cp", "-R", "Makefile", "LICENSE", "go.mod", "go.sum",
		"bridge", "buffer", "cmd", "edge", "netwatch", "packaging", elsewhere}})
	rig.Run(t, "chmod", "-R", "go=", elsewhere)
	again := buildPackages(t, elsewhere, r.version, "077")
	checked := rig.Must(t, rig.Cmd{Dir: again.dir, Args: []string{"sha256sum", "--check", r.dir + "/SHA256SUMS"}})
	if n := strings.Count(checked, ": OK"); n != 4 {
		t.Errorf("%d of 4 packages have a checksum:\n%s", n, checked)
	}
}

func packageUnknownArchIsRefused(t *testing.T, _, _ packageRelease) {
	result := rig.Try(t, rig.Cmd{Dir: rig.Root(t), Args: []string{"make", "packages", "DIST=" + rig.TempDir(t), "OPENWRT_ARCHS=mips_24kc"}})
	if result.Code == 0 {
		t.Error("a MIPS package was built")
	}
	packageHas(t, result.Stderr, "cannot tell the processor of mips_24kc")
}

func packageDebIsWhole(t *testing.T, r, _ packageRelease) {
	root := rig.TempDir(t)
	rig.Run(t, "dpkg-deb", "--extract", r.file("amd64.deb"), root)
	program := root + "/usr/bin/pulsegate"
	packageHas(t, rig.Run(t, program, "--version"), r.version)

	binary, err := elf.Open(program)
	rig.Check(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the program is not static")
	}

	info, err := buildinfo.ReadFile(program)
	rig.Check(t, err)
	licences := rig.Run(t, "zcat", root+"/usr/share/doc/pulsegate/third-party-licences.gz")
	for _, module := range info.Deps {
		packageHas(t, licences, "==== "+module.Path+" "+module.Version)
	}

	manual := rig.Try(t, rig.Cmd{Env: []string{"MANWIDTH=80"}, Args: []string{"man", "--warnings", "-l", root + "/usr/share/man/man1/pulsegate.1.gz"}})
	packageHas(t, manual.Stdout, "pulsegate key add", "--upstream", "SIGHUP")
	if manual.Stderr != "" {
		t.Errorf("man: %s", manual.Stderr)
	}

	for typed, want := range map[string]string{
		"sta":                     "status",
		"key rev":                 "revoke",
		"check --up":              "--upstream",
		"check --config key --up": "--upstream",
		"check --config = x --up": "--upstream",
		"check --config --":       "", // a file name, which is left to bash
		"gener":                   "",
	} {
		got := rig.Run(t, "bash", "-c", `. "$0"; COMP_WORDS=(pulsegate $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _pulsegate; echo -n "${COMPREPLY[*]}"`,
			root+"/usr/share/bash-completion/completions/pulsegate", typed)
		if got != want {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}

	config, err := os.ReadFile(root + "/etc/pulsegate/pulsegate.toml")
	rig.Check(t, err)
	uncommented := regexp.MustCompile(`(?m)^#([a-z\[])`).ReplaceAllString(string(config), "$1")
	state := rig.TempDir(t)
	rig.WriteFile(t, state+"/users", "")
	uncommented = strings.ReplaceAll(uncommented, "/var/lib/pulsegate", state)
	rig.Run(t, program, "check", "--config", rig.WriteFile(t, root+"/uncommented.toml", uncommented))
}

func packageHas(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%.3000s", want, text)
		}
	}
}
