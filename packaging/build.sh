#!/bin/sh
# Builds packages, for `make packages`. One commit and one Go version give the
# same bytes, whatever the folder, umask, user or time.
#
# usage: packaging/build.sh DIST SYSTEM/ARCH[:PROCESSOR]...
set -eu
export LC_ALL=C TZ=UTC0 VERSION MAINTAINER
umask 022
unset GOOS GOARCH GOARM GOARM64 GOAMD64

fail() {
	echo "$0: $*" >&2
	exit 1
}

# go_target ARCH[:PROCESSOR] prints Go's settings for it.
go_target() {
	case ${1#*:} in
	arm64 | aarch64* | armv8a*) echo GOARCH=arm64 ;;
	amd64 | x86_64 | *-64) echo GOARCH=amd64 ;;
	riscv64*) echo GOARCH=riscv64 ;;
	armv7 | armhf | arm_cortex-a*_neon* | arm_cortex-a*_vfpv[34]* | armv7*hf* | cortexa*hf*) echo GOARCH=arm GOARM=7 ;;
	armv7-softfloat | arm_cortex-a*) echo GOARCH=arm GOARM=7,softfloat ;; # no floating-point unit
	armv6 | arm_arm1176*_vfp) echo GOARCH=arm GOARM=6 ;;
	*) fail "cannot tell the processor of $1: write ${1%:*}:arm64, or :armv7, :armv7-softfloat, :armv6, :amd64 or :riscv64 (there is no MIPS build)" ;;
	esac
}

# binary GO_TARGET prints the path of the program, which it builds once.
binary() {
	path="$work/pulsegate $1"
	# shellcheck disable=SC2086 # a list of assignments
	[ -e "$path" ] || env $1 go build -ldflags "$LDFLAGS" -o "$path" ./cmd/pulsegate || exit
	echo "$path"
}

# stage copies and generates all that the recipes name, but for the program.
stage() {
	cp -R packaging "$work/stage"
	native=$(binary "GOARCH=$(go env GOHOSTARCH)")
	"$native" generate man >"$work/stage/pulsegate.1"
	"$native" generate bash >"$work/stage/pulsegate.bash"
	packaging/licences.sh >"$work/stage/third-party-licences"
	{
		cat LICENSE
		printf '\nThe licences of the libraries built in are in third-party-licences.gz.\n'
	} >"$work/stage/copyright"
	printf 'pulsegate (%s) stable; urgency=medium\n\n  * See CHANGELOG.md in the source.\n\n -- %s  %s\n' \
		"$(echo "$VERSION" | sed 's/-/~/')" "$MAINTAINER" "$(date -R -d "@$SOURCE_DATE_EPOCH")" >"$work/stage/changelog"
	(cd "$work/stage" && gzip -9n pulsegate.1 third-party-licences changelog)
	sed -f packaging/openwrt/config.sed packaging/pulsegate.toml >"$work/stage/openwrt/pulsegate.toml"

	# Some modes and times are taken from the files.
	chmod -R u=rwX,go=rX "$work/stage"
	find "$work/stage" -type f -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
}

# size_in_bytes IPK rewrites Installed-Size. nfpm gives it in KiB, as dpkg wants,
# but opkg reads bytes, and so would fill a flash that is too small.
size_in_bytes() (
	mkdir "$work/ipk" "$work/ipk/control"
	cd "$work/ipk"
	pack() { tar --format=gnu --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$@" | gzip -9n; }
	tar -xzf "$1"
	tar -xzpf control.tar.gz -C control
	sed -i "s/^Installed-Size:.*/Installed-Size: $(gzip -dc data.tar.gz | wc -c)/" control/control
	(cd control && pack ./*) >control.tar.gz
	pack ./debian-binary ./control.tar.gz ./data.tar.gz >"$1"
	rm -r "$work/ipk"
)

# file_for_index APK ARCH moves it to where an apk repository keeps it.
file_for_index() {
	version=${1##*/pulsegate_}
	mkdir -p "$work/out/$2"
	mv "$1" "$work/out/$2/pulsegate-${version%"_$2.apk"}.apk"
}

dist=$1
shift
[ $# -gt 0 ] || fail "no architecture is named"
for target; do
	go_target "${target#*/}" >/dev/null
done

: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || echo 946684800)}"
export SOURCE_DATE_EPOCH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
mkdir "$work/new" "$work/out"

nfpm=$(go -C packaging/nfpm tool -n nfpm)
stage
for target; do
	system=${target%%/*} arch=${target#*/}
	program=$(binary "$(go_target "$arch")")
	ln -f "$program" "$work/stage/pulsegate"
	sed "s/@SHA256@/$(sha256sum <"$program")/" packaging/openwrt/postinst >"$work/stage/openwrt/postinst"
	touch -d "@$SOURCE_DATE_EPOCH" "$work/stage/openwrt/postinst"
	case $system in
	debian) formats=deb ;;
	openwrt) formats="ipk apk" ;;
	yocto) formats=ipk ;;
	esac
	for format in $formats; do
		# nfpm rewrites an architecture's name unless the format's own section gives it.
		sed "s/@ARCH@/${arch%:*}/" packaging/nfpm/common.yaml "packaging/$system/nfpm.yaml" >"$work/recipe.yaml"
		(cd "$work/stage" && "$nfpm" package --config ../recipe.yaml --packager "$format" --target ../new) >"$work/log" 2>&1 ||
			fail "nfpm failed on $target: $(cat "$work/log")"
		package=$(echo "$work"/new/*)
		[ "$format" != ipk ] || size_in_bytes "$package"
		if [ "$format" = apk ]; then
			file_for_index "$package" "${arch%:*}"
		else
			mv "$package" "$work/out"
		fi
	done
done

(cd "$work/out" && find -- * -type f | sort | xargs sha256sum >../SHA256SUMS)
mkdir -p "$dist"
rm -f "$dist"/pulsegate_*.deb "$dist"/pulsegate_*.ipk "$dist"/*/pulsegate-*.apk
cp -R "$work"/out/* "$work/SHA256SUMS" "$dist"
cat "$dist/SHA256SUMS"
