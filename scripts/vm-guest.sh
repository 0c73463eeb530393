#!/bin/sh
# Runs inside the emulated machine of test-vm.sh. It sets the clock, so it must not run anywhere else.
set -eu
grep -q systemd.unit=guest.service /proc/cmdline
export SYSTEMD_PAGER='' SYSTEMD_COLORS=0
trap 'journalctl --unit pulsegate --lines 20' EXIT

# eventually TEXT COMMAND... waits until the command prints the text.
eventually() {
	text=$1
	shift
	for _ in $(seq 30); do
		! "$@" | grep "$text" || return 0
		sleep 1
	done
	echo "guest: no '$text' from: $*"
	return 1
}

uname -m
dpkg --install /pulsegate.deb
systemctl is-active pulsegate

key=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
echo "sensor:$key" >/keys
pulsegate key import /keys
mosquitto_pub -h 127.0.0.1 -p 8883 --psk-identity sensor --psk "$key" -t gate/sensor/heartbeat -m 1 -r --repeat 1000 --repeat-delay 5 &
eventually 'devices: 1 online' systemctl status pulsegate

# Only here can a test step a real clock.
date --set '+3 days'
eventually clock_step pulsegate events --json
date --set '-5 days'
sleep 6
pulsegate events --json | grep -c clock_step | grep -x 2
eventually 'devices: 1 online' systemctl status pulsegate
systemctl show --property NRestarts pulsegate | grep -x NRestarts=0

echo "guest: passed"
