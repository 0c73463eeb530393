#!/bin/sh
# Installs what the linter and the system, ARM and package tests need, on Debian 12
# as root. It starts no service, and does nothing about what is already there.
#
# usage: scripts/install-tools.sh [vm]
#   vm  also what `make test-vm` needs
set -eu
cd "$(dirname "$0")/.."

packages="
	iproute2 nftables e2fsprogs procps strace
	mosquitto mosquitto-clients nats-server
	openssl gnutls-bin gcc libc6-dev libmbedtls-dev libwolfssl-dev
	prometheus-alertmanager chromium python3
	qemu-user-static mmdebstrap lintian busybox-static man-db
"
case "${1-}" in
"") ;;
vm) packages="$packages qemu-system-arm" ;;
*) echo "usage: $0 [vm]" >&2 && exit 2 ;;
esac

fail() {
	echo "$0: $*" >&2
	exit 1
}

# debian PACKAGE...
debian() {
	missing=
	for package; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
	done
	[ -n "$missing" ] || return 0
	[ "$(id -u)" = 0 ] || fail "run as root to install:$missing"

	# Debian's packages start their services unless this policy forbids it.
	policy=/usr/sbin/policy-rc.d
	if [ ! -e $policy ]; then
		trap 'rm -f $policy' EXIT
		trap 'exit 1' INT TERM
		printf '#!/bin/sh\nexit 101\n' >$policy
		chmod +x $policy
	fi
	apt-get update -qq
	# shellcheck disable=SC2086 # a list of words
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
}

# conda NAME PROGRAM SPEC installs SPEC from conda-forge, to give .tools/NAME/PROGRAM.
conda() {
	[ ! -x ".tools/$1/$2" ] || return 0
	command -v micromamba >/dev/null ||
		fail "micromamba is not on PATH. Install it and run this again: it fetches $3, which Debian lacks, from conda-forge."
	rm -rf ".tools/$1"
	micromamba create --yes --quiet --prefix "$PWD/.tools/$1" --override-channels --channel conda-forge "$3"
}

# A Debian 12 for the package tests to boot. It brings its own systemd-nspawn,
# since installing that here would upgrade this machine's systemd.
systemd_root() {
	[ ! -d .tools/systemd-root ] || return 0
	mkdir -p .tools
	rm -rf --one-file-system .tools/systemd-root.partial
	unshare --mount mmdebstrap --quiet --variant=apt --include=systemd,systemd-sysv,systemd-container,dbus,passwd \
		bookworm .tools/systemd-root.partial
	mv .tools/systemd-root.partial .tools/systemd-root
}

# shellcheck disable=SC2086 # a list of words
debian $packages
systemd_root
conda openssl102 bin/openssl openssl=1.0.2
conda mosquitto20 sbin/mosquitto mosquitto=2.0.20
conda ntfy bin/ntfy ntfy=2.21.0
conda lint bin/golangci-lint golangci-lint=2.12.2
