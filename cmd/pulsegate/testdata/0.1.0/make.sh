#!/bin/bash
# How the files here were made. They are frozen: never make them again.
# usage: make.sh PULSEGATE_0.1.0, in an empty folder
set -eu
pulsegate=$1
printf 'listener 28801 127.0.0.1\nallow_anonymous true\nmax_packet_size 2000\n' >mosquitto.conf
cat >pulsegate.toml <<TOML
id = "gw"
state_dir = "state"
[[listener]]
address = "127.0.0.1:28802"
security = "plain"
access = "all"
[upstream]
urls = ["mqtt://127.0.0.1:28801"]
format = "batch"
TOML
pub() { mosquitto_pub -V 5 -h 127.0.0.1 -p 28802 -q 1 "$@"; }

mosquitto -c mosquitto.conf & broker=$!
sleep 1
"$pulsegate" monitor --url mqtt://127.0.0.1:28801 --state monitor.db --webhook http://127.0.0.1:28803 --unpack & monitor=$!
mosquitto_sub -h 127.0.0.1 -p 28801 -t pulsegate/gw/batch -C 1 -N >batch.gz &
"$pulsegate" run --config pulsegate.toml & gateway=$!
sleep 1

# A batch, a roster, and a dead letter that is too large for the upstream.
pub -i boiler -t gate/boiler/state -m on -r -D publish user-property unit C -D publish content-type text/plain
for n in 1 2 3 4; do
	pub -i boiler -t gate/boiler/heartbeat -m "boiler $n"
	pub -i pump -t gate/pump/heartbeat -m "pump $n"
	[ $n = 1 ] || sleep 1
done
head -c 5000 /dev/urandom | pub -i camera -t gate/camera/image -s
pub -i camera -t gate/camera/state -m ready
sleep 5
kill $monitor; wait $monitor
kill $broker; wait $broker

# A session with a queue, and a backlog.
mosquitto_sub -V 5 -h 127.0.0.1 -p 28802 -i valve -c -x 2000000 -q 2 -t 'cmd/valve/#' -E
pub -i panel -t cmd/valve/set -m open
pub -i panel -t cmd/valve/set -m close -q 2
pub -i panel -t config/valve -m 42 -r
seq 100 | pub -i pump -t gate/pump/flow -l
kill $gateway; wait $gateway
mv state/buffer.db .
