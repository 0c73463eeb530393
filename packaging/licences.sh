#!/bin/sh
# Prints the licences of all that is linked into pulsegate. A module without one is an error.
set -eu
export LC_ALL=C

# show TITLE FOLDER prints the folder's licence files, and fails if it has none.
show() {
	found=false
	for file in "$2"/*; do
		[ -f "$file" ] || continue
		case ${file##*/} in
		*.go) ;;
		LICEN[SC]E* | Licen[sc]e* | *-LICENSE | COPYING* | NOTICE* | PATENTS | edl-v10 | epl-v20)
			printf '==== %s: %s ====\n\n' "$1" "${file##*/}"
			cat "$file" || exit
			echo
			found=true
			;;
		esac
	done
	$found
}

show "Go $(go env GOVERSION)" "$(go env GOROOT)"

libraries=$(go list -deps -f '{{if and .Module (not .Module.Main)}}{{.Module.Path}} {{.Module.Version}} {{.Module.Dir}}{{end}}' ./cmd/pulsegate)
echo "$libraries" | sort -u | while read -r module version folder; do
	show "$module $version" "$folder" || { echo "$0: $module has no licence file" >&2 && exit 1; }
done

# Some packages have a licence of their own, beside their module's.
packages=$(go list -deps -f '{{if and .Module (not .Module.Main) (ne .Dir .Module.Dir)}}{{.ImportPath}} {{.Dir}}{{end}}' ./cmd/pulsegate)
echo "$packages" | sort | while read -r package folder; do
	show "$package" "$folder" || true
done
