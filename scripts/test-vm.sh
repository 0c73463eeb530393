#!/bin/sh
# Boots Debian 12 in an emulated arm64 machine with no network, in which
# vm-guest.sh installs a deb and tries it. For `make test-vm`, as root.
#
# usage: scripts/test-vm.sh DEB
set -eu
deb=$(realpath "$1")
cd "$(dirname "$0")/.."
root=.tools/arm64-root

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' INT TERM

# Setting up arm64 packages needs binfmt_misc. A user namespace has one of its
# own (since Linux 6.7), so this machine's is left alone.
make_root() {
	rm -rf --one-file-system $root.partial
	mkfifo "$work/unshared" "$work/mapped"
	# shellcheck disable=SC2016 # for the inner shells
	unshare --user sh -ec '
		echo >"$0/unshared" && read -r _ <"$0/mapped"
		exec unshare --mount --pid --kill-child --mount-proc sh -ec "$1"' "$work" "
		mount -t binfmt_misc binfmt /proc/sys/fs/binfmt_misc
		cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
		mmdebstrap --quiet --mode=root --arch=arm64 --variant=apt --skip=check/qemu,chroot/mount/sys \
			--include=systemd,systemd-sysv,dbus,passwd,mosquitto-clients,tiny-initramfs,linux-image-cloud-arm64 \
			bookworm $root.partial" &
	read -r _ <"$work/unshared"
	echo 0 0 65536 >/proc/$!/uid_map
	echo 0 0 65536 >/proc/$!/gid_map
	echo >"$work/mapped"
	wait $!
	mv $root.partial $root
}
[ -d $root ] || make_root

cp -a $root "$work/root"
cp "$deb" "$work/root/pulsegate.deb"
cp scripts/vm-guest.sh "$work/root"
cat >"$work/root/etc/systemd/system/guest.service" <<UNIT
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=/vm-guest.sh
StandardOutput=tty
UNIT
mke2fs -q -t ext4 -d "$work/root" "$work/disk" 2G

# The cloud kernel has NVMe and ext4 built in, so it needs no initrd.
timeout --foreground 900 qemu-system-aarch64 -M virt -cpu cortex-a53 -accel tcg -smp 2 -m 512 -nic none \
	-display none -monitor none -serial stdio -no-reboot \
	-drive "file=$work/disk,format=raw,if=none,id=disk" -device nvme,drive=disk,serial=1 -kernel $root/boot/vmlinuz-* \
	-append "root=/dev/nvme0n1 rootwait rw quiet panic=-1 systemd.unit=guest.service systemd.mask=getty.target systemd.mask=systemd-logind.service" \
	</dev/null | tee "$work/console"
grep -q '^guest: passed' "$work/console"
