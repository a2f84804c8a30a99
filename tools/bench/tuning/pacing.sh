#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Puts a plain librdmacm program through each situation with the stock kernel, with
# a short timeout and with `pacing auto`.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/hosts.sh"

PORT=7000
SHORT_TIMEOUT=16

setup() {
	add_hosts
	pin 1 2
	pin 2 1
}

# prepare NAME SETTING: "stock" runs without the module.
prepare() {
	results "pacing/$1/$2"
	[[ $2 == stock ]] || load_module rdma_cmx
	case $2 in
	short) echo "$SHORT_TIMEOUT" >"$KNOBS/cm_response_timeout" ;;
	auto) echo auto >"$KNOBS/pacing" ;;
	esac
}

# listen HOST [OPTION...]
listen() {
	: >"$TMP/listener"
	spawn nsenter --net="/run/netns/storm$1" cm_burst "${@:2}" listen "198.18.0.$1" "$PORT" \
		>>"$TMP/listener"
	wait_for 60 test -s "$TMP/listener"
}

# connect HOST PEER COUNT: closes them when its input ends.
connect() { on "$1" cm_burst -n "$3" connect "198.18.0.$2" "$PORT"; }

# hold HOSTS COUNT: each opens that many connections to the server, until `release`.
hold() {
	local host

	CLIENTS=()
	rm -f "$TMP/go"
	mkfifo "$TMP/go"
	exec {GO}<>"$TMP/go"
	for ((host = 1; host <= $1; host++)); do
		(
			exec {GO}>&-
			connect "$host" 100 "$2" <"$TMP/go" >"$RESULTS/client$host.json"
		) &
		CLIENTS+=($!)
		wait_for 600 test -s "$RESULTS/client$host.json"
	done
	# Lets the last confirmations pass before the link changes.
	sleep 1
}

release() { exec {GO}>&-; }

finish_clients() {
	local client

	for client in "${CLIENTS[@]}"; do wait "$client"; done
	until link_idle; do sleep 3; done
	tc -s -j qdisc show dev port100 >"$RESULTS/link.json"
}

dead() {
	prepare dead "$1"
	listen 100
	listen 2
	hold 1 1000
	impair_link loss 100%
	release
	sleep 2
	connect 1 2 1 </dev/null >"$RESULTS/beside.json" &
	CLIENTS+=($!)
	finish_clients
}

# The CPU's time outside idle, in ticks of 10 ms.
busy_ticks() { awk '$1 == "cpu" { print $2 + $3 + $4 + $7 + $8 }' /proc/stat; }

# Leaves the time that the CPU was busy in the first 12 s of many closes to a dead peer.
crowd() {
	local before

	prepare crowd "$1"
	listen 100
	hold 1 24000
	impair_link loss 100%
	before=$(busy_ticks)
	release
	sleep 12
	echo $(($(busy_ticks) - before)) >"$RESULTS/busy_ticks"
	pkill -P "${CLIENTS[0]}"
	wait "${CLIENTS[0]}" || true
}

lost() {
	prepare lost "$1"
	listen 100
	connect 1 100 1 </dev/null >/dev/null
	# The first packet meets a state that loses all, and ends it for good.
	impair_link loss gemodel 100% 0% 0% 100%
	connect 1 100 1 </dev/null >"$RESULTS/client1.json" &
	CLIENTS=($!)
	finish_clients
}

# storm NAME HOSTS CONNECTIONS RATE QUEUE SETTING
storm() {
	prepare "$1" "$6"
	echo "{\"hosts\": $2, \"connections\": $3, \"rate\": $4, \"queue\": \"$5\"}" \
		>"$RESULTS/path.json"
	listen 100
	hold "$2" "$3"
	slow_link "$4" "$5"
	release
	finish_clients
}

# slow BACKLOG SETTING
slow() {
	prepare "slow-$1" "$2"
	listen 100 -b "$1" -d 20
	connect 1 100 1000 </dev/null >"$RESULTS/client1.json"
}

cases=()
for situation in dead lost "storm deep 4 500 200 deep" "slow 1024" "slow 8"; do
	cases+=("$situation "{stock,short,auto})
done
for situation in "storm deeper 4 300 40 deep" "storm dropping 3 200 100 200" crowd; do
	cases+=("$situation "{stock,auto})
done
run_tests "${cases[@]}"
